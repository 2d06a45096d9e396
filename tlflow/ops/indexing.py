"""Reads and writes at indices, each of which is checked before or as the program runs."""

from __future__ import annotations

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node, Operand
from tlflow.ops.common import as_indices, axis_of, error, expect_rank, require, shown
from tlflow.ops.shapes import move_axis, pad_to, position, squeeze


def embedding(ids: Node, table: Node) -> Node:
    expect_rank(table, 1, "an embedding table")
    return g.take(table, as_indices(ids, table.shape[0], "id"))


def one_hot(labels: Node, classes: Dim) -> Node:
    require(g.at_most(1, classes), f"`one_hot` needs the number of classes, which cannot be {classes}")
    column = g.reshape(as_indices(labels, classes, "class"), (*labels.shape, 1))
    return g.cast(g.equal(column, g.iota([classes])), DType.i64)


def index_select(x: Node, axis: Dim, index: Node) -> Node:
    along = axis_of(x, axis)
    return g.take(x, as_indices(index, x.shape[along], "index"), along)


def select(x: Node, axis: Dim, index: Operand) -> Node:
    """The part at one index, without that axis."""
    along = axis_of(x, axis)
    at = position(index, x.shape[along])
    part = g.narrow(x, along, at, 1)
    return g.take(x, g.as_node(at), along) if isinstance(part.op, g.Take) else squeeze(part, along)


def with_slice(x: Node, axis: Dim, start: Operand, values: Node) -> Node:
    """The tensor with `values` written over it from `start` on."""
    along = axis_of(x, axis)
    expect_rank(values, x.rank, f"to be written into {shown(x)}, the values", exactly=True)
    first, length = position(start, x.shape[along]), values.shape[along]
    values = g.expect_shape(values, g.narrow(x, along, first, length).shape, "the values")
    index = g.iota([length]) + first if isinstance(first, Node) else g.Iota((length,), DType.i64, first, (1,))()
    return g.scatter(x, index, values, along, adds=False)


def _cut_to(x: Node, index: Node, skipped: int | None) -> Node:
    """The corner of the tensor that the index covers."""
    message = f"an index of shape {shown(index)} does not fit a tensor of shape {shown(x)}"
    if index.rank != x.rank:
        raise error(f"{message}: their ranks must be equal", x, index)
    for axis, size in enumerate(index.shape):
        if axis != skipped:
            require(g.at_most(size, x.shape[axis]), message, x, index)
            x = g.narrow(x, axis, 0, size)
    return x


def gather(x: Node, axis: Dim, index: Node) -> Node:
    """Each element of the index replaces its own position along the axis."""
    along, last = axis_of(x, axis), x.rank - 1
    table, index = _cut_to(x, index, along), as_indices(index, x.shape[along], "index")
    return move_axis(g.take(move_axis(table, along, last), move_axis(index, along, last), last, last), last, along)


def scatter_add(x: Node, axis: Dim, index: Node, values: Node) -> Node:
    """The adjoint of `gather`, added to the tensor."""
    along, last = axis_of(x, axis), x.rank - 1
    _cut_to(x, index, along)
    values, index = _cut_to(values, index, None), as_indices(index, x.shape[along], "index")
    for other, size in enumerate(x.shape):
        if other != along:
            index, values = pad_to(index, other, size), pad_to(values, other, size)
    table, index, values = (move_axis(part, along, last) for part in (x, index, values))
    return move_axis(g.scatter(table, index, values, last, last), last, along)
