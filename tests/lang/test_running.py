"""How `tlflow run` uses the compiler, and the files that it shares with the other commands."""

import gc
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors import deserialize
from safetensors.numpy import load_file

from tests.lang.cases import tlflow
from tlflow.lang.program import run_file

TRAINING = """
let x = Tensor::randn([400, 8]);
let y = x.sum(1, true);
let w = Tensor::zeros([8, 1], true);
let (m, v) = (Tensor::zeros_like(w), Tensor::zeros_like(w));
for step in 0..args_get(0).to_i64() {
    let start = step * 7 % 390;
    let shift = [i | i <- start..start + 10 { y[i, 0] * (step % 2) }];
    let error = x.slice(start, 10).dropout(0.01).matmul(w) - y.narrow(0, start, 10) + 0.0 * shift.sum();
    (error * error).mean().backward();
    w.adam_step(w.grad(), m, v, step, 0.1 / (1.0 + 0.01 * step as f32));
}
println((w - 1.0).abs().max() < 0.2);
"""


def run(text, *arguments):
    Path("main.tl").write_text(text)
    return run_file(Path("main.tl"), [*map(str, arguments)])


def test_a_loop_compiles_in_its_first_turns_only(capsys):
    few, many = (run(TRAINING, steps).tape.compiled for steps in (3, 300))
    assert few == many <= 5
    assert capsys.readouterr().out == "false\ntrue\n"


@pytest.mark.parametrize(
    ("update", "is_recorded"),
    [
        ("w -= w.grad() * 0.1 + rate * w;", False),
        ("v -= w.grad() * 0.1;", True),
        ("w = w.grad() * 0.1;", True),
        ("w -= w.grad().tanh();", True),
        ("w -= w.grad() * 0.1; v = w.grad();", True),
    ],
)
def test_a_gradients_history_is_recorded_unless_it_only_updates_its_leaf(update, is_recorded):
    start = "let rate = 0.5; let mut v = [0.0]; let mut w = [2.0].detach(true); (w * w).sum().backward();"
    assert run(start + update).usage.follows_gradients == is_recorded


def test_a_second_run_finds_its_code_on_disk(monkeypatch):
    run(TRAINING, 3)
    monkeypatch.setattr("tlflow.compiler.cache.plan_function", lambda *arguments: pytest.fail("compiled again"))
    run(TRAINING, 3)


def descent(update):
    return f"""let mut w = Tensor::zeros([8], true);
        let (mut m, mut total) = (Tensor::zeros([8]), 0.0);
        for step in 0..args_get(0).to_i64() {{
            let loss = (w - Tensor::randn([50, 8])).pow(2).mean();
            loss.backward();
            {update}
        }}"""


@pytest.mark.parametrize(
    "source",
    [
        TRAINING,
        descent("m = m * 0.9 + w.grad(); total += loss[0]; w -= m * 0.1; Tensor::clear_grads();"),
        descent("m = m * 0.9 + w.grad(); total += loss[0]; w = (w.detach() - m * 0.1).enable_grad();"),
        descent("m += w.grad().abs(); total += loss[0];"),
    ],
    ids=["adam", "momentum", "new leaves", "no update"],
)
def test_a_loop_s_memory_stays_flat(source, monkeypatch):
    def peak(steps):
        gc.collect()
        tracemalloc.start()
        try:
            run(source, steps)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    if "w -=" not in source and "enable_grad" not in source:
        monkeypatch.setattr("tlflow.lang.running.provisional.MOST_BYTES", 50_000)
    run(source, 3)
    assert peak(400) < peak(100) + 50_000


def test_a_loop_with_a_gradient_penalty_compiles_in_its_first_turns_only(capsys):
    """It fits the slope of w x x, which is 2 w x, to 6 x."""
    source = """let w = Param::register([0.0].detach(true));
        for step in 0..args_get(0).to_i64() {
            let x = (Tensor::rand([8]) + 0.5).detach(true);
            (w * x * x).backward();
            let error = x.grad() - 6.0 * x;
            Tensor::clear_grads();
            (error * error).mean().backward();
            Param::update_all(0.05);
        }
        println((w - 3.0).abs() < 1e-4);"""
    few, many = (run(source, steps).tape.compiled for steps in (3, 100))
    assert few == many
    assert capsys.readouterr() == ("[false]\n[true]\n", "")


