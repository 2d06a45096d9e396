"""Figures over a whole split. The compiled model hands over a few numbers for each element; these classes add them up.

No figure is an average of batches, so none depends on the batch size.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.config import Places
from tlflow.config.schema import TOP_K

MOST_CLASSES_IN_A_MATRIX = 100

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


@dataclass(frozen=True)
class Evaluation:
    """A figure that the split leaves undefined, such as the AUC of one class, is NaN."""

    figures: dict[str, float]  # the loss, each metric, and whatever the model logs
    count: int  # of the elements that the loss is a mean of
    classes: list[ClassFigures] = field(default_factory=list)
    confusion: list[list[int]] = field(default_factory=list)  # [true class][predicted class]


class ClassTally:
    """Takes `label` and `predicted`, and where needed `rank` (of the label's logit) and `scores` (for each class).

    Elements with a negative label are skipped.
    """

    def __init__(self, classes: int) -> None:
        self._support, self._predicted, self._hits, self._ranks = np.zeros((4, classes), np.int64)
        self._confusion = np.zeros((classes, classes) if classes <= MOST_CLASSES_IN_A_MATRIX else (0, 0), np.int64)
        self._scored: list[tuple[Array, Array]] = []

    def add(self, outputs: Mapping[str, Array]) -> None:
        counted = outputs["label"] >= 0
        labels, predicted = outputs["label"][counted], outputs["predicted"][counted]
        np.add.at(self._support, labels, 1)
        np.add.at(self._predicted, predicted, 1)
        np.add.at(self._hits, labels[labels == predicted], 1)
        if self._confusion.size:
            np.add.at(self._confusion, (labels, predicted), 1)
        if "rank" in outputs:
            np.add.at(self._ranks, outputs["rank"][counted], 1)
        if "scores" in outputs:
            self._scored.append((labels, outputs["scores"][counted]))

    def merge(self, other: ClassTally) -> None:
        self._support += other._support
        self._predicted += other._predicted
        self._hits += other._hits
        self._ranks += other._ranks
        self._confusion += other._confusion
        self._scored += other._scored

    def figure(self, name: str) -> float:
        """With two classes, precision, recall, F1 and AUC are the second's. With more, the mean over the classes."""
        count = int(self._support.sum())
        if not count:
            return math.nan
        if name == "accuracy":
            return int(self._hits.sum()) / count
        if top := TOP_K.fullmatch(name):
            return int(self._ranks[: int(top[1])].sum()) / count
        if name == "auc":
            return self._auc()
        by_class = self._by_class()[name]
        return float(by_class[1] if len(by_class) == 2 else by_class[self._support + self._predicted > 0].mean())

    def details(self, names: Sequence[str]) -> dict[str, Any]:
        if not self._confusion.size:
            return {}
        by_class = self._by_class()
        classes = [
            ClassFigures(names[i] if i < len(names) else str(i), count, *(float(f[i]) for f in by_class.values()))
            for i, count in enumerate(self._support.tolist())
        ]
        return {"classes": classes, "confusion": self._confusion.tolist()}

    def _by_class(self) -> dict[str, Array]:
        return {
            "precision": self._hits / np.maximum(self._predicted, 1),
            "recall": self._hits / np.maximum(self._support, 1),
            "f1": 2 * self._hits / np.maximum(self._predicted + self._support, 1),
        }

    def _auc(self) -> float:
        present = np.flatnonzero(self._support)
        if len(present) < 2:
            return math.nan
        labels, scores = map(np.concatenate, zip(*self._scored))
        judged = present[1:] if len(self._support) == 2 else present
        return float(np.mean([_area_under_curve(scores[:, label], labels == label) for label in judged]))


def _area_under_curve(scores: Array, positive: Array) -> float:
    """The chance that a positive outscores a negative, with a tie counted as half."""
    negatives = np.sort(scores[~positive])
    beaten = sum(int(np.searchsorted(negatives, scores[positive], side).sum()) for side in ("left", "right"))
    return beaten / (2 * len(negatives) * int(positive.sum()))


class ValueTally:
    """Takes `prediction` and `target` as [elements, columns], and `counted` in the same shape."""

    def __init__(self, columns: int) -> None:
        self._count, self._absolute, self._squared, self._mean, self._spread = np.zeros((5, columns))

    def add(self, outputs: Mapping[str, Array]) -> None:
        counted = outputs["counted"]
        target = np.where(counted, outputs["target"], 0).astype(np.float64)
        error = np.where(counted, outputs["prediction"] - target, 0)
        self._absolute += np.abs(error).sum(0)
        self._squared += np.square(error).sum(0)
        count = counted.sum(0)
        mean = target.sum(0) / np.maximum(count, 1)
        self._add_targets(count, mean, (counted * np.square(target - mean)).sum(0))

    def merge(self, other: ValueTally) -> None:
        self._absolute += other._absolute
        self._squared += other._squared
        self._add_targets(other._count, other._mean, other._spread)

    def _add_targets(self, count: Array, mean: Array, spread: Array) -> None:
        """Chan's update of their variance, which stays exact when their mean is far from zero."""
        shift, share = mean - self._mean, count / np.maximum(self._count + count, 1)
        self._spread += spread + np.square(shift) * self._count * share
        self._mean += shift * share
        self._count += count

    def figure(self, name: str) -> float:
        """MAE and RMSE are over all elements. R² is the mean over the columns."""
        count = self._count.sum()
        if not count or (name == "r2" and not self._spread.all()):
            return math.nan
        if name == "r2":
            return float(np.mean(1 - self._squared / self._spread))
        return float(self._absolute.sum() / count if name == "mae" else np.sqrt(self._squared.sum() / count))
