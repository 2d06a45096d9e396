"""Gradients that are easily lost or poisoned."""

from pathlib import Path

import numpy as np
import pytest

import tlflow
from tests.compiler.engine import run_compiled
from tests.lang.test_models import load_function, staged, written
from tlflow import graph as g
from tlflow.graph.oracle import interpret

X = np.float32([0, -1, 2])
ONES = [1, 1, 1]
UNTAKEN = "if x.min().item() > 0.0 {{ {} }} else {{ x }}"


def gradient_of(body, x=X):
    """With a symbolic length, by the oracle."""
    function = staged(written(f"fn f(x: Tensor<f32, [N]>) -> Tensor {{ {body} }}"))
    return interpret(function, {"x": x})["gradient"]


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("x.clone()", ONES),
        ("let mut h = Tensor::zeros([N]); for t in 0..20 { h = h + x; } h.clone()", [20, 20, 20]),
        ("let mut h = Tensor::zeros([N]); for t in 0..N { h = h.clone() + x; } h", [3, 3, 3]),
        ("let mut h = Tensor::zeros([N]); if x[2] < 0.0 { h = h + 1.0; } else { h = x; } h.clone()", ONES),
        ("let v = [x; 2]; v[0] + v.clone()[1]", [2, 2, 2]),
    ],
)
def test_a_gradient_flows_through_a_copy(body, wanted):
    assert gradient_of(body).tolist() == wanted


def test_a_copy_in_one_side_of_an_if_is_another_tensor():
    body = "let a = x * 1.0; let mut b = a; if x[2] < 0.0 { b = b.clone(); } b += 1.0; a"
    with pytest.raises(tlflow.TlflowError, match="an update in place has reached"):
        gradient_of(body)


@pytest.mark.parametrize(
    "body",
    [
        UNTAKEN.format("x * x[0].ln()"),
        UNTAKEN.format("for t in 0..20 { x = x.sqrt(); } x"),
        UNTAKEN.format("[i | i <- 0..N { x[i].ln() * x[0] }]"),
        UNTAKEN.format("Param::checkpoint(|z: Tensor| z.log() * x, x)"),
        UNTAKEN.format("if N > 2 { x.sqrt() } else { x }"),
        "let y = x.log() * x; " + UNTAKEN.format("y"),
        "let y = x.sqrt(); if N > 5 { y } else { x }",
        "let y = x.sqrt(); let mut h = x; for t in 3..N { h = h + y; } h",
        "let mut h = x.sqrt(); for t in 0..N { h = x * 1.0; } h",
        "let (mut a, mut b) = (x, x); for t in 0..N { a = a * 1.0; b = (b * x).sqrt(); } a",
        "let mut h = x; for t in 0..N { h = h.sqrt(); if x[t] < 1.0 { h = h + 1.0; } else { h = x; } } h",
        "let (mut a, mut b) = (x, x); for t in 0..N { a = b; b = if t == N - 1 { b.sqrt() } else { b }; } a",
        "x + x[1].sqrt().max(0.0)",
    ],
)
def test_code_that_does_not_count_adds_nothing(body):
    assert gradient_of(body).tolist() == ONES


ROWS = np.float32([[1, 2, 3], [np.nan, np.inf, -1], [4, 5, 6]])
OK = np.float32([1, 0, 1])


def of_rows(body, engine):
    source = f"fn f(x: Tensor, ok: Tensor, w: Tensor) -> Tensor {{ {body} }}"
    return engine(source, x=ROWS, ok=OK, w=np.float32([0.5, 0.25, 0.125]))


def by_oracle(source, **arrays):
    with g.staging() as stage:
        inputs = {name: g.input(name, x.shape, g.DType(x.dtype.name)) for name, x in arrays.items()}
        value = load_function(written(source)).stage(inputs).output
        found = g.gradients([value], [g.constant(1.0)], list(inputs.values()))
    outputs = {name: g.zeros_like(x) if grad is None else grad for (name, x), grad in zip(inputs.items(), found)}
    return interpret(g.Function(outputs | {"value": value}, {}, stage.checks), arrays)


