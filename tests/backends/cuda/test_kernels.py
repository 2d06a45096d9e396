"""Kernels against the NumPy oracle."""

import math
import os
import random

import numpy as np
import pytest

from tests.backends.cpu.test_rounding import relative_error_of_sum
from tests.backends.cuda.helpers import CUDA, assert_matches_oracle, launches, outputs
from tests.compiler import test_primitives as primitives
from tests.compiler.engine import assert_close, run_compiled, with_gradients
from tests.compiler.random_graphs import random_function
from tlflow import graph as g
from tlflow import ops
from tlflow.compiler import plan_function
from tlflow.graph import DType
from tlflow.graph.oracle import interpret
from tlflow.ops.normalization import layer_norm
from tlflow.ops.pooling import max_pool
from tlflow.schedule.commands import stages_of
from tlflow.schedule.nest import extent

pytestmark = pytest.mark.usefixtures("gpu")

SPECIAL = [0.0, 1.0, -1.0, 0.5, 2.0, -2.0, 3.0, -3.0, -0.5, np.inf, -np.inf, np.nan]


def every_other(names, first):
    return [pytest.param(name, marks=[pytest.mark.slow] * ((k + first) % 2)) for k, name in enumerate(names)]


@pytest.mark.parametrize("name", every_other(primitives.CASES, 0))
def test_primitive(name):
    assert_matches_oracle(primitives.build(name, DType.f32), sizes=primitives.SIZES)


@pytest.mark.parametrize("name", every_other(primitives.CASES, 1))
def test_primitive_as_if_large(name, miniature):
    assert_matches_oracle(primitives.build(name, DType.f64), fixed=primitives.SIZES)


@pytest.mark.parametrize("seed", range(30, 30 + int(os.environ.get("TLFLOW_TEST_SEEDS", 8))))
def test_random_graph(seed, request):
    if seed % 3:
        request.getfixturevalue("miniature")
    batch = {"B": random.Random(seed).choice([1, 5, 16, 24, 40])}
    assert_matches_oracle(random_function(seed), **{"fixed" if seed % 4 else "sizes": batch})


def test_casts():
    values = np.concatenate(
        [primitives.SPECIAL, np.random.default_rng(0).standard_normal(99) * np.geomspace(1e-9, 1e9, 99)]
    )
    real = [dtype for dtype in DType if not dtype.is_complex]
    function = outputs(
        *(g.cast(g.input(str(source), values.shape, source), dtype) for source in real for dtype in real)
    )
    arrays = {str(source): source.convert(values.astype(np.float32)) for source in real}
    assert_close(run_compiled(function, arrays, CUDA), interpret(function, arrays), tolerance=0)


def assert_within_units(op, units, **arrays):
    function = outputs(op(*(g.input(name, x.shape, DType.f64) for name, x in arrays.items())))
    with np.errstate(all="ignore"):
        wanted = op.reference(*arrays.values())
    np.testing.assert_allclose(run_compiled(function, arrays, CUDA)["y0"], wanted, units * 2.0**-52, 1e-322)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"])
def test_functions_are_within_a_few_units_in_the_last_place(name):
    largest = 1e14 if name in ("sin", "cos") else 1e308
    spans = [
        np.geomspace(1e-320, largest, 1500),
        np.linspace(0, 7, 1000),
        np.linspace(7, 760, 1000),
        np.arange(99) * math.pi / 2,
    ]
    x = np.concatenate([SPECIAL, *spans, *(-span for span in spans)])
    assert_within_units(g.ELEMENTWISE[name], 8 if name == "erf" else 3, x=x)


@pytest.mark.parametrize(("op", "units"), [(g.power, 8), (g.atan2, 3)], ids=str)
def test_functions_of_two_arguments(op, units):
    rng = np.random.default_rng(0)
    special = np.stack(np.meshgrid([*SPECIAL, -0.0], [*SPECIAL, -0.0])).reshape(2, -1)
    wide = np.exp(rng.uniform(-9, 9, 3000)), rng.uniform(-80, 80, 3000)
    x, y = np.concatenate(
        [special, rng.standard_normal((2, 3000)), wide, [rng.uniform(-9, 0, 99), np.arange(99)]], axis=1
    )
    assert_within_units(op, units, x=x, y=y)


def test_the_gradient_of_overlapping_max_pooling():
    x = g.input("x", [2, 3, 7, 6])
    assert_matches_oracle(with_gradients(max_pool(x, 2, 3, 2, 1), [x]))


