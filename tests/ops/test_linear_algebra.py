"""Factors are compared through products and invariants, so no test rests on a sign, a phase or an order."""

import itertools

import numpy as np
import pytest
import scipy.linalg

from tests.ops.harness import Case, complex_normal, evaluate, gradient, normal, variant
from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.ops import factorizations, lapack, solvers
from tlflow.ops.arithmetic import absolute, sign
from tlflow.ops.determinants import determinant
from tlflow.ops.matrices import adjoint, as_column, as_row
from tlflow.ops.products import matmul
from tlflow.ops.reductions import total
from tlflow.ops.shapes import diagonal

SMALL_OR_EMPTY = [*map(variant, [(1, 1), (0, 0), (2, 3, 3), (0, 2, 2)])]
SQUARE = [(4, 4), *SMALL_OR_EMPTY]
ANY = [(2, 3, 5), *map(variant, [(4, 4), (5, 3), (3, 0), (0, 3)]), *SMALL_OR_EMPTY]
REAL_AND_COMPLEX = pytest.mark.parametrize("sample", [normal, variant(complex_normal)])
FIRST_FORM, *OTHER_FORMS = itertools.product([True, False], repeat=4)


def check(engine, ours, twin, *arrays):
    Case(ours, twin, arrays, symbolic=(3, 5), tolerance=1e-9).check(engine)


def dagger(a):
    return a.conj().mT


@REAL_AND_COMPLEX
@pytest.mark.parametrize("shape", SQUARE, ids=str)
class TestSquare:
    def test_cholesky(self, shape, sample, engine):
        a = sample(*shape)
        a = a @ dagger(a) + np.eye(shape[-1])
        check(engine, lambda a: factorizations.cholesky(0.5 * (a + adjoint(a))), np.linalg.cholesky, a)

    def test_solve(self, shape, sample, engine):
        check(engine, solvers.solve, np.linalg.solve, sample(*shape), sample(shape[-1], 2))

    def test_inverse(self, shape, sample, engine):
        check(engine, solvers.inverse, np.linalg.inv, sample(*shape))

    def test_determinant(self, shape, sample, engine):
        check(engine, determinant, np.linalg.det, sample(*shape))

    def test_eigh(self, shape, sample, engine):
        def ours(a):
            values, vectors = factorizations.eigh(a + adjoint(a))
            return values, matmul(vectors * as_row(g.sin(values)), adjoint(vectors))

        def twin(a):
            values, vectors = np.linalg.eigh(a + dagger(a))
            return values, vectors * np.sin(values)[..., None, :] @ dagger(vectors)

        check(engine, ours, twin, sample(*shape))

    def test_eig(self, shape, sample, engine):
        def ours(a):
            values, vectors = factorizations.eig(a)
            scaled = vectors * as_row(g.exp(values))
            return total(g.sin(values), -1), matmul(scaled, solvers.inverse(vectors)), matmul(scaled, adjoint(vectors))

        def twin(a):
            values, vectors = (x.astype(complex) for x in np.linalg.eig(a))
            scaled = vectors * np.exp(values)[..., None, :]
            return np.sin(values).sum(-1), scaled @ np.linalg.inv(vectors), scaled @ dagger(vectors)

        check(engine, ours, twin, sample(*shape))


@REAL_AND_COMPLEX
@pytest.mark.parametrize("shape", ANY, ids=str)
class TestRectangular:
    def test_lu(self, shape, sample, engine):
        def twin(a):
            (*batch, m, n), k = shape, min(shape[-2:])
            if not a.size:
                parts = np.broadcast_to(np.eye(m), (*batch, m, m)), np.zeros((*batch, m, k)), np.zeros((*batch, k, n))
            else:
                parts = scipy.linalg.lu(a)
            return [x.astype(a.dtype) for x in parts]

        check(engine, factorizations.lu, twin, sample(*shape))

    def test_qr(self, shape, sample, engine):
        def ours(a):
            q, r = factorizations.qr(a)
            signs = sign(diagonal(r, -2, -1))
            return q * as_row(signs), r / as_column(signs)

        def twin(a):
            q, r = np.linalg.qr(a)
            signs = np.sign(r.diagonal(0, -2, -1))
            return q * signs[..., None, :], r / signs[..., None]

        check(engine, ours, twin, sample(*shape))

    def test_svd(self, shape, sample, engine):
        def ours(a):
            u, s, vh = factorizations.svd(a)
            return s, absolute(u), absolute(vh), matmul(u * as_row(g.sin(s)), vh)

        def twin(a):
            u, s, vh = np.linalg.svd(a, full_matrices=False)
            return s, abs(u), abs(vh), u * np.sin(s)[..., None, :] @ vh

        check(engine, ours, twin, sample(*shape))


