"""Staging: each function's graph is compared with what the same source computes under `tlflow run`, or with NumPy."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.compiler.engine import assert_close, run_compiled
from tests.lang.cases import HERE, tlflow
from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.graph.oracle import interpret
from tlflow.lang.checker import load_program
from tlflow.lang.definitions import FunctionDef
from tlflow.lang.model import FreeFunction, load_model, nodes_of, with_nodes
from tlflow.lang.source import CallContext, find_item

N = g.variable("N", 1, 64)
CONTROL = HERE / "models/control.tl"
NAMES = [line.split()[1].partition("(")[0] for line in CONTROL.read_text().splitlines() if line.startswith("fn check_")]


def load_function(source, name=None):
    program = load_program(source)
    return FreeFunction(program, find_item(program, name, FunctionDef))


def staged(source, name=None, shape=(N,)):
    with g.staging() as stage:
        x = g.input("x", shape)
        value = load_function(source, name).stage({"x": x}).output
        (gradient,) = g.gradients([value], [g.constant(1.0)], [x])
    outputs = {"value": value, "gradient": g.zeros_like(x) if gradient is None else gradient}
    return g.Function(outputs, {}, stage.checks, stage.requirements)


def written(text):
    Path("model.tl").write_text(text)
    return Path("model.tl")


INPUTS = [[0.5], [-1.5, 0.25, -2.0], [1.0, -0.5, 2.0, 0.0, 0.75, 1.25]]


@pytest.fixture(scope="module")
def as_run(tmp_path_factory):
    """Each function's value and gradient on each input, with control flow executed as it comes."""
    calls = [f"record({name}, {x});" for name in NAMES for x in INPUTS]
    path = tmp_path_factory.mktemp("control") / "main.tl"
    path.write_text(
        CONTROL.read_text()
        + """let mut found: Vec<Tensor> = Vec::new();
        fn record(f: Fn(Tensor) -> Tensor, x: Tensor) {
            let y = f(x.enable_grad());
            y.backward();
            found.extend([y, x.grad()]);
        }"""
        + "\n".join([*calls, "println(found);"])
    )
    code, out, err = tlflow("run", path)
    assert code == 0, err
    found = iter(json.loads(out))
    return {name: [{"value": next(found), "gradient": next(found)} for _ in INPUTS] for name in NAMES}


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_of_symbolic_length_agrees_with_the_running_program(name, as_run):
    function = staged(CONTROL, name)
    for x, wanted in zip(INPUTS, as_run[name]):
        got = run_compiled(function, {"x": np.float32(x)})
        assert_close(got, {key: np.float32(value) for key, value in wanted.items()})


def kinds(function):
    return [type(node.op) for node in function.nodes]


@pytest.mark.parametrize(
    "body",
    [
        "let c[i, k] = x[i, j] * x[j, k]; c",
        "[i, k | i <- 0..4, k <- 0..4, j <- 0..4 { 0.5 * x[i, j] * x[k, j] / 2.0 }]",
        "[i, k | i <- 0..4, k <- 0..3, j <- 1..4, k <= i { x[i, j].tanh() * x[j - 1, k + 1] }]",
        "let c[i, l] = x[i, j] * x[j, k] * x[k, l]; c",
    ],
)
def test_a_sum_of_products_is_a_contraction_without_gathers(body):
    function = staged(written(f"fn f(x: Tensor) -> Tensor {{ {body} }}"), shape=(4, 4))
    assert g.Contract in kinds(function) and g.Take not in kinds(function)
    assert max(node.rank for node in function.nodes if isinstance(node.op, g.Reduce | g.Contract)) <= 3


def test_a_convolution_as_a_comprehension():
    source = written("fn f(x: Tensor<f32, [N]>) -> Tensor { [i | i <- 0..N - 2, k <- 0..3 { x[i + k] * x[k] }] }")
    x = np.float32([1, -2, 3, 0.5, 4, 6])
    assert_close({"value": run_compiled(staged(source), {"x": x})["value"]}, {"value": np.correlate(x, x[:3])})


