"""Each tensor builtin as TL spells it, so that a declaration cannot drift from its implementation."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import fft, linalg, special

from tests.ops.harness import check_gradients, interpreted, normal
from tests.ops.models import Model
from tlflow import graph as g
from tlflow.lang.builtins import algebra, network, tensors
from tlflow.lang.builtins.table import BUILTINS

X = normal(3, 3).astype(np.float32)
P, EYE = abs(X) + 1, np.eye(3)
S = X @ X.T + EYE
INDEX = np.array([[2, 0, 0]])
PRELUDE = """
    let p = x.abs() + 1.0;
    let s = x.matmul(x.transpose()) + Tensor::eye(3);
    let row = x.select(0, 0);
    let image = x.reshape([1, 1, 3, 3]);
    let line = row.reshape([1, 1, 3]);
    let index = [[2, 0, 0]];
    let mut both: Vec<Tensor> = Vec::new();
    both.push(x);
    both.push(p);
"""


def standardized(axis, eps):
    return (X - X.mean(axis, keepdims=True)) / np.sqrt(X.var(axis, keepdims=True) + eps)


NUMPY_NAMES = {"neg": "negative", "round": "round"} | {
    name: name for name in ["abs", "sign", "floor", "ceil", "trunc", "exp", "expm1", "sin", "cos", "tan", "tanh"]
}
COMPARED = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
PAIRED = {"sub": "subtract", "mul": "multiply", "div": "divide", "rem": "fmod", "atan2": "arctan2"} | {
    name: name for name in ["add", "maximum", "minimum"]
}
REDUCED = {name: getattr(np, name) for name in ["sum", "mean", "prod", "max", "min", "argmax", "argmin"]} | {
    "logsumexp": special.logsumexp,
    "var": lambda x, *axes, **rest: np.var(x, *axes, ddof=1, **rest),
    "std": lambda x, *axes, **rest: np.std(x, *axes, ddof=1, **rest),
}

EXPRESSIONS = {
    "Tensor::zeros([2]) + Tensor::zeros_like(row).sumall()": [0, 0],
    "Tensor::ones([1, 3]) + Tensor::ones_like(x)": 2 + 0 * X,
    "Tensor::full([3], 2.5) + Tensor::full_like(x, 1)": 3.5 + 0 * X,
    "Tensor::rand([4000]).mean() + Tensor::rand_like(Tensor::ones([4000])).mean() > 0.97": True,
    "(Tensor::randn([4000]).std() - Tensor::randn_like(Tensor::ones([4000])).std()).abs() < 0.05": True,
    "Tensor::randint(2, 5, [99]).max() + Tensor::randint(5, [99]).min()": 4,
    "[[0, 2, 0]].multinomial(1).one_hot(2)": [[[0, 1]]],
    "Tensor::eye(3)": EYE,
    "Tensor::arange(3) + Tensor::arange(1, 7, 2)": [1, 4, 7],
    "Tensor::arange(0.0, 0.3, 0.1)": [0, 0.1, 0.2],
    "Tensor::linspace(1, 2, 3)": [1, 1.5, 2],
    "Tensor::complex(x, p).conj()": X - 1j * P,
    "Tensor::complex(x, p).real() + 2.0 * Tensor::complex(x, p).imag()": X + 2 * P,
    "Tensor::complex(x, 1.0).angle()": np.angle(X + 1j),
    "(x as c64).sqrt()": np.sqrt(X.astype(complex)),
    **{f"x.{name}()": getattr(np, twin)(X) for name, twin in NUMPY_NAMES.items()},
    **{f"p.{name}()": getattr(np, name)(P) for name in ("log", "log1p", "sqrt")},
    **{f"x.{name}(p)": getattr(np, twin)(X, P) for name, twin in PAIRED.items()},
    **{f"x.{name}(row)": getattr(np, twin)(X, X[0]) for name, twin in COMPARED.items()},
    **{
        f"x.relu().logical_{name}(x < 0.5)": getattr(np, f"logical_{name}")(X > 0, X < 0.5)
        for name in ("and", "or", "xor")
    },
    "x.relu().logical_not()": X <= 0,
    "p.rsqrt()": P**-0.5,
    "x.erf()": special.erf(X),
    "x.sigmoid()": special.expit(X),
    "x.softplus()": np.logaddexp(X, 0),
    "x.silu()": X * special.expit(X),
    "x.gelu()": X / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3))),
    "x.gelu_erf()": X * special.ndtr(X),
    "x.mish()": X * np.tanh(np.logaddexp(X, 0)),
    "(4.0 * x).hardswish() + x.hardsigmoid()": 4 * X * (4 * X / 6 + 0.5).clip(0, 1) + (X / 6 + 0.5).clip(0, 1),
    "Tensor::where_cond(x > 0.0, 0.0 / 0.0, x).isnan()": X > 0,
    "x.leaky_relu(0.2)": np.where(X > 0, X, 0.2 * X),
    "x.elu(2)": np.where(X > 0, X, 2 * np.expm1(X)),
    "p.pow(x) + x.pow(2)": P**X + X**2,
    "x.clamp(-0.5, 0.25).scale(3)": 3 * X.clip(-0.5, 0.25),
    "x.masked_fill(row > 0.0, 7)": np.where(X[0] > 0, 7, X),
    "Tensor::where_cond(x > 0.0, p, 7)": np.where(X > 0, P, 7),
    **{f"x.{name}()": twin(X) for name, twin in REDUCED.items()},
    **{f"x.{name}(-1, true)": twin(X, -1, keepdims=True) for name, twin in REDUCED.items()},
    "image.sum([0, 2])": [X.sum(0)],
    "x.var(0, correction = 0)": X.var(0),
    "sum(x, 1) + sum(x)": X.sum(1) + X.sum(),
    "x.norm() + x.norm(1, 0)": np.linalg.norm(X) + abs(X).sum(0),
    "x.sort(0).0 + x.topk(1).0": np.sort(X, 0) + X.max(1, keepdims=True),
    "x.argsort()": X.argsort(),
    "x.cumsum(1)": X.cumsum(1),
    "x.softmax(0)": special.softmax(X, 0),
    "x.log_softmax()": special.log_softmax(X, 1),
    "x.view([-1, 1])": X.reshape(9, 1),
    "image.permute([3, 0, 2, 1]).squeeze(1).permute(0, 2)": X[None],
    "x.unsqueeze(1).flatten(1).flatten()": X.ravel(),
    "row.broadcast_to([2, 3]).cat(row.broadcast_to([3, 3], [0]))": [X[0], X[0], *X[[0, 0, 0]].T],
    "x.narrow(1, 1, 2)": X[:, 1:],
    "x.slice(-2, 5) + slice(x, 0, 2)": X[1:] + X[:2],
    "x.slice(1, 1, 2) + x.slice(1, 0, 3, 2)": X[:, 1:] + X[:, ::2],
    "x.split(2)[1] + x.chunk(2, 1)[1].expand([-1, 3])": X[2:] + X[:, 2:],
    "x.roll(1, 1) + x.roll(-2)": np.roll(X, 1, 1) + np.roll(X, -2),
    "x.with_slice(0, 1, p.truncate(0, 2))": [X[0], *P[:2]],
    "Tensor::cat(both, 1)": np.hstack([X, P]),
    "Tensor::stack(both, 1)": np.stack([X, P], 1),
    "x.pad(1, 2, 7.0)": np.pad(X, [(0, 0), (1, 2)], constant_values=7),
    "index.pad_to_match(0, x)": np.pad(INDEX, [(0, 2), (0, 0)]),
    "x.flip(1).tril(-1) + p.triu(1)": np.tril(X[:, ::-1], -1) + np.triu(P, 1),
    "x.diagonal(0, 1).diag_embed()": X * EYE,
    "x.index_select(1, [2, 0])": X[:, [2, 0]],
    "x.gather(0, index)": np.take_along_axis(X, INDEX, 0),
    "x.scatter_add(0, index, p)": X + (np.arange(3)[:, None] == INDEX) * P[0],
    "x.linear(p)": X @ P.T,
    "index.embedding(x)": X[INDEX],
    "image.attention(image, image, mask = Tensor::arange(3).lt(1))": [[[X[0]] * 3]],
    "image.attention(image, image, true)": [[special.softmax(np.where(np.tri(3), X @ X.T / 3**0.5, -np.inf), 1) @ X]],
    "x.layer_norm(row, row + 1.0, 0.5)": standardized(1, 0.5) * X[0] + X[0] + 1,
    "x.rms_norm(row, 0.5)": X / np.sqrt((X * X).mean(1, keepdims=True) + 0.5) * X[0],
    "x.batch_norm(row, row + 1.0, row, row, true, eps = 0.5).0": standardized(0, 0.5) * X[0] + X[0] + 1,
    "x.cross_entropy([2, -1, 0])": -special.log_softmax(X, 1)[[0, 2], [2, 0]].mean(),
    'x.cross_entropy([2, -1, 0], reduction = "none")': -special.log_softmax(X, 1)[range(3), [2, 0, 0]] * [1, 0, 1],
    'x.kl_div(p, "batchmean")': (P * (np.log(P) - X)).sum() / 3,
    'Tensor::kl_div_loss(x, p, "sum")': (P * (np.log(P) - X)).sum(),
    "Tensor::mse_loss(x * 2, p)": ((2 * X - P) ** 2).mean(),
    'Tensor::l1_loss(x * 0.5, p, "none")': abs(X / 2 - P),
    "Tensor::bce_loss(x.sigmoid(), 1 / p)": (np.logaddexp(0, X) - X / P).mean(),
    "Tensor::bce_loss([0.0, 1.0], [1.0, 1.0])": 50,
    "Tensor::nll_loss(x, [2, -100, 0])": -X[[0, 2], [2, 0]].mean(),
    'Tensor::nll_loss(x.unsqueeze(0), index, "none")': -X[None, [2, 0, 0], range(3)],
    "Tensor::stack(x, p, -1)": np.stack([X, P], -1),
    "x.group_norm(1, row, eps = 0.5)": standardized(1, 0.5) * X[0],
    "line.conv_transpose1d(line)": [[np.convolve(X[0], X[0])]],
    "image.conv_transpose2d(image, stride = 3)": [[np.kron(X, X)]],
    "image.unsqueeze(0).conv3d(image.unsqueeze(0)).squeeze()": (X * X).sum(),
    "image.interpolate(scale_factor = 2)": [[X.repeat(2, 0).repeat(2, 1)]],
    'line.interpolate(5, mode = "linear", align_corners = true)': [[np.interp(np.arange(5) / 2, range(3), X[0])]],
    "x.adaptive_avg_pool1d(2) + x.adaptive_max_pool1d(1)": (X[:, :2] + X[:, 1:]) / 2 + X.max(1, keepdims=True),
    "x.adaptive_avg_pool2d(1) + x.adaptive_max_pool2d([3, 2])": X.mean() + np.maximum(X[:, :2], X[:, 1:]),
    "x.dropout(0.5, false) + x.dropout(1.0, true)": X,
    "line.conv1d(line, 1, 2)": [[[X[0, :2] @ X[0, 1:]] * 2]],
    "image.conv2d(image, 1, 3)": [[[[(X[:2, :2] * X[1:, 1:]).sum()]]]],
    "image.conv2d(image, [1, 0], [3, 1])": [[[[(X[:2] * X[1:]).sum()]]]],
    "line.max_pool1d(2, 1) + line.avg_pool1d(3)": [[np.maximum(X[0, :2], X[0, 1:]) + X[0].mean()]],
    "image.max_pool2d(2, 2) + image.avg_pool2d(3, 3, 1)": [[[[X[:2, :2].max() + X[:2, :2].sum() / 9]]]],
    'Tensor::einsum("ij,jk,kl->li", x, p, s)': (X @ P @ S).T,
    'Tensor::einsum_in(Semiring::MinPlus, "ij,jk->ik", x, p)': (X[..., None] + P).min(1),
    "x.dot_general(p, [0], [1])": X.T @ P.T,
    "x.dot_general(p, [0], [1], [1], [0])": (X.T * P).sum(1),
    "row.dot(row.exp())": X[0] @ np.exp(X[0]),
    "x.fft() + p.ifft(dim = 0)": fft.fft(X) + fft.ifft(P, axis=0),
    "x.fft(70).abs() + x.fft(257)[:, :70]": abs(fft.fft(X, 70)) + fft.fft(X, 257)[:, :70],
    "x.rfft(4).irfft(5)": fft.irfft(fft.rfft(X, 4), 5),
    "s.cholesky()": np.linalg.cholesky(S),
    "x.lu().0.matmul(x.lu().1).matmul(x.lu().2)": X,
    "x.qr().0.matmul(x.qr().1)": X,
    "x.svd(eps = 1e-13).1": linalg.svdvals(X),
    "s.eigh().0": linalg.eigvalsh(S),
    "x.eig().0.prod()": np.linalg.det(X) + 0j,
    "s.solve(x)": np.linalg.solve(S, X),
    "s.triangular_solve(x, true, left = false, transpose = true)": X @ np.linalg.inv(np.tril(S).T),
    "s.inverse() * s.det()": np.linalg.inv(S) * np.linalg.det(S),
}

# For builtins whose gradient the expressions above never use, or undo.
DIFFERENTIATED = [
    *EXPRESSIONS,
    "x.relu().sumall().sin()",
    "x.dropout(0.3)",
    "x.pad_to_match(1, x.cat(x, 1))",
    "x.select(1, 2).reshape([3, 1]).transpose()",
    "x.lu().1 * x.lu().2",
    "x.qr().0 * x.qr().1",
    "x.svd().0.abs() * x.svd().2.abs()",
    "s.eigh().1.abs()",
    "x.eig().1.abs()",
]
CREATING = "zeros zeros_like ones ones_like full full_like rand rand_like randn randn_like randint eye arange linspace"
STEPPING = "sign floor ceil trunc round argmax argmin eq ne lt le gt ge logical_and logical_or logical_xor logical_not"
STEPPING += " isnan argsort one_hot multinomial"
WITHOUT_GRADIENT = {f"Tensor::{name}" for name in CREATING.split()} | {f"Tensor.{name}" for name in STEPPING.split()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    methods = [f"fn case{k}(self, x: Tensor) -> Tensor {{ {PRELUDE} {text} }}" for k, text in enumerate(DIFFERENTIATED)]
    path = tmp_path_factory.mktemp("builtins") / "cases.tl"
    path.write_text("struct Cases { n: i64 } impl Cases { fn new() -> Cases { Cases(0) } " + "\n".join(methods) + "}")
    return Model(path, "Cases")


@pytest.mark.parametrize(("number", "text"), list(enumerate(EXPRESSIONS)))
def test_expression(number, text, model):
    found = interpreted(model.function({"x": X}, f"case{number}", differentiated=False))({"x": X})["output"]
    assert found.shape == np.shape(EXPRESSIONS[text])
    np.testing.assert_allclose(found, EXPRESSIONS[text], rtol=1e-5, atol=1e-5)


@pytest.mark.slow
def test_every_expression_in_a_program(project):
    lines = [f"fn show(t: Tensor) {{ println(t.real() as f64); println(t.imag() as f64); }} let x = {X.tolist()};"]
    Path("all.tl").write_text("\n".join([*lines, PRELUDE, *(f"show({text});" for text in EXPRESSIONS)]))
    parts = [np.array(json.loads(line)) for line in project.ok("run", "all.tl").out.splitlines()]
    for re_part, im_part, (text, expected) in zip(parts[::2], parts[1::2], EXPRESSIONS.items(), strict=True):
        np.testing.assert_allclose(re_part + 1j * im_part, expected, rtol=1e-5, atol=1e-5, err_msg=text)


@pytest.mark.parametrize(("number", "text"), list(enumerate(DIFFERENTIATED)))
def test_gradients_to_the_second_order(number, text, model):
    check_gradients(lambda x: model.staged(f"case{number}", {"x": x}).output, [X.astype(np.float64)])


def declared():
    groups = (tensors.create, tensors.elementwise, tensors.reduce, tensors.shape, network.network)
    groups += (algebra.contract, algebra.linear, algebra.transform)
    return {each.name for found in BUILTINS.values() for each in found if any(each.group is x for x in groups)}


def called(texts):
    calls = re.findall(r"(Tensor::|\.|\b)(\w+)\(", " ".join(texts))
    return {f"Tensor.{name}" if how == "." else how + name for how, name in calls}


def test_no_builtin_is_left_out():
    assert declared() <= called([PRELUDE, *EXPRESSIONS])


def test_no_builtins_gradient_is_left_out(model):
    def has_gradient(number):
        with g.staging():
            x = g.input("x", X.shape, g.DType.f64)
            output = model.staged(f"case{number}", {"x": x}).output
            return g.gradients([output], [g.constant(1.0)], [x])[0] is not None

    texts = [text for number, text in enumerate(DIFFERENTIATED) if has_gradient(number)]
    assert declared() - called(texts) <= WITHOUT_GRADIENT
