import numpy as np
import pytest
from scipy import stats

from tests.ops.harness import evaluate, gradient
from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.ops import creation


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (lambda: creation.full([2, 1], 3), [[3], [3]]),
        (lambda: creation.eye(3), np.eye(3)),
        (lambda: creation.arange(2, 9, 3), [2, 5, 8]),
        (lambda: creation.arange(5, -1, -2), [5, 3, 1]),
        (lambda: creation.arange(5, 2), []),
        (lambda: creation.float_range(0, float(np.float32(0.3)), float(np.float32(0.1))), [0, 0.1, 0.2]),
        (lambda: creation.linspace(1, -1, 5), [1, 0.5, 0, -0.5, -1]),
        (lambda: creation.linspace(2, 7, 1), [2]),
    ],
)
def test_values(operation, expected, engine):
    np.testing.assert_allclose(evaluate(operation, engine=engine), expected, rtol=1e-7)


@pytest.mark.parametrize(("sample", "law"), [(creation.uniform, "uniform"), (creation.normal, "norm")])
def test_random_values_follow_their_law_and_are_independent(sample, law, engine):
    first, second = (evaluate(lambda key: sample(key, [20_000]), key, engine=engine) for key in (1, 1 << 40))
    assert stats.kstest(first, law).pvalue > 0.01
    assert abs(np.corrcoef([first[1:], first[:-1], second[1:]])[0, 1:]).max() < 0.03


def test_a_share_of_the_rows_gets_the_same_random_values(engine):
    size = g.variable("B")

    def draws(key):
        [part] = g.replay([creation.normal(key, [size, 3], g.BatchRows(size, 3))], {}, {size: 2})
        return creation.normal(key, [5, 3]), part

    whole, part = evaluate(draws, 9, engine=engine)
    assert (whole[3:] == part).all()


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_dropout_keeps_the_mean_and_its_gradient_has_the_same_mask(p, engine):
    def drop(x, key):
        return creation.dropout(x, p, key)

    out = evaluate(drop, np.ones(20_000), 5, engine=engine)
    assert ((out == 0).mean(), out.mean()) == pytest.approx((p, float(p < 1)), abs=0.015)
    assert (gradient(drop, np.ones(20_000), 5, engine=engine) == out).all()


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: creation.full([2, -1], 0), "cannot be negative"),
        (lambda: creation.arange(0, 3, 0), "must not be 0"),
        (lambda: creation.float_range(0, np.inf), "cannot go from"),
        (lambda: creation.dropout(g.constant(1.0), 1.5, g.constant(0)), "from 0 to 1"),
    ],
)
def test_mistakes(operation, message):
    with pytest.raises(TlflowError, match=message):
        operation()