def test_a_long_history_is_differentiated_in_parts_that_compile_once(monkeypatch, capsys):
    monkeypatch.setattr("tlflow.lang.running.backward.LONGEST_PART", 12)
    source = """let x = [1.0, 2.0].detach(true);
        let (square, mut h) = (x * x, x * 1.0);
        for i in 0..args_get(0).to_i64() { h = h.flip(0) + square + x; h[0].abs(); }
        h.backward();
        println(x.grad());"""
    few, many = (run(source, turns).tape.compiled for turns in (20, 200))
    assert few == many
    assert capsys.readouterr().out == "[61.0, 101.0]\n[601.0, 1001.0]\n"


def test_the_caches_of_a_program_are_bounded(monkeypatch, capsys):
    monkeypatch.setattr("tlflow.lang.running.runner._MOST_OPERATIONS", 4)
    runner = run("let mut n = 0; for i in 0..50 { n += Tensor::ones([i]).exp().len(); } println(n);")
    assert len(runner._operations) == 4 and capsys.readouterr().out == "1225\n"


def test_nested_loops_without_reads_settle_into_a_few_traces(capsys):
    source = """let mut t = Tensor::zeros([3]);
        for i in 0..args_get(0).to_i64() { for j in 0..7 { t = t + j; } t = t - 20; }
        println(t);"""
    assert run(source, 1000).tape.compiled <= 3
    assert capsys.readouterr().out == "[1000.0, 1000.0, 1000.0]\n"


def test_an_update_in_place_spares_every_value_that_is_still_held(capsys):
    run("""let mut t = [1.0, 2.0] * 1.0;
        let mut other = [5.0, 6.0] * 1.0;
        let mut kept: Vec<Tensor> = Vec::new();
        for i in 0..4 {
            if i % 2 == 0 { kept.push(t.detach()); }
            let swapped = t.flip(0) + other;
            t += other.flip(0);
            other = swapped;
            print("{} ", t[0]);
        }
        println("{} {}", kept, other);""")
    assert capsys.readouterr().out == "7 14 28 56 [[1.0, 2.0], [14.0, 14.0]] [56.0, 56.0]\n"


def test_a_checkpoint_keeps_no_intermediate_tensors():
    from tlflow.lang.running.memory import TapeValue

    def values_held(call):
        source = f"""fn deep(x: Tensor) -> Tensor {{ for i in 0..10 {{ x = x.tanh(); }} x }}
            let y = {call}Tensor::ones([37], true));
            fn keep() -> Tensor {{ y }}"""
        gc.collect()
        runner = run(source)
        return runner and sum(type(x) is TapeValue and x.shape == (37,) for x in gc.get_objects())

    assert (values_held("deep("), values_held("Param::checkpoint(deep, ")) == (11, 2)


def test_only_what_a_gradient_can_reach_has_a_history():
    runner = run("""use nn::*;
        let norm = BatchNorm1d::new(2);
        let x = Tensor::ones([3, 2], true);
        let made = (norm.forward(x), x.clone(), norm.running_mean, norm.running_var, Tensor::zeros_like(x), x > 0);
        fn keep() -> _ { made }""")
    ((made,),) = runner.translator.boxes.values()
    assert [bool(tensor.history) for tensor in made] == [True, True, False, False, False, False]


def test_the_seed_decides_the_random_tensors():
    Path("main.tl").write_text("println(Tensor::rand([4]));")
    first, same, other = (tlflow("run", "main.tl", *seed).out for seed in ([], ["--seed", 0], ["--seed", 1]))
    assert first == same != other


def test_adam_step_is_adamw(capsys):
    run("""let p = [1.0, -2.0];
        let (m, v) = (Tensor::zeros([2]), Tensor::zeros([2]));
        for step in 0..5 { p.adam_step(p * 3.0, m, v, step, 0.1, 0.9, 0.99, 1e-3, 0.2); }
        p.save("p.safetensors");""")
    p, m, v = np.array([1.0, -2.0]), 0, 0
    for step in range(1, 6):
        gradient = np.clip(3 * p, -5, 5)
        m, v = 0.9 * m + 0.1 * gradient, 0.99 * v + 0.01 * gradient**2
        p = p * (1 - 0.1 * 0.2) - 0.1 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.99**step)) + 1e-3)
    np.testing.assert_allclose(load_file("p.safetensors")["tensor"], p, rtol=1e-5)


