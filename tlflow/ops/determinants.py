"""Determinants. A determinant is a polynomial, so it has gradients at singular matrices too.

The first gradient comes from the LU factors. The textbook form of the second is a difference of products of inverses,
which loses every digit near a singular matrix; so it comes from the singular values, without a division. Gradients
beyond the second take the textbook form, and refuse a singular matrix.
"""

from __future__ import annotations

import numpy as np

from tlflow import graph as g
from tlflow.graph import Gradients, Node
from tlflow.ops import lapack
from tlflow.ops.arithmetic import absolute
from tlflow.ops.creation import eye
from tlflow.ops.matrices import adjoint, as_column, as_row, as_square, on_diagonal
from tlflow.ops.products import matmul
from tlflow.ops.reductions import total
from tlflow.ops.shapes import diag_embed, diagonal
from tlflow.ops.solvers import inverse


def determinant(a: Node) -> Node:
    def rule(grad: Node, value: Node, a: Node, packed: Node, pivots: Node) -> Gradients:
        return _gradient(grad, a, packed, pivots), None, None

    a = as_square(a, "det")
    packed, pivots, _ = lapack.lu(a)
    return g.composite("determinant", _from_factors(packed, pivots), [a, packed, pivots], rule)


def _from_factors(packed: Node, pivots: Node) -> Node:
    factors = diagonal(packed, -2, -1)
    is_swap = g.not_equal(pivots, g.iota(pivots.shape, -1) + 1)
    return g.reduce(g.PRODUCT, g.select(is_swap, -factors, factors), [-1])


def _per_matrix(x: Node) -> Node:
    return as_column(as_column(x))


def _gradient(seed: Node, a: Node, packed: Node, pivots: Node) -> Node:
    """The seed times the conjugate cofactors."""

    def rule(grad: Node, value: Node, seed: Node, a: Node, packed: Node, pivots: Node) -> Gradients:
        cofactors = g.conjugate(_gradient(g.constant(1, seed.shape, seed.dtype), a, packed, pivots))
        change = g.shortcut(_change_by_singular_values(a, grad), _change_by_inverse, [a, grad])
        return total(grad * cofactors, [-2, -1]), _per_matrix(seed) * change, None, None

    # The gradient is continuous, so a singular matrix may give way to one within its rounding error.
    largest = g.reduce(g.MAX, absolute(packed), [-2, -1], keep=True)
    tiny = float(np.finfo(a.dtype.storage).eps) * g.select(largest > 0, largest, 1)
    regular = g.select(on_diagonal(a) & g.equal(packed, 0), tiny, packed)
    scale = _per_matrix(seed * g.conjugate(_from_factors(regular, pivots)))
    value = lapack.lu_solve(regular, pivots, scale * eye(a.shape[-1], a.dtype), adjoint=True)
    return g.composite("determinant_gradient", value, [seed, a, packed, pivots], rule)


def _change_by_inverse(a: Node, direction: Node) -> Node:
    """How the conjugate cofactors change as the matrix moves in a direction."""
    inverted = adjoint(inverse(a))
    relative = matmul(inverted, adjoint(direction))
    trace = total(diagonal(relative, -2, -1), -1)
    return _per_matrix(g.conjugate(determinant(a))) * (_per_matrix(trace) * inverted - matmul(relative, inverted))


def _change_by_singular_values(a: Node, direction: Node) -> Node:
    """The same, in the basis where the matrix is diagonal.

    There the only second derivatives pair the elements ii and jj, or ij and ji with a minus sign. Each is the product
    of the singular values other than i and j.
    """
    u, s, vh = lapack.svd(a)
    i, j, k = (g.iota([a.shape[-1]] * 3, axis) for axis in range(3))
    others = g.reduce(g.PRODUCT, g.select(g.equal(k, i) | g.equal(k, j), 1, as_row(as_row(s))), [-1])
    others = g.select(on_diagonal(a), 0, others)
    rotated = matmul(matmul(vh, adjoint(direction)), u)
    change = diag_embed(total(others * as_row(diagonal(rotated, -2, -1)), -1)) - others * rotated
    return _per_matrix(g.conjugate(determinant(matmul(u, vh)))) * matmul(matmul(u, change), vh)