@REAL_AND_COMPLEX
@pytest.mark.parametrize("form", [FIRST_FORM, *map(variant, OTHER_FORMS)], ids=str)
def test_triangular_solve(form, sample, engine):
    lower, left, transpose, unit = form

    def twin(a, b):
        a = np.tril(a) if lower else np.triu(a)
        a = np.where(np.eye(3), 1, a) if unit else a
        inverse = np.linalg.inv(a.mT if transpose else a)
        return inverse @ b if left else b @ inverse

    b = sample(3, 5) if left else sample(5, 3)
    check(engine, lambda a, b: solvers.triangular_solve(a, b, *form), twin, sample(2, 3, 3) + 3 * np.eye(3), b)


@pytest.mark.parametrize("size", [0, variant(1), 3])
def test_a_vector_is_a_right_hand_side(size, engine):
    a, b = np.tril(normal(2, size, size)), normal(size)
    check(engine, solvers.solve, np.linalg.solve, a, b)
    check(engine, lambda a, b: solvers.triangular_solve(a, b, True, False), lambda a, b: b @ np.linalg.inv(a), a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(150, 70), variant((70, 150)), variant((300, 20))], ids=str)
def test_larger_factors_in_single_precision_give_the_matrix_back(shape, dtype, engine):
    def products(a):
        (p, lower, upper), (u, s, vh) = factorizations.lu(a), factorizations.svd(a)
        return matmul(p, matmul(lower, upper)), matmul(*factorizations.qr(a)), matmul(u * as_row(s), vh)

    a = (complex_normal if dtype is np.complex64 else normal)(*shape).astype(dtype)
    for product in evaluate(products, a, engine=engine):
        assert product.dtype == dtype
        np.testing.assert_allclose(product, a, atol=1e-4)


@pytest.mark.parametrize(
    ("a", "cofactors"),
    [([[1.0, 2], [2, 4]], [[4, -2], [-2, 1]]), ([[0.0]], [[1]]), (np.zeros((3, 3)), np.zeros((3, 3)))],
)
def test_a_singular_matrix_has_a_determinant_with_a_gradient(a, cofactors, engine):
    assert evaluate(determinant, a, engine=engine) == 0
    np.testing.assert_allclose(gradient(determinant, a, engine=engine), cofactors, atol=1e-12)


@pytest.mark.parametrize(
    ("vectors", "without_gaps"),
    [
        (lambda a, eps: factorizations.eigh(a, eps)[1], [0, 0]),
        (lambda a, eps: factorizations.svd(a, eps)[0], [1, 0.25]),
    ],
)
def test_eps_bounds_the_gradient_at_close_values(vectors, without_gaps):
    def steepest(gap, eps, scale=1.0):
        weights = g.literal([[1.0, 2], [3, 5]])
        return scale * abs(gradient(lambda a: vectors(a, eps) * weights, scale * np.diag([1, 1 + gap]))).max()

    assert steepest(1e-9, 0) > 1e8
    assert [steepest(1e-9, 1e-6), steepest(0, 0)] == pytest.approx(without_gaps, abs=0.01)
    assert steepest(0.5, 1e-12, scale=1e-9) == pytest.approx(steepest(0.5, 0))


SINGULAR = np.array([np.eye(2), [[1, 2], [2, 4]]])


@pytest.mark.parametrize(
    ("operation", "arrays", "message"),
    [
        (solvers.inverse, [SINGULAR], "singular in row 1 of the batch"),
        (solvers.solve, [SINGULAR[1], [1.0, 2]], "the matrix is singular$"),
        (lambda a: solvers.triangular_solve(a, a, True), [np.diag([1.0, 0])], "singular"),
        (factorizations.cholesky, [-np.eye(2)], "not positive definite"),
        *(
            (operation, [[[1, 0], [np.nan, 1]]], "holds NaN or infinity")
            for operation in (factorizations.cholesky, factorizations.svd, factorizations.eigh, factorizations.eig)
        ),
        (determinant, [normal(2, 3)], r"`det` needs square matrices, but gets \[2, 3\]"),
        (factorizations.qr, [normal(3)], "must have rank 2 or more"),
        (solvers.solve, [normal(3, 3), normal(2, 3)], r"for a right-hand side of shape \[2, 3\]"),
        (lambda a: factorizations.svd(a, -1), [normal(2, 2)], "must not be negative"),
    ],
)
def test_mistakes(operation, arrays, message, engine):
    with pytest.raises(TlflowError, match=message):
        evaluate(operation, *arrays, engine=engine)


def test_without_lapack_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr(lapack, "find_spec", lambda name: None)
    lapack.library.cache_clear()
    with pytest.raises(TlflowError, match=r"pip install '\.\[linalg\]'"):
        evaluate(solvers.inverse, np.eye(2))
