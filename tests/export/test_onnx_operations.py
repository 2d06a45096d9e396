"""Every operation, written as ONNX and run by ONNX Runtime, against the graph's interpreter."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.compiler.engine import random_arrays
from tests.compiler.random_graphs import random_function
from tests.ops import everyday
from tests.ops.harness import Case, complex_normal, evaluate, integers, listed, normal
from tests.ops.test_elementwise import CASES as ELEMENTWISE
from tests.ops.test_shapes import CASES as SHAPES
from tests.ops.test_sorting import WAYS, assert_sorts, awkward
from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.export.onnx import document
from tlflow.graph.oracle import interpret
from tlflow.ops import arithmetic, creation, factorizations, indexing, normalization, reductions, sampling
from tlflow.ops.attention import attention
from tlflow.ops.convolution import convolve, convolve_transposed
from tlflow.ops.determinants import determinant
from tlflow.ops.einsum import SEMIRINGS, einsum
from tlflow.ops.pooling import average_pool, max_pool
from tlflow.ops.products import linear


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    return tmp_path / "model.onnx"


def session(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


@pytest.fixture
def runtime(path):
    def engine(function):
        arguments = {name: op() for name, op in function.inputs.items()}
        document.write_onnx(path, "test", function, arguments, {}, {})
        return lambda arrays: dict(zip(function.outputs, session(path).run(None, {x: arrays[x] for x in arguments})))

    return engine


def assert_agrees(runtime, operation, arrays, symbolic=(3, 5)):
    arrays = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in map(np.asarray, arrays)]

    def with_inputs(*inputs):
        """So that an input that only lends its shape is still an argument."""
        return [*listed(operation(*inputs)), *inputs]

    found = evaluate(with_inputs, *arrays, engine=runtime, symbolic=symbolic)
    for ours, theirs in zip(found, evaluate(with_inputs, *arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node if node.op_type != "Identity"]


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise(name, runtime):
    case = ELEMENTWISE[name]
    assert_agrees(runtime, case.operation, case.arrays)


@pytest.mark.parametrize("name", SHAPES)
def test_shapes(name, runtime):
    case = Case(*SHAPES[name])
    assert_agrees(runtime, case.operation, case.arrays)


@pytest.fixture(scope="module")
def everyday_operations(tmp_path_factory):
    return everyday.staged(tmp_path_factory.mktemp("everyday"))


@pytest.mark.parametrize("symbolic", [pytest.param((), marks=pytest.mark.slow), everyday.SYMBOLIC], ids=str)
@pytest.mark.parametrize("name", everyday.CASES)
def test_everyday(name, symbolic, everyday_operations, runtime):
    assert_agrees(runtime, *everyday.on_real_numbers(everyday_operations[name], everyday.CASES[name].arrays), symbolic)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("length", "count"), WAYS)
def test_sorting_keeps_ties_and_nan_in_order(dtype, length, count, runtime):
    assert_sorts(awkward(3, length).astype(dtype), count, runtime, symbolic=(3,))


X, IMAGES = normal(3, 4, 5), normal(3, 4, 7, 6)
TINY = [-1e-20, 1e-20, 1e-5, -0.5, 0, 30, np.inf]
CORNERS = np.meshgrid([-1, -0.0, 0.0, 2], [-3, -0.0, 0.0, 1])


def filling_rows(turn, carried):
    """The first tensor is only written; the second is read too."""
    written, read, state = carried
    state = g.sin(state + reductions.total(read, 0))
    return [*(g.scatter(x, g.size_value(turn), state, adds=False) for x in (written, read)), state]


OTHERS = {
    **{
        name: (lambda a, b, ring=ring: einsum("bij,bkj->ki", [a, b], ring), [X.clip(0), normal(3, 2, 5).clip(0)])
        for name, ring in SEMIRINGS.items()
    },
    "outer product": (lambda a, b: einsum("i,j->ji", [a, b]), [normal(3), normal(4)]),
    "inner product": (lambda a, b: einsum("ijk,ijk", [a, b]), [X, X + 1]),
    "long attention": (lambda x: attention(x, x, x, True), [normal(3, 300, 4)]),
    "pooled matrix": (lambda x: (max_pool(x, 2, 3, 2, 1), average_pool(x, 1, 2, 1, 1)), [normal(7, 6)]),
    "convolution in f64": (lambda x, w: convolve(g.cast(x, g.DType.f64), w, 1, 2), [IMAGES, normal(2, 4, 2, 2)]),
    "equal values": (lambda x: reductions.deviation(x, 1), [np.full((2, 250), 1234.1)]),
    "rms_norm": (normalization.rms_norm, [normal(3, 4), normal(4)]),
    "reductions": (
        lambda x: [f(x, 1) for f in (reductions.argmax, reductions.product, reductions.log_sum_exp, g.cumulative_sum)],
        [X],
    ),
    "booleans": (lambda x: (reductions.largest(x > 1, 0), g.select(x > 0, x > 1, x < -1), (x > 0) < (x > 1)), [X]),
    "digits near zero": (lambda x: (g.log(g.absolute(g.expm1(x))), g.log(g.absolute(g.log1p(x)))), [TINY]),
    "remainders of large quotients": (g.remainder, [[1, 6, 1e9, -1e10, 5], [0.1, 0.6, 6.2831855, 3, np.inf]]),
    "quadrants": (g.atan2, CORNERS),
    "integers": (lambda a, b: (a >> b, a << b, a ^ b, g.quotient(a, b - 1)), [integers(99, 9) - 50, integers(4, 9)]),
    "random": (lambda key: creation.uniform(g.fold_key(key, 1), [2, 9]), [-5]),
    "random integers": (lambda key: sampling.integers(key, -3, 2**40, [2, 9]), [-5]),
    "samples": (lambda key, x: [sampling.multinomial(key, x * x, 2, again) for again in (True, False)], [7, X]),
    "complex": (lambda x: arithmetic.absolute(einsum("bij,bkj", [g.exp(g.from_parts(x, 2 * x))] * 2)), [X / 4]),
    "halves": (lambda x: [g.cast(g.cast(x, half), x.dtype) for half in (g.DType.f16, g.DType.bf16)], [X]),
    "determinant": (determinant, [normal(3, 4, 4)]),
    "loop": (lambda x: g.loop(x.shape[0], [x], lambda t, c: [g.sin(c[0]) + indexing.select(x, 0, t)]), [X]),
    "loop that fills rows": (lambda x: g.loop(x.shape[0], [x, x, indexing.select(x, 0, 0)], filling_rows), [X]),
    "branch": (lambda x: g.branch(g.at_most(x.shape[0], x.shape[2]), lambda: [x + 1], lambda: [-x]), [X]),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other(name, runtime):
    assert_agrees(runtime, *OTHERS[name])


@pytest.mark.parametrize(
    ("operation", "arrays", "expected"),
    [
        (lambda x, w, b: linear(x, w) + b, [normal(3, 4), normal(2, 4), normal(2)], ["Gemm"]),
        (linear, [X, normal(2, 5)], ["Transpose", "MatMul"]),
        (
            lambda x, w, b: convolve(x, w, (2, 1), (1, 2), 2, 2) + g.reshape(b, [-1, 1, 1]),
            [IMAGES, normal(6, 2, 2, 2), normal(6)],
            ["Conv"],
        ),
        (
            lambda x, w, b: convolve_transposed(x, w, 2, 1, (1, 0), 2) + g.reshape(b, [-1, 1, 1]),
            [IMAGES, normal(4, 3, 3, 3), normal(6)],
            ["ConvTranspose"],
        ),
        (lambda x: max_pool(x, 2, 3, 2, 1), [IMAGES], ["MaxPool"]),
        (lambda x: average_pool(x, 2, 3, 2, 1), [IMAGES], ["AveragePool"]),
        (lambda x, w: normalization.layer_norm(x, w, w), [normal(3, 4), normal(4)], ["LayerNormalization"]),
        (lambda x, w: normalization.batch_norm(x, w, w, w, w, False)[0], [X, normal(4) ** 2], ["BatchNormalization"]),
        (lambda x: reductions.softmax(x, 1), [X], ["Softmax"]),
    ],
)
def test_a_layer_is_one_operator(operation, arrays, expected, runtime, path):
    assert_agrees(runtime, operation, arrays, symbolic=(3,) if arrays[0] is not IMAGES else ())
    assert operators(path) == expected


@pytest.mark.parametrize("seed", range(30))
def test_random_graph_with_its_gradients(seed, runtime):
    step = random_function(seed)
    function = g.Function({**step.outputs, **{f"new_{name}": x for name, x in step.updates.items()}})
    arrays = random_arrays(function, {"B": 1 + seed % 5})
    found = runtime(function)(arrays)
    for name, expected in interpret(function, arrays).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-9, atol=1e-9, err_msg=name)


def test_a_graph_far_deeper_than_pythons_stack(runtime):
    def chain(x):
        for _ in range(1500):
            x = g.transpose(g.sin(x) + x, [1, 0])
        return x

    assert_agrees(runtime, chain, [normal(3, 4)])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_remainder_is_exact(dtype, runtime):
    x, y = np.array([[1, 6, -6e4, 5], [0.1, 0.6, 6.2831855, np.inf]], dtype)
    np.testing.assert_array_equal(evaluate(g.remainder, x, y, engine=runtime), np.fmod(x, y), strict=True)


@pytest.mark.parametrize("wrong", [-1, 3])
def test_the_runtime_refuses_an_id_out_of_range(wrong, runtime):
    with pytest.raises(Exception, match="out of data bounds"):
        evaluate(indexing.embedding, [0, wrong], normal(3, 4), engine=runtime)


@pytest.mark.parametrize("name", ["cholesky", "lu", "qr", "svd", "eigh", "eig"])
def test_a_missing_operation_is_named(name, runtime):
    with pytest.raises(TlflowError, match=f"ONNX has no operator for `{name}`"):
        evaluate(getattr(factorizations, name), np.eye(2), engine=runtime)


@pytest.mark.parametrize(("sample", "dtype"), [(normal, np.float32), (complex_normal, np.complex64)])
def test_large_weights_go_into_a_file_beside_the_model(sample, dtype, path, monkeypatch):
    monkeypatch.setattr(document, "MOST_EMBEDDED_BYTES", 2000)
    x = g.input("x", [300])
    arrays = {name: sample(300, seed=k).astype(dtype) for k, name in enumerate("ab")}
    a, b = (g.input(name, [300], g.DType(np.dtype(dtype).name)) for name in arrays)
    function = g.Function({"y": g.real(x * a * b)})
    document.write_onnx(path, "test", function, {"x": x}, {"a": (a, arrays["a"]), "b": (b, arrays["b"])}, {})
    assert path.stat().st_size < 2000 < path.with_name("model.onnx.data").stat().st_size
    (y,) = session(path).run(None, {"x": np.full(300, 2, np.float32)})
    np.testing.assert_allclose(y, (2 * arrays["a"] * arrays["b"]).real, atol=1e-5)


def test_a_scatter_adds_16_bit_floats(runtime):
    table, values = g.input("table", [2, 4], g.DType.f16), g.input("values", [2, 3], g.DType.f16)
    function = g.Function({"y": g.scatter(table, g.literal([1, 3, 1]), values, 1)})
    arrays = {"table": np.ones((2, 4), np.float16), "values": np.arange(6, dtype=np.float16).reshape(2, 3)}
    np.testing.assert_array_equal(runtime(function)(arrays)["y"], [[1, 3, 1, 2], [1, 9, 1, 5]])


def test_the_gradient_of_an_empty_strided_slice(runtime):
    x = g.input("x", [2, 3])
    function = g.Function({"y": x + g.Pad((2, 3), (0, 0), (1, 2))(g.narrow(x, 1, 0, 0), g.constant(1.0))})
    np.testing.assert_array_equal(runtime(function)({"x": np.ones((2, 3), np.float32)})["y"], np.full((2, 3), 2))