@pytest.mark.parametrize(("turns", "is_rolled"), [(16, False), (17, True)])
def test_long_constant_loops_become_loop_nodes(turns, is_rolled):
    source = written(f"fn f(x: Tensor) -> Tensor {{ for i in 0..{turns} {{ x = x * 0.5 + i; }} x }}")
    function, wanted = staged(source), 1.0
    for i in range(turns):
        wanted = wanted * 0.5 + i
    assert (g.Loop in kinds(function)) == is_rolled
    assert interpret(function, {"x": np.ones(1, np.float32)}, {"N": 1})["value"] == pytest.approx(wanted)


def test_what_is_not_proven_is_checked_at_entry_with_its_line():
    function = staged(written("fn f(x: Tensor<f32, [N]>) -> Tensor {\n x.narrow(0, 0, 3) }"))
    assert len(function.requirements) == 1
    with pytest.raises(TlflowError, match=r"model.tl:2:4: 3 elements from 0 do not fit"):
        run_compiled(function, {"x": np.zeros(2, np.float32)})


@pytest.mark.parametrize(
    "body",
    [
        "x.narrow(0, 1, N - 1) - x.narrow(0, 0, N - 1)",
        "if N >= 3 { x.narrow(0, 0, 3).sum() } else { x.sum() }",
        "x.cat(x).reshape([2, -1]) + x",
        "x.slice(0, 3) + x.truncate(0, 3)",
    ],
)
def test_what_is_proven_costs_nothing(body):
    assert not staged(written(f"fn f(x: Tensor<f32, [N]>) -> Tensor {{ {body} }}")).requirements


@pytest.mark.parametrize("body", ["x.reshape([-1, 4])", "if N > 5 { x.reshape([-1, 4]).sum() } else { x.sum() }"])
def test_a_symbolic_size_may_be_divided_by_a_reshape(body):
    function = staged(written(f"fn f(x: Tensor<f32, [N]>) -> Tensor {{ {body} }}"))
    assert run_compiled(function, {"x": np.zeros(8, np.float32)})["gradient"].tolist() == [1] * 8
    with pytest.raises(TlflowError, match="cannot reshape"):
        run_compiled(function, {"x": np.zeros(7, np.float32)})


