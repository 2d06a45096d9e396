"""`tlflow export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tlflow.cli.arguments import (
    CheckpointOption,
    JsonOption,
    ModelArgument,
    RawOption,
    WeightsOption,
    open_trained,
    origin,
    output_file,
)
from tlflow.cli.text import note, print_json

if TYPE_CHECKING:
    from tlflow.export.library import LibrarySettings
    from tlflow.infer.trained import TrainedModel

Format = Literal["safetensors", "lib", "onnx"]
Narrow = Literal["f16", "bf16"]

_SUFFIXES: dict[str, Format] = {".onnx": "onnx", ".safetensors": "safetensors"}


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
    dtype: Annotated[Narrow | None, typer.Option(help="Store the floats of a safetensors file in this type.")] = None,
    raw: RawOption = False,
    weights: WeightsOption = None,
    methods: MethodOption = None,
    trains: TrainOption = False,
    name: NameOption = None,
    platform: PlatformOption = None,
    cpu: CpuOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a trained model for use elsewhere."""
    format = _format_of(output, format)
    if dtype and format != "safetensors":
        raise typer.BadParameter("applies only to --format safetensors", param_hint="--dtype")
    of_library = {"--train": trains, "--name": name, "--platform": platform, "--cpu": cpu}
    if format != "lib" and (given := [flag for flag, value in of_library.items() if value]):
        raise typer.BadParameter("applies only to --format lib", param_hint=given[0])
    if methods and format == "safetensors":
        raise typer.BadParameter("applies only to --format lib or onnx", param_hint="--method")
    methods = methods or ["forward"]
    if len(methods) > 1 and format == "onnx":
        raise typer.BadParameter(
            "an ONNX file holds one method; export each to a file of its own", param_hint="--method"
        )
    if weights not in (None, "f32") and (format != "lib" or trains):
        raise typer.BadParameter(
            "applies only to --format lib without --train; files take --dtype", param_hint="--weights"
        )
    model = open_trained(run, checkpoint, raw, weights=weights or "f32")
    if format == "lib":
        from tlflow.export.library import LibrarySettings

        settings = LibrarySettings(name, methods, trains, platform, cpu)
        written = _write_library(model, Path(output or _run_folder(model) / "lib"), settings)
    else:
        stem = "model" if methods == ["forward"] else methods[0]
        path = output_file(output or _run_folder(model), f"{stem}.{format}")
        written = _write_file(model, path, format, methods[0], dtype)
    if as_json:
        print_json(origin(model) | written)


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


def _write_file(model: "TrainedModel", path: Path, format: Format, method: str, dtype: Narrow | None) -> dict[str, str]:
    if format == "onnx":
        from tlflow.export.onnx import export_onnx

        export_onnx(model, path, method)
    else:
        from tlflow.export.safetensors import export_safetensors

        export_safetensors(model, path, dtype)
    note("wrote", str(path))
    return {"output": str(path)}


def _write_library(model: "TrainedModel", folder: Path, settings: "LibrarySettings") -> dict[str, str]:
    from tlflow.export.library import build_library

    library = build_library(model, settings)
    library.write(folder)
    for routine in library.routines:
        for argument, shape in zip(routine.arguments, routine.shapes):
            note(routine.name, f"{argument.name}{shape}: {argument.about}")
    file, *others = library.files
    note("wrote", f"{folder / file} ({len(library.files[file]):,} bytes; {library.target}), with {', '.join(others)}")
    return {"output": str(folder), "library": str(folder / file)}
