"""Logits that would not fit are taken a chunk of rows at a time."""

import pytest

from tests.compiler.engine import assert_close, random_arrays, run_compiled, with_gradients
from tlflow import graph as g
from tlflow.compiler import plan_function
from tlflow.graph.oracle import interpret
from tlflow.graph.passes import wide_products
from tlflow.ops import argmax, cross_entropy, linear, log_softmax, total


def picked(logits, labels):
    return total(g.take(log_softmax(logits), labels, logits.rank - 1, batch=labels.rank))


LOSSES = {
    "plain": lambda logits, labels: cross_entropy(logits, labels).mean,
    "smoothed": lambda logits, labels: cross_entropy(logits, labels, g.input("by", logits.shape[-1:]), 0.1).mean,
    "capped": lambda logits, labels: cross_entropy(30 * g.tanh(logits / 30), labels).mean,
    "picked": picked,
    "with accuracy": lambda x, labels: cross_entropy(x, labels).total + total(g.equal(argmax(x, -1), labels)),
}


def head(rows, width, classes, loss):
    with g.staging() as stage:
        x, weight, bias = g.input("x", [*rows, width]), g.input("w", [classes, width]), g.input("b", [classes])
        value = loss(linear(x, weight) + bias, g.input("labels", rows, g.DType.i64) - 1)
        return with_gradients(value, [x, weight, bias], stage)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_large_head_trains_in_under_300_megabytes(loss):
    assert plan_function(head((2, 2048), 2048, 128_256, LOSSES[loss])).arena_bytes(threads=16) < 300e6


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(wide_products, "CHUNK_BYTES", 1)


def has_a_loop(function):
    return any(isinstance(node.op, g.Loop) for node in plan_function(function).function.nodes)


@pytest.mark.parametrize(
    ("loss", "rows"), [*((loss, (7, 43)) for loss in LOSSES), ("plain", (384,)), ("plain", (g.variable("B", 0), 43))]
)
def test_chunks_change_no_result(small_chunks, loss, rows):
    function = head(rows, 6, 53, LOSSES[loss])
    arrays = random_arrays(function, {"B": 7})
    arrays["labels"] += loss == "picked"
    assert has_a_loop(function)
    assert_close(run_compiled(function, arrays, threads=2), interpret(function, arrays, {"B": 7}))


def test_what_needs_all_rows_keeps_them(small_chunks):
    assert not has_a_loop(head((300,), 6, 53, lambda x, labels: g.sqrt(cross_entropy(x, labels).mean)))
    assert not has_a_loop(head((300,), 6, 53, lambda x, labels: log_softmax(x)))
    assert not has_a_loop(head((300,), 6, 53, lambda x, labels: total(g.sin(log_softmax(x, 0)))))


def test_a_wide_hidden_layer_whose_gradient_comes_back_through_the_next(small_chunks):
    with g.staging():
        x, up, down = g.input("x", [300, 6]), g.input("up", [53, 6]), g.input("down", [3, 53])
        function = with_gradients(total(g.sin(linear(g.tanh(linear(x, up)), down))), [up, down])
    arrays = random_arrays(function)
    assert_close(run_compiled(function, arrays), interpret(function, arrays))
