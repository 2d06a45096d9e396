"""`tlflow export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tlflow.cli.arguments import (
    CheckpointOption,
    JsonOption,
    ModelArgument,
    RawOption,
    SetOption,
    WeightsOption,
    open_trained,
    origin,
    output_file,
)
from tlflow.cli.text import note, print_json

if TYPE_CHECKING:
    from tlflow.export.library import LibrarySettings
    from tlflow.infer.trained import TrainedModel

Format = Literal["safetensors", "lib", "onnx", "hf", "peft", "gguf"]
Precision = Literal["f16", "bf16", "q8_0", "q4_0"]

_SUFFIXES: dict[str, Format] = {".onnx": "onnx", ".safetensors": "safetensors", ".gguf": "gguf"}
_AS_DTYPE: dict[str | None, Precision] = {"bf16": "bf16", "int8": "q8_0", "int4": "q4_0"}
_COMPILED = ("lib", "onnx")


def _of_library(flag: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, help=help, metavar=metavar, rich_help_panel="With --format lib")


MethodOption = Annotated[
    list[str] | None,
    typer.Option("--method", metavar="NAME", help="Export this method in place of `forward`. A library takes several."),
]
TrainOption = Annotated[bool, _of_library("--train", "Add a training step, and access to parameters by name.")]
NameOption = Annotated[
    str | None, _of_library("--name", "What the symbols and files start with. By default, the struct's name.", "NAME")
]
PlatformOption = Annotated[
    str | None, _of_library("--platform", "Such as aarch64-linux-gnu. By default, this machine's.", "TRIPLE")
]
CpuOption = Annotated[
    str | None, _of_library("--cpu", "native, generic, avx512 ... By default avx2, or neon on AArch64.", "NAME")
]


def export(
    run: ModelArgument = None,
    format: Annotated[
        Format | None, typer.Option(help="What to write. By default, what --output ends in, else safetensors.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="PATH", help="Where to write. By default, into the run folder."),
    ] = None,
    checkpoint: CheckpointOption = None,
    dtype: Annotated[
        Precision | None,
        typer.Option(case_sensitive=False, help="Store floats in this type. GGUF has all four, and is f16 by default."),
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Add LoRA's adapters into the weights, as hf and gguf always do.")
    ] = False,
    raw: RawOption = False,
    weights: WeightsOption = None,
    methods: MethodOption = None,
    named_columns: Annotated[
        bool, typer.Option("--named-columns", help="For ONNX: an input for each column, with categories as strings.")
    ] = False,
    settings: SetOption = None,
    trains: TrainOption = False,
    name: NameOption = None,
    platform: PlatformOption = None,
    cpu: CpuOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a trained model for use elsewhere."""
    format = _format_of(output, format)
    if weights not in (None, "f32") and (format != "lib" or trains):
        if dtype or format in _COMPILED or (weights != "bf16" and format != "gguf"):
            message = "applies only to --format lib without --train, and in place of --dtype for gguf"
            raise typer.BadParameter(message, param_hint="--weights")
        dtype, weights = _AS_DTYPE[weights], None
    if dtype in ("q8_0", "q4_0") and format != "gguf":
        raise typer.BadParameter(f"{dtype} applies only to --format gguf", param_hint="--dtype")
    if dtype and format in _COMPILED:
        raise typer.BadParameter("applies only to --format safetensors, hf, peft or gguf", param_hint="--dtype")
    if merge and (format == "peft" or trains):
        raise typer.BadParameter("--format peft and --train need the adapters apart", param_hint="--merge")
    of_library = {"--train": trains, "--name": name, "--platform": platform, "--cpu": cpu}
    if format != "lib" and (given := [flag for flag, value in of_library.items() if value]):
        raise typer.BadParameter("applies only to --format lib", param_hint=given[0])
    if methods and format not in _COMPILED:
        raise typer.BadParameter("applies only to --format lib or onnx", param_hint="--method")
    if named_columns and format != "onnx":
        raise typer.BadParameter("applies only to --format onnx", param_hint="--named-columns")
    methods = methods or ["forward"]
    if len(methods) > 1 and format == "onnx":
        raise typer.BadParameter(
            "an ONNX file holds one method; export each to a file of its own", param_hint="--method"
        )
    model = open_trained(
        run, checkpoint, raw, settings=settings or (), weights=weights or "f32", merge=merge or format in ("hf", "gguf")
    )
    if merge and not model.run.config.model.lora:
        raise typer.BadParameter("this model has no adapters of `model.lora`", param_hint="--merge")
    if format == "lib":
        from tlflow.export.library import LibrarySettings

        library = LibrarySettings(name, methods, trains, platform, cpu)
        written = _write_library(model, Path(output or _run_folder(model) / "lib"), library)
    else:
        path = _destination(model, output, format, methods[0])
        _write(model, path, format, methods[0], dtype, named_columns)
        note("wrote", str(path))
        written = {"output": str(path)}
    if as_json:
        print_json(origin(model) | written)


def _destination(model: "TrainedModel", output: str | None, format: Format, method: str) -> Path:
    if format in ("hf", "peft"):
        return Path(output or _run_folder(model) / format)
    stem = "model" if method == "forward" else method
    return output_file(output or _run_folder(model), f"{stem}.{format}")


def _run_folder(model: "TrainedModel") -> Path:
    """A published model's folder is never written to: an export there could replace its weights."""
    from tlflow.runs.folder import RunFolder

    if not isinstance(model.run, RunFolder):
        raise typer.BadParameter(f"it is needed, since {model.run.name} is not a run", param_hint="--output")
    return model.run.folder


def _format_of(output: str | None, stated: Format | None) -> Format:
    named = _SUFFIXES.get(Path(output or "").suffix.lower())
    if stated and named and stated != named:
        raise typer.BadParameter(f"it ends in .{named}, but --format is {stated}", param_hint="--output")
    return stated or named or "safetensors"


def _write(
    model: "TrainedModel", path: Path, format: Format, method: str, dtype: Precision | None, named_columns: bool
) -> None:
    if format == "onnx":
        from tlflow.export.onnx import export_onnx

        for caution in export_onnx(model, path, method, named_columns).cautions:
            note("warning", caution)
        return None
    if format == "gguf":
        from tlflow.export.gguf import export_gguf

        return export_gguf(model, path, dtype or "f16")
    from tlflow.export.hf import export_hf
    from tlflow.export.peft import export_peft
    from tlflow.export.safetensors import export_safetensors

    assert dtype != "q8_0" and dtype != "q4_0"
    {"hf": export_hf, "peft": export_peft, "safetensors": export_safetensors}[format](model, path, dtype)


def _write_library(model: "TrainedModel", folder: Path, settings: "LibrarySettings") -> dict[str, str]:
    from tlflow.export.library import build_library

    library = build_library(model, settings)
    library.write(folder)
    for routine in library.routines:
        for caution in routine.cautions:
            note("warning", caution)
        for argument, shape in zip(routine.arguments, routine.shapes):
            note(routine.name, f"{argument.name}{shape}: {argument.about}")
    file, *others = library.files
    note("wrote", f"{folder / file} ({len(library.files[file]):,} bytes; {library.target}), with {', '.join(others)}")
    return {"output": str(folder), "library": str(folder / file)}
