"""The graph from an output that scores classes to its probabilities and its predicted class."""

from __future__ import annotations

from tlflow import graph as g
from tlflow.model import names
from tlflow.model.decision import Decision
from tlflow.model.signature import Meaning


def classified(meaning: Meaning, x: g.Node, classes: int | None, decision: Decision) -> dict[str, g.Node]:
    """`names.LABEL`, and for one class a row or for labels `names.PROBABILITY`. Any other output gives nothing."""
    if meaning == "labels":
        return {names.LABEL: g.cast(x, g.DType.i64)}
    if meaning == "binary":
        return _of_logits(g.cast(x, g.DType.f32), decision)
    return _of_scores(g.cast(x, g.DType.f32), classes, decision) if meaning == "classes" else {}


def _of_logits(logits: g.Node, decision: Decision) -> dict[str, g.Node]:
    if decision.threshold is None:
        is_one = logits > 0
    elif decision.positive_class:
        is_one = _sigmoid(logits) >= decision.threshold
    else:
        is_one = _sigmoid(-logits) < decision.threshold
    flat = g.reshape(logits, (logits.shape[0], -1))
    both = g.concat([-flat, flat], 1) if flat.shape[1] == 1 else flat
    return {names.LABEL: g.reshape(g.cast(is_one, g.DType.i64), flat.shape), names.PROBABILITY: _sigmoid(both)}


def _sigmoid(x: g.Node) -> g.Node:
    return 1 / (1 + g.exp(-x))


def _of_scores(logits: g.Node, classes: int | None, decision: Decision) -> dict[str, g.Node]:
    """Logits beyond the data's `classes` stand for nothing. Where the scores are NaN, the label is -1."""
    last = logits.rank - 1
    if classes and g.concrete(logits.shape[-1:])[0] > classes:
        logits = g.narrow(logits, last, 0, classes)
    index, count = g.iota(logits.shape, -1), logits.shape[-1]
    probabilities = g.exp(logits - g.reduce(g.LOG_SUM_EXP, logits, [last], keep=True))
    if decision.threshold is not None:
        reached = g.select(probabilities >= decision.threshold, -logits.dtype.lowest, logits.dtype.lowest)
        logits = g.select(g.equal(index, decision.positive_class), g.cast(reached, logits.dtype), logits)
    is_largest = g.equal(logits, g.reduce(g.MAX, logits, [last], keep=True))
    label = g.reduce(g.MIN, g.select(is_largest, index, count), [last])
    found = {names.LABEL: g.select(label < count, label, -1)}
    return found | ({names.PROBABILITY: probabilities} if logits.rank == 2 else {})
