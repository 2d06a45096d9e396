"""Reads and writes at indices that are data. An index outside is clamped, so pair these with `check_range`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array, DType
from tlflow.graph.context import current_stage
from tlflow.graph.facts import at_most
from tlflow.graph.node import Gradients, Node, Primitive, Type
from tlflow.graph.sizes import Dim, Shape


@dataclass(frozen=True)
class Indexed(Primitive):
    """The index's own axes stand in for `axis` of the table. Its first `batch` axes are the table's first ones."""

    axis: int
    batch: int

    def selected_shape(self, table: Shape, index: Shape) -> Shape:
        return table[: self.axis] + index[self.batch :] + table[self.axis + 1 :]

    def split(self, position: Shape, index_rank: int) -> tuple[Shape, Shape, Shape]:
        """For a selected element: its place in the index, and its place in the table before and after `axis`."""
        end = self.axis + index_rank - self.batch
        return position[: self.batch] + position[self.axis : end], position[: self.axis], position[end:]

    def grid(self, table: Array, index: Array) -> tuple[Array, ...]:
        shape = g.concrete(self.selected_shape(table.shape, index.shape))
        in_index, before, after = self.split(tuple(np.indices(shape)), index.ndim)
        return (*before, index[in_index].clip(0, table.shape[self.axis] - 1), *after)  # type: ignore[index,arg-type]


@dataclass(frozen=True)
class Take(Indexed):
    def infer(self, *inputs: Node) -> Type:
        return self.selected_shape(inputs[0].shape, inputs[1].shape), inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        return inputs[0][self.grid(*inputs)]

    def vjp(self, grad: Node, out: Node) -> Gradients:
        table, index = out.inputs
        return Scatter(self.axis, self.batch, True)(g.zeros_like(table), index, grad), None


@dataclass(frozen=True)
class Scatter(Indexed):
    """The table with values added or written, in the index's order. It works in place at the table's last use."""

    adds: bool

    def infer(self, *inputs: Node) -> Type:
        return inputs[0].shape, inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        table, index, values = inputs
        out = np.array(table)
        if self.adds:
            np.add.at(out, self.grid(table, index), values)
        else:
            out[self.grid(table, index)] = values
        return out

    def vjp(self, grad: Node, out: Node) -> Gradients:
        _, index, values = out.inputs
        taken = Take(self.axis, self.batch)(grad, index)
        return grad if self.adds else self(grad, index, g.zeros_like(values)), None, taken


def _prepared(table: Node, index: Node, axis: int, batch: int) -> tuple[Node, int]:
    axis = g.normal_axis(axis, table.rank)
    assert batch <= min(axis, index.rank)
    index = g.expect_shape(g.cast(index, DType.i64), table.shape[:batch] + index.shape[batch:], "the index")
    condition = at_most(1, table.shape[axis]) | at_most(index.count, 0)
    current_stage().require(condition, "cannot index an axis that is empty", [table])
    return index, axis


def take(table: Node, index: Node, axis: int = 0, batch: int = 0) -> Node:
    """As `numpy.take`; see `Indexed` for `batch`."""
    index, axis = _prepared(table, index, axis, batch)
    return Take(axis, batch)(table, index)


def scatter(table: Node, index: Node, values: Node, axis: int = 0, batch: int = 0, adds: bool = True) -> Node:
    """The adjoint of `take`, onto `table`.

    Without `adds` the values replace. Of equal indices the last then wins, but only different ones have a gradient.
    """
    index, axis = _prepared(table, index, axis, batch)
    op = Scatter(axis, batch, adds)
    return op(table, index, g.broadcast(g.cast(values, table.dtype), op.selected_shape(table.shape, index.shape)))


def stored(values: Node) -> Node:
    """The values, in memory of their own. A scatter that computed them from its table as it wrote would need a copy."""
    return g.After()(values, values)


def check_range(index: Node, size: Dim, what: str = "index") -> None:
    """Check as the program runs that every element is in `0..size`."""
    g.check((index >= 0) & (index < size), index, f"{what} {{value}} in row {{row}} is outside 0..{size}")
