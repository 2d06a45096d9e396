"""`tlflow predict`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from tlflow.cli.arguments import CheckpointOption, DeviceOption, RawOption, RunArgument, open_trained
from tlflow.cli.text import note, printable


def predict(
    data: Annotated[str, typer.Option(metavar="PATH", help="The rows to predict, in the training data's form.")],
    run: RunArgument = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PATH", help="By default, standard output.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="data.csv.KEY=VALUE", help="Read this table otherwise than the training one."),
    ] = None,
    checkpoint: CheckpointOption = None,
    raw: RawOption = False,
    device: DeviceOption = "cpu",
) -> None:
    """Write a CSV row for each row of the data: its ids, the prediction, and each class's probability."""
    from tlflow.data.dataset import counted
    from tlflow.files import write_atomically
    from tlflow.training.config import load_config
    from tlflow.training.predict import Predictions
    from tlflow.training.run import CONFIG

    if not all(setting.startswith("data.csv.") for setting in settings or ()):
        raise typer.BadParameter("only the keys under `data.csv` can differ from training", param_hint="--set")
    if output and output.exists() and os.path.exists(data) and output.samefile(data):
        raise typer.BadParameter("this would overwrite the data", param_hint="--output")
    model = open_trained(run, checkpoint, raw, device)
    config = load_config(model.run.folder / CONFIG, settings or [])
    predictions = Predictions(model, data, model.run.preprocessing.configured(config.data))
    for warning in predictions.split.warnings:
        note("warning", warning)
    if output:
        write_atomically(output, predictions.csv())
        note("wrote", f"{counted(predictions.split.rows, 'prediction')} to {output}")
    elif sys.stdout.isatty():
        for piece in predictions.csv():
            print(*map(printable, piece.decode().splitlines()), sep="\n")
    else:
        sys.stdout.buffer.writelines(predictions.csv())