def compiled(source, **arrays):
    return tlflow.compile(source).gradients(**arrays).arguments


KEPT = "[i | i <- 0..3, ok[i] > 0.0 { y[i] }]"
MASKED_ROWS = [
    "[i | i <- 0..3, j <- 0..3, ok[i] > 0.0 { x[i, j] * w[j] }]",
    "[j | i <- 0..3, j <- 0..3, ok[i] > 0.0 { x[i, j].ln() * w[j] }]",
    "[i, k | i <- 0..3, j <- 0..3, k <- 0..3, ok[i] > 0.0 { x[i, j].sqrt() * w[j] * w[k] }]",
    "[i | i <- 0..3, j <- 0..3 { if ok[i] > 0.0 { x[i, 2 - j] * w[j] } else { 0.0 } }]",
    "max(sum(x[i, j] * w[j] for j in 0..3) for i in 0..3 where ok[i] > 0.0)",
    f"let y = (x.matmul(w) * w.sum()).tanh(); {KEPT}",
    f"let y = (x * w).softmax(1).narrow(1, 0, 2).softplus().mean(1); {KEPT}",
    f"let y = (x * w).transpose().cat(x, 0).narrow(0, 0, 3).cumsum(0).logsumexp(0); {KEPT}",
    f"let y = (x * w).reshape([3, 1, 3]).layer_norm(w, w).flatten(1).max(1); {KEPT}",
    f"let y = Param::checkpoint(|z: Tensor| z.matmul(w).sin(), x); {KEPT}",
    f"let mut y = w * 0.0; for t in 0..18 {{ y = (y * w + x.select(1, t % 3)).sin(); }} {KEPT}",
    """let mut all: Vec<Tensor> = [];
    for t in 0..18 { all.push((x.select(0, t % 3) * w).sum()); }
    let y = Tensor::stack(all); [i | i <- 0..18, ok[i % 3] > 0.0 { y[i] }]""",
]


@pytest.mark.parametrize(
    ("body", "engine"), [(body, by_oracle) for body in MASKED_ROWS] + [(body, compiled) for body in MASKED_ROWS[::5]]
)
def test_a_row_that_is_masked_out_adds_nothing(body, engine):
    """The gradient is a finite difference of the value, which ignores that row."""
    found = of_rows(body, engine)
    with g.staging():
        inputs = {"x": g.input("x", (3, 3), g.DType.f64), "ok": g.literal(OK), "w": g.input("w", (3,), g.DType.f64)}
        source = written(f"fn f(x: Tensor, ok: Tensor, w: Tensor) -> Tensor {{ {body} }}")
        value = g.Function({"y": load_function(source).stage(inputs).output})
    at = {"x": ROWS.astype("f8"), "w": np.float64([0.5, 0.25, 0.125])}
    for name, x in at.items():
        steps = 1e-3 * np.eye(x.size).reshape(-1, *x.shape)
        sums = [[interpret(value, at | {name: x + s * step})["y"].sum(dtype="f8") for s in (1, -1)] for step in steps]
        wanted = [(up - down) / 2e-3 for up, down in sums]
        np.testing.assert_allclose(found[name].ravel(), wanted, rtol=2e-3, atol=2e-3)


def test_the_two_sides_of_an_if_leave_no_mask_on_the_code_before_it():
    def selects(before):
        body = f"let h = x{before}; if x[0] > 0.0 {{ h.sin() }} else {{ h.cos() }}"
        return sum(node.op is g.SELECT for node in staged(written(f"fn f(x: Tensor) -> Tensor {{ {body} }}")).nodes)

    assert selects(".exp().narrow(0, 0, 1).exp()") == selects(".exp()")