def test_what_one_branch_learns_is_forgotten_after_it():
    source = "fn f(x: Tensor<f32, [N]>) -> Tensor { if N > 4 { x = x + Tensor::ones([6]); } x + Tensor::ones([2]) }"
    assert run_compiled(staged(written(source)), {"x": np.zeros(2, np.float32)})["value"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("body", "fails", "passes"),
    [
        ('assert(x.min() > 0.0, "too low");', [1, -1], [1, 2]),
        ('if x[0] > 0.0 { if x[1] < 0.0 { panic("too low"); } }', [1, -1], [-1, -1]),
        ('if N < 2 { panic("too low"); }', [1], [1, 2]),
        ('for value in x { assert(value > 0.0, "too low"); }', [1, -1], [1, 2]),
    ],
)
def test_assertions_become_checks(body, fails, passes):
    function = staged(written(f"fn f(x: Tensor<f32, [N]>) -> Tensor {{\n{body}\nx }}"))
    assert run_compiled(function, {"x": np.float32(passes)})["value"].tolist() == passes
    with pytest.raises(TlflowError, match=r"model.tl:2:\d+: too low"):
        run_compiled(function, {"x": np.float32(fails)})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("while x.sum() > 1.0 { x = x / 2.0; }", "needs a bound to have a gradient"),
        ("for i in 0..N { if x[i] > 0.0 { break; } }", "cannot `break` or `return`"),
        ("x = Tensor::zeros([x[0] as i64]);", "a size cannot depend on a tensor's elements"),
        ('let name = if N > 2 { "a" } else { "b" };', "only tensors and numbers can differ"),
        ("let v: Vec<Tensor> = [x]; for i in 0..N { v.push(v[0]); }", "cannot read a Vec that it pushes to"),
        ("let v: Vec<Tensor> = []; for i in 0..N { x *= 0.5; v.push(x); }", "push a `clone()` of it"),
        ("let mut y = if x[0] > 0.0 { x } else { -x }; y += 1.0; x = x * y;", "an update in place has reached"),
        ("let mut y = if N > 2 { x } else { -x }; x += 1.0; x = x * y[0];", "an update in place has reached"),
        ("let mut y = x; for i in 0..N { y += 1.0; y = y.sin(); } x = x * y;", "an update in place has reached"),
        ('if x[0] > 0.0 { Param::log("a", x); }', "`Param::log` reports once in every step"),
        ('for i in 0..N { Param::log("a", x); }', "`Param::log` reports once in every step"),
        ("x = grad(x * x, x * 2.0);", "made after the result"),
        ("let w = x * 1.0; for i in 0..N { x = x * w + grad(x * w, w); }", "follow its earlier iterations"),
        ("x.sum().backward();", "`tlflow train` finds the parameters' gradients itself"),
        ('x.save("x");', "works only under `tlflow run`"),
        ('VarBuilder::get("w", 2);', "a model's parameters are made in `new`"),
        ("f(x);", "calls may be nested at most 200 deep"),
        ("if x[0] > 0.0 { f(x); }", "at most 24 `if`s"),
        ("loop { }", "at most 500,000 calls and iterations"),
    ],
)
def test_what_a_model_cannot_do(body, message):
    with pytest.raises(TlflowError, match=r"^model.tl:2:") as caught:
        staged(written(f"fn f(x: Tensor<f32, [N]>) -> Tensor {{\n{body}\nx }}"))
    assert message in str(caught.value)


EITHER_TENSOR = "let a = x * 1.0; let mut b = if x[0] > 0.0 { a } else { -a }; b += 1.0; "
EITHER_STRUCT = "let mut s = S(x, 1.0); let mut p = if x[0] > 0.0 { s } else { S(x, 1.0) }; "
PUSHES = "let mut l: Vec<Tensor> = []; let mut h = x * 1.0; let first = h; "


def with_struct(body):
    return staged(written(f"struct S {{ u: Tensor, k: f32 }} fn f(x: Tensor<f32, [N]>) -> Tensor {{\n{body} }}"))


@pytest.mark.parametrize(
    "body",
    [
        EITHER_TENSOR + "let mut total = 0.0; for e in a { total += e; } x * total",
        EITHER_TENSOR + "sum(e for e in a)",
        EITHER_TENSOR + "if x[1] > 0.0 { a } else { x }",
        EITHER_STRUCT + "p.k = 5.0; x * s.k",
        EITHER_STRUCT + "s.u = -x; p.u",
        "let v: Vec<Tensor> = [x]; let mut w = v; if x[0] < 0.0 { w = [-x]; } w.push(x); Tensor::stack(v)",
        "let s = S(x, 1.0); let mut p = s; for i in 0..N { p.u = -p.u; p = S(p.u, 1.0); } s.u",
        "let (mut a, mut b) = (x * 1.0, x * 2.0); for i in 0..N { b += 1.0; a = a.sin(); b = a; } a",
        "let (mut a, mut b, mut c) = (-x, -x, -x); let z = a; for i in 0..N { c = b; b = a; a = -a; } c += 1; z",
        "let v: Vec<Tensor> = [x * 1.0, x * 2.0]; for i in 0..N { v[i % 2].add_assign(1.0); } v[0]",
        "let v: Vec<Tensor> = [x * 1.0, x * 2.0]; let e = v[x[0] as i64]; v[1].add_assign(1.0); e",
        PUSHES + "for i in 0..N { h = h * 2.0; l.push(h); } h += 1.0; Tensor::stack(l)",
        PUSHES + "for i in 0..20 { l.push(h); h = h * 2.0; } first.add_assign(1.0); l[0]",
        PUSHES + "for i in 0..20 { l.push(h); } l[0] += 1.0; l[1]",
    ],
)
def test_what_an_update_may_have_reached_cannot_be_read(body):
    with pytest.raises(TlflowError, match=r"^model.tl:.* an update in place has reached"):
        with_struct(body)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (EITHER_STRUCT + "p.k = 5.0; p.u * p.k", [5, 10]),
        (EITHER_STRUCT + "let mut q = p.clone(); q.k = 5.0; x * s.k * p.k", [1, 2]),
        ("let mut a = -x; let mut b = if x[0] > 0.0 { a } else { -x }; if N > 3 { b += 1.0; a = x; } a", [-1, -2]),
        ("let (mut old, mut h) = (-x, -x); for i in 0..N { h += old; let d = h - old; old = h; h = d; } h", [-1, -2]),
        (PUSHES + "for i in 0..20 { h = -h; l.push(h); } l[0] += 1.0; l[0] + l[2]", [-1, -3]),
    ],
)
def test_what_an_update_cannot_have_reached_can_be_read(body, wanted):
    assert interpret(with_struct(body), {"x": np.float32([1, 2])})["value"].tolist() == wanted


