"""The figures of an evaluation, and which way each is better."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.config import Places
from tlflow.model.curves import share

BASELINES = {"val_linear_loss": "a linear model", "val_constant_loss": "a constant"}  # that a model may log

_LOWER_IS_BETTER = ("loss", "perplexity", "mae", "rmse")


def is_better(figure: str, value: float, than: float) -> bool:
    return value < than if figure.removeprefix("val_") in _LOWER_IS_BETTER else value > than


def refuse_logged_metrics(logged: Iterable[str], metrics: Collection[str], places: Places) -> None:
    """The two would share one name in the log."""
    for name in logged:
        if name in metrics:
            raise TlflowError(f"`Param::log` cannot use the name `{name}`, which is a metric", places.of("metrics"))


@dataclass(frozen=True)
class ClassFigures:
    name: str
    count: int
    precision: float
    recall: float
    f1: float
    iou: float = math.nan


@dataclass(frozen=True)
class ForecastFigures:
    name: str
    count: int  # of the values that were forecast
    figures: dict[str, float]  # `mae` and `rmse`, the same with `naive_` before them, and for quantiles `coverage`


@dataclass(frozen=True)
class Forecast:
    """The naive forecast repeats the last known value that lies a whole number of seasons back."""

    season: int  # in rows
    overall: ForecastFigures
    by_horizon: list[ForecastFigures]
    by_series: list[ForecastFigures]  # none for a lone series

    def worst_series(self, most: int) -> list[ForecastFigures]:
        """All in their order, if there are no more than that."""
        if len(self.by_series) <= most:
            return self.by_series
        return sorted(self.by_series, key=lambda each: -each.figures["mae"])[:most]


@dataclass(frozen=True)
class Evaluation:
    """A figure that the split leaves undefined, such as the AUC of one class, is NaN."""

    figures: dict[str, float]  # the loss, each metric, and whatever the model logs
    count: int  # of the elements that the loss is a mean of
    classes: list[ClassFigures] = field(default_factory=list)  # or the labels, where a row has several
    confusion: list[list[int]] = field(default_factory=list)  # [true class][predicted class]; labels have none
    forecast: Forecast | None = None  # of a series


def pooled_classes(parts: Sequence[Evaluation]) -> dict[str, Any]:
    """The `classes` and `confusion` of several splits as one, where all have a matrix of the same size."""
    if len({len(part.confusion) for part in parts}) > 1 or not parts[0].confusion:
        return {}
    confusion, names = np.sum([part.confusion for part in parts], axis=0), [each.name for each in parts[0].classes]
    support = confusion.sum(1)
    classes = listed(names, support, confusion.diagonal(), confusion.sum(0), support)
    return {"classes": classes, "confusion": confusion.tolist()}


def by_class(hits: Array, predicted: Array, support: Array) -> dict[str, Array]:
    return {
        "precision": share(hits, predicted),
        "recall": share(hits, support),
        "f1": share(2 * hits, predicted + support),
        "iou": share(hits, predicted + support - hits),
    }


def listed(names: Sequence[str], counts: Array, hits: Array, predicted: Array, support: Array) -> list[ClassFigures]:
    figures = by_class(hits, predicted, support)
    return [
        ClassFigures(names[i] if i < len(names) else str(i), count, *(float(each[i]) for each in figures.values()))
        for i, count in enumerate(counts.tolist())
    ]
