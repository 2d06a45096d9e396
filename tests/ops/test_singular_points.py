"""Gradients where a rule would divide by zero, or multiply zero by infinity."""

import numpy as np
import pytest

from tests.ops.harness import check_gradients, differentiated, evaluate
from tlflow import graph as g
from tlflow.ops import activations, arithmetic, factorizations, losses, products, reductions

INF = np.inf


def slope_and_curvature(operation, *arrays, engine, by=0):
    slope = differentiated(operation, by)
    both = slope, differentiated(slope, by)
    return evaluate(lambda *xs: [f(*xs) for f in both], *map(np.float32, arrays), engine=engine)


@pytest.mark.parametrize("by", [0, 1])
def test_atan2_is_flat_at_the_origin_and_at_infinity(by, engine):
    y, x = [0, -0.0, INF, 1, INF], [0, -0.0, 1, -INF, INF]
    assert not np.any(slope_and_curvature(arithmetic.atan2, y, x, engine=engine, by=by))


def test_atan2_has_its_gradient_where_the_squares_would_leave_the_range(engine):
    scale = np.array([1e-30, 1e30])
    slope, _ = slope_and_curvature(arithmetic.atan2, 3 * scale, 4 * scale, engine=engine)
    np.testing.assert_allclose(slope, 4 / 25 / scale, rtol=1e-6)


def test_a_remainders_gradient_counts_the_divisors_that_were_taken(engine):
    """In f32, 1 / 0.1 rounds to 10, though 0.1 fits only 9 times."""
    slope, _ = slope_and_curvature(arithmetic.remainder, [1, -7, 5], [0.1, 2, INF], engine=engine, by=1)
    assert slope.tolist() == [-9, 3, 0]


def test_a_negative_power_has_its_gradient_wherever_that_is_in_range(engine):
    x = np.array([1e-7, 1e15, -1e30, INF])
    slope, _ = slope_and_curvature(lambda x: arithmetic.power(x, -3), x, engine=engine)
    np.testing.assert_allclose(slope, -3 * x**-4, rtol=1e-6, atol=1e-37)


def test_powers_of_zero_and_to_zero(engine):
    x, y = [0, 0, 0, np.nan], [0, 1, 2, 0]
    assert np.array(slope_and_curvature(arithmetic.power, x, y, engine=engine)).tolist() == [[0, 1, 0, 0], [0, 0, 2, 0]]
    assert not np.any(slope_and_curvature(arithmetic.power, x[:3], y[:3], engine=engine, by=1))
    mixed = differentiated(differentiated(arithmetic.power), by=1)
    assert evaluate(mixed, 4.0, 0.0, engine=engine) == pytest.approx(1 / 4)


@pytest.mark.parametrize("name", ["sigmoid", "softplus", "silu", "gelu", "gelu_erf", "elu"])
def test_activations_have_no_curvature_far_from_zero(name, engine):
    _, curvature = slope_and_curvature(getattr(activations, name), [-1e4, -100, -30, 100, 1e4], engine=engine)
    np.testing.assert_allclose(curvature, 0, atol=1e-9)


def test_huber_curves_at_zero_and_is_straight_at_infinity(engine):
    found = slope_and_curvature(lambda x: losses.huber(x, g.zeros_like(x)).terms, [0, INF, -INF], engine=engine)
    assert np.array(found).tolist() == [[0, 1, -1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("operation", "values"),
    [
        (reductions.deviation, [0.1] * 7),
        (reductions.log_sum_exp, [-INF, -INF]),
        (lambda x: g.reduce(g.LOG_SUM_EXP, x), [-INF, -INF]),
    ],
    ids=["equal values", "all masked", "all masked in a semiring"],
)
def test_reductions_that_are_flat(operation, values, engine):
    assert not np.any(slope_and_curvature(operation, values, engine=engine))


def test_eigenvectors_have_a_second_order_without_damping():
    def vectors(eps):
        return differentiated(differentiated(lambda a: g.sin(factorizations.eigh(a, eps)[1])))

    a = np.array([[2.0, 1], [1, 5]])
    np.testing.assert_allclose(evaluate(vectors(0), a), evaluate(vectors(1e-12), a), rtol=1e-9, equal_nan=False)


def test_the_nearest_rotation_has_gradients_where_singular_values_are_equal():
    def rotation(a):
        u, _, vh = factorizations.svd(a)
        return products.matmul(u, vh)

    check_gradients(rotation, [np.eye(3)], orders=1)
