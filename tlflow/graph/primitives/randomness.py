"""Counter-based random bits: a pure function of a key and a position, so any thread or rank can make any part.

A step's rows may be cut into batches, or shared among ranks, and must get the same bits however they are cut. So an
element's position is made of the number of its row in the whole step and its place within that row. That needs to know
where the rows lie in a tensor. The batch size is a variable, so the shape shows which axis holds them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tlflow import graph as g
from tlflow.base.dtypes import DType
from tlflow.graph.context import current_stage
from tlflow.graph.node import Node, Operand
from tlflow.graph.sizes import Dim, Shape, Size, linear_in, product, variables


class BatchRows(NamedTuple):
    """The rows of a step that one batch holds."""

    size: Size  # the variable that counts them
    first: Operand
    like: Node | None = None  # a tensor that is laid out as the random one is


def fold_key(key: Node, number: Operand) -> Node:
    """An unrelated i64 key for each number. The constants are those of the SplitMix64 generator."""
    x = key + (g.as_node(number, DType.i64) + 1) * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x = (x ^ ((x >> shift) & ((1 << 64 - shift) - 1))) * factor
    return x


def draw_key(rows: BatchRows | None = None) -> Node:
    """A key that no other draw of this stage has, in any iteration of any loop."""
    stage = current_stage()
    assert stage.key is not None, "set the stage's key before drawing"
    stage.draws += 1
    key = fold_key(stage.key, stage.draws)
    for counter, count in stage.counters.items():
        iteration = g.as_node(counter, DType.i64)
        if rows and (line := linear_in(count, rows.size)) and line[0] != 0:
            # A loop over the rows counts on from where it would stand after the earlier batches.
            iteration = iteration + g.as_node(rows.first, DType.i64) * line[0]
        key = fold_key(key, iteration)
    return key


def random_bits(key: Node, shape: Sequence[Dim], rows: BatchRows | None = None) -> Node:
    """Uniform u32 elements. A tensor whose shape does not depend on the batch size is the same in every batch."""
    positions, start = g.positions(shape, DType.u32), key
    if rows and rows.size in variables(*shape):
        if (axis := _batch_axis(shape, rows.size)) is None:
            # No element belongs to one row. Each batch still gets bits of its own.
            row_length = product(shape)
        else:
            positions, row_length = _positions_by_row(shape, axis, rows), product(shape) // rows.size
        start = g.as_node(rows.first, DType.i64) * row_length + key
    x = _scramble(positions + g.cast(start, DType.u32))
    return _scramble(x ^ g.cast(key >> 32, DType.u32))


def _batch_axis(shape: Sequence[Dim], batch: Size) -> int | None:
    """The only axis that depends on the batch size, if its size is a multiple of that."""
    axes = [axis for axis, size in enumerate(shape) if batch in variables(size)]
    if len(axes) != 1:
        return None
    line = linear_in(shape[axes[0]], batch)
    return axes[0] if line and line[1] == 0 else None


def _positions_by_row(shape: Sequence[Dim], axis: int, rows: BatchRows) -> Node:
    """The place that each element would have if the batch were the first axis."""
    before, after = shape[:axis], shape[axis + 1 :]
    merged = shape[axis] // rows.size  # the axes that share this one with the batch, outside it or inside
    inner = _inner_size(rows.like, rows.size) if rows.like is not None else None
    if inner is None or inner == 0 or merged % inner != 0:
        inner = merged
    outer = 1 if inner == merged else merged // inner
    row = (*before, outer, inner, *after)
    strides = g.row_major_strides(row)
    steps = (*strides[: axis + 1], product(row), *strides[axis + 1 :])
    return g.Reshape(tuple(shape))(g.Iota((*before, outer, rows.size, inner, *after), DType.u32, 0, steps)())


def _inner_size(x: Node, batch: Size) -> Dim | None:
    """How many neighbours along the batch's axis belong to one row: T for `[B * T]`, but 1 for `[T * B]`.

    Those two sizes are equal, so only the way in which the tensor was made tells them apart. This goes back to where
    the batch had an axis to itself. A reshape on the way keeps the distance from one row to the next, in elements.
    """

    def from_batch_axis(node: Node) -> Shape:
        axis = _batch_axis(node.shape, batch)
        return () if axis is None else node.shape[axis:]

    numerator: Dim = 1
    denominator: Dim = 1
    while (sizes := from_batch_axis(x))[0] != batch:
        sources = [source for source in x.inputs if from_batch_axis(source)]
        if not isinstance(x.op, g.Reshape | g.Concat):
            sources = [source for source in sources if from_batch_axis(source)[0] == sizes[0]]
        if not sources:
            return None
        source = min(sources, key=lambda source: source.serial)  # the oldest is the shortest way back
        if isinstance(x.op, g.Reshape):
            numerator *= product(from_batch_axis(source)[1:])
            denominator *= product(sizes[1:])
        x = source
    return numerator // denominator if denominator != 0 and numerator % denominator == 0 else None


def _scramble(x: Node) -> Node:
    """A bijection with full avalanche; the constants are those of MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)
