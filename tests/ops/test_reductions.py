from functools import partial

import numpy as np
import pytest
from scipy import special

from tests.ops.harness import Case, evaluate, gradient, normal
from tlflow.base.errors import TlflowError
from tlflow.ops import reductions

X = normal(3, 4, 5)
TWINS = {
    "total": np.sum,
    "mean": np.mean,
    "product": np.prod,
    "largest": np.max,
    "smallest": np.min,
    "log_sum_exp": special.logsumexp,
    "variance": partial(np.var, ddof=1),
    "deviation": partial(np.std, ddof=1),
}


@pytest.mark.parametrize(("axes", "keep"), [(None, False), (-1, True), ((2, 0), False)])
@pytest.mark.parametrize("name", TWINS)
def test_reduction(name, axes, keep, engine):
    ours = getattr(reductions, name)
    Case(lambda x: ours(x, axes, keep), lambda x: TWINS[name](x, axes, keepdims=keep), [X], symbolic=(3,)).check(engine)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    ("ours", "twin"),
    [
        (reductions.softmax, special.softmax),
        (reductions.log_softmax, special.log_softmax),
        (reductions.cumulative_sum, np.cumsum),
        (reductions.argmax, np.argmax),
        (reductions.argmin, np.argmin),
    ],
)
def test_along_an_axis(ours, twin, axis, engine):
    Case(lambda x: ours(x, axis), lambda x: twin(x, axis), [X], symbolic=(3, 5)).check(engine)


def test_argmax_takes_the_first_of_equals_and_any_nan(engine):
    rows = np.array([[1, 3, 3], [2, np.nan, 5], [-np.inf] * 3])
    assert list(evaluate(lambda x: reductions.argmax(x, 1), rows, engine=engine)) == [1, 1, 0]
    assert evaluate(reductions.argmax, X, engine=engine) == X.argmax()


def test_exponentials_take_huge_and_masked_values(engine):
    rows = np.array([[1e4, 1e4, -np.inf], [-np.inf] * 3], np.float32)
    assert list(evaluate(reductions.softmax, rows[0], engine=engine)) == [0.5, 0.5, 0]
    by_row = partial(reductions.log_sum_exp, axes=1)
    assert evaluate(by_row, rows, engine=engine) == pytest.approx([1e4 + np.log(2), -np.inf])
    assert gradient(by_row, rows, engine=engine) == pytest.approx(np.array([[0.5, 0.5, 0], [0, 0, 0]]), rel=1e-3)


def test_the_deviation_of_equal_values_has_no_gradient():
    assert list(gradient(reductions.deviation, [2.0, 2.0])) == [0, 0]


def test_nothing_has_a_sum_but_no_largest(engine):
    assert list(evaluate(lambda x: reductions.total(x, 0), normal(0, 2), engine=engine)) == [0, 0]
    with pytest.raises(TlflowError, match=r"\[0, 2\] has no element to take the max of"):
        evaluate(reductions.largest, normal(0, 2))
