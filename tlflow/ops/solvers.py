"""Linear systems and inverses. Each gradient reuses the forward pass's factors, and is such a system itself."""

from __future__ import annotations

from collections.abc import Callable

from tlflow import graph as g
from tlflow.graph import Gradients, Node
from tlflow.ops import lapack
from tlflow.ops.common import as_float, expect_rank, shown
from tlflow.ops.creation import eye
from tlflow.ops.matrices import adjoint, as_column, as_square
from tlflow.ops.products import matmul
from tlflow.ops.shapes import squeeze, swap_axes, tril, triu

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


def solve_factored(a: Node, b: Node, packed: Node, pivots: Node, is_adjoint: bool = False) -> Node:
    """The `x` of `a x = b`, or with the adjoint of `a`, for operands of one type and batch and the LU factors."""

    def rule(grad: Node, x: Node, a: Node, b: Node, packed: Node, pivots: Node) -> Gradients:
        of_b = solve_factored(a, grad, packed, pivots, not is_adjoint)
        of_a = matmul(x, adjoint(of_b)) if is_adjoint else matmul(of_b, adjoint(x))
        return -of_a, of_b, None, None

    return g.composite("solve", lapack.lu_solve(packed, pivots, b, is_adjoint), [a, b, packed, pivots], rule)


def solve_triangle(a: Node, b: Node, lower: bool, unit: bool = False) -> tuple[Node, Node]:
    """For operands of one type and batch: the `x` of `a x = b`, and a status that is not 0 if `a` is singular."""

    def rule(grad: Node, x: Node, a: Node, b: Node) -> Gradients:
        of_b, _ = solve_triangle(adjoint(a), grad, not lower, unit)
        of_a, skipped = -matmul(of_b, adjoint(x)), 1 if unit else 0
        return tril(of_a, -skipped) if lower else triu(of_a, skipped), of_b

    x, status = lapack.triangular_solve(a, b, lower, unit)
    return g.composite("triangular_solve", x, [a, b], rule), status


def solve(a: Node, b: Node) -> Node:
    def solver(a: Node, b: Node) -> Node:
        packed, pivots, status = lapack.lu(a)
        lapack.expect_success(status, _SINGULAR)
        return solve_factored(a, b, packed, pivots)

    return _system(as_square(a, "solve"), b, solver)


def triangular_solve(
    a: Node, b: Node, lower: bool, left: bool = True, transpose: bool = False, unit_diagonal: bool = False
) -> Node:
    """Reads one triangle of `a`, and solves `a x = b`, or `x a = b`, with `a` or its transpose."""
    a = as_square(a, "triangular_solve")
    is_lower = lower ^ transpose ^ (not left)

    def solver(a: Node, b: Node) -> Node:
        x, status = solve_triangle(a, b, is_lower, unit_diagonal)
        lapack.expect_success(status, _SINGULAR)
        return x

    return _system(swap_axes(a) if transpose else a, b, solver, left)


def inverse(a: Node) -> Node:
    a = as_square(a, "inverse")
    return solve(a, eye(a.shape[-1], a.dtype))
