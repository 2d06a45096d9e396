import numpy as np
import pytest
from scipy import special

from tests.ops.harness import Case, evaluate, gradient, normal, positive
from tlflow import graph as g
from tlflow.base.errors import CheckFailed
from tlflow.ops import activations, arithmetic

X, Y = normal(3, 5), normal(5, seed=1)
WHOLE, DIVISORS = np.array([7, -7, 7, -7, 0]), np.array([2, 2, -2, -2, 3])
HALVES = np.array([-2.5, -0.5, 0.49999999999999994, 0.5, 1.5, 2.4, 2.0**53 - 1])

CASES = {
    "add": Case(arithmetic.add, np.add, [X, Y], symbolic=(3, 5)),
    "subtract from a number": Case(lambda x: arithmetic.subtract(1, x), lambda x: 1 - x, [X]),
    "multiply": Case(arithmetic.multiply, np.multiply, [X, normal()]),
    "divide": Case(arithmetic.divide, np.divide, [X, positive(3, 1)]),
    "integer quotient": Case(arithmetic.divide, lambda a, b: np.array([3, -3, -3, 3, 0]), [WHOLE, DIVISORS]),
    "integer remainder": Case(arithmetic.remainder, np.fmod, [WHOLE, DIVISORS]),
    "remainder": Case(arithmetic.remainder, np.fmod, [5 * X, positive(5)]),
    "maximum": Case(arithmetic.maximum, np.maximum, [X, Y]),
    "minimum": Case(arithmetic.minimum, np.minimum, [X, Y]),
    "atan2": Case(arithmetic.atan2, np.arctan2, [X, Y]),
    "greater": Case(arithmetic.greater, np.greater, [WHOLE, WHOLE[::-1]]),
    "greater_equal": Case(arithmetic.greater_equal, np.greater_equal, [WHOLE, WHOLE[::-1]]),
    "logical_and": Case(arithmetic.logical_and, np.logical_and, [WHOLE, DIVISORS > 0]),
    "logical_or": Case(arithmetic.logical_or, np.logical_or, [WHOLE, DIVISORS < 0]),
    "logical_xor": Case(arithmetic.logical_xor, np.logical_xor, [WHOLE, DIVISORS > 0]),
    "logical_not": Case(arithmetic.logical_not, np.logical_not, [WHOLE]),
    "where": Case(arithmetic.where, np.where, [Y > 0, X, Y]),
    "masked_fill": Case(lambda x, m: arithmetic.masked_fill(x, m, -3.0), lambda x, m: np.where(m, -3, x), [X, Y > 0]),
    "clamp": Case(arithmetic.clamp, np.clip, [X, -positive(), positive(5)]),
    "power": Case(arithmetic.power, np.power, [positive(3, 5), Y]),
    "integer power": Case(lambda x: arithmetic.power(x, 3), lambda x: x**3, [WHOLE]),
    **{
        f"power {n}": Case(lambda x, n=n: arithmetic.power(x, n), lambda x, n=n: x**n, [positive(4)])
        for n in (-3, 0, 0.5, 1.5, 2.0, 7)
    },
    "sign": Case(arithmetic.sign, np.sign, [X]),
    "ceil": Case(arithmetic.ceil, np.ceil, [3 * X]),
    "trunc": Case(arithmetic.trunc, np.trunc, [3 * X]),
    "round": Case(arithmetic.round_half_away, lambda x: np.array([-3, -1, 0, 1, 2, 2, x[-1]]), [HALVES], False),
    "rsqrt": Case(arithmetic.rsqrt, lambda x: x**-0.5, [positive(4)]),
    "tan": Case(arithmetic.tan, np.tan, [X / 3]),
    "relu": Case(activations.relu, lambda x: x.clip(0), [X]),
    "leaky_relu": Case(lambda x: activations.leaky_relu(x, 0.2), lambda x: np.where(x > 0, x, 0.2 * x), [X]),
    "elu": Case(lambda x: activations.elu(x, 0.7), lambda x: np.where(x > 0, x, 0.7 * np.expm1(x)), [X]),
    "sigmoid": Case(activations.sigmoid, special.expit, [X]),
    "softplus": Case(activations.softplus, lambda x: np.logaddexp(0, x), [X]),
    "silu": Case(activations.silu, lambda x: x * special.expit(x), [X]),
    "gelu": Case(activations.gelu, lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))), [X]),
    "gelu_erf": Case(activations.gelu_erf, lambda x: x * special.ndtr(x), [X]),
    "empty": Case(activations.gelu_erf, lambda x: x, [normal(0, 3)]),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name, engine):
    CASES[name].check(engine)


@pytest.mark.parametrize("name", ["softplus", "silu", "gelu", "gelu_erf", "elu"])
def test_gradients_stay_finite_far_from_zero(name, engine):
    far = np.array([-1e4, 1e4], np.float32)
    assert gradient(getattr(activations, name), far, engine=engine) == pytest.approx([0, 1], abs=1e-6)


@pytest.mark.parametrize("operation", [activations.relu, arithmetic.sign, lambda x: arithmetic.clamp(x, 0, 1)])
def test_nan_is_never_hidden(operation, engine):
    assert np.isnan(evaluate(operation, [np.nan], engine=engine))


def test_gradients_at_corners_follow_pytorch():
    assert gradient(activations.relu, [0.0]) == 0
    assert gradient(activations.softplus, [0.0]) == 0.5
    assert list(gradient(lambda x: arithmetic.clamp(x, 0, 1), [0.0, 1.0, 2.0])) == [1, 1, 0]


@pytest.mark.parametrize("dtype", [g.DType.bf16, g.DType.f16, g.DType.f64])
def test_a_scalar_tensor_and_an_activation_keep_the_float_type(dtype):
    x = g.input("x", [3], dtype)
    assert arithmetic.multiply(g.input("s", []), x).dtype is activations.gelu(x).dtype is dtype


def test_integer_division_by_zero_is_an_error(engine):
    with pytest.raises(CheckFailed, match="division by zero"):
        evaluate(arithmetic.divide, DIVISORS, WHOLE, engine=engine)
