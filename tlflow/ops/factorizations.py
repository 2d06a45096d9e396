"""Matrix factorisations with their gradients. Each factor has its own rule, so an unused one costs nothing.
A rule reaches LAPACK only through operations that have rules themselves, so there are gradients of any order.

Vectors are fixed only up to a sign or phase, and their gradients suit losses that do not depend on it.
"""

from __future__ import annotations

from tlflow import graph as g
from tlflow.graph import Gradients, Node
from tlflow.ops import lapack
from tlflow.ops.arithmetic import squared_magnitude
from tlflow.ops.common import error, with_rules
from tlflow.ops.matrices import adjoint, as_column, as_matrix, as_row, as_square, on_diagonal
from tlflow.ops.products import matmul
from tlflow.ops.shapes import diag_embed, diagonal, pad_to, tril, triu
from tlflow.ops.solvers import solve_factored, solve_triangle

DEFAULT_EPS = 1e-12


def _divide_left(a: Node, b: Node, lower: bool) -> Node:
    """The inverse of a triangle's adjoint, times `b`."""
    x, status = solve_triangle(adjoint(a), b, not lower)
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

    def q_rule(grad: Node, q: Node, r: Node, a: Node) -> Gradients:
        return [_divide_right(grad - matmul(q, _mirrored(triu(matmul(adjoint(q), grad)))), r, False)]

    def r_rule(grad: Node, q: Node, r: Node, a: Node) -> Gradients:
        return [_divide_right(matmul(q, _mirrored(triu(matmul(grad, adjoint(r))))), r, False)]

    a = as_matrix(a, "qr")
    m, k = a.shape[-2], g.smallest(*a.shape[-2:])
    tall = _corner(a, m, k)
    q, packed = lapack.qr(tall)
    q, r = with_rules({"qr_q": q_rule, "qr_r": r_rule}, [q, triu(_corner(packed, k, k))], [tall])
    return q, r if k == a.shape[-1] else g.concat([r, matmul(adjoint(q), _from(a, -1, k))], -1)


def _expect_eps(eps: float) -> None:
    if not eps >= 0:
        raise error(f"`eps` must not be negative, but is {eps}")


def _damped_inverse(x: Node, values: Node, eps: float) -> Node:
    """`1 / x`, fading to 0 where `x` is below `sqrt(eps)` times the largest of the values."""
    denominator = squared_magnitude(x) + eps * g.reduce(g.MAX, squared_magnitude(as_row(values)), [-1], keep=True)
    is_zero = g.equal(denominator, 0)
    return g.select(is_zero, 0, g.conjugate(x) / g.select(is_zero, 1, denominator))


def _inverse_gaps(values: Node, eps: float) -> Node:
    gaps = as_row(values) - as_column(values)
    # The fading is steepest at 0, where it would blow up the rounding errors of a second gradient.
    return g.select(on_diagonal(gaps), 0, _damped_inverse(gaps, values, eps))


def svd(a: Node, eps: float = DEFAULT_EPS) -> tuple[Node, Node, Node]:
    """The reduced form, with the values in descending order."""

    def through_left(grad: Node, u: Node, s: Node, vh: Node) -> Node:
        within = matmul(adjoint(u), grad)
        inverse_sums = _damped_inverse(as_row(s) + as_column(s), s, eps)
        # In these partial fractions only the gaps fade, so `u vh` keeps its gradient where values are equal.
        # The diagonal turns the phases of complex vectors, half in U and half in V.
        weights = 0.5 * (_inverse_gaps(s, eps) + inverse_sums)
        outside = (grad - matmul(u, within)) * _damped_inverse(as_row(s), s, eps)
        return matmul(matmul(u, weights * (within - adjoint(within))) + outside, vh)

    def u_rule(grad: Node, u: Node, s: Node, vh: Node, a: Node) -> Gradients:
        return [through_left(grad, u, s, vh)]

    def s_rule(grad: Node, u: Node, s: Node, vh: Node, a: Node) -> Gradients:
        return [matmul(u * as_row(grad), vh)]

    def vh_rule(grad: Node, u: Node, s: Node, vh: Node, a: Node) -> Gradients:
        return [adjoint(through_left(adjoint(grad), adjoint(vh), s, adjoint(u)))]

    _expect_eps(eps)
    a = as_matrix(a, "svd")
    u, s, vh = with_rules({"svd_u": u_rule, "svd_s": s_rule, "svd_vh": vh_rule}, lapack.svd(a), [a], [eps])
    return u, s, vh


def eigh(a: Node, eps: float = DEFAULT_EPS) -> tuple[Node, Node]:
    """Ascending values, and the vectors as columns. Reads the lower triangle. The gradient is symmetric."""

    def values_rule(grad: Node, values: Node, vectors: Node, a: Node) -> Gradients:
        return [matmul(vectors * as_row(grad), adjoint(vectors))]

    def vectors_rule(grad: Node, values: Node, vectors: Node, a: Node) -> Gradients:
        within = matmul(adjoint(vectors), grad)
        middle = 0.5 * _inverse_gaps(values, eps) * (within - adjoint(within))
        return [matmul(matmul(vectors, middle), adjoint(vectors))]

    _expect_eps(eps)
    a = as_square(a, "eigh")
    rules = {"eigh_values": values_rule, "eigh_vectors": vectors_rule}
    values, vectors = with_rules(rules, lapack.eigh(a), [a], [eps])
    return values, vectors


def eig(a: Node, eps: float = DEFAULT_EPS) -> tuple[Node, Node]:
    """Complex values in no set order, and vectors of length 1 as columns."""

    def from_eigenbasis(middle: Node, vectors: Node) -> Node:
        packed, pivots, status = lapack.lu(vectors)
        lapack.expect_success(status, "`eig` has no gradient, since the eigenvectors are not independent")
        return solve_factored(vectors, matmul(middle, adjoint(vectors)), packed, pivots, is_adjoint=True)

    def values_rule(grad: Node, values: Node, vectors: Node, a: Node) -> Gradients:
        return [from_eigenbasis(diag_embed(grad), vectors)]

    def vectors_rule(grad: Node, values: Node, vectors: Node, a: Node) -> Gradients:
        stretch = g.real(diagonal(matmul(adjoint(vectors), grad), -2, -1))  # which the fixed length undoes
        within = matmul(adjoint(vectors), grad - vectors * as_row(stretch))
        return [from_eigenbasis(within * g.conjugate(_inverse_gaps(values, eps)), vectors)]

    _expect_eps(eps)
    a = as_square(a, "eig")
    rules = {"eig_values": values_rule, "eig_vectors": vectors_rule}
    values, vectors = with_rules(rules, lapack.eig(a), [a], [eps])
    return values, vectors