def test_the_limit_on_nodes(monkeypatch):
    monkeypatch.setattr("tlflow.lang.limits.STAGED_NODES", 100)
    with pytest.raises(TlflowError, match="at most 100 nodes"):
        staged(written("fn f(x: Tensor) -> Tensor { loop { x = x + 1.0; } }"))


def test_a_loop_that_heads_far_past_the_limit_is_refused_early(monkeypatch):
    monkeypatch.setattr("tlflow.lang.limits.STAGED_NODES", 2000)
    source = "fn f(x: Tensor) -> Tensor {{ let mut k = 0; for i in 0..{} {{ k += 1; x = x.sin() + k; }} x }}"
    staged(written(source.format(150)))
    with pytest.raises(TlflowError, match=r"the first \d\d of this loop's 100,000 iterations"):
        staged(written(source.format(100_000)))


def test_a_gradient_inside_a_model_is_differentiated_in_its_turn():
    source = written("fn f(x: Tensor) -> Tensor { let at = [2.0].detach(true); (x * at * at).backward(); at.grad() }")
    found = interpret(staged(source), {"x": np.float32([3])}, {"N": 1})
    assert (found["value"].tolist(), found["gradient"].tolist()) == ([12], [4])


def test_a_leaf_that_a_model_updates_stays_a_leaf():
    source = written("""fn f(x: Tensor) -> Tensor {
        let mut at = [4.0].detach(true);
        for i in 0..2 { (at * at).backward(); at -= at.grad() * 0.25; Tensor::clear_grads(); }
        at * x
    }""")
    assert interpret(staged(source), {"x": np.float32([1])}, {"N": 1})["value"].tolist() == [1]


STATEFUL = """
use nn::*;
let scale = 2.0;
enum Mode { Plain, Noisy }
struct Net { body: Option<(Linear, BatchNorm1d)>, head: Vec<Tensor>, calls: Tensor, mode: Mode, sizes: Vec<i64> }
impl Net {
    fn new(sizes: Vec<i64>, mode: Mode = Mode::Plain, rate: f32 = 1) -> Net {
        let linear = Linear::new(sizes[0], sizes[1], bias = false);
        let gain = VarBuilder::get("gain", 1);
        Net(Some((linear, BatchNorm1d::new(sizes[1]))), [linear.weight], Tensor::zeros_like(gain), mode, sizes)
    }
    fn forward(self, x: Tensor<f32, [B, _]>) -> Tensor {
        if Param::training() { self.calls += Param::step() * scale; }
        let (linear, norm) = self.body.unwrap();
        let y = norm.forward(linear.forward(x)).matmul(self.head[0]) * VarBuilder::get("gain", 1);
        Param::log("size", y.abs());
        y
    }
    fn noise(self, x: Tensor) -> (Tensor, Tensor) { (Tensor::rand_like(x), Tensor::rand_like(x)) }
    fn cheat(self, x: Tensor) { self.head[0] *= 2.0; }
    fn count(self, x: Tensor) { self.sizes[0] += 1; }
    fn grow(self, x: Tensor) { self.calls = x; }
    fn new_state(self) -> Vec<Tensor> { [Tensor::zeros([2])] }
    fn advance(self, state: Vec<Tensor>, by: i64) { state[0] += by; }
}
"""


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    path = tmp_path_factory.mktemp("net") / "net.tl"
    path.write_text(STATEFUL)
    with g.staging():
        return load_model(path, None, {"sizes": [2, 3], "mode": "Noisy"})


