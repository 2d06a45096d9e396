"""Figures over a whole split. The compiled model hands over a few numbers for each element; these classes add them up.

No figure is an average of batches, so none depends on the batch size. Where rows have a `weight`, each counts as that
many rows, except in the counts of the classes and in the confusion matrix.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.config.schema import RANKING_METRICS, TOP_K
from tlflow.model.curves import Scored, best_threshold, probability, share
from tlflow.model.metrics import by_class, listed

MOST_CLASSES_IN_A_MATRIX = 100

_MOST_SHARED_CUTS = 1000  # among which one threshold for several labels is chosen


class ClassTally:
    """Takes `label` and `predicted`, and where needed `rank` (of the label's logit) and `scores` (for each class).

    Elements with a negative label are skipped. Of the model's `classes`, the data may have had only the first `known`.
    """

    def __init__(self, classes: int, known: int | None = None, positive: int | None = None) -> None:
        self._known, self._positive = known or classes, positive
        self._support, self._predicted, self._hits, self._ranks = np.zeros((4, classes))
        self._confusion = np.zeros((classes, classes) if classes <= MOST_CLASSES_IN_A_MATRIX else (0, 0), np.int64)
        self._scored: list[tuple[Array, Array, Array]] = []

    def add(self, outputs: Mapping[str, Array]) -> None:
        counted = outputs["label"] >= 0
        labels, predicted = outputs["label"][counted], outputs["predicted"][counted]
        weights = _weights(outputs, len(counted))[counted]
        np.add.at(self._support, labels, weights)
        self._add_predictions(labels, predicted, weights)
        if "rank" in outputs:
            np.add.at(self._ranks, outputs["rank"][counted], weights)
        if "scores" in outputs:
            self._scored.append((labels, outputs["scores"][counted], weights))

    def _add_predictions(self, labels: Array, predicted: Array, weights: Array) -> None:
        np.add.at(self._predicted, predicted, weights)
        np.add.at(self._hits, labels, weights * (labels == predicted))
        if self._confusion.size:
            np.add.at(self._confusion, (labels, predicted), 1)

    def merge(self, other: Self) -> None:
        self._support += other._support
        self._predicted += other._predicted
        self._hits += other._hits
        self._ranks += other._ranks
        self._confusion += other._confusion
        self._scored += other._scored

    def figure(self, name: str) -> float:
        """Those that speak of one class are the positive one's. Where there is none, the mean over the classes."""
        count = float(self._support.sum())
        if not count:
            return math.nan
        if name == "accuracy":
            return float(self._hits.sum()) / count
        if top := TOP_K.fullmatch(name):
            return float(self._ranks[: int(top[1])].sum()) / count
        if name in RANKING_METRICS:
            return _mean_area(name, self.scored().values())
        figures = by_class(self._hits, self._predicted, self._support)[name]
        if self.positive is not None:
            return float(figures[self.positive])
        return float(figures[self._support + self._predicted > 0].mean())

    @property
    def positive(self) -> int | None:
        return 1 if self._positive is None and self._count == 2 else self._positive

    def scored(self) -> dict[int, Scored]:
        """The positive class, or else each class, against all others. One with no rows, or no rivals, is left out."""
        present = np.flatnonzero(self._support).tolist()
        if len(present) < 2:
            return {}
        labels, scores, weights = self._all_scored()
        return {k: Scored(scores[:, k], labels == k, weights) for k in present if self.positive in (None, k)}

    def choose_threshold(self, metric: str) -> float:
        """A half, where the split cannot tell."""
        if not (judged := [*self.scored().values()]):
            return 0.5
        (labels, scores, weights), [scored] = self._all_scored(), judged
        cuts = scored.cuts()
        if metric != "accuracy":
            figures = by_class(scored.hits(cuts), scored.taken(cuts), self._support[[self.positive or 0]])[metric]
            return best_threshold(cuts, figures)
        cuts = np.append(np.inf, cuts)  # the best may be to take none
        lost = scored.taken(cuts, weights * (self._runner_up(scores) == labels))
        return best_threshold(cuts, scored.hits(cuts) - lost)

    def apply_threshold(self, threshold: float) -> None:
        assert self.positive is not None
        for counts in (self._predicted, self._hits, self._confusion):
            counts[...] = 0
        for labels, scores, weights in self._scored:
            is_positive = _reaches(scores[:, self.positive], threshold)
            self._add_predictions(labels, np.where(is_positive, self.positive, self._runner_up(scores)), weights)

    def _runner_up(self, scores: Array) -> Array:
        """The likeliest class but the positive one."""
        others = np.flatnonzero(np.arange(self._known) != self.positive)
        return np.asarray(others[scores[:, others].argmax(1)])

    def _all_scored(self) -> tuple[Array, Array, Array]:
        labels, scores, weights = map(np.concatenate, zip(*self._scored))
        return labels, scores, weights

    def details(self, names: Sequence[str]) -> dict[str, Any]:
        if not self._confusion.size:
            return {}
        count, classes = self._count, listed(names, self._confusion.sum(1), self._hits, self._predicted, self._support)
        return {"classes": classes[:count], "confusion": self._confusion[:count, :count].tolist()}

    @property
    def _count(self) -> int:
        """Of the classes that exist. A spare logit stands for one only if this split has its label."""
        return max(self._known, int(np.flatnonzero(self._support).max(initial=0)) + 1)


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
        if name in RANKING_METRICS:
            return _mean_area(name, self.scored().values())
        if name in ("precision", "recall", "f1", "iou"):
            by_label = by_class(self._hits, self._predicted, self._support)[name]
            return _mean(by_label[self._support + self._predicted > 0])
        misses = self._support + self._predicted - 2 * self._hits
        if (top := TOP_K.fullmatch(name)) and int(top[1]) > 1:  # a label has only two values
            misses = np.zeros_like(misses)
        return _mean((1 - share(misses, self._counted))[self._counted > 0])

    def details(self, names: Sequence[str]) -> dict[str, Any]:
        return {"classes": listed(names, self._rows, self._hits, self._predicted, self._support)}

    def scored(self) -> dict[int, Scored]:
        """Each label that is true in some rows and false in others."""
        is_judged = (self._support > 0) & (self._support < self._counted)
        return {label: each for label, each in enumerate(self._each_scored()) if is_judged[label]}

    def choose_threshold(self, metric: str) -> float:
        """One for all labels."""
        scored = self._each_scored()
        cuts = np.unique(np.concatenate([each.log_odds for each in scored]))[::-1]
        cuts = np.append(np.inf, cuts[:: len(cuts) // _MOST_SHARED_CUTS + 1])
        hits, predicted = np.array([(each.hits(cuts), each.taken(cuts)) for each in scored]).transpose(1, 2, 0)
        if metric == "accuracy":
            return best_threshold(cuts, share(2 * hits - predicted, self._counted).sum(1))
        figures = by_class(hits, predicted, self._support)[metric]
        return best_threshold(cuts, share(figures.sum(1), (self._support + predicted > 0).sum(1)))

    def apply_threshold(self, threshold: float) -> None:
        for label, each in enumerate(self._each_scored()):
            taken = each.weights * _reaches(each.log_odds, threshold)
            self._predicted[label], self._hits[label] = taken.sum(), taken[each.is_true].sum()

    def _each_scored(self) -> list[Scored]:
        labels, logits, weights = (np.concatenate(parts).T for parts in zip(*self._scored))
        return [Scored(scores, truth > 0, weights * (truth >= 0)) for scores, truth in zip(logits, labels)]


def _reaches(log_odds: Array, threshold: float) -> Array:
    """In f32, as `predict` compares them."""
    return np.asarray(probability(log_odds).astype(np.float32) >= np.float32(threshold))


def _weights(outputs: Mapping[str, Array], elements: int) -> Array:
    """Of each element. Those of a row lie together."""
    if "weight" not in outputs:
        return np.ones(elements)
    return np.repeat(outputs["weight"].astype(np.float64), elements // len(outputs["weight"]))


def _mean(values: Array | list[float]) -> float:
    return float(np.mean(values)) if len(values) else math.nan


def _mean_area(name: str, classes: Iterable[Scored]) -> float:
    return _mean([each.auc() if name == "auc" else each.average_precision() for each in classes])


class ValueTally:
    """Takes `prediction` and `target` as [elements, columns]; `counted`, and for quantiles `covered`, likewise."""

    def __init__(self, columns: int) -> None:
        self._count, self._absolute, self._squared, self._covered, self._mean, self._spread = np.zeros((6, columns))

    def add(self, outputs: Mapping[str, Array]) -> None:
        counted = outputs["counted"]
        target = np.where(counted, outputs["target"], 0).astype(np.float64)
        error = np.where(counted, outputs["prediction"] - target, 0)
        weights = counted * _weights(outputs, len(counted))[:, None]
        self._absolute += (weights * np.abs(error)).sum(0)
        self._squared += (weights * np.square(error)).sum(0)
        self._covered += (weights * outputs.get("covered", False)).sum(0)
        count = weights.sum(0)
        mean = share((weights * target).sum(0), count)
        self._add_targets(count, mean, (weights * np.square(target - mean)).sum(0))

    def merge(self, other: ValueTally) -> None:
        self._absolute += other._absolute
        self._squared += other._squared
        self._covered += other._covered
        self._add_targets(other._count, other._mean, other._spread)

    def _add_targets(self, count: Array, mean: Array, spread: Array) -> None:
        """Chan's update of their variance, which stays exact when their mean is far from zero."""
        shift, part = mean - self._mean, share(count, self._count + count)
        self._spread += spread + np.square(shift) * self._count * part
        self._mean += shift * part
        self._count += count

    def figure(self, name: str) -> float:
        """R² is the mean over the columns, and the others are over all elements."""
        count = self._count.sum()
        if not count or (name == "r2" and not self._spread.all()):
            return math.nan
        if name == "r2":
            return float(np.mean(1 - self._squared / self._spread))
        if name == "coverage":
            return float(self._covered.sum() / count)
        return float(self._absolute.sum() / count if name == "mae" else np.sqrt(self._squared.sum() / count))
