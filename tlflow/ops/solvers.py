"""Linear systems, inverses and determinants. Each gradient reuses the forward pass's factors."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tlflow import graph as g
from tlflow.graph import Gradients, Node
from tlflow.ops import lapack
from tlflow.ops.arithmetic import absolute
from tlflow.ops.common import as_float, expect_rank, shown
from tlflow.ops.creation import eye
from tlflow.ops.matrices import adjoint, as_column, as_square, on_diagonal
from tlflow.ops.products import matmul
from tlflow.ops.shapes import diagonal, squeeze, swap_axes, tril, triu

_SINGULAR = "the matrix is singular"


def _system(a: Node, b: Node, solver: Callable[[Node, Node], Node], left: bool = True) -> Node:
    """Gives the solver `a x = b` in one type and batch. `b` may be one vector, and the system `x a = b`."""
    expect_rank(b, 1, "the right-hand side")
    columns = as_column(b) if b.rank == 1 else b if left else swap_axes(b)
    message = f"cannot solve a system of shape {shown(a)} for a right-hand side of shape {shown(b)}"
    size = g.unify(a.shape[-1], columns.shape[-2], message, [a, b])
    batch, dtype = g.broadcast_shape([a.shape[:-2], b.shape[:-2]], [a, b]), g.promote(a.dtype, as_float(b).dtype)
    x = solver(
        g.broadcast(g.cast(a if left else swap_axes(a), dtype), (*batch, size, size)),
        g.broadcast(g.cast(columns, dtype), (*batch, size, columns.shape[-1])),
    )
    return squeeze(x, -1) if b.rank == 1 else x if left else swap_axes(x)


def solve(a: Node, b: Node) -> Node:
    def rule(grad: Node, x: Node, a: Node, b: Node, packed: Node, pivots: Node) -> Gradients:
        of_b = lapack.lu_solve(packed, pivots, grad, adjoint=True)
        return -matmul(of_b, adjoint(x)), of_b, None, None

    def solver(a: Node, b: Node) -> Node:
        packed, pivots, status = lapack.lu(a)
        lapack.expect_success(status, _SINGULAR)
        return g.composite("solve", lapack.lu_solve(packed, pivots, b), [a, b, packed, pivots], rule)

    return _system(as_square(a, "solve"), b, solver)


def triangular_solve(
    a: Node, b: Node, lower: bool, left: bool = True, transpose: bool = False, unit_diagonal: bool = False
) -> Node:
    """Reads one triangle of `a`, and solves `a x = b`, or `x a = b`, with `a` or its transpose."""
    a = as_square(a, "triangular_solve")
    is_lower = lower ^ transpose ^ (not left)

    def rule(grad: Node, x: Node, a: Node, b: Node) -> Gradients:
        of_b, _ = lapack.triangular_solve(adjoint(a), grad, not is_lower, unit_diagonal)
        of_a, skipped = -matmul(of_b, adjoint(x)), int(unit_diagonal)
        return tril(of_a, -skipped) if is_lower else triu(of_a, skipped), of_b

    def solver(a: Node, b: Node) -> Node:
        x, status = lapack.triangular_solve(a, b, is_lower, unit_diagonal)
        lapack.expect_success(status, _SINGULAR)
        return g.composite("triangular_solve", x, [a, b], rule)

    return _system(swap_axes(a) if transpose else a, b, solver, left)


def inverse(a: Node) -> Node:
    a = as_square(a, "inverse")
    return solve(a, eye(a.shape[-1], a.dtype))


def determinant(a: Node) -> Node:
    def from_factors(packed: Node, pivots: Node) -> Node:
        factors = diagonal(packed, -2, -1)
        is_swap = g.not_equal(pivots, g.iota(pivots.shape, -1) + 1)
        return g.reduce(g.PRODUCT, g.select(is_swap, -factors, factors), [-1])

    def rule(grad: Node, value: Node, a: Node, packed: Node, pivots: Node) -> Gradients:
        # The gradient is continuous, so a singular matrix may give way to one within its rounding error.
        largest = g.reduce(g.MAX, absolute(packed), [-2, -1], keep=True)
        tiny = float(np.finfo(a.dtype.storage).eps) * g.select(largest > 0, largest, 1)
        packed = g.select(on_diagonal(a) & g.equal(packed, 0), tiny, packed)
        scale = as_column(as_column(grad * g.conjugate(from_factors(packed, pivots))))
        return lapack.lu_solve(packed, pivots, scale * eye(a.shape[-1], a.dtype), adjoint=True), None, None

    a = as_square(a, "det")
    packed, pivots, _ = lapack.lu(a)
    return g.composite("determinant", from_factors(packed, pivots), [a, packed, pivots], rule)
