import numpy as np
import pytest
from scipy import special

from tests.ops.harness import Case, complex_normal, evaluate, gradient, integers, normal
from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.graph.oracle import interpret
from tlflow.graph.passes.split_complex import split_complex
from tlflow.ops import activations, arithmetic, indexing, products, reductions, shapes
from tlflow.ops.convolution import convolve
from tlflow.ops.einsum import einsum

Z, W, X = complex_normal(3, 4), complex_normal(4, seed=1), normal(3, 4, seed=2)


def in_planes(function):
    """The oracle, on the function as the back ends get it."""
    split = split_complex(function)
    assert not any(node.dtype.is_complex for node in split.nodes)

    def run(arrays):
        stored = {name: np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x for name, x in arrays.items()}
        return {
            name: np.array(x, order="C").view(dtype.storage)[..., 0] if dtype.is_complex else x
            for name, x in interpret(split, stored).items()
            for dtype in [function.outputs[name].dtype]
        }

    return run


def fifth_power_in_a_loop(z):
    return g.loop(4, [z], lambda turn, carried: [carried[0] * z])[0]


CASES = {
    **{
        name: (getattr(g, name), getattr(np, name), [Z])
        for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tanh", "conjugate", "real")
    },
    **{
        name: (getattr(g, name), getattr(np, name), [Z, W])
        for name in ("add", "subtract", "multiply", "divide", "power")
    },
    **{name: (getattr(arithmetic, name), getattr(np, name), [Z]) for name in ("absolute", "angle", "sign", "tan")},
    "imaginary": (g.imaginary, np.imag, [Z]),
    "from_parts": (g.from_parts, lambda a, b: a + 1j * b, [X, normal(4)]),
    "with a real": (lambda z, x: (x * z - 1) / x + 2 / z, lambda z, x: (x * z - 1) / x + 2 / z, [Z, X]),
    "scalar times reals": (arithmetic.multiply, np.multiply, [X, complex_normal()]),
    "literal": (lambda z: z * g.literal(W) + g.literal(2j), lambda z: z * W + 2j, [Z]),
    "whole power": (lambda z: arithmetic.power(z, -3), lambda z: z**-3, [Z]),
    "rsqrt": (arithmetic.rsqrt, lambda z: z**-0.5, [Z]),
    "sigmoid": (activations.sigmoid, lambda z: 1 / (1 + np.exp(-z)), [Z]),
    "equal": (lambda a, b: (g.equal(a, b), g.not_equal(a, b)), lambda a, b: (a == b, a != b), [[1j, 1, 0], 1j], False),
    "to bool": (lambda z: g.cast(z, g.DType.bool), lambda z: z != 0, [[1j, 1, 0]], False),
    "where": (arithmetic.where, np.where, [X > 0, Z, W]),
    "mean": (lambda z: reductions.mean(z, 0), lambda z: z.mean(0), [Z]),
    "product": (lambda z: reductions.product(z, 1), lambda z: z.prod(1), [Z]),
    "variance": (reductions.variance, lambda z: z.var(ddof=1), [Z]),
    "cumulative_sum": (lambda z: reductions.cumulative_sum(z, 1), lambda z: z.cumsum(1), [Z]),
    "views": (
        lambda z: shapes.concatenate([shapes.pad(shapes.diagonal(z), 1, 0, 2), shapes.flatten(shapes.tril(z))]),
        lambda z: np.concatenate([[2], z.diagonal(), np.tril(z).ravel()]),
        [Z],
    ),
    "embedding": (indexing.embedding, lambda ids, z: z[ids], [integers(3, 5), Z]),
    "matmul": (products.matmul, np.matmul, [Z, complex_normal(4, 2)]),
    "einsum": (lambda *xs: einsum("ij,j,kj", xs), lambda *xs: np.einsum("ij,j,kj", *xs), [Z, W, X]),
    "convolution": (
        lambda z, w: convolve(shapes.unsqueeze(z, 1), g.reshape(w, [1, 1, 4]), 3),
        lambda z, w: np.array([[np.convolve(row, w[::-1])] for row in z]),
        [Z, W],
    ),
    "loop": (fifth_power_in_a_loop, lambda z: z**5, [Z]),
    "recompute": (lambda z: g.recompute(lambda: g.sin(z) * z), lambda z: np.sin(z) * z, [Z]),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name, engine):
    Case(*CASES[name]).check(engine)


@pytest.mark.parametrize("name", CASES)
def test_real_planes_give_the_same(name):
    Case(*CASES[name], symbolic=(3,)).check(in_planes)


@pytest.mark.parametrize(
    ("ours", "twin", "values"),
    [
        (g.sqrt, np.sqrt, [0, -4, complex(-4, -0.0), 1e30 + 1e30j]),
        (arithmetic.absolute, np.abs, [0, 3e30 + 4e30j, 3e-30 + 4e-30j, complex(np.inf, np.inf)]),
        (lambda z: 1 / z, np.reciprocal, [1e30 + 1e30j, 1e-30j]),
        (g.tanh, np.tanh, [200 + 1j, -200]),
        (g.expm1, special.expm1, [1e-10 + 1e-10j]),
        (g.log1p, special.log1p, [1e-10 + 1e-10j, 1e30j]),
        (lambda z: g.power(z, z), lambda z: z**z, [0, 2]),
        (lambda z: g.power(z, 2.5), lambda z: z**2.5, [0]),
    ],
)
def test_extremes_in_single_precision(ours, twin, values):
    z = np.array(values, np.complex64)
    np.testing.assert_allclose(evaluate(ours, z, engine=in_planes), twin(z), rtol=1e-6)


@pytest.mark.parametrize("operation", [arithmetic.absolute, arithmetic.angle, arithmetic.sign])
def test_the_gradient_at_the_origin_is_zero(operation):
    assert gradient(operation, 0j, engine=in_planes) == 0


def test_promotion_keeps_the_wider_part():
    pairs = [("c32", "f64"), ("c32", "bf16"), ("i64", "c32"), ("c64", "c32")]
    assert [g.promote(g.DType[a], g.DType[b]).name for a, b in pairs] == ["c64", "c32", "c32", "c64"]


@pytest.mark.parametrize("operation", [activations.relu, reductions.largest, reductions.softmax, lambda z: z < 0])
def test_complex_numbers_have_no_order(operation):
    with pytest.raises(TlflowError, match="not defined for complex numbers"):
        evaluate(operation, Z, engine=in_planes)


@pytest.mark.peers
def test_the_gradient_follows_pytorch():
    torch = pytest.importorskip("torch")
    z = torch.tensor(Z, requires_grad=True)
    (z.exp() * z.conj() + z).abs().sum().backward()
    ours = gradient(lambda z: arithmetic.absolute(g.exp(z) * g.conjugate(z) + z), Z, engine=in_planes)
    np.testing.assert_allclose(ours, z.grad.numpy())


def test_a_select_keeps_its_boolean_condition_in_real_planes():
    z = g.input("z", [3], g.DType.c32)
    nodes = split_complex(g.Function({"y": g.select(g.real(z) > 0, z, 1)})).nodes
    assert [node.inputs[0].dtype for node in nodes if node.op is g.SELECT] == [g.DType.bool] * 2
