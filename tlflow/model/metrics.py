"""Figures over a whole split. The compiled model hands over a few numbers for each element; these classes add them up.

No figure is an average of batches, so none depends on the batch size. Where rows have a `weight`, each counts as that
many rows, except in the counts of the classes and in the confusion matrix.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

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
    classes: list[ClassFigures] = field(default_factory=list)  # or the labels, where a row has several
    confusion: list[list[int]] = field(default_factory=list)  # [true class][predicted class]; labels have none


def pooled_classes(parts: Sequence[Evaluation]) -> dict[str, Any]:
    """The `classes` and `confusion` of several splits as one, where all have a matrix of the same size."""
    if len({len(part.confusion) for part in parts}) > 1 or not parts[0].confusion:
        return {}
    confusion, names = np.sum([part.confusion for part in parts], axis=0), [each.name for each in parts[0].classes]
    support = confusion.sum(1)
    classes = _listed(names, support, confusion.diagonal(), confusion.sum(0), support)
    return {"classes": classes, "confusion": confusion.tolist()}


class ClassTally:
    """Takes `label` and `predicted`, and where needed `rank` (of the label's logit) and `scores` (for each class).

    Elements with a negative label are skipped. Of the model's `classes`, the data may have had only the first `known`.
    """

    def __init__(self, classes: int, known: int | None = None) -> None:
        self._known = known or classes
        self._support, self._predicted, self._hits, self._ranks = np.zeros((4, classes))
        self._confusion = np.zeros((classes, classes) if classes <= MOST_CLASSES_IN_A_MATRIX else (0, 0), np.int64)
        self._scored: list[tuple[Array, Array, Array]] = []

    def add(self, outputs: Mapping[str, Array]) -> None:
        counted = outputs["label"] >= 0
        labels, predicted = outputs["label"][counted], outputs["predicted"][counted]
        weights = _weights(outputs, len(counted))[counted]
        np.add.at(self._support, labels, weights)
        np.add.at(self._predicted, predicted, weights)
        np.add.at(self._hits, labels, weights * (labels == predicted))
        if self._confusion.size:
            np.add.at(self._confusion, (labels, predicted), 1)
        if "rank" in outputs:
            np.add.at(self._ranks, outputs["rank"][counted], weights)
        if "scores" in outputs:
            self._scored.append((labels, outputs["scores"][counted], weights))

    def merge(self, other: Self) -> None:
        self._support += other._support
        self._predicted += other._predicted
        self._hits += other._hits
        self._ranks += other._ranks
        self._confusion += other._confusion
        self._scored += other._scored

    def figure(self, name: str) -> float:
        """With two classes, precision, recall, F1 and AUC are the second's. With more, the mean over the classes."""
        count = float(self._support.sum())
        if not count:
            return math.nan
        if name == "accuracy":
            return float(self._hits.sum()) / count
        if top := TOP_K.fullmatch(name):
            return float(self._ranks[: int(top[1])].sum()) / count
        if name == "auc":
            return self._auc()
        by_class = _by_class(self._hits, self._predicted, self._support)[name]
        return float(by_class[1] if self._count == 2 else by_class[self._support + self._predicted > 0].mean())

    def details(self, names: Sequence[str]) -> dict[str, Any]:
        if not self._confusion.size:
            return {}
        count, classes = self._count, _listed(names, self._confusion.sum(1), self._hits, self._predicted, self._support)
        return {"classes": classes[:count], "confusion": self._confusion[:count, :count].tolist()}

    @property
    def _count(self) -> int:
        """Of the classes that exist. A spare logit stands for one only if this split has its label."""
        return max(self._known, int(np.flatnonzero(self._support).max(initial=0)) + 1)

    def _auc(self) -> float:
        present = np.flatnonzero(self._support)
        if len(present) < 2:
            return math.nan
        labels, scores, weights = map(np.concatenate, zip(*self._scored))
        judged = present[1:] if self._count == 2 else present
        return float(np.mean([_area_under_curve(scores[:, label], labels == label, weights) for label in judged]))


class LabelTally:
    """For several labels that are each true or false. Takes `labels` and `logits` as [elements, labels].

    Each label is judged alone, since pooled figures reward a model for knowing only which labels are common.
    A label that is negative is skipped.
    """

    def __init__(self, labels: int, keeps_scores: bool) -> None:
        self._counted, self._support, self._predicted, self._hits = np.zeros((4, labels))
        self._rows = np.zeros(labels, np.int64)  # that have each label
        self._keeps_scores = keeps_scores
        self._scored: list[tuple[Array, Array, Array]] = []

    def add(self, outputs: Mapping[str, Array]) -> None:
        labels, logits = outputs["labels"], outputs["logits"]
        counted, is_true = labels >= 0, labels > 0
        is_predicted = counted & (logits > 0)
        weights = _weights(outputs, len(labels))
        self._rows += is_true.sum(0)
        self._counted += (weights[:, None] * counted).sum(0)
        self._support += (weights[:, None] * is_true).sum(0)
        self._predicted += (weights[:, None] * is_predicted).sum(0)
        self._hits += (weights[:, None] * (is_true & is_predicted)).sum(0)
        if self._keeps_scores:
            self._scored.append((labels.astype(np.int8), logits.copy(), weights))

    def merge(self, other: Self) -> None:
        self._rows += other._rows
        self._counted += other._counted
        self._support += other._support
        self._predicted += other._predicted
        self._hits += other._hits
        self._scored += other._scored

    def figure(self, name: str) -> float:
        """The mean over the labels for which the figure is defined."""
        if name == "auc":
            return self._auc()
        if name in ("precision", "recall", "f1"):
            by_label = _by_class(self._hits, self._predicted, self._support)[name]
            return _mean(by_label[self._support + self._predicted > 0])
        misses = self._support + self._predicted - 2 * self._hits
        if (top := TOP_K.fullmatch(name)) and int(top[1]) > 1:  # a label has only two values
            misses = np.zeros_like(misses)
        return _mean((1 - _share(misses, self._counted))[self._counted > 0])

    def details(self, names: Sequence[str]) -> dict[str, Any]:
        return {"classes": _listed(names, self._rows, self._hits, self._predicted, self._support)}

    def _auc(self) -> float:
        judged = np.flatnonzero((self._support > 0) & (self._support < self._counted))
        if not len(judged):
            return math.nan
        labels, logits, weights = (np.concatenate(parts).T for parts in zip(*self._scored))
        return _mean([_area_under_curve(logits[k], labels[k] > 0, weights * (labels[k] >= 0)) for k in judged])


def _weights(outputs: Mapping[str, Array], elements: int) -> Array:
    """Of each element. Those of a row lie together."""
    if "weight" not in outputs:
        return np.ones(elements)
    return np.repeat(outputs["weight"].astype(np.float64), elements // len(outputs["weight"]))


def _share(part: Array, whole: Array) -> Array:
    """0 where the whole is."""
    return np.asarray(part / np.where(whole > 0, whole, 1))


def _by_class(hits: Array, predicted: Array, support: Array) -> dict[str, Array]:
    return {
        "precision": _share(hits, predicted),
        "recall": _share(hits, support),
        "f1": _share(2 * hits, predicted + support),
    }


def _listed(names: Sequence[str], counts: Array, hits: Array, predicted: Array, support: Array) -> list[ClassFigures]:
    figures = _by_class(hits, predicted, support).values()
    return [
        ClassFigures(names[i] if i < len(names) else str(i), count, *(float(each[i]) for each in figures))
        for i, count in enumerate(counts.tolist())
    ]


def _mean(values: Array | list[float]) -> float:
    return float(np.mean(values)) if len(values) else math.nan


def _area_under_curve(scores: Array, positive: Array, weights: Array) -> float:
    """The chance that a positive outscores a negative, with a tie counted as half."""
    order = np.argsort(scores[~positive])
    negatives, below = scores[~positive][order], np.cumsum(np.append(0, weights[~positive][order]))
    beaten = sum(below[np.searchsorted(negatives, scores[positive], side)] for side in ("left", "right"))
    return float((beaten * weights[positive]).sum() / (2 * below[-1] * weights[positive].sum()))


class ValueTally:
    """Takes `prediction` and `target` as [elements, columns], and `counted` in the same shape."""

    def __init__(self, columns: int) -> None:
        self._count, self._absolute, self._squared, self._mean, self._spread = np.zeros((5, columns))

    def add(self, outputs: Mapping[str, Array]) -> None:
        counted = outputs["counted"]
        target = np.where(counted, outputs["target"], 0).astype(np.float64)
        error = np.where(counted, outputs["prediction"] - target, 0)
        weights = counted * _weights(outputs, len(counted))[:, None]
        self._absolute += (weights * np.abs(error)).sum(0)
        self._squared += (weights * np.square(error)).sum(0)
        count = weights.sum(0)
        mean = _share((weights * target).sum(0), count)
        self._add_targets(count, mean, (weights * np.square(target - mean)).sum(0))

    def merge(self, other: ValueTally) -> None:
        self._absolute += other._absolute
        self._squared += other._squared
        self._add_targets(other._count, other._mean, other._spread)

    def _add_targets(self, count: Array, mean: Array, spread: Array) -> None:
        """Chan's update of their variance, which stays exact when their mean is far from zero."""
        shift, share = mean - self._mean, _share(count, self._count + count)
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
