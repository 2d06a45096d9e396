"""Reductions and scans over a monoid."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array, DType, Number
from tlflow.graph.context import current_stage
from tlflow.graph.node import Gradients, Node, Primitive, Type
from tlflow.graph.primitives import elementwise
from tlflow.graph.primitives.elementwise import Elementwise
from tlflow.graph.sizes import Size

Axes = tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Monoid:
    name: str
    combine: Elementwise
    identity: Callable[[DType], Number]
    gradient: Callable[[Node, Node, Node, Axes], Node]  # of the terms, from (grad, out, terms, axes), all one shape

    def __repr__(self) -> str:
        return self.name


def _over(monoid: Monoid, x: Node, axes: Axes) -> Node:
    return g.broadcast(reduce(monoid, x, axes, keep=True), x.shape)


def _to_winners(grad: Node, out: Node, terms: Node, axes: Axes) -> Node:
    wins = g.equal(terms, out)
    return g.select(wins, grad / _over(SUM, g.cast(wins, grad.dtype), axes), 0)


def _times_the_others(grad: Node, out: Node, terms: Node, axes: Axes) -> Node:
    is_zero = g.equal(terms, 0)
    nonzero = g.select(is_zero, 1, terms)
    other_zeros = _over(SUM, g.cast(is_zero, DType.i32), axes) - g.cast(is_zero, DType.i32)
    divided = g.select(other_zeros > 0, 0, grad * _over(PRODUCT, nonzero, axes) / nonzero)
    # Dividing is quick, but its selects hide how the result depends on a term that is zero.
    return g.shortcut(divided, lambda grad, terms: grad * _product_of_others(terms, axes), [grad, terms])


def _product_of_others(terms: Node, axes: Axes) -> Node:
    """For each term, the product of those before it times the product of those after it."""
    order = [*axes, *(axis for axis in range(terms.rank) if axis not in axes)]
    moved = g.transpose(terms, order)
    rows = g.reshape(moved, (g.product(moved.shape[: len(axes)]), *moved.shape[len(axes) :]))
    others = _product_before(rows) * g.flip(_product_before(g.flip(rows, 0)), 0)
    return g.transpose(g.reshape(others, moved.shape), [order.index(axis) for axis in range(terms.rank)])


def _product_before(rows: Node) -> Node:
    def step(counter: Size, carried: list[Node]) -> list[Node]:
        running, found = carried
        at = g.size_value(counter)
        return [running * g.Take(0, 0)(rows, at), g.Scatter(0, 0, False)(found, at, running)]

    return g.loop(rows.shape[0], [g.constant(1, rows.shape[1:], rows.dtype), g.zeros_like(rows)], step)[1]


def _by_softmax(grad: Node, out: Node, terms: Node, axes: Axes) -> Node:
    return elementwise.softmax_share(grad, out, terms)


SUM = Monoid("sum", elementwise.add, lambda dtype: 0, lambda grad, out, terms, axes: grad)
PRODUCT = Monoid("product", elementwise.multiply, lambda dtype: 1, _times_the_others)
MAX = Monoid("max", elementwise.maximum, lambda dtype: dtype.lowest, _to_winners)
MIN = Monoid("min", elementwise.minimum, lambda dtype: dtype.highest, _to_winners)
LOG_SUM_EXP = Monoid("log_sum_exp", elementwise.log_add_exp, lambda dtype: -math.inf, _by_softmax)


@dataclass(frozen=True)
class Reduce(Primitive):
    monoid: Monoid
    axes: Axes

    def infer(self, *inputs: Node) -> Type:
        return tuple(size for axis, size in enumerate(inputs[0].shape) if axis not in self.axes), inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        x, ufunc = inputs[0], self.monoid.combine.meaning
        start = self.monoid.identity(DType(x.dtype.name))
        return np.asarray(ufunc.reduce(x, self.axes, x.dtype, initial=start))  # type: ignore[attr-defined]

    def vjp(self, grad: Node, out: Node) -> Gradients:
        return [self.term_gradient(grad, out, out.inputs[0])]

    def term_gradient(self, grad: Node, out: Node, terms: Node) -> Node:
        kept = [axis for axis in range(terms.rank) if axis not in self.axes]
        grad, out = (g.broadcast(x, terms.shape, kept) for x in (grad, out))
        return self.monoid.gradient(grad, out, terms, self.axes)


@dataclass(frozen=True)
class CumulativeSum(Primitive):
    axis: int

    def infer(self, *inputs: Node) -> Type:
        return inputs[0].shape, inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        return np.cumsum(inputs[0], self.axis, inputs[0].dtype)

    def vjp(self, grad: Node, out: Node) -> Gradients:
        return [g.flip(self(g.flip(grad, self.axis)), self.axis)]


def accumulating_type(monoid: Monoid, dtype: DType) -> DType:
    if dtype.is_half or (monoid.combine.domain == "float" and not dtype.is_float):
        return DType.f32
    return DType.i64 if monoid.combine.domain == "number" and dtype.bytes == 1 else dtype


def reduce(monoid: Monoid, x: Node, axes: Sequence[int] | None = None, keep: bool = False) -> Node:
    """Over some axes, by default all. With `keep` they stay, with size 1. Sums of bytes are `i64`."""
    chosen = tuple(range(x.rank) if axes is None else sorted(g.normal_axis(axis, x.rank) for axis in axes))
    if len(set(chosen)) < len(chosen):
        raise current_stage().error(f"an axis appears twice in {list(axes or ())}", [x])
    out = g.cast(x, accumulating_type(monoid, x.dtype))
    out = Reduce(monoid, chosen)(out) if chosen else out
    out = g.cast(out, x.dtype) if x.dtype.is_half else out
    return g.reshape(out, [1 if axis in chosen else size for axis, size in enumerate(x.shape)]) if keep else out


def cumulative_sum(x: Node, axis: int) -> Node:
    out = CumulativeSum(g.normal_axis(axis, x.rank))(g.cast(x, accumulating_type(SUM, x.dtype)))
    return g.cast(out, x.dtype) if x.dtype.is_half else out
