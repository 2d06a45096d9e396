"""What solvers and factorisations share. A matrix is the last two axes of a tensor."""

from __future__ import annotations

from tlflow import graph as g
from tlflow.graph import Node
from tlflow.ops.common import as_float, expect_rank, shown
from tlflow.ops.shapes import swap_axes


def as_matrix(a: Node, what: str) -> Node:
    expect_rank(a, 2, f"the operand of `{what}`")
    return as_float(a)


def as_square(a: Node, what: str) -> Node:
    a = as_matrix(a, what)
    size = g.unify(a.shape[-2], a.shape[-1], f"`{what}` needs square matrices, but gets {shown(a)}", [a])
    return g.resize(a, (*a.shape[:-2], size, size))


def adjoint(a: Node) -> Node:
    return g.conjugate(swap_axes(a))


def on_diagonal(a: Node) -> Node:
    return g.equal(g.iota(a.shape[-2:], 0), g.iota(a.shape[-2:], 1))


def as_row(x: Node) -> Node:
    """A vector that broadcasts down a matrix, and so scales its columns."""
    return g.reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Node) -> Node:
    return g.reshape(x, (*x.shape, 1))
