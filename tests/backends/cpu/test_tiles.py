"""Every way in which a contraction is tiled, against the oracle."""

import random

import numpy as np
import pytest

from tests.compiler.engine import assert_close, assert_matches_oracle, random_arrays, run_compiled, with_gradients
from tests.compiler.steps import cnn, gpt
from tests.compiler.test_random_graphs import SEEDS
from tlflow import graph as g
from tlflow.backends.cpu import targets
from tlflow.backends.cpu.targets import runnable
from tlflow.compiler import Options
from tlflow.compiler.cache import plan_function
from tlflow.graph.oracle import interpret
from tlflow.model import names
from tlflow.ops.convolution import convolve
from tlflow.schedule.commands import stages_of
from tlflow.training.batches import data_arrays
from tlflow.training.hyperparameters import hyperparameters

EPILOGUES = {
    "light": lambda x: g.maximum(x + g.input("bias", x.shape[-1:], x.dtype), 0),
    "dividing": lambda x: x / (g.sqrt(g.absolute(g.input("other", x.shape, x.dtype))) + 1),
}


def tiles(function, options=None, sizes=None):
    stages = stages_of(plan_function(function, options, sizes).schedule.commands)
    return [stage.nest.tile for stage, _ in stages if stage.nest.tile]


def product(spec, epilogue="light", dtype=g.DType.f32, **extents):
    a, b = (g.input(name, [extents[c] for c in own], dtype) for name, own in zip("ab", spec.split("->")[0].split(",")))
    return g.Function({"c": EPILOGUES[epilogue](g.contract(spec, a, b))})


CASES = {
    "in place": (product("ik,kj->ij", i=24, j=64, k=20), lambda t: not t.packs),
    "transposed": (product("ik,jk->ij", i=50, j=112, k=45), lambda t: t.packs),
    "ragged": (product("ki,kj->ij", i=37, j=101, k=33), lambda t: t.packs),
    "in blocks of depth": (product("ik,jk->ij", i=530, j=64, k=9001), lambda t: t.kc < 9001),
    "in strips": (product("ki,kj->ij", i=1030, j=150, k=300), lambda t: t.strip and not t.mc),
    "in strips and blocks, deferred": (
        product("ki,kj->ij", "dividing", i=75, j=300, k=901),
        lambda t: t.strip and t.mc,
    ),
    "cut at a later axis": (product("aik,ajk->ij", a=3, i=30, j=50, k=900), lambda t: t.cut == 1),
    "deferred": (product("bik,bkj->bij", "dividing", b=3, i=41, j=203, k=70), lambda t: t.defers),
    "prefetched": (product("ik,kj->ij", "dividing", i=301, j=1100, k=130), lambda t: t.prefetches),
    "f64": (product("ik,jk->ij", "dividing", g.DType.f64, i=67, j=45, k=90), lambda t: t.packs),
}


@pytest.mark.parametrize("target", runnable())
@pytest.mark.parametrize("name", CASES)
def test_kind_of_tile(name, target):
    function, is_that_kind = CASES[name]
    assert any(map(is_that_kind, tiles(function, Options(target))))
    assert_matches_oracle(function, options=Options(target), threads=3)


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_one_tiled_library_serves_all_sizes(epilogue):
    function = product("ik,jk->ij", epilogue, **{name: g.variable(name.upper(), 0) for name in "ijk"})
    assert tiles(function)
    for sizes in [(1, 1, 1), (5, 17, 0), (0, 3, 3), (70, 130, 33), (9, 65, 2100)]:
        assert_matches_oracle(function, sizes=dict(zip("IJK", sizes)), threads=2)


def test_a_sum_over_two_run_time_sizes_is_tiled():
    function = product("aik,kaj->ij", i=20, j=40, a=g.variable("A", 0), k=g.variable("K", 0))
    assert tiles(function)
    for sizes in [(0, 5), (5, 0), (1, 1), (3, 700)]:
        assert_matches_oracle(function, sizes=dict(zip("AK", sizes)), threads=2)