def test_powers_and_angles_in_f32():
    primitives.assert_accurate_powers_and_angles(CUDA, count=500)


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64], ids=str)
def test_a_remainder_is_exact(dtype):
    primitives.assert_exact_remainders(dtype, CUDA, count=500)


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64, DType.i64, DType.u8, DType.bool], ids=str)
def test_threads_join_their_totals_within_a_warp_and_across_warps(dtype):
    shapes = [(3, 5), (70, 33), (2, 700), (900, 3), (300, 45)]
    inputs = [g.input(f"x{k}", shape, dtype) for k, shape in enumerate(shapes)]
    assert_matches_oracle(
        outputs(*(g.reduce(g.SUM if dtype.bytes > 1 else g.MIN, x, [axis]) for x in inputs for axis in (0, 1)))
    )


@pytest.mark.parametrize("rows", [100_003, g.variable("N", 100_000, 200_000)], ids=["prime", "run-time"])
def test_a_long_fold_with_few_results_is_shared_by_many_blocks(rows):
    x = g.input("x", [rows, 2], DType.f64)
    function = outputs(g.reduce(g.SUM, x * x), g.reduce(g.MAX, -(x * x), [0]) + 1)
    assert " ".join(launches(function)).split().count("parts") == 2
    assert_matches_oracle(function, sizes={"N": 100_003})


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_long_sum_is_accurate(is_symbolic, miniature):
    error = relative_error_of_sum((2, 40_000, 3), [1], is_symbolic=is_symbolic, options=CUDA)
    assert error < 4 * np.finfo(np.float32).eps


def test_a_short_scatter_adds_in_the_order_of_its_indices():
    """So it has the bits of the CPU's, which atomic additions would not."""
    table, ids, values = g.input("table", [70, 40]), g.input("ids", [500], DType.i64), g.input("values", [500, 40])
    function, rng = g.Function({}, {"table": g.scatter(table, ids, values)}), np.random.default_rng(0)
    arrays = {"table": rng.random((70, 40)), "ids": rng.zipf(1.3, 500) % 70, "values": rng.random((500, 40))}
    np.testing.assert_array_equal(*(run_compiled(function, arrays, options)["table"] for options in (CUDA, None)))


@pytest.mark.parametrize("adds", [True, False], ids=["adds", "replaces"])
@pytest.mark.parametrize("rows", [7, g.variable("N")], ids=["fixed", "run-time"])
def test_a_scatter_in_several_slabs(miniature, rows, adds):
    table, ids, values = g.input("table", [6, 5]), g.input("ids", [rows, 5], DType.i64), g.input("values", [5, rows, 5])
    function = g.Function({}, {"table": g.scatter(table, ids - 1, g.transpose(values, [1, 0, 2]) * 2, adds=adds)})
    assert "sorting" in " ".join(launches(function))
    assert_matches_oracle(function, {"ids": np.random.default_rng(0).zipf(1.8, (7, 5)) % 9}, sizes={"N": 7})


@pytest.mark.parametrize("kinds", [1, 40, 600])
def test_an_embeddings_gradient_has_threads_for_every_token(kinds):
    table, ids, values = g.input("table", [600, 4]), g.input("ids", [600], DType.i64), g.input("values", [600, 4])
    function = g.Function({}, {"table": g.scatter(table, ids, values)})
    nests = [stage.nest for stage, _ in stages_of(plan_function(function, CUDA).schedule.commands)]
    assert all(extent(nest.axes) >= 600 and extent(nest.inner) // nest.lanes <= 128 for nest in nests)
    assert_matches_oracle(function, {"ids": np.random.default_rng(0).permutation(600) % kinds})


@pytest.mark.parametrize("rows", [300, g.variable("N", 1, 999)], ids=["fixed", "run-time"])
def test_a_softmax_and_its_gradient_are_one_launch(rows):
    x = g.input("x", [rows, 70])
    function = with_gradients(ops.reductions.softmax(x), [x])
    assert len(launches(function)) == 1
    assert_matches_oracle(function, sizes={"N": 300})


def test_layer_norm_of_equal_values_is_zero():
    normed = layer_norm(g.input("x", [3, 250]), g.constant(1.0, [250]), g.constant(0.0, [250]))
    assert not run_compiled(g.Function({"y": normed}), {"x": np.full((3, 250), 1234.1)}, CUDA)["y"].any()


def test_stages_that_read_across_rows_do_not_share_a_launch():
    x = g.input("x", [130, 130])
    centred = g.exp(x - g.reduce(g.MAX, x, [1], keep=True))
    function = outputs(centred, g.reduce(g.SUM, centred * g.transpose(centred, [1, 0]), [1]))
    assert launches(function) == ["reduce map", "reduce"]
    assert_matches_oracle(function)


def test_nan_survives_maximum_and_reductions():
    x, values = g.input("x", [2, 400]), np.ones((2, 400), np.float32)
    values[0, 217] = np.nan
    results = assert_matches_oracle(outputs(g.maximum(x, 0), g.reduce(g.MAX, x, [1]), x * 0), {"x": values})
    assert all(np.isnan(y).sum() == 1 for y in results.values())