def call(model, method, step=None, **arguments):
    tensors = {path: g.input(path, x.shape, x.dtype) for path, x in model.tensors.items()}
    with g.staging():
        return model.stage(method, arguments or {"x": g.input("x", (N, 2))}, tensors, step)


def test_parameters_buffers_and_ties(net):
    assert {path: x.trainable for path, x in net.tensors.items()} == {
        "body.0.weight": True,
        "body.1.weight": True,
        "body.1.bias": True,
        "body.1.running_mean": False,
        "body.1.running_var": False,
        "calls": False,
        "gain": True,
    }
    assert net.ties == {"head.0": "body.0.weight"}


def test_initial_values_follow_the_seed(net):
    function = g.Function({"w": net.tensors["body.0.weight"].initial})
    first, same, other = (interpret(function, {"seed": np.int64(seed)})["w"] for seed in (1, 1, 2))
    assert (first == same).all() and (first != other).all()


def test_buffers_change_only_in_training_and_unless_frozen(net):
    trained = call(net, "forward", CallContext(training=True, step=3))
    assert set(trained.updates) == {"calls", "body.1.running_mean", "body.1.running_var"}
    assert interpret(g.Function({"calls": trained.updates["calls"]}), {"calls": np.ones(1, np.float32)})["calls"] == 7
    assert set(trained.logs) == {"size"} and trained.logs["size"].shape == ()
    assert [layer.path for layer in trained.layers.children] == ["body.0", "body.1"]
    assert not call(net, "forward").updates
    frozen = call(net, "forward", CallContext(training=True, frozen={"body.1.running_mean", "body.1.running_var"}))
    assert set(frozen.updates) == {"calls"}
    assert "body.1.running_mean" in g.Function({"y": frozen.output}).inputs


def test_draws_differ_by_step_and_call_but_not_by_batch(net):
    def noise(rows, **step):
        first, second = call(net, "noise", CallContext(**step)).result
        return interpret(g.Function({"a": first, "b": second}), {}, {"N": rows})

    whole = noise(4, step=1)
    assert (whole["a"] != whole["b"]).all() and (whole["a"] != noise(4, step=2)["a"]).all()
    assert (noise(2, step=1, first_row=2)["a"] == whole["a"][2:]).all()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("cheat", "changes `body.0.weight`, which is a parameter"),
        ("count", "changes `sizes.0`, but only the values of tensors last"),
        ("grow", "the buffer `calls` must have shape"),
    ],
)
def test_changes_that_cannot_last_are_refused(net, method, message):
    with pytest.raises(TlflowError, match=message):
        call(net, method)


def model_of(fields, new, forward="x"):
    source = f"""use nn::*;
struct M {{ {fields} }}
impl M {{
    fn new() -> M {{ let layer = Linear::new(2, 1, bias = false); {new} }}
    fn forward(self, x: Tensor) -> Tensor {{ {forward} }}
}}"""
    with g.staging():
        return load_model(written(source), None, {})


