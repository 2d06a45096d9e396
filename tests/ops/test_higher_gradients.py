"""Every `Case` is held to the second order. Here are the third, compiled code, and sizes that change a lowering."""

import numpy as np
import pytest

from tests.ops.harness import check_gradients, compiled, complex_normal, evaluate, integers, listed, normal, positive
from tests.ops.models import holding
from tlflow import graph as g
from tlflow.base.errors import CheckFailed
from tlflow.compiler import Options, plan_function
from tlflow.ops import activations, arithmetic, factorizations, losses, normalization, products, reductions, solvers
from tlflow.ops.attention import attention
from tlflow.ops.convolution import convolve
from tlflow.ops.determinants import determinant
from tlflow.ops.matrices import adjoint
from tlflow.ops.pooling import max_pool

A, WIDE = normal(3, 3), normal(2, 3)


def magnitudes(factors):
    return [arithmetic.absolute(x) for x in factors]


# Each has a gradient rule of its own.
RULES = {
    "attention": (lambda x: attention(x, g.sin(x), g.cos(x), True), [normal(5, 2)]),
    "long attention": (lambda x: attention(x, g.sin(x), g.cos(x)), [normal(257, 2)]),
    "long causal attention": (lambda x: attention(x, g.sin(x), g.cos(x), True), [normal(257, 2)]),
    "cholesky": (lambda a: factorizations.cholesky(products.matmul(a, adjoint(a))), [WIDE]),
    "lu": (factorizations.lu, [WIDE]),
    "qr": (factorizations.qr, [WIDE]),
    "svd": (lambda a: magnitudes(factorizations.svd(a)), [WIDE]),
    "eigh": (lambda a: magnitudes(factorizations.eigh(a + adjoint(a))), [A]),
    "eig": (lambda a: magnitudes(factorizations.eig(a)), [A + np.diag([0, 3, 6])]),
    "solve": (solvers.solve, [A, normal(3, 2)]),
    "triangular_solve": (lambda a, b: solvers.triangular_solve(a, b, True), [A + 3 * np.eye(3), normal(3, 2)]),
    "determinant": (determinant, [normal(4, 4)]),
    "complex determinant": (determinant, [complex_normal(2, 3, 3)]),
    "product with zeros": (lambda x: reductions.product(x, 1), [np.triu(normal(5, 4))]),
    "activations": (lambda x: [f(x) for f in (activations.gelu, activations.silu, activations.softplus)], [A]),
    "softmax": (lambda x: [f(x) for f in (reductions.softmax, reductions.log_softmax, reductions.log_sum_exp)], [A]),
    "cross_entropy": (lambda x, labels: losses.cross_entropy(x, labels).mean, [A, integers(3, 3)]),
    "layer_norm": (normalization.layer_norm, [normal(2, 5), normal(5), positive(5)]),
    "convolution": (lambda x, w: max_pool(convolve(x, w, 1), 1, 2), [normal(1, 2, 6), normal(2, 2, 3)]),
}
QUICK_TO_COMPILE = ["long attention", "determinant", "solve", "product with zeros"]


@pytest.mark.parametrize("name", RULES)
def test_the_third_order(name):
    check_gradients(*RULES[name], orders=3)


@pytest.mark.parametrize(
    "name", [name if name in QUICK_TO_COMPILE else pytest.param(name, marks=pytest.mark.slow) for name in RULES]
)
def test_the_second_order_in_compiled_code(name):
    check_gradients(*RULES[name], engine=compiled)


@pytest.mark.parametrize("name", ["svd", "eigh", "eig", "determinant"])
@pytest.mark.parametrize("sample", [normal, complex_normal])
def test_the_second_order_keeps_its_digits_in_single_precision(name, sample):
    def curvature(a):
        results = listed(RULES[name][0](a))
        (slope,) = g.gradients([g.sin(y) for y in results], [g.constant(1.0)] * len(results), [a])
        return g.gradients([slope * slope], [g.constant(1.0)], [a])[0]

    a = sample(3, 3) / 2 + np.diag([0.5, 1, 2])
    expected = evaluate(curvature, a)
    found = evaluate(curvature, a.astype(np.complex64 if a.dtype.kind == "c" else np.float32))
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


# Attention's sizes are in `test_network`.
@pytest.mark.parametrize("exponent", [-17, -16, 16, 17])
def test_powers_that_are_multiplied_out_or_not(exponent):
    check_gradients(lambda x: arithmetic.power(x, exponent), [1 + normal(4) / 20])


@pytest.mark.parametrize("kernel", [255, 256])
def test_pooling_whose_winner_fits_a_byte_or_not(kernel):
    check_gradients(lambda x: g.sin(max_pool(x, 1, kernel)), [np.linspace(0, 1, 2 * kernel)])


@pytest.mark.parametrize("terms", [2**16 - 16, 2**16])
def test_sums_that_the_compiler_splits_or_not(terms):
    check_gradients(reductions.deviation, [normal(terms)], engine=compiled)


@pytest.mark.parametrize("steps", [2, 40])
def test_recurrences_that_unroll_or_not(steps, tmp_path):
    body = f"let mut h = x.select(0, 0); for t in 0..{steps} {{ h = (h * x.select(0, t) + 1.0).tanh(); }} h"
    model = holding(tmp_path, "Dropout::new(0.0)", body)
    check_gradients(lambda x: model.staged("forward", {"x": x}).output, [normal(steps, 2)], orders=3)


@pytest.mark.parametrize("call", ["x.det() * x.inverse()", "x.svd().1.prod() * x", "x.attention(x, x, true)"])
def test_rules_in_a_branch_whose_other_side_is_nan(call, tmp_path):
    model = holding(tmp_path, "Dropout::new(0.0)", f"if x.min().item() < 0.0 {{ {call} }} else {{ x.sqrt() }}")
    check_gradients(lambda x: model.staged("forward", {"x": x}).output, [A])


@pytest.mark.parametrize(
    "a",
    [
        [[1.0, 2], [2, 4]],
        np.zeros((2, 2)),
        np.arange(1.0, 10).reshape(3, 3),
        np.ones((3, 3)),
        np.eye(3),
        complex_normal(4, 2) @ complex_normal(2, 4),
    ],
)
def test_a_determinant_has_a_second_order_at_any_rank(a):
    check_gradients(determinant, [np.asarray(a)])


def test_a_singular_determinant_refuses_the_third_order():
    with pytest.raises(CheckFailed, match="singular"):
        check_gradients(determinant, [np.ones((3, 3))], orders=3)


def test_the_second_order_of_long_attention_keeps_no_square_of_scores():
    def arena_bytes(length):
        with g.staging():
            x = g.input("x", [length, 16])
            (slope,) = g.gradients([g.sin(attention(x, x, x))], [g.constant(1.0)], [x])
            (curvature,) = g.gradients([slope * slope], [g.constant(1.0)], [x])
        return plan_function(g.Function({"y": curvature}), Options(), {}).arena_bytes()

    assert arena_bytes(8192) < 4.2 * arena_bytes(2048)