def test_weights_move_from_a_program_to_training_and_back():
    Path("net.tl").write_text("""use nn::*;
        struct Net { layer: Linear }
        impl Net {
            fn new() -> Net { Net(Linear::new(1, 1)) }
            fn forward(self, x: Tensor) -> Tensor { self.layer.forward(x) }
        }
        fn main() {
            let net = Net(Linear([[2.0]], Some([1.0])));
            if args_count() == 0 { Param::save(net, "start.safetensors"); } else { Param::load(net, args_get(0)); }
            println("{} {}", net.layer.weight, net.layer.bias);
        }""")
    np.savez("rows.npz", x=np.ones((1, 1), np.float32), y=np.ones((1, 1), np.float32))
    config = {
        "model": {"source": "net.tl", "init_from": "start.safetensors"},
        "data": {"train": "rows.npz"},
        "loss": "mse",
        "optimizer": {"name": "sgd", "lr": 0.125},
        "train": {"steps": 1},
    }
    Path("net.yaml").write_text(yaml.safe_dump(config))
    for command in ("run net.tl", "train net.yaml", "export --format safetensors -o end.safetensors"):
        outcome = tlflow(*command.split())
        assert outcome.code == 0, outcome.err
    assert tlflow("run", "net.tl", "--", "end.safetensors").out == "[[1.5]] Some([0.5])\n"


def test_a_program_that_asks_for_a_missing_gpu_runs_on_the_cpu():
    Path("main.tl").write_text('println([1, 2].to("cuda:99") + 1);')
    code, out, err = tlflow("run", "main.tl")
    assert (code, out) == (0, "[2, 3]\n") and "the program goes on with the CPU" in err


def test_each_element_type_is_saved_as_itself_and_loaded_again(capsys):
    codes = {name: name.upper() for name in ("bf16", "f16", "f32", "f64", "i32", "i64", "u8", "u32")}
    for name, code in (codes | {"c32": "C64", "c64": "F64"}).items():
        run(f"""let (t, other) = ([[1, 100]] as {name}, [[0, 0]] as {name});
            t.save("t.safetensors");
            Param::load(other, "t.safetensors");
            println("{{}}\\n{{}}", t, other);""")
        saved, loaded = capsys.readouterr().out.splitlines()
        assert saved == loaded and "100" in saved
        assert dict(deserialize(Path("t.safetensors").read_bytes()))["tensor"]["dtype"] == code
    run("""([1.5] as bf16).save("t.safetensors");
        println((Tensor::load("t.safetensors") + ([0.001] as bf16)) as f32);""")
    assert capsys.readouterr().out == "[1.5]\n"


def test_a_run_keeps_the_files_that_its_model_reads():
    Path("net.tl").write_text("""struct Net { w: Tensor, scale: f32 }
        impl Net {
            fn new() -> Net { Net(Tensor::ones([1], true), File::read("scale.txt").to_f32()) }
            fn forward(self, x: Tensor) -> Tensor { x * self.w * self.scale }
        }""")
    Path("scale.txt").write_text("3")
    np.savez("rows.npz", x=np.ones((1, 1), np.float32), y=np.ones((1, 1), np.float32))
    config = {"model": {"source": "net.tl"}, "data": {"train": "rows.npz"}, "loss": "mse", "output": "run"}
    Path("net.yaml").write_text(yaml.safe_dump(config | {"optimizer": {"name": "sgd", "lr": 1 / 24}}))
    assert tlflow("train", "net.yaml", "train.steps=1").code == 0
    Path("scale.txt").write_text("4")
    assert "scale.txt differs" in tlflow("train", "net.yaml", "--resume", "train.steps=2").err
    Path("scale.txt").unlink()
    Path("run").rename("moved")
    outcome = tlflow("eval", "moved", "--data", "rows.npz", "--json")
    assert outcome.code == 0 and json.loads(outcome.out)["loss"] == pytest.approx(0.25), outcome