def test_the_size_of_the_cache_changes_the_blocks_and_no_bit(monkeypatch):
    function = product("ki,kj->ij", i=200, j=700, k=900)
    arrays, blocks, results = random_arrays(function), [], []
    for l2_bytes in (256 << 10, 2 << 20):
        monkeypatch.setattr(targets, "l2_cache_bytes", lambda l2_bytes=l2_bytes: l2_bytes)
        blocks.append(tiles(function, Options("native")))
        results.append(run_compiled(function, arrays, Options("native")))
    assert blocks[0] != blocks[1]
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_convolutions_of_odd_shapes(seed):
    rng = random.Random(seed)
    groups, (inputs, outputs) = rng.choice([1, 1, 2, 20]), rng.choices([1, 3, 16, 21], k=2)
    x = g.input("x", [rng.choice([1, 5, 16]), groups * inputs, *rng.choices([5, 8, 17], k=2)])
    weight = g.input("w", [groups * outputs, inputs, *rng.choices([1, 2, 3], k=2)])
    y = convolve(x, weight, rng.randrange(3), rng.choice([1, 1, 2]), rng.choice([1, 2]), groups)
    assert_matches_oracle(with_gradients(y, [x, weight]), options=Options(rng.choice(runnable())), threads=2)


def step_arrays(training, function, sizes):
    """The middle of a run, where the second moments are large enough not to magnify a gradient's rounding."""
    arrays = random_arrays(function, sizes)
    for name, x in arrays.items():
        if name.startswith("weight/"):
            arrays[name] = x * 0.1
        elif name.startswith("first_moment/"):
            arrays[name] = x * 1e-3
        elif name.startswith("second_moment/"):
            arrays[name] = 1e-3 * (1 + np.abs(x))
    return arrays | {
        **data_arrays(training.split),
        names.ORDER: np.arange(training.rows, dtype=np.int32),
        names.POSITION: np.array(0),
        names.FIRST_STEP: np.array(5000),
        names.RATE_FACTORS: np.full_like(arrays[names.RATE_FACTORS], 1 / training.config.optimizer.lr),
        **hyperparameters(training.config),
    }


@pytest.mark.parametrize("training", [cnn(24, 12, 16), gpt(4, 1, 24, 64)], ids=["cnn", "gpt"])
def test_a_whole_step_has_the_oracles_result_and_the_same_bits_on_any_threads(training):
    function, batch = training.graph.staged.function, {names.BATCH: training.rows}
    sizes = {str(size): training.rows for size in function.variables}  # the data is one batch
    arrays = step_arrays(training, function, sizes)
    one, *others = (run_compiled(function, arrays, threads=threads, fixed=batch) for threads in (1, 2, 3, 6, 17, 64))
    assert_close(one, interpret(function, arrays, sizes))
    for other in others:
        np.testing.assert_equal(other, one)


@pytest.mark.parametrize("monoid", [g.SUM, g.MAX])
def test_a_long_reduction_is_shared_out(monoid):
    function = g.Function({"y": g.reduce(monoid, g.input("x", [48, 300, 7]), [0, 1])})
    assert [stage.label for stage, _ in stages_of(plan_function(function).schedule.commands)] == [
        "reduce[16, 7]",
        "reduce[7]",
    ]
    assert_matches_oracle(function, threads=2)


@pytest.mark.parametrize(("shape", "is_symbolic"), [((53, 9973), False), ((53, 9973), True), ((524309, 1), False)])
def test_a_long_sum_stays_accurate_where_its_first_axis_has_no_equal_parts(shape, is_symbolic):
    x = g.input("x", [g.variable("B", 1) if is_symbolic else shape[0], shape[1], 16])
    values = np.random.default_rng(0).random((*shape, 16), np.float32) + 100
    got = run_compiled(g.Function({"y": g.reduce(g.SUM, x, [0, 1])}), {"x": values}, threads=2)
    np.testing.assert_allclose(got["y"], values.sum((0, 1), np.float64), 2e-5)


@pytest.mark.parametrize("target", runnable())
@pytest.mark.parametrize("kind", ["product", "convolution"])
def test_bf16_is_f32_on_rounded_operands_or_else_plain_f32(kind, target):
    if kind == "product":
        function = product("ik,jk->ij", i=70, j=45, k=38)
    else:
        function = g.Function({"c": convolve(g.input("a", [3, 6, 9, 9]), g.input("b", [40, 6, 3, 3]), 1)})
    arrays = random_arrays(function)
    got = run_compiled(function, arrays, Options(target, precision="bf16"), threads=2)
    if target == "avx512bf16":
        arrays |= {name: g.DType.bf16.convert(arrays[name]) for name in "ab"}
    assert_close(got, interpret(function, arrays))
