"""`tlflow predict`."""

import os
import sys
from typing import Annotated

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

_OTHER_FORMATS = (".tsv", ".json", ".xlsx", ".xls", ".npz", ".gz", ".zip")


def predict(
    data: Annotated[str, typer.Option(metavar="PATH", help="The rows to predict, in the training data's form.")],
    run: ModelArgument = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .csv, .parquet, .jsonl or .npy file. By default, CSV on standard output.",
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
    with naming_set_option():
        predictions = Predictions(model, data, method)
    for warning in predictions.warnings:
        note("warning", warning)
    if path:
        write_atomically(path, WRITERS.get(path.suffix.lower(), as_csv)(predictions))
        note("wrote", f"{counted(predictions.count, 'prediction')} to {path}")
    elif sys.stdout.isatty():
        for piece in as_csv(predictions):
            print(*map(printable, piece.decode().splitlines()), sep="\n")
    else:
        sys.stdout.buffer.writelines(as_csv(predictions))