LAYERS = "struct L { w: Tensor } let (a, b) = (L([1.0].detach(true)), L([1.0].detach(true)));"


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        ("(x * w[0] + w).backward(); [w[0] * w[1]].backward();", None),
        ("let s = w[0] + 1.0; w -= x; (w * s).backward();", "whose history is gone"),
        ("(w * w).backward(); let g = w.grad(); w -= g; (w * g).backward();", "whose history is gone"),
        ("(w * w).backward(); let g = w.grad().detach(); w -= g; (w * g).backward();", None),
        ("let (s, f) = (w[0], |v: f32| v); [i | i <- 0..2 { f(s) }].backward();", "whose history is gone"),
        ("let mut y = w.sin(); for k in 0..6 { y.backward(); y = w.grad(); Tensor::clear_grads(); }", "to order 5"),
        ("println(w[0]); (x[0] * w * w.sum().item()).backward(); println(x * w[0]);", None),
        ("let mut total = [0.0].detach(true); total += w.sum(); (total / 2.0).backward();", "a leaf stays a leaf"),
        ("let mut total = [0.0].detach(true); total += w[0]; total.backward();", "a leaf stays a leaf"),
        ("w /= w[0]; w /= w.sum(); w.backward(); w -= x.detach(true); w.backward();", None),
        ("Param::register_modules(a); Param::register_modules(b); (a.w + b.w).backward();", "`w` named another"),
        ("Param::register_modules(a); Param::register_modules(b); b.w.backward();", None),
        ('Param::add("w", a.w); Param::add("w", b.w); Param::add("v", a.w); a.w.backward();', None),
    ],
)
def test_a_lost_gradient_is_warned_of_where_it_matters(source, warning):
    Path("main.tl").write_text(f"{LAYERS} let x = [3.0, 4.0]; let mut w = [1.0, 2.0].detach(true);\n{source}")
    code, _, err = tlflow("run", "main.tl")
    assert code == 0 and err.count("warning: main.tl:2:") == bool(warning) and (warning or "") in err, err


def test_a_fault_of_tlflows_own_is_not_blamed_on_the_program(monkeypatch):
    monkeypatch.setattr("tlflow.lang.builtins.text.inside", None)
    Path("main.tl").write_text('"text".char_at(1);')
    with pytest.raises(TypeError) as caught:
        tlflow("run", "main.tl")
    assert caught.value.__notes__ == [
        "This is a fault in tlflow, and not in the program, which had got to main.tl:1:8."
    ]


def test_numpy_files_are_read():
    weight, ids = np.asfortranarray([[1.5, 2], [3, 4]], ">f8"), np.array([7, 2**32], np.uint64)
    np.save("one.npy", weight)
    np.savez_compressed("two.npz", weight=weight, ids=ids, words=["a"], large=np.array([2**63], np.uint64))
    np.save("objects.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("one.npy").read_bytes()[:-8])

    def run(line):
        Path("main.tl").write_text(f"struct S {{ weight: Tensor }} let s = S(Tensor::zeros([2, 2])); {line};")
        code, out, err = tlflow("run", "main.tl")
        return err if code else out

    shown = "[[1.5, 2.0], [3.0, 4.0]]\n"
    assert run('println(Tensor::load("one.npy"))') == run('Param::load(s, "two.npz"); println(s.weight)') == shown
    assert run('println(Tensor::load("two.npz", "ids"))') == "[7, 4294967296]\n"
    assert "it has weight, ids, words, large" in run('Tensor::load("two.npz")')
    assert "holds <U1" in run('Tensor::load("two.npz", "words")')
    assert "does not fit in i64" in run('Tensor::load("two.npz", "large")')
    assert all("as NumPy's arrays" in run(f'Tensor::load("{name}.npy")') for name in ("objects", "cut"))


def test_exit_gives_its_code_after_the_output():
    Path("main.tl").write_text('println("before"); System::exit(3); println("after");')
    assert tlflow("run", "main.tl") == (3, "before\n", "")
