import numpy as np
import pytest
from scipy import special

from tests.ops.harness import Case, evaluate, gradient, normal, positive
from tlflow import graph as g
from tlflow import ops
from tlflow.base.errors import TlflowError

LOGITS, LABELS = normal(2, 3, 5), np.array([[4, -1, 0], [2, 2, -100]])


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("weights", [None, positive(5)], ids=["even", "weighted"])
def test_cross_entropy(weights, smoothing, engine):
    def ours(logits, labels):
        loss = ops.cross_entropy(logits, labels, None if weights is None else g.literal(weights), smoothing)
        return loss.terms, loss.count

    def twin(logits, labels):
        targets = np.eye(5)[labels.clip(0)] * (1 - smoothing) + smoothing / 5
        terms = -(targets * (1 if weights is None else weights) * special.log_softmax(logits, -1)).sum(-1)
        return terms * (labels >= 0), 4

    Case(ours, twin, [LOGITS, LABELS], symbolic=(2,)).check(engine)


def test_binary_cross_entropy(engine):
    targets = np.array([0, 1, 0.3, -1])

    def twin(x):
        t = targets * 0.9 + 0.05
        return -(2 * (1 - t) * special.log_expit(-x[:, 0]) + 3 * t * special.log_expit(x[:, 0])) * (targets >= 0)

    def ours(x):
        return ops.binary_cross_entropy(x, g.literal(targets), g.literal([2.0, 3.0]), 0.1).terms

    Case(ours, twin, [normal(4, 1)]).check(engine)


@pytest.mark.parametrize(
    ("loss", "twin"),
    [(ops.squared_error, np.square), (ops.absolute_error, np.abs), (ops.huber, lambda d: special.huber(1, d))],
)
def test_regression_skips_what_is_not_counted(loss, twin, engine):
    targets = np.array([1.0, np.nan, -2.0, 0.1])
    Case(
        lambda x: loss(x, g.literal(targets), g.literal(~np.isnan(targets))).mean,
        lambda x: np.nanmean(twin(x[:, 0] - targets)),
        [normal(4, 1)],
    ).check(engine)


def test_a_batch_with_nothing_counted_gives_zeros(engine):
    def mean(logits, labels):
        return ops.cross_entropy(logits, labels).mean

    assert evaluate(mean, LOGITS, -abs(LABELS) - 1, engine=engine) == 0
    assert not gradient(mean, LOGITS, -abs(LABELS) - 1, engine=engine).any()


@pytest.mark.parametrize("weights", [None, [1.0, 1.0, 1.0]])
def test_cross_entropy_takes_huge_and_masked_logits(weights, engine):
    def total(logits):
        return ops.cross_entropy(logits, g.literal([1]), weights and g.literal(weights)).total

    logits = np.array([[1e4, 0, -np.inf]], np.float32)
    assert evaluate(total, logits, engine=engine) == 1e4
    assert gradient(total, logits, engine=engine).tolist() == [[1, -1, 0]]


@pytest.mark.parametrize(
    ("loss", "arrays", "message"),
    [
        (ops.cross_entropy, [normal(3, 5), [0, 1, 5]], "label 5 in row 2 is outside 0..5"),
        (ops.cross_entropy, [normal(1, 5), [2**32]], "in row 0 is outside 0..5"),
        (ops.cross_entropy, [normal(1, 5), [np.nan]], "not a whole number"),
        (ops.cross_entropy, [normal(3, 5), [0, 1]], r"must have shape \[3\], but has \[2\]"),
        (ops.binary_cross_entropy, [normal(2), [0, 2]], "target 2 in row 1"),
        (ops.squared_error, [normal(3, 3), normal(3)], r"must have shape \[3\], but has \[3, 3\]"),
    ],
)
def test_mistakes(loss, arrays, message, engine):
    with pytest.raises(TlflowError, match=message):
        evaluate(lambda *xs: loss(*xs).total, *arrays, engine=engine)
