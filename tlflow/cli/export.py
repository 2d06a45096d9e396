"""`tlflow export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tlflow.cli.arguments import CheckpointOption, JsonOption, RawOption, RunArgument, open_trained
from tlflow.cli.text import note, print_json


class Format(StrEnum):
    safetensors = "safetensors"
    onnx = "onnx"


class Narrow(StrEnum):
    f16 = "f16"
    bf16 = "bf16"


def export(
    run: RunArgument = None,
    format: Annotated[Format, typer.Option(help="What to write.")] = Format.safetensors,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Where to write. By default, into the run folder.")
    ] = None,
    checkpoint: CheckpointOption = None,
    dtype: Annotated[Narrow | None, typer.Option(help="Store the floats of a safetensors file in this type.")] = None,
    raw: RawOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a trained model for use elsewhere."""
    from tlflow.export.onnx import export_onnx
    from tlflow.export.safetensors import export_safetensors

    if dtype and format is not Format.safetensors:
        raise typer.BadParameter("applies only to --format safetensors", param_hint="--dtype")
    model = open_trained(run, checkpoint, raw)
    folder = output if output is not None and output.is_dir() else model.run.folder
    path = folder / f"model.{format}" if output in (None, folder) else output
    assert path is not None
    if format is Format.onnx:
        export_onnx(model, path)
    else:
        export_safetensors(model, path, dtype.value if dtype else None)
    note("wrote", str(path))
    if as_json:
        print_json({"run": str(model.run.folder), "checkpoint": str(model.checkpoint.path), "output": str(path)})
