"""`tlflow eval`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import tlflow
from tlflow.base.observer import Silent
from tlflow.base.wording import counted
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
from tlflow.cli.text import console, figure, fits, note, print_json, table, with_spread

if TYPE_CHECKING:
    from tlflow.infer.importance import Importance
    from tlflow.infer.trained import TrainedModel
    from tlflow.model.metrics import Forecast

_MOST_CLASSES_SHOWN = _MOST_SERIES_SHOWN = 20
SplitName = Literal["train", "val", "test"]


def evaluate(
    run: ModelArgument = None,
    data: Annotated[str | None, typer.Option(metavar="PATH", help="Evaluate on this file or folder.")] = None,
    split: Annotated[SplitName | None, typer.Option(help="By default `test` if there is one, else `val`.")] = None,
    importance: Annotated[
        bool, typer.Option("--importance", help="Rank the columns by how much shuffling each one raises the loss.")
    ] = False,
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
    by_folds = data is None and model.is_judged_by_folds(split)
    models, name = [model], split
    if by_folds:
        models, name = model.folds(checkpoint, raw, weights), "val"
        note("data", f"each of the {len(models)} folds, as its own run predicts it")
    elif data is None:
        name = split or model.default_split
    with naming_set_option():
        observer = Silent() if by_folds else PlainView()
        results = [tlflow.Model(each).evaluate(data, split=name, observer=observer) for each in models]
        ranked = _importances(models, data, name) if importance else []
    result, spread = _over_folds(results) if by_folds else (results[0], {})
    if not as_json:
        _show(result, spread)
        return _show_importances(ranked)
    found = _as_json(result) | origin(model) | {"split": name}
    if by_folds:
        found |= {"folds": [_as_json(x) | origin(each) for x, each in zip(results, models)], "spread": spread}
    print_json(found | ({"importance": [*map(asdict, ranked)]} if importance else {}))


def _importances(models: "Sequence[TrainedModel]", data: str | None, split: SplitName | None) -> "list[Importance]":
    from tlflow.cli.waiting import waiting
    from tlflow.infer.importance import importances

    with waiting("shuffling the columns"):
        return importances([(each, each.split(split) if split else each.read(data or "")) for each in models])


def _over_folds(results: "Sequence[tlflow.Evaluation]") -> "tuple[tlflow.Evaluation, dict[str, float]]":
    """The figures' means and spreads. The confusion matrix is that of all rows."""
    from tlflow.model.metrics import pooled_classes
    from tlflow.runs.comparison import mean_and_spread

    means, spread = mean_and_spread([result.figures for result in results])
    return tlflow.Evaluation(means, sum(result.count for result in results), **pooled_classes(results)), spread


def _as_json(result: "tlflow.Evaluation") -> dict[str, Any]:
    details = {"classes": [asdict(entry) for entry in result.classes], "confusion": result.confusion}
    forecast = {"forecast": asdict(result.forecast)} if result.forecast else {}
    return {**result.figures, "count": result.count, **(details if result.classes else {}), **forecast}


def _show_importances(ranked: "Sequence[Importance]") -> None:
    if not ranked:
        return
    rows = [[x.column, figure(x.importance), figure(x.spread), *map(figure, x.changes.values())] for x in ranked]
    console().print()
    console().print(table(["column", "rise in loss", "±", *(f"change in {name}" for name in ranked[0].changes)], rows))


def _show_forecast(forecast: "Forecast") -> None:
    out, worst = console(), forecast.worst_series(_MOST_SERIES_SHOWN)
    for title, parts in (("horizon", [*forecast.by_horizon, forecast.overall]), ("series", worst)):
        if parts:
            rows = [[each.name, f"{each.count:,}", *map(figure, each.figures.values())] for each in parts]
            out.print()
            out.print(table([title, "count", *forecast.overall.figures], rows))
    if len(worst) < len(forecast.by_series):
        out.print(f"These are the worst of {len(forecast.by_series):,} series; --json has all.")
    out.print(f"The naive forecast repeats the value of {counted(forecast.season, 'row')} before (`data.season`).")


def _show(result: "tlflow.Evaluation", spread: dict[str, float]) -> None:
    out = console()
    out.print()
    rows = [[name, with_spread(value, spread.get(name))] for name, value in result.figures.items()]
    out.print(table(["metric", "value"], [*rows, ["count", f"{result.count:,}"]]))
    if result.forecast:
        _show_forecast(result.forecast)
    if not result.classes:
        return
    out.print()
    shown = ["precision", "recall", "f1", *(["iou"] if "iou" in result.figures else [])]
    rows = [[c.name, f"{c.count:,}", *(figure(getattr(c, name)) for name in shown)] for c in result.classes]
    out.print(table(["class" if result.confusion else "label", "count", *shown], rows))
    if not result.confusion:
        return
    out.print()
    names = [entry.name for entry in result.classes]
    rows = [[name, *(f"{count:,}" if count else "." for count in row)] for name, row in zip(names, result.confusion)]
    if len(names) <= _MOST_CLASSES_SHOWN and fits(matrix := table(["true \\ predicted", *names], rows)):
        return out.print(matrix)
    out.print("The confusion matrix is too wide to show; see --json or `tlflow report`.")
