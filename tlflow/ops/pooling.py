"""Pooling: padding, sliding windows over the last axes, and one reduction."""

from __future__ import annotations

from dataclasses import astuple

from tlflow import graph as g
from tlflow.graph import DType, Gradients, Node
from tlflow.ops.activations import relu
from tlflow.ops.common import error, expect_rank, in_full_precision, pull_back
from tlflow.ops.convolution import Setting, Sliding
from tlflow.ops.reductions import mean


def _pooling(x: Node, rank: int, kernel: Setting, stride: Setting | None, padding: Setting) -> Sliding:
    expect_rank(x, rank, "the input of pooling")
    sliding = Sliding.checked(rank, kernel, kernel if stride is None else stride, padding)
    if any(2 * margin > size for margin, size in zip(sliding.padding, sliding.kernel)):
        raise error(f"the padding {padding} must be at most half of the kernel size {kernel}")
    return sliding


def max_pool(x: Node, rank: int, kernel: Setting, stride: Setting | None = None, padding: Setting = 0) -> Node:
    """Over the last `rank` axes. The first of a window's largest elements gets the gradient."""
    sliding = _pooling(x, rank, kernel, stride, padding)
    if isinstance(x.op, g.Composite) and x.op.name == "relu":
        # The two commute, and so the gradient needs nothing of the larger tensor.
        return relu(_largest_in_windows(x.inputs[1], sliding))
    return _largest_in_windows(x, sliding)


def _largest_in_windows(x: Node, sliding: Sliding) -> Node:
    windows = sliding.windows(x, x.dtype.lowest)
    value = g.reduce(g.MAX, windows, sliding.last_axes)
    taps = g.product(sliding.kernel)

    def spread(pooled: Node) -> Node:
        return g.broadcast(pooled, (*pooled.shape, *sliding.kernel), range(pooled.rank))

    def rule(grad: Node, value: Node, x: Node, winner: Node) -> Gradients:
        wins = g.equal(spread(winner), g.positions(sliding.kernel, DType.i32))
        return pull_back(sliding.windows, x, g.select(wins, spread(grad), 0)), None

    places = g.select(g.equal(windows, spread(value)), g.positions(sliding.kernel, DType.i32), taps)
    winner = g.cast(g.reduce(g.MIN, places, sliding.last_axes), DType.u8 if g.bounds(taps)[1] < 256 else DType.i32)
    return g.composite("max_pool", value, [x, winner], rule, astuple(sliding))


@in_full_precision
def average_pool(x: Node, rank: int, kernel: Setting, stride: Setting | None = None, padding: Setting = 0) -> Node:
    """Over the last `rank` axes. Padding counts as zeros."""
    sliding = _pooling(x, rank, kernel, stride, padding)
    return g.composite("average_pool", mean(sliding.windows(x), sliding.last_axes), [x], settings=astuple(sliding))
