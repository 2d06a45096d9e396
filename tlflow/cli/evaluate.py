"""`tlflow eval`."""

from dataclasses import asdict
from typing import Annotated, Literal

import typer

import tlflow
from tlflow.cli.arguments import (
    CheckpointOption,
    DeviceOption,
    JsonOption,
    ModelArgument,
    RawOption,
    SetOption,
    WeightsOption,
    naming_set_option,
    open_trained,
    origin,
)
from tlflow.cli.progress import PlainView
from tlflow.cli.text import console, figure, fits, print_json, table

_MOST_CLASSES_SHOWN = 20
SplitName = Literal["train", "val", "test"]


def evaluate(
    run: ModelArgument = None,
    data: Annotated[str | None, typer.Option(metavar="PATH", help="Evaluate on this file or folder.")] = None,
    split: Annotated[SplitName | None, typer.Option(help="By default `test` if there is one, else `val`.")] = None,
    settings: SetOption = None,
    checkpoint: CheckpointOption = None,
    raw: RawOption = False,
    weights: WeightsOption = None,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Measure a trained model on a whole split."""
    if data is not None and split is not None:
        raise typer.BadParameter("give it or --split, not both", param_hint="--data")
    model = open_trained(run, checkpoint, raw, device, settings or (), weights=weights)
    name = None if data is not None else split or model.default_split
    with naming_set_option():
        result = tlflow.Model(model).evaluate(data, split=name, observer=PlainView())
    if not as_json:
        return _show(result)
    where = {**origin(model), "split": name}
    details = {"classes": [asdict(entry) for entry in result.classes], "confusion": result.confusion}
    print_json({**result.figures, "count": result.count, **where, **(details if result.classes else {})})


def _show(result: "tlflow.Evaluation") -> None:
    out = console()
    out.print()
    rows = [*([name, figure(value)] for name, value in result.figures.items()), ["count", f"{result.count:,}"]]
    out.print(table(["metric", "value"], rows))
    if not result.classes:
        return
    out.print()
    rows = [[c.name, f"{c.count:,}", *map(figure, (c.precision, c.recall, c.f1))] for c in result.classes]
    out.print(table(["class" if result.confusion else "label", "count", "precision", "recall", "f1"], rows))
    if not result.confusion:
        return
    out.print()
    names = [entry.name for entry in result.classes]
    rows = [[name, *(f"{count:,}" if count else "." for count in row)] for name, row in zip(names, result.confusion)]
    if len(names) <= _MOST_CLASSES_SHOWN and fits(matrix := table(["true \\ predicted", *names], rows)):
        return out.print(matrix)
    out.print("The confusion matrix is too wide to show; see --json or `tlflow report`.")
