"""Losses. Each gives its terms and which of them count, so that sums over batches and ranks stay exact."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tlflow import graph as g
from tlflow.graph import DType, Gradients, Node
from tlflow.ops.activations import sigmoid, softplus
from tlflow.ops.common import as_float, as_integers, error, expect_rank, shown
from tlflow.ops.reductions import below_peak, total
from tlflow.ops.shapes import move_axis

_LEAST_LOGARITHM = -100  # PyTorch's, which keeps the loss of a sure mistake finite


@dataclass(frozen=True)
class Loss:
    terms: Node  # 0, with no gradient, where not counted
    counted: Node  # `bool`, in the shape of the terms

    @property
    def total(self) -> Node:
        return total(self.terms)

    @property
    def count(self) -> Node:
        return total(self.counted)

    @property
    def mean(self) -> Node:
        """0 where nothing counts."""
        return self.total / g.maximum(self.count, 1)

    def reduced(self, reduction: str) -> Node:
        """By PyTorch's name for it. `batchmean` is the sum over the length of the first axis."""
        match reduction:
            case "none":
                return self.terms
            case "sum":
                return self.total
            case "mean":
                return self.mean
            case "batchmean":
                return self.total / g.product(self.terms.shape[:1])
        raise error(f'the reduction must be "mean", "batchmean", "sum" or "none", but is "{reduction}"')


def cross_entropy(logits: Node, labels: Node, class_weights: Node | None = None, smoothing: float = 0.0) -> Loss:
    """Classes lie on the last axis, and negative labels are skipped. A class's weight leaves the count as it is."""
    expect_rank(logits, 1, "the logits")
    if not 0 <= smoothing <= 1:
        raise error(f"label smoothing must be from 0 to 1, but is {smoothing}")
    logits, classes = as_float(logits), logits.shape[-1]
    is_label, counted = _labelled(logits, labels)
    if class_weights is None and not smoothing:
        return Loss(g.select(counted, _surprise(logits, is_label), 0), counted)
    targets = g.select(is_label, g.constant(1 - smoothing, (), logits.dtype), 0)
    if smoothing:
        targets = targets + smoothing / g.size_value(classes, logits.dtype)
    if class_weights is not None:
        targets = targets * g.cast(g.expect_shape(class_weights, [classes], "the class weights"), logits.dtype)
    return Loss(g.select(counted, _weighted_surprise(logits, targets), 0), counted)


def _labelled(logits: Node, labels: Node) -> tuple[Node, Node]:
    """Which logits are the labels', and which labels count."""
    classes = logits.shape[-1]
    labels = as_integers(g.expect_shape(labels, logits.shape[:-1], f"for logits {shown(logits)}, the labels"), "label")
    g.check(labels < classes, labels, f"label {{value}} in row {{row}} is outside 0..{classes}, the model's classes")
    counted = labels >= 0
    column = g.reshape(g.cast(g.maximum(labels, -1), DType.i32), (*labels.shape, 1))
    return g.equal(g.iota(logits.shape, -1, DType.i32), column), counted


def negative_log_likelihood(log_probabilities: Node, labels: Node) -> Loss:
    """Classes lie on axis 1, as in PyTorch, and negative labels are skipped."""
    expect_rank(log_probabilities, 1, "the log-probabilities")
    x = move_axis(as_float(log_probabilities), min(1, log_probabilities.rank - 1), -1)
    is_label, counted = _labelled(x, labels)
    return Loss(-total(g.select(is_label, x, 0), -1), counted)


def _per_row(x: Node) -> Node:
    return g.reshape(x, (*x.shape, 1))


def _surprise(logits: Node, is_label: Node) -> Node:
    shifted = below_peak(logits, logits.rank - 1)
    weights = g.exp(shifted)
    partition = total(weights, -1)
    value = g.log(partition) - total(g.select(is_label, shifted, 0), -1)

    def rule(grad: Node, value: Node, logits: Node, is_label: Node, weights: Node, partition: Node) -> Gradients:
        return weights * _per_row(grad / partition) - g.select(is_label, _per_row(grad), 0), None, None, None

    return g.composite("cross_entropy", value, [logits, is_label, weights, partition], rule)


def _weighted_surprise(logits: Node, targets: Node) -> Node:
    shifted = below_peak(logits, logits.rank - 1)
    weights = g.exp(shifted)
    partition = total(weights, -1)
    # A class that is masked with -inf and has no weight adds nothing.
    value = total(targets, -1) * g.log(partition) - total(g.select(g.equal(targets, 0), 0, targets * shifted), -1)

    def rule(grad: Node, value: Node, logits: Node, targets: Node, weights: Node, partition: Node) -> Gradients:
        return (weights * _per_row(total(targets, -1) / partition) - targets) * _per_row(grad), None, None, None

    return g.composite("weighted_cross_entropy", value, [logits, targets, weights, partition], rule)


