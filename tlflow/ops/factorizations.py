"""Matrix factorisations with their gradients. Each factor has its own rule, so an unused one costs nothing.

Vectors are fixed only up to a sign or phase, and their gradients suit losses that do not depend on it.
"""

from __future__ import annotations

from tlflow import graph as g
from tlflow.graph import Gradients, Node
from tlflow.ops import lapack
from tlflow.ops.arithmetic import squared_magnitude
from tlflow.ops.common import error
from tlflow.ops.matrices import adjoint, as_column, as_matrix, as_row, as_square, on_diagonal
from tlflow.ops.products import matmul
from tlflow.ops.shapes import diag_embed, diagonal, pad_to, tril, triu

DEFAULT_EPS = 1e-12


def _divide_left(a: Node, b: Node, lower: bool) -> Node:
    """The inverse of a triangle's adjoint, times `b`."""
    x, status = lapack.triangular_solve(adjoint(a), b, not lower)
    lapack.expect_success(status, "the factorisation has no gradient, since the matrix lacks full rank")
    return x


def _divide_right(b: Node, a: Node, lower: bool) -> Node:
    """`b`, times the inverse of a triangle's adjoint."""
    return adjoint(_divide_left(adjoint(a), adjoint(b), not lower))


def _mirrored(triangle: Node) -> Node:
    """The Hermitian matrix with this triangle."""
    both = triangle + adjoint(triangle)
    return g.select(on_diagonal(both), 0.5 * both, both)


def _corner(a: Node, rows: g.Dim, columns: g.Dim) -> Node:
    return g.narrow(g.narrow(a, -2, 0, rows), -1, 0, columns)


def _from(a: Node, axis: int, start: g.Dim) -> Node:
    return g.narrow(a, axis, start, a.shape[axis] - start)


def cholesky(a: Node) -> Node:
    """Reads the lower triangle. The gradient is symmetric."""

    def rule(grad: Node, lower: Node, a: Node) -> Gradients:
        middle = 0.5 * _mirrored(tril(matmul(adjoint(lower), grad)))
        return [_divide_right(_divide_left(lower, middle, True), adjoint(lower), False)]

    a = as_square(a, "cholesky")
    return g.composite("cholesky", tril(lapack.cholesky(a)), [a], rule)


def _triangles(packed: Node) -> tuple[Node, Node]:
    m, n = packed.shape[-2:]
    k = g.smallest(m, n)
    return _corner(g.select(on_diagonal(packed), 1, tril(packed)), m, k), _corner(triu(packed), k, n)


def lu(a: Node) -> tuple[Node, Node, Node]:
    """P, L and U, whose product is the matrix."""

    def rule(grad: Node, packed: Node, a: Node, order: Node) -> Gradients:
        # The leading square is factorised; what lies beside or below it is a triangular solve with those factors.
        (m, n), (lower, upper) = a.shape[-2:], _triangles(packed)
        k = g.smallest(m, n)
        first_lower, first_upper, first_grad = (_corner(x, k, k) for x in (lower, upper, grad))
        beside = _divide_left(first_lower, _from(_corner(grad, k, n), -1, k), True)
        below = _divide_right(_from(_corner(grad, m, k), -2, k), first_upper, False)
        of_lower = tril(first_grad - matmul(beside, adjoint(_from(upper, -1, k))), -1)
        of_upper = triu(first_grad - matmul(adjoint(_from(lower, -2, k)), below))
        middle = tril(matmul(adjoint(first_lower), of_lower), -1) + triu(matmul(of_upper, adjoint(first_upper)))
        square = _divide_right(_divide_left(first_lower, middle, True), first_upper, False)
        return matmul(order, g.concat([g.concat([square, beside], -1), pad_to(below, -1, n)], -2)), None

    a = as_matrix(a, "lu")
    packed, pivots, _ = lapack.lu(a)
    order = lapack.permutation(pivots, a.shape[-2], a.dtype)
    return order, *_triangles(g.composite("lu", packed, [a, order], rule))


def qr(a: Node) -> tuple[Node, Node]:
    """The reduced form: Q has as many columns as the shorter side."""

    def q_rule(grad: Node, q: Node, a: Node, r: Node) -> Gradients:
        return _divide_right(grad - matmul(q, _mirrored(triu(matmul(adjoint(q), grad)))), r, False), None

    def r_rule(grad: Node, r: Node, a: Node, q: Node) -> Gradients:
        return _divide_right(matmul(q, _mirrored(triu(matmul(grad, adjoint(r))))), r, False), None

    a = as_matrix(a, "qr")
    m, k = a.shape[-2], g.smallest(*a.shape[-2:])
    tall = _corner(a, m, k)
    q, packed = lapack.qr(tall)
    r = triu(_corner(packed, k, k))
    q, r = g.composite("qr_q", q, [tall, r], q_rule), g.composite("qr_r", r, [tall, q], r_rule)
    return q, r if k == a.shape[-1] else g.concat([r, matmul(adjoint(q), _from(a, -1, k))], -1)


