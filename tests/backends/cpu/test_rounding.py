"""An expression has one value in every kernel, and long sums do not drift."""

import numpy as np
import pytest

from tests.compiler.engine import assert_matches_oracle, random_arrays, run_compiled
from tlflow import graph as g
from tlflow import ops
from tlflow.backends.cpu.targets import runnable
from tlflow.compiler import Options, plan_function
from tlflow.graph.passes.multiply_adds import MULTIPLY_ADD

SHAPE = (50, 40, 33)

# Each is cheap enough to be computed again by every kernel that needs it.
EXPRESSIONS = {
    "product and sum": lambda a, b, c: a * b + c,
    "scaled sum": lambda a, b, c: (a + b) * 1e10 - c,
    "two products": lambda a, b, c: a * b - b * c,
    "sine": lambda a, b, c: g.sin(a * b + c),
    "exponential": lambda a, b, c: g.exp(a * b) + c,
}


def spread_inputs():
    return [g.broadcast(g.input(name, [size]), SHAPE, [axis]) for axis, (name, size) in enumerate(zip("abc", SHAPE))]


@pytest.mark.parametrize("target", runnable())
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_some_term_equals_the_maximum_on_every_axis(name, target):
    terms = EXPRESSIONS[name](*spread_inputs())
    found = {}
    for axis in range(3):
        is_largest = g.equal(terms, g.broadcast(g.reduce(g.MAX, terms, [axis], keep=True), SHAPE))
        found[f"winners{axis}"] = g.reduce(g.SUM, is_largest, [axis])
    function = g.Function(found)
    for winners in run_compiled(function, random_arrays(function), Options(target)).values():
        assert winners.min() >= 1


def test_arithmetic_rounds_as_numpy_does():
    a, b, c = spread_inputs()
    function = g.Function({"y": (a * b + c) * a - b * c})
    arrays = random_arrays(function)
    a, b, c = np.meshgrid(*(arrays[name] for name in "abc"), indexing="ij")
    np.testing.assert_array_equal(run_compiled(function, arrays)["y"], (a * b + c) * a - b * c)


def test_a_product_is_fused_only_into_an_update_that_nothing_reads():
    a, b, c, d = (g.input(name, [64]) for name in "abcd")
    compared = a * c + b
    function = g.Function({"is_large": compared > 1}, {"a": a * b - c, "b": c - b * d, "c": compared, "d": d + c * c})
    fused = plan_function(function).function.updates
    assert [name for name, node in fused.items() if node.op is MULTIPLY_ADD] == ["a", "b", "d"]
    assert_matches_oracle(function)


def test_a_function_of_one_number_equals_that_of_a_vector():
    x = g.input("x", [64])
    functions = {f.name: f for f in (g.sin, g.cos, g.exp, g.tanh, g.erf)}
    functions |= {"power": lambda x: g.power(3, x), "atan2": lambda x: g.atan2(x, 0.7)}
    vectors = {name: f(x) for name, f in functions.items()}
    scalars = {f"{name} {k}": f(g.narrow(x, 0, k, 1)) for name, f in functions.items() for k in range(12)}
    function = g.Function(vectors | scalars)
    got = run_compiled(function, random_arrays(function))
    for name in scalars:
        whole, position = name.split()
        assert got[name][0] == got[whole][int(position)], name


def test_the_softmax_of_huge_logits_is_finite():
    a, b, _ = spread_inputs()
    function = g.Function({"y": ops.softmax((a + b) * 1e10, 1)})
    np.testing.assert_allclose(run_compiled(function, random_arrays(function))["y"].sum(1), 1, 1e-6)


def relative_error_of_sum(shape, axes, dtype=g.DType.f32, is_symbolic=False, options=None):
    sizes = [g.variable(f"N{k}") for k in range(len(shape))] if is_symbolic else shape
    function = g.Function({"y": g.reduce(g.SUM, g.input("x", sizes, dtype), axes)})
    x = np.full(shape, 0.1, dtype.storage)
    exact = np.longdouble(x.flat[0]) * np.prod([shape[axis] for axis in axes])
    return np.abs(run_compiled(function, {"x": x}, options)["y"] / exact - 1).max()


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2_000_003,), [0]),
        ((2, 1_000_000, 2), [1]),
        ((3, 1_000_003), [1]),
        ((100_003, 17), [0]),
        ((3001, 2, 301, 3), [0, 2]),
        ((2, 70_001, 3, 5), [1, 3]),
        ((1000, 2000), [0]),
    ],
)
def test_a_long_sum_is_accurate(shape, axes, is_symbolic):
    assert relative_error_of_sum(shape, axes, is_symbolic=is_symbolic) < 4 * np.finfo(np.float32).eps


def test_a_long_sum_of_f64_is_accurate():
    assert relative_error_of_sum((2, 1_000_000, 2), [1], g.DType.f64) < 4 * np.finfo(np.float64).eps


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_a_long_sum_keeps_infinity_and_nan(special):
    x = np.ones((2, 10_000), np.float32)
    x[0, 77] = special
    function = g.Function({"y": g.reduce(g.SUM, g.input("x", x.shape), [1])})
    np.testing.assert_array_equal(run_compiled(function, {"x": x})["y"], [special, 10_000])


@pytest.mark.parametrize(("rows", "columns", "limit"), [(1, 1, 1e-6), (1, 5, 1e-6), (8, 16, 1.5e-5)])
def test_a_long_contraction_is_accurate(rows, columns, limit):
    terms = 400_009
    function = g.Function({"y": g.contract("ik,kj->ij", g.input("a", [rows, terms]), g.input("b", [terms, columns]))})
    arrays = {"a": np.full((rows, terms), 0.1, np.float32), "b": np.ones((terms, columns), np.float32)}
    np.testing.assert_allclose(run_compiled(function, arrays)["y"], terms * np.float64(np.float32(0.1)), limit)


@pytest.mark.parametrize(("shape", "axis"), [((3_000_000,), 0), ((500_000, 3), 0), ((2, 500_000), 1)])
def test_a_cumulative_sum_is_rounded_once(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    function = g.Function({"y": g.cumulative_sum(g.input("x", shape), axis)})
    np.testing.assert_array_equal(run_compiled(function, {"x": x})["y"], x.cumsum(axis, np.float64).astype(np.float32))
