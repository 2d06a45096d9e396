"""Graphs far deeper and wider than Python's stack, or than a GPU kernel's parameters."""

import functools
import inspect
import sys

import numpy as np
import pytest

from tests.compiler.engine import random_arrays, run_compiled
from tlflow import graph as g
from tlflow.compiler import Options, plan_function
from tlflow.schedule.commands import flattened

MOST_GPU_PARAMETERS = 4096 // 8


@pytest.fixture
def shallow_stack():
    """A pass may recurse on an expression, whose depth is bounded, but not on the graph."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 250)
    yield
    sys.setrecursionlimit(limit)


def chained(terms):
    return functools.reduce(g.add, terms)


def paired(terms):
    while len(terms) > 1:
        terms = [chained(terms[k : k + 2]) for k in range(0, len(terms), 2)]
    return terms[0]


@pytest.mark.parametrize("shape", [(), (5,)])
@pytest.mark.parametrize("total", [chained, paired])
def test_a_sum_of_many_tensors(total, shape, shallow_stack):
    function = g.Function({"y": total([g.input(f"x{k}", shape) for k in range(700)])})
    arrays = random_arrays(function)
    np.testing.assert_allclose(run_compiled(function, arrays)["y"], sum(arrays.values()), atol=2e-4)
    launches = plan_function(function, Options(device="cuda")).schedule.commands
    assert max(len(launch.buffers) for launch, _ in flattened(launches)) < MOST_GPU_PARAMETERS


def test_a_long_chain_and_its_gradient(shallow_stack):
    y = x = g.input("x", [2, 3])
    for _ in range(400):
        y = g.transpose(y * 1.001 + 0.001, [1, 0])
    [gradient] = g.gradients([y], [g.constant(1.0, y.shape)], [x])
    got = run_compiled(g.Function({"y": y, "gradient": gradient}), {"x": np.zeros((2, 3), np.float32)})
    np.testing.assert_allclose(got["y"], 1.001**400 - 1, 1e-4)
    np.testing.assert_allclose(got["gradient"], 1.001**400, 1e-4)


def test_a_long_chain_of_lookups(shallow_stack):
    table, index = g.input("table", [7], g.DType.i64), g.constant(0, [3], g.DType.i64)
    for _ in range(300):
        index = g.take(table, index)
    got = run_compiled(g.Function({"y": index}), {"table": (np.arange(7) + 1) % 7})
    assert got["y"].tolist() == [300 % 7] * 3