def _expect_eps(eps: float) -> None:
    if not eps >= 0:
        raise error(f"`eps` must not be negative, but is {eps}")


def _damped_inverse(x: Node, values: Node, eps: float) -> Node:
    """`1 / x`, fading to 0 where `x` is below `sqrt(eps)` times the largest of the values."""
    denominator = squared_magnitude(x) + eps * g.reduce(g.MAX, squared_magnitude(as_row(values)), [-1], keep=True)
    return g.select(g.equal(denominator, 0), 0, g.conjugate(x) / denominator)


def _inverse_gaps(values: Node, eps: float) -> Node:
    return _damped_inverse(as_row(values) - as_column(values), values, eps)


def svd(a: Node, eps: float = DEFAULT_EPS) -> tuple[Node, Node, Node]:
    """The reduced form, with the values in descending order."""

    def through_left(grad: Node, u: Node, s: Node, vh: Node) -> Node:
        within = matmul(adjoint(u), grad)
        inverse_sums = _damped_inverse(as_row(s) + as_column(s), s, eps)
        # The diagonal turns the phases of complex vectors, half in U and half in V.
        weights = g.select(on_diagonal(within), 0.5, as_row(s) * _inverse_gaps(s, eps)) * inverse_sums
        outside = (grad - matmul(u, within)) * _damped_inverse(as_row(s), s, eps)
        return matmul(matmul(u, weights * (within - adjoint(within))) + outside, vh)

    def u_rule(grad: Node, u: Node, a: Node, s: Node, vh: Node) -> Gradients:
        return through_left(grad, u, s, vh), None, None

    def s_rule(grad: Node, s: Node, a: Node, u: Node, vh: Node) -> Gradients:
        return matmul(u * as_row(grad), vh), None, None

    def vh_rule(grad: Node, vh: Node, a: Node, u: Node, s: Node) -> Gradients:
        return adjoint(through_left(adjoint(grad), adjoint(vh), s, adjoint(u))), None, None

    _expect_eps(eps)
    a = as_matrix(a, "svd")
    u, s, vh = lapack.svd(a)
    return (
        g.composite("svd_u", u, [a, s, vh], u_rule),
        g.composite("svd_s", s, [a, u, vh], s_rule),
        g.composite("svd_vh", vh, [a, u, s], vh_rule),
    )


def eigh(a: Node, eps: float = DEFAULT_EPS) -> tuple[Node, Node]:
    """Ascending values, and the vectors as columns. Reads the lower triangle. The gradient is symmetric."""

    def values_rule(grad: Node, values: Node, a: Node, vectors: Node) -> Gradients:
        return matmul(vectors * as_row(grad), adjoint(vectors)), None

    def vectors_rule(grad: Node, vectors: Node, a: Node, values: Node) -> Gradients:
        within = matmul(adjoint(vectors), grad)
        middle = 0.5 * _inverse_gaps(values, eps) * (within - adjoint(within))
        return matmul(matmul(vectors, middle), adjoint(vectors)), None

    _expect_eps(eps)
    a = as_square(a, "eigh")
    values, vectors = lapack.eigh(a)
    return (
        g.composite("eigh_values", values, [a, vectors], values_rule),
        g.composite("eigh_vectors", vectors, [a, values], vectors_rule),
    )


def eig(a: Node, eps: float = DEFAULT_EPS) -> tuple[Node, Node]:
    """Complex values in no set order, and vectors of length 1 as columns."""

    def from_eigenbasis(middle: Node, vectors: Node) -> Node:
        packed, pivots, status = lapack.lu(vectors)
        lapack.expect_success(status, "`eig` has no gradient, since the eigenvectors are not independent")
        return lapack.lu_solve(packed, pivots, matmul(middle, adjoint(vectors)), adjoint=True)

    def values_rule(grad: Node, values: Node, a: Node, vectors: Node) -> Gradients:
        return from_eigenbasis(diag_embed(grad), vectors), None

    def vectors_rule(grad: Node, vectors: Node, a: Node, values: Node) -> Gradients:
        stretch = g.real(diagonal(matmul(adjoint(vectors), grad), -2, -1))  # which the fixed length undoes
        within = matmul(adjoint(vectors), grad - vectors * as_row(stretch))
        return from_eigenbasis(within * g.conjugate(_inverse_gaps(values, eps)), vectors), None

    _expect_eps(eps)
    a = as_square(a, "eig")
    values, vectors = lapack.eig(a)
    return (
        g.composite("eig_values", values, [a, vectors], values_rule),
        g.composite("eig_vectors", vectors, [a, values], vectors_rule),
    )
