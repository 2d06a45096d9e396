"""Permutation importance: how much worse a model does when one column's values are shuffled among the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tlflow.base.dtypes import Array
from tlflow.data import Split, row_order
from tlflow.data.shuffling import shuffler_of
from tlflow.infer.trained import TrainedModel
from tlflow.runs.comparison import badness, mean_and_spread

_SHUFFLES = 3


@dataclass(frozen=True)
class Importance:
    column: str
    importance: float  # the mean rise of the loss
    spread: float  # its standard deviation over the shuffles
    changes: dict[str, float]  # the mean change of each metric


def importances(measured: Sequence[tuple[TrainedModel, Split]]) -> list[Importance]:
    """The most important first. Several models, as of a cross-validation, are each measured on their own rows."""
    changes: dict[str, list[dict[str, float]]] = {}
    for model, split in measured:
        for column, found in _changes(model, split).items():
            changes.setdefault(column, []).extend(found)
    ranked = []
    for column, found in changes.items():
        means, spreads = mean_and_spread(found)
        ranked.append(Importance(column, means.pop("loss"), spreads["loss"], means))
    return sorted(ranked, key=lambda each: badness("loss", -each.importance))


def _changes(model: TrainedModel, split: Split) -> dict[str, list[dict[str, float]]]:
    """Of the figures, for each column and each shuffle."""
    config = model.run.config
    shuffler, names = shuffler_of(split, config.train.seed), ("loss", *config.metric_names)
    intact = model.evaluate(shuffler.intact).figures
    orders = row_order(shuffler.rows, config.train.seed + 1, 0, _SHUFFLES * shuffler.rows).reshape(_SHUFFLES, -1)

    def change(column: str, order: Array) -> dict[str, float]:
        figures = model.evaluate(shuffler.shuffled(column, order)).figures
        return {name: figures[name] - intact[name] for name in names}

    return {column: [change(column, order) for order in orders] for column in shuffler.columns}