@pytest.mark.parametrize("bounds", ["0..i", "i..N", "i % 4..3", "0..(i * i) % 5", "0..i % N", "i / 2..i.min(4)"])
def test_a_loop_whose_bound_is_an_outer_counter(bounds):
    def body(outer):
        return f"let mut h = x; for i in 0..{outer} {{ for j in {bounds} {{ h = (h * 0.9 + x * j).sin(); }} }} h"

    x = np.float32([0.5, 1, -0.25, 0.125, 2, -1])
    unrolled = gradient_of(body(6).replace("N", "6"), x)
    np.testing.assert_allclose(gradient_of(body("N"), x), unrolled, rtol=1e-5)


SECOND_ORDER = [
    "let mut h = x; for i in 0..N { for j in 0..i { h = (h * x).sin(); } } h",
    "let mut all: Vec<Tensor> = []; for i in 0..N { x = (x * x[i]).sin(); all.push(x); } Tensor::stack(all)",
    "if N > 2 { (x * x.flip(0)).sin() } else { x.sqrt() }",
    "if x.min().item() > 0.0 { x.sqrt() } else { x.sin() * x }",
    "let mut h = x; for i in 0..N { h = if h[i] > 0.0 { h * h[i].sqrt() } else { (h * x).cos() }; } h",
    "let mut h = x; for i in 0..N { if i == 1 { h = h * x; } h = h.sin(); } h",
    "Param::checkpoint(|z: Tensor| (z * x).sin(), x * x)",
]


@pytest.mark.parametrize("body", SECOND_ORDER)
def test_second_order_through_loops_and_branches(body):
    with g.staging() as stage:
        x = g.input("x", (g.variable("N", 1, 8),), g.DType.f64)
        source = written(f"fn f(x: Tensor<f64, [N]>) -> Tensor {{ {body} }}")
        (first,) = g.gradients([load_function(source).stage({"x": x}).output], [g.constant(1.0)], [x])
        penalty = g.reduce(g.SUM, first * first)
        (second,) = g.gradients([penalty], [g.constant(1.0)], [x])
    function = g.Function({"penalty": penalty, "second": second}, {}, stage.checks, stage.requirements)
    at = np.float64([0.7, -1.2, 0.9])
    ends = [[interpret(function, {"x": at + s * step})["penalty"] for s in (1, -1)] for step in 1e-6 * np.eye(3)]
    wanted = [(up - down) / 2e-6 for up, down in ends]
    np.testing.assert_allclose(run_compiled(function, {"x": at})["second"], wanted, rtol=1e-6)


@pytest.mark.parametrize("losses", ["(e * e, y == y)", "(e.softplus().sum(1) - e.sum(1) * 0.5, (y == y).min(1))"])
def test_a_model_trains_on_targets_of_nan_that_its_loss_masks(losses):
    written(f"""use nn::*;
        struct Net {{ a: Linear }}
        impl Net {{
            fn new() -> Net {{ Net(Linear::new(2, 2)) }}
            fn forward(self, x: Tensor) -> Tensor {{ self.a.forward(x) }}
            fn loss(self, x: Tensor, y: Tensor) -> (Tensor, Tensor) {{ let e = self.forward(x) - y; {losses} }}
        }}""")
    x = np.random.default_rng(0).normal(size=(16, 2)).astype("f4")
    y = 2 * x
    y[::3, 0] = np.nan
    np.savez("rows.npz", x=x, y=y)
    config = "{model: {source: model.tl}, data: {train: rows.npz}, loss: model, optimizer: {name: sgd, lr: 0.5}}"
    Path("job.yaml").write_text(config)
    with pytest.warns(UserWarning, match="holds NaN"):
        run = tlflow.train("job.yaml", {"train.steps": 1500, "train.batch_size": 16})
    np.testing.assert_allclose(tlflow.load(run).weights()["a.weight"], 2 * np.eye(2), atol=1e-3)
