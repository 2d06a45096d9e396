"""What scores say at every cut: the areas under the ROC and precision-recall curves, and the best threshold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tlflow.base.dtypes import Array


class Scored(NamedTuple):
    """Elements that each are or are not of one class."""

    log_odds: Array
    is_true: Array
    weights: Array

    def cuts(self) -> Array:
        """Each distinct score, from the highest."""
        return np.unique(self.log_odds)[::-1]

    def taken(self, cuts: Array, weights: Array | None = None) -> Array:
        """For each cut, the weight of the elements that reach it."""
        order = np.argsort(-self.log_odds, kind="stable")
        totals = np.cumsum(np.append(0, (self.weights if weights is None else weights)[order]))
        return np.asarray(totals[np.searchsorted(-self.log_odds[order], -cuts, "right")])

    def hits(self, cuts: Array) -> Array:
        return self.taken(cuts, self.weights * self.is_true)

    def roc(self) -> tuple[Array, Array]:
        """The rates of false and of true positives, from taking nothing to taking all."""
        cuts = self.cuts()
        false, true = (np.append(0, self.taken(cuts, self.weights * side)) for side in (~self.is_true, self.is_true))
        return false / false[-1], true / true[-1]

    def precision_recall(self) -> tuple[Array, Array]:
        cuts = self.cuts()
        hits = self.hits(cuts)
        return share(hits, self.taken(cuts)), hits / hits[-1]

    def auc(self) -> float:
        """The chance that a positive outscores a negative, with a tie counted as half."""
        false, true = self.roc()
        return float(np.trapezoid(true, false))

    def average_precision(self) -> float:
        """The precision at each cut, weighted by the recall that it adds."""
        precision, recall = self.precision_recall()
        return float(precision @ np.diff(recall, prepend=0))


def share(part: Array, whole: Array) -> Array:
    """0 where the whole is."""
    return np.asarray(part / np.where(whole > 0, whole, 1))


def probability(log_odds: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds.astype(np.float64))))


def best_threshold(cuts: Array, figures: Array) -> float:
    """A probability halfway from the best of these falling cuts to the next, so that no rounding moves a row across.

    Of equally good cuts it takes the highest. The last one takes every row.
    """
    best = int(np.argmax(figures))
    taken, left = np.append(probability(cuts), 0.0)[best : best + 2]
    return float(str(np.float32((taken + left) / 2)))  # the digits of an f32, in which probabilities are compared
