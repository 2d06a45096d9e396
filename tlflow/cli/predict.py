"""`tlflow predict`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tlflow.cli.arguments import (
    CheckpointOption,
    DeviceOption,
    ModelArgument,
    RawOption,
    SetOption,
    WeightsOption,
    naming_set_option,
    open_trained,
    output_file,
)
from tlflow.cli.text import note, printable

if TYPE_CHECKING:
    from tlflow.infer.predict import Predictions

_SUFFIXES_BY_START = {b"{": ".jsonl", b"PAR1": ".parquet", b"\x93NUMPY": ".npy", b"PK": ".npz"}
_OTHER_FORMATS = (".tsv", ".json", ".xlsx", ".xls", ".npz", ".gz", ".zip")


def predict(
    context: typer.Context,
    data: Annotated[
        str, typer.Option(metavar="PATH", help="The rows, in the training data's form. `-` is standard input.")
    ],
    run: ModelArgument = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .csv, .parquet, .jsonl or .npy file, or a folder for masks. By default, CSV on standard output.",
        ),
    ] = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="The method of the model to call.")] = "forward",
    settings: SetOption = None,
    checkpoint: CheckpointOption = None,
    raw: RawOption = False,
    weights: WeightsOption = None,
    device: DeviceOption = "cpu",
) -> None:
    """Write a row for each row of the data: its ids, the prediction, and each class's probability."""
    from tlflow.base.files import write_atomically
    from tlflow.base.wording import counted
    from tlflow.infer.formats import WRITERS, as_csv
    from tlflow.infer.predict import Predictions

    path = output_file(output, "predictions.csv") if output else None
    if path and path.suffix.lower() in _OTHER_FORMATS:
        message = f"it ends in {path.suffix}, but predictions are written as .csv, {', '.join(WRITERS)}"
        raise typer.BadParameter(message, param_hint="--output")
    if path and path.exists() and os.path.exists(data) and path.samefile(data):
        raise typer.BadParameter("this would overwrite the data", param_hint="--output")
    model = open_trained(run, checkpoint, raw, device, settings or (), weights=weights)
    data = _copied_input(context, model.preprocessing.kind) if data == "-" else data
    with naming_set_option():
        predictions = Predictions(model, data, method)
    for warning in predictions.warnings:
        note("warning", warning)
    if predictions.has_masks and not (path and path.suffix.lower() == ".npy"):
        _write_masks(predictions, output, data)
    elif path:
        write_atomically(path, WRITERS.get(path.suffix.lower(), as_csv)(predictions))
        note("wrote", f"{counted(predictions.count, 'prediction')} to {path}")
    elif sys.stdout.isatty():
        for piece in as_csv(predictions):
            print(*map(printable, piece.decode().splitlines()), sep="\n")
    else:
        sys.stdout.buffer.writelines(as_csv(predictions))


def _copied_input(context: typer.Context, kind: str) -> str:
    """Data is read twice, and a reader is chosen by a file's ending. The copy lasts as long as the command."""
    import shutil
    import tempfile

    start = sys.stdin.buffer.read(8)
    suffix = next((suffix for mark, suffix in _SUFFIXES_BY_START.items() if start.startswith(mark)), ".txt")
    folder = context.with_resource(tempfile.TemporaryDirectory())
    with Path(folder, "input" + (".png" if kind in ("images", "masks") else suffix)).open("wb") as file:
        file.write(start)
        shutil.copyfileobj(sys.stdin.buffer, file)
    return file.name


def _write_masks(predictions: "Predictions", output: str | None, data: str) -> None:
    """Each has its image's name and place, as a PNG file."""
    from tlflow.base.files import write_atomically
    from tlflow.base.wording import counted

    is_one_file = predictions.count == 1 and str(output).lower().endswith(".png")
    if output is None or not (is_one_file or os.path.isdir(output) or not Path(output).suffix):
        raise typer.BadParameter("masks are written into a folder, or as one .npy file", param_hint="--output")
    source = Path(data).resolve()
    if Path(output).resolve().is_relative_to(source) or Path(output).resolve() == source.parent:
        raise typer.BadParameter("the masks would land among the images, and could replace them", param_hint="--output")
    written = set()
    for name, png in predictions.mask_files():
        path = Path(output) if is_one_file else Path(output, name).with_suffix(".png")
        path = Path(output, f"{name}.png") if path in written else path  # as for cat.jpg beside cat.png
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, [png])
        written.add(path)
    note("wrote", f"{counted(predictions.count, 'mask')} to {output}")
