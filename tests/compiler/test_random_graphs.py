"""Random graphs and odd shapes through the whole pipeline."""

import os
import random

import numpy as np
import pytest

from tests.compiler.engine import assert_close, assert_matches_oracle, random_arrays, run_compiled, with_gradients
from tests.compiler.random_graphs import random_function
from tlflow import graph as g
from tlflow.backends.cpu.targets import runnable
from tlflow.compiler import PASSES, Options, compile_function
from tlflow.graph.oracle import interpret

SEEDS = range(int(os.environ.get("TLFLOW_TEST_SEEDS", 24)))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed):
    batch = {"B": random.Random(seed).choice([1, 5, 16, 24, 40])}
    options = Options(runnable()[seed % len(runnable())] if seed % 3 == 0 else "native")
    assert_matches_oracle(
        random_function(seed), None, options, 1 + seed % 3, **{"fixed" if seed % 4 else "sizes": batch}
    )


@pytest.mark.parametrize("name", PASSES)
def test_each_pass_switches_off_alone(name):
    for seed in (100 + PASSES.index(name), 200 + PASSES.index(name)):
        assert_matches_oracle(
            random_function(seed, steps=7), options=Options(disabled=frozenset([name])), fixed={"B": 6}
        )


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_matrix_products_of_odd_shapes(seed):
    rng = random.Random(seed)
    extents = {"i": rng.choice([2, 13, 70, 600]), "j": rng.choice([3, 10, 49, 130]), "k": rng.choice([1, 7, 65, 2500])}
    left, right, out = ("".join(rng.sample(letters, 2)) for letters in ("ik", "kj", "ij"))
    sizes = {name: g.variable(name.upper()) if rng.random() < 0.25 else n for name, n in extents.items()}
    a, b = (g.input(name, [sizes[letter] for letter in name]) for name in (left, right))
    function = with_gradients(g.contract(f"{left},{right}->{out}", a, b) * 2, [a, b])
    options = Options(runnable()[seed // 2 % len(runnable())])
    assert_matches_oracle(function, None, options, 3, {name.upper(): n for name, n in extents.items()})


def training_step(batch):
    x, first, second = g.input("x", [batch, 100]), g.input("first", [150, 100]), g.input("second", [10, 150])
    hidden = g.tanh(g.contract("bi,oi->bo", x, first) * 0.1)
    hidden = hidden - g.reduce(g.SUM, hidden, [1], keep=True) / 150
    loss = g.reduce(g.SUM, g.sin(g.contract("bi,oi->bo", hidden, second)))
    grads = g.gradients([loss], [g.constant(1.0)], [first, second])
    return g.Function({"hidden": hidden}, {w.op.name: w - 0.01 * grad for w, grad in zip((first, second), grads)})


def test_one_library_serves_every_batch_size():
    function = training_step(g.variable("B", 1, 40))
    for batch in range(1, 41):
        arrays = random_arrays(function, {"B": batch})
        got = run_compiled(function, arrays, threads=2)
        assert_close(got, interpret(function, arrays))
        if batch in (1, 13, 40):
            assert_close(got, run_compiled(function, arrays, fixed={"B": batch}))


def test_any_number_of_threads_gives_the_same_bits():
    function = training_step(300)
    assert compile_function(function).fields["most_threads"] != 1
    one, *others = (run_compiled(function, random_arrays(function), threads=threads) for threads in (1, 2, 3, 7))
    for other in others:
        np.testing.assert_equal(other, one)