def _paired(predictions: Node, targets: Node, counted: Node | None) -> tuple[Node, Node, Node]:
    """Both in the targets' shape, and 0 where not counted. They never broadcast, but may differ by a last axis of 1."""
    if predictions.rank == targets.rank + 1 and predictions.shape[-1] == 1:
        predictions = g.reshape(predictions, predictions.shape[:-1])
    elif targets.rank == predictions.rank + 1 and targets.shape[-1] == 1:
        predictions = _per_row(predictions)
    predictions = as_float(g.expect_shape(predictions, targets.shape, "to match the targets, the predictions"))
    targets = g.cast(targets, predictions.dtype)
    if counted is None:
        return predictions, targets, g.constant(True, targets.shape)
    counted = g.broadcast(counted, targets.shape)
    return g.select(counted, predictions, 0), g.select(counted, targets, 0), counted


def squared_error(predictions: Node, targets: Node, counted: Node | None = None) -> Loss:
    predictions, targets, counted = _paired(predictions, targets, counted)
    difference = predictions - targets
    return Loss(difference * difference, counted)


def absolute_error(predictions: Node, targets: Node, counted: Node | None = None) -> Loss:
    predictions, targets, counted = _paired(predictions, targets, counted)
    return Loss(g.absolute(predictions - targets), counted)


def huber(predictions: Node, targets: Node, counted: Node | None = None, delta: float = 1.0) -> Loss:
    predictions, targets, counted = _paired(predictions, targets, counted)
    difference = predictions - targets
    distance = g.absolute(difference)
    # The square of the distance would have no curvature at 0, and the square of an infinity would poison the gradient.
    near = g.select(distance < delta, difference, 0)
    return Loss(g.select(distance < delta, 0.5 * near * near, delta * (distance - 0.5 * delta)), counted)


def pinball(predictions: Node, targets: Node, counted: Node, quantiles: Sequence[float]) -> Loss:
    """The predictions have a last axis more, for the quantiles. Each term is the mean over that."""
    misses = g.select(_per_row(counted), _per_row(g.cast(targets, predictions.dtype)) - predictions, 0)
    levels = g.literal(quantiles, predictions.dtype)
    return Loss(total(misses * g.select(misses < 0, levels - 1, levels), -1) / len(quantiles), counted)


def focal(logits: Node, labels: Node, gamma: float, class_weights: Node | None = None) -> Loss:
    """Cross-entropy that fades for the rows that the model has learnt (Lin et al., 2017)."""
    plain = cross_entropy(logits, labels)
    weighted = plain if class_weights is None else cross_entropy(logits, labels, class_weights)
    return _faded(weighted, -g.expm1(-plain.terms), gamma)


def binary_focal(logits: Node, targets: Node, gamma: float, class_weights: Node | None = None) -> Loss:
    weighted = binary_cross_entropy(logits, targets, class_weights)
    logits, targets, _ = _paired(logits, targets, weighted.counted)
    return _faded(weighted, targets * sigmoid(-logits) + (1 - targets) * sigmoid(logits), gamma)


def _faded(loss: Loss, doubt: Node, gamma: float) -> Loss:
    """The floor keeps the slope of a root finite."""
    return Loss(loss.terms * g.exp(gamma * g.log(g.maximum(doubt, 1e-30))), loss.counted)


def binary_cross_entropy(
    logits: Node, targets: Node, class_weights: Node | None = None, smoothing: float = 0.0
) -> Loss:
    """Targets are from 0 to 1, and negative ones are skipped. The weights are of class 0 and class 1."""
    g.check(targets <= 1, targets, "target {value} in row {row} is outside 0..=1")
    logits, targets, counted = _paired(logits, targets, targets >= 0)
    if smoothing:
        targets = targets * (1 - smoothing) + smoothing / 2
    no, yes = 1 - targets, targets
    if class_weights is not None:
        weights = g.cast(g.expect_shape(class_weights, [2], "the class weights"), logits.dtype)
        no, yes = (share * g.reshape(g.narrow(weights, 0, k, 1), ()) for k, share in enumerate((no, yes)))
    return Loss(g.select(counted, no * softplus(logits) + yes * softplus(-logits), 0), counted)


def log_loss(probabilities: Node, targets: Node) -> Loss:
    """Binary cross-entropy for a model that gives probabilities, and not logits."""
    is_inside = (probabilities >= 0) & (probabilities <= 1)
    g.check(is_inside, probabilities, "probability {value} in row {row} is outside 0..=1")
    probabilities, targets, counted = _paired(probabilities, targets, None)

    def logarithm(x: Node) -> Node:
        return g.select(x > 0, g.maximum(g.log(g.select(x > 0, x, 1)), _LEAST_LOGARITHM), _LEAST_LOGARITHM)

    return Loss(-(targets * logarithm(probabilities) + (1 - targets) * logarithm(1 - probabilities)), counted)


def kl_divergence(log_predictions: Node, targets: Node, log_targets: bool = False) -> Loss:
    """The terms of the predictions' divergence from the targets. A target of 0 adds nothing, even beside -inf."""
    log_predictions, targets = g.broadcast_together([as_float(log_predictions), as_float(targets)])
    is_zero = g.equal(targets, -math.inf if log_targets else 0)
    targets = g.select(is_zero, 1, targets)
    shares, logarithms = (g.exp(targets), targets) if log_targets else (targets, g.log(targets))
    terms = g.select(is_zero, 0, shares * (logarithms - g.select(is_zero, 0, log_predictions)))
    return Loss(terms, g.constant(True, terms.shape))
