"""Pooling: padding, sliding windows over the last axes, and one reduction."""

from __future__ import annotations

from dataclasses import astuple

from tlflow import graph as g
from tlflow.graph import Dim, DType, Gradients, Node, Shape
from tlflow.graph.sizes import ceil_div
from tlflow.ops.activations import relu
from tlflow.ops.common import error, expect_rank, in_full_precision, require, shown
from tlflow.ops.convolution import Setting, Sliding, per_axis
from tlflow.ops.reductions import argmax, mean, total
from tlflow.ops.shapes import move_axis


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
    """The gradient is a gather: each element sums over the few windows that hold it, and takes those that it won.

    For that, the padded axes are cut into cells of one stride. Windows start at the cells, and cover `overlaps` cells.
    """
    windows, overlaps = sliding.windows(x, x.dtype.lowest), tuple(map(ceil_div, sliding.kernel, sliding.stride))
    value = g.reduce(g.MAX, windows, sliding.last_axes)
    # The taps are numbered as if a window filled its last cell, so a place beyond the kernel's end never wins.
    spans = [count * stride for count, stride in zip(overlaps, sliding.stride)]
    steps, no_tap = g.row_major_strides(spans), g.product(spans)

    def rule(grad: Node, value: Node, x: Node, winner: Node) -> Gradients:
        cell_steps = [stride * step for stride, step in zip(sliding.stride, steps)]
        in_earliest = sum((count - 1) * step for count, step in zip(overlaps, cell_steps))
        taps = g.Iota((*overlaps, *sliding.stride), DType.i32, in_earliest, (*(-step for step in cell_steps), *steps))()
        winners, grads = (_over_cells(pooled, x, sliding, overlaps) for pooled in (winner, grad))
        terms = _from_cells(g.select(g.equal(winners, g.cast(taps, winner.dtype)), grads, 0), x, sliding)
        # Without a reduction, the gradient can be computed inside the kernels that read it.
        return g.reshape(terms, x.shape) if set(overlaps) == {1} else g.reduce(g.SUM, terms, sliding.last_axes), None

    is_largest = g.equal(windows, g.broadcast(value, windows.shape, range(value.rank)))
    places = g.select(is_largest, g.Iota(sliding.kernel, DType.i32, 0, steps)(), no_tap)
    winner = g.cast(g.reduce(g.MIN, places, sliding.last_axes), DType.u8 if g.bounds(no_tap)[1] < 256 else DType.i32)
    return g.composite("max_pool", value, [x, winner], rule, astuple(sliding))


def _over_cells(pooled: Node, x: Node, sliding: Sliding, overlaps: Shape) -> Node:
    """`[..., *cells, *overlaps, *stride]`: for each element, the results of the windows over its cell, or else 0."""
    for axis, count, stride, margin in zip(sliding.last_axes, overlaps, sliding.stride, sliding.padding):
        cells, size = ceil_div(margin + x.shape[axis], stride), pooled.shape[axis]
        pooled = g.pad(pooled, axis, count - 1, g.largest(cells - size, 0))
        pooled = g.narrow(pooled, axis, 0, cells + count - 1)
    if set(overlaps) != {1}:
        pooled = g.stored(pooled)  # or each of the many reads would test for the margins
    for axis, count in zip(sliding.last_axes, overlaps):
        pooled = g.windows(pooled, x.rank + axis, count)
    return g.broadcast(pooled, (*pooled.shape, *sliding.stride), range(pooled.rank))


def _from_cells(terms: Node, x: Node, sliding: Sliding) -> Node:
    """From `[..., *cells, *overlaps, *stride]` to `[*x.shape, *overlaps]`."""
    for axis, stride, margin in reversed(list(zip(sliding.last_axes, sliding.stride, sliding.padding))):
        size, axis = x.shape[axis], x.rank + axis
        *before, cells = terms.shape[: axis + 1]
        terms = g.transpose(terms, [*range(axis + 1), -1, *range(axis + 1, terms.rank - 1)])
        terms = g.narrow(g.reshape(terms, (*before, cells * stride, *terms.shape[axis + 2 :])), axis, margin, size)
    return terms


@in_full_precision
def average_pool(x: Node, rank: int, kernel: Setting, stride: Setting | None = None, padding: Setting = 0) -> Node:
    """Over the last `rank` axes. Padding counts as zeros."""
    sliding = _pooling(x, rank, kernel, stride, padding)
    return g.composite("average_pool", mean(sliding.windows(x), sliding.last_axes), [x], settings=astuple(sliding))


@in_full_precision
def adaptive_average_pool(x: Node, rank: int, size: Setting) -> Node:
    """The last `rank` axes get these sizes. Each result is the mean of what its share of an axis touches."""
    counts = _bin_counts(x, rank, size)
    if (tiles := _tiles(x, counts)) is not None:
        return mean(tiles, range(x.rank, tiles.rank))
    for axis, count in zip(range(x.rank - rank, x.rank), counts):
        members, is_inside = _bins(x.shape[axis], count)
        bins = g.take(move_axis(x, axis, -1), members, -1)
        x = move_axis(total(g.select(is_inside, bins, 0), -1) / total(is_inside, -1), -1, axis)
    return x


def adaptive_max_pool(x: Node, rank: int, size: Setting) -> Node:
    """As `adaptive_average_pool`. The last axis goes first, so that the first of equals gets the gradient."""
    for axis, count in reversed([*zip(range(x.rank - rank, x.rank), _bin_counts(x, rank, size))]):
        bins = g.take(move_axis(x, axis, -1), _bins(x.shape[axis], count)[0], -1)
        x = move_axis(g.take(bins, argmax(bins, -1), -1, x.rank), -1, axis)
    return x


def _bin_counts(x: Node, rank: int, size: Setting) -> list[Dim]:
    expect_rank(x, rank, "the input of pooling")
    counts = per_axis(size, rank, "output size")
    for have, count in zip(x.shape[-rank:], counts):
        require(g.at_most(1, have) & g.at_most(1, count), f"cannot pool {shown(x)} to {g.format_shape(counts)}", x)
    return counts


def _tiles(x: Node, counts: list[Dim]) -> Node | None:
    """`[..., *counts, *within]`, if the counts divide the last axes."""
    first = x.rank - len(counts)
    pairs = [(count, have // count) for have, count in zip(x.shape[first:], counts)]
    if x.shape[first:] != tuple(map(g.product, pairs)):
        return None
    split = g.reshape(x, (*x.shape[:first], *(size for pair in pairs for size in pair)))
    return g.transpose(split, [*range(first), *range(first, split.rank, 2), *range(first + 1, split.rank, 2)])


def _bins(size: Dim, count: Dim) -> tuple[Node, Node]:
    """A row of indices for each bin, and which of them are its own. A bin that is not the widest repeats its last."""
    shape = count, size // count + (0 if size % count == 0 else 2)
    bins = g.iota(shape, 0)
    members, last = g.quotient(bins * size, count) + g.iota(shape, 1), g.quotient((bins + 1) * size - 1, count)
    return g.stored(g.minimum(members, last)), g.stored(members <= last)