@pytest.mark.parametrize(
    ("element", "is_parameter"),
    [("layer.weight.dim(1)", False), ("layer.weight[0, i] > 0.0", False), ("layer.weight[0, i] * 2.0", True)],
)
def test_a_comprehension_is_a_parameter_only_if_a_gradient_can_flow_through_it(element, is_parameter):
    model = model_of("mask: Tensor", f"M([i | i <- 0..2 {{ {element} }}])")
    assert model.tensors["mask"].trainable == is_parameter


@pytest.mark.parametrize("closure", ["|x: Tensor| layer.forward(x * ones)", "layer.forward"])
def test_a_closure_in_a_field_sees_the_trained_weights(closure):
    new = f"let ones = Tensor::ones([2]); M(layer, {closure})"
    model = model_of("layer: Linear, f: Fn(Tensor) -> Tensor", new, "self.f(x)")
    arrays = {"x": np.float32([[1, 2]]), "layer.weight": np.float32([[10, 100]])}
    assert interpret(g.Function({"y": call(model, "forward").output}), arrays, {"N": 1})["y"].tolist() == [[210]]


@pytest.mark.parametrize(
    ("kept", "message"),
    [
        ("layer.forward", "tracked tensor in a closure"),
        ("{ let noise = Tensor::rand([1]); || noise }", "random tensor in a closure"),
        ("layer.weight.abs().max().item()", "random number"),
    ],
)
def test_what_new_keeps_outside_the_tensor_fields_must_be_constant(kept, message):
    with pytest.raises(TlflowError, match=f"`M` keeps this {message}"):
        model_of("kept: _", f"M({kept})")


def test_a_result_serves_as_another_call_s_argument(net):
    with g.staging():
        state = net.stage("new_state", {}, {path: x.initial for path, x in net.tensors.items()}).result
    after = call(net, "advance", state=with_nodes(state, {"0": g.input("s", (2,))}), by=N).arguments["state"]
    assert interpret(g.Function(nodes_of(after)), {"s": np.ones(2, np.float32)}, {"N": 4})["0"].tolist() == [5, 5]


@pytest.mark.parametrize(
    ("struct", "arguments", "message"),
    [
        ("Nett", {}, "has no struct `Nett`; did you mean `Net`"),
        (None, {}, "`model.args` lacks `sizes`"),
        (None, {"size": [1, 2]}, "has no argument `size`; did you mean `sizes`"),
        (None, {"sizes": [1, 2.5]}, "each of `sizes` must be of type i64, but is 2.5"),
        (None, {"sizes": [1, 2], "mode": "Loud"}, "it may be Plain, Noisy"),
        (None, {"sizes": [1, 2], "rate": True}, "`rate` must be of type f32"),
        (None, {"sizes": [1, -2]}, "a size cannot be negative"),
    ],
)
def test_wrong_arguments_of_new(struct, arguments, message):
    with pytest.raises(TlflowError, match=message), g.staging():
        load_model(written(STATEFUL), struct, arguments)


def test_scalar_methods_on_data_agree_with_those_on_known_numbers():
    from tlflow.lang.builtins import builtin_table
    from tlflow.lang.builtins.numbers import ON_NODES

    for name, on_nodes in ON_NODES.items():
        (builtin,) = builtin_table()[name]
        kind, firsts = (np.float32, (-2.5, -0.3, 0.5, 1.75)) if name.startswith("Float") else (int, (-7, 0, 5))
        rest = [
            (int if one.type.name == "i64" else kind)(2 + at) for at, one in enumerate(builtin.signature.parameters[1:])
        ]
        for first in map(kind, firsts):
            node = on_nodes(*(g.constant(np.asarray(x).item()) for x in (first, *rest)))
            with np.errstate(all="ignore"):
                got, wanted = interpret(g.Function({"y": node}), {})["y"], builtin.implementation(first, *rest)
            np.testing.assert_allclose(float(got), float(wanted), rtol=2e-6, err_msg=f"{name} at {first}")
