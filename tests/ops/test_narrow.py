"""Matrices in fewer bits lose little, and kernels read them as they lie."""

import numpy as np
import pytest

from tests.compiler.engine import assert_close, random_arrays, run_compiled, with_gradients
from tlflow import graph as g
from tlflow.compiler import plan_function
from tlflow.graph.oracle import interpret
from tlflow.ops import cross_entropy, linear, narrow

FORMATS = ["bf16", "int8", "int4"]


def held(shape, format):
    return narrow.held("w", shape, format)


def encoded(matrix, format):
    if format == "bf16":
        return {"w/values": g.DType.bf16.convert(matrix)}
    parts = run_compiled(g.Function(narrow.encode(g.input("w", matrix.shape), format)), {"w": matrix})
    return {f"w/{part}": x for part, x in parts.items()}


def plainly_rounded(matrix, bits):
    """As GGUF's Q4_0 and Q8_0 round: each group's extreme element gets the extreme code."""
    groups = matrix.reshape(-1, 32)
    extremes = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1)
    scales = np.where(extremes == 0, 1, extremes / (-8 if bits == 4 else 127))
    return (np.round(groups / scales).clip(-(1 << bits - 1), (1 << bits - 1) - 1) * scales).reshape(matrix.shape)


@pytest.mark.parametrize(("format", "bits", "share"), [("bf16", 8, 0.4), ("int8", 8, 1.05), ("int4", 4, 0.95)])
def test_a_format_loses_little(format, bits, share):
    matrix = np.random.default_rng(0).standard_normal((70, 128), np.float32)
    matrix[0], matrix[1] = 0, 0.5
    back = interpret(g.Function({"w": held(matrix.shape, format)}), encoded(matrix, format))["w"]
    assert np.linalg.norm(back - matrix) < share * np.linalg.norm(plainly_rounded(matrix, bits) - matrix)
    np.testing.assert_allclose(back[:2], matrix[:2], 0.004)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("rows", "shape"), [(1, (75, 192)), (40, (75, 192)), (g.variable("B"), (40, 1088))], ids=str)
def test_products_and_their_gradients_never_store_the_matrix(format, rows, shape):
    with g.staging():
        x = g.input("x", [rows, shape[1]])
        function = with_gradients(linear(x, held(shape, format)), [x])
    arrays = random_arrays(function, {"B": 9})
    arrays |= encoded(np.random.default_rng(1).standard_normal(shape, np.float32), format)
    assert plan_function(function, sizes={"B": 9}).schedule.arena.bytes < shape[0] * shape[1] / 4
    rounding = 1e-4 if rows == 1 and format != "bf16" else 2e-5  # a lone row is rounded to 16 bits
    assert_close(run_compiled(function, arrays, threads=2), interpret(function, arrays, {"B": 9}), rounding)


def test_the_gradient_through_an_int4_matrix_that_is_one_panel_wide():
    with g.staging():
        x = g.input("x", [70, 64])
        function = with_gradients(linear(x, held((257, 64), "int4")), [x])
    arrays = random_arrays(function) | encoded(np.random.default_rng(1).standard_normal((257, 64), np.float32), "int4")
    assert_close(run_compiled(function, arrays), interpret(function, arrays))


@pytest.mark.parametrize("format", FORMATS)
def test_a_tied_table_is_never_stored_either(format):
    with g.staging() as stage:
        table, ids = held((128_256, 512), format), g.input("ids", [1024], g.DType.i64)
        x = g.take(table, ids) + (shift := g.input("shift", [512]))
        function = with_gradients(cross_entropy(linear(x, table), ids).mean, [shift], stage)
    assert plan_function(function).schedule.arena.bytes < 128_256 * 512 * 4 * 0.8
