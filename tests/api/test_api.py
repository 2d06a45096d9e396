import csv
import io
import pickle
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import tlflow
from tests.project import ROOT, SMALL


def test_the_manual_runs(project):
    project.ok("init")
    scope = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.DOTALL):
        exec(example, scope)
    assert scope["model"](scope["digits"]).argmax(1).tolist() == [0, 1, 2]


def test_importing_loads_nothing_else():
    script = "import sys; old = {*sys.modules}; import tlflow; print(*{*sys.modules} - old)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert [name for name in loaded if not name.startswith("importlib") and name != "warnings"] == ["tlflow"]
    assert all(getattr(tlflow, name).__name__ == name for name in tlflow.__all__)


def test_overrides_keep_their_python_types(project):
    project.lin([1, 1], val=[1])
    groups = [{"match": "*", "lr": np.float32(0.25)}]
    overrides = {"output": Path("1e-3"), "optimizer.groups": groups, "model.args.w": 1e-7, "train.shuffle": True}
    run = tlflow.train("c.yaml", overrides | {"train.epochs": None, "train.steps": np.int64(2)})
    assert (run.folder, run.status, run.steps, run.best_step) == (Path("1e-3"), "finished", 2, 2)
    assert [line["val_loss"] for line in run.log()] == approx([0.25, run.best["val_loss"]])
    assert tlflow.load(run).weights()["w"] == approx([0.75])
    with pytest.raises(tlflow.TlflowError, match="takes text, numbers"):
        tlflow.train("c.yaml", {"output": object()})


def test_a_signal_saves_and_stops_the_script(project):
    project.lin([1, 1])

    class Impatient(tlflow.Observer):
        def update(self, status):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as caught:
        tlflow.train("c.yaml", ["train.steps=1e11"], observer=Impatient())
    assert (caught.value.run.status, caught.value.signal) == ("interrupted", signal.SIGINT)
    assert project.checkpoints()[-1].name == f"step-{caught.value.run.steps:08}.safetensors"


def test_a_loaded_model_answers_as_predict_does(project):
    project.cls()
    model = tlflow.load(tlflow.train("c.yaml"))
    rows = np.loadtxt("val.csv", delimiter=",", skiprows=1, usecols=range(3))
    predicted = list(csv.DictReader(io.StringIO(project.ok("predict", "--data", "val.csv").out)))
    logits = model(np.asfortranarray(rows))
    assert (model.columns, model.classes, model.categories) == (["u", "v", "w"], ["a", "b", "c"], {})
    assert np.exp(logits[:, 1]) / np.exp(logits).sum(1) == approx([float(row["p_b"]) for row in predicted], rel=1e-5)
    with ThreadPoolExecutor(3) as pool:
        assert np.concatenate(list(pool.map(model, rows[:, None]))) == approx(logits, abs=1e-5)
    assert model.evaluate().figures["loss"] == model.evaluate("val.csv").figures["loss"] == project.json("eval")["loss"]
    for wrong in (rows[:, :2], rows[0], rows[:0]):
        with pytest.raises(tlflow.TlflowError, match=r"shape \[rows, 3\]"):
            model(wrong)


def test_named_inputs_and_the_targets_own_units(project):
    one = np.ones((2, 1), np.float32)
    np.savez("train.npz", offset=one, slope=2 * one, y=4 * one)
    project.configure("Pair", loss="mse", optimizer={"name": "sgd", "lr": 0.1}, train={"steps": 1})
    model = tlflow.load(tlflow.train("c.yaml"))
    assert model([[10]], [[1]]) == model(offset=[[1]], slope=[[10]]) == approx(13)
    with pytest.raises(TypeError, match="`offset` is missing"):
        model(one)
    with pytest.raises(tlflow.TlflowError, match="differ in their rows"):
        model(one, [[1]])

    Path("line.csv").write_text("x,y\n" + "".join(f"{x / 2},{1000 + 5 * x}\n" for x in range(20)))
    project.configure("Lin", loss="mse", data={"train": "line.csv", "target": "y"})
    run = tlflow.train("c.yaml", {"optimizer": {"name": "sgd", "lr": 0.5}})
    assert tlflow.load(run)([[20]]) == approx(1200)


@pytest.mark.slow
def test_a_text_model_takes_any_length_up_to_its_context(project):
    Path("text.txt").write_text("abcabd" * 10)
    sizes = {"vocab": "$vocab", "context": "$context", "width": 4, "heads": 1, "layers": 1}
    model = {"source": str(ROOT / "models/gpt.tl"), "args": sizes}
    project.configure(None, model=model, data={"train": "text.txt", "context": 4}, train={"steps": 0})
    gpt = tlflow.load(tlflow.train("c.yaml"))
    assert gpt([[0, 3]]) == approx(gpt([[0, 3, 1, 2]])[:, :2], abs=1e-6)
    with pytest.raises(tlflow.TlflowError, match="at most 4"):
        gpt([[0] * 5])


def test_bad_ids_are_named(project):
    np.savez("train.npz", x=np.arange(4), y=np.arange(4))
    project.configure("Tied", optimizer={"name": "sgd", "lr": 0.1}, train={"steps": 1, "batch_size": 4})
    model = tlflow.load(tlflow.train("c.yaml"))
    for ids, expected in (([0] * 5 + [8], "8 in row 5 "), ([1.5], "1.5 is not one"), (["a"], "must hold int64")):
        with pytest.raises(tlflow.TlflowError, match=expected):
            model(ids)


SOURCE = """
fn parts(x: Tensor, k: i64 = 1) -> (Tensor, f32, i64) { (x.narrow(0, 0, k), x.sum().item(), x.len()) }

fn score(x: Tensor<f64, [N, D]>, w: Tensor<f64, [D]>, ids: Tensor<i64, 1>, spare: Tensor, gain: f64) -> Tensor {
    (x * w).sum(1).tanh().gather(0, ids) * gain
}
"""


def test_a_function_and_its_gradients():
    rng = np.random.default_rng(0)
    x, w, ids = rng.standard_normal((3, 5)).T, rng.standard_normal(3), [4, 0, 4]
    score = tlflow.compile(SOURCE)
    value, found, weights = score.gradients(x, w, ids, [1.0], gain=3)
    assert value == approx(3 * np.tanh(x @ w)[ids], rel=1e-12)
    slope = 3 * np.bincount(ids) * (1 - np.tanh(x @ w) ** 2)
    assert (list(found), found["spare"], weights) == (["x", "w", "spare"], 0, {})
    assert found["w"] == approx(slope @ x, rel=1e-12) and found["x"] == approx(np.outer(slope, w), rel=1e-12)
    for arguments, expected in {
        (4, 1.0): r"\.tl:\d+.*\[4\]",
        (3, "high"): "f64",
    }.items():
        with pytest.raises(tlflow.TlflowError, match=re.compile(expected, re.DOTALL)):
            score(x, np.ones(arguments[0]), ids, [1.0], arguments[1])


def test_a_tuple_result_and_constant_arguments():
    parts = tlflow.compile(SOURCE, "parts")
    assert [[part.tolist() for part in parts(np.float32([1, 2, 3]), *k)] for k in ([], [2])] == [
        [[1], 6, 3],
        [[1, 2], 6, 3],
    ]
    with pytest.raises(tlflow.TlflowError, match="one result of real floats"):
        parts.gradients([1.0])
    with pytest.raises(tlflow.TlflowError, match="did you mean `parts`"):
        tlflow.compile(SOURCE, "part")


def test_a_struct_with_its_weights(project):
    project.normed()
    trained = tlflow.load(tlflow.train("c.yaml", ["train.steps=0", "train.seed=7"]))
    normed = tlflow.compile(SMALL, "Normed", seed=7)
    assert all(np.array_equal(normed.weights[path], tensor) for path, tensor in trained.weights().items())
    assert "body.norm.running_mean" not in normed.gradients(np.ones((2, 4))).weights

    mean = tlflow.compile(SMALL, "Mean", method="loss")
    mean.weights["centre"] = [1]
    loss, _, gradients = mean.gradients(np.float32([[2], [6]]))
    assert (loss, gradients["centre"]) == (13, -6)


def test_errors_survive_a_process_pool_and_mark_the_run(project):
    class Faulty(tlflow.Observer):
        def update(self, status):
            raise ZeroDivisionError

    project.cls()
    with pytest.raises(tlflow.TlflowError) as raised:
        tlflow.train("c.yaml", {"data.columns.absent": "id"})
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    with pytest.raises(ZeroDivisionError):
        tlflow.train("c.yaml", observer=Faulty())
    assert project.json("list")["runs"][0]["status"] == "failed"
    run = tlflow.train("c.yaml")
    assert pickle.loads(pickle.dumps(tlflow.Interrupted(run, 2))).run == run
    with pytest.raises(tlflow.TlflowError, match="not `valid`"):
        tlflow.load(run).evaluate(split="valid")


def test_a_function_holds_only_its_latest_programs(monkeypatch):
    monkeypatch.setattr("tlflow.api.compiled._MOST_PROGRAMS", 2)
    total = tlflow.compile("fn f(x: Tensor) -> Tensor { x.sum() }")
    assert [float(total(np.ones(length, np.float32))) for length in (1, 2, 3, 1)] == [1, 2, 3, 1]
    assert len(total._programs) == 2


def test_in_training_each_call_draws_afresh_and_updates_the_buffers():
    source = """use nn::*;
    struct Net { norm: BatchNorm1d, dropout: Dropout }
    impl Net {
        fn new() -> Net { Net(BatchNorm1d::new(50), Dropout::new(0.5)) }
        fn forward(self, x: Tensor) -> Tensor { self.dropout.forward(self.norm.forward(x)) }
    }"""
    net, x = tlflow.compile(source, training=True), np.float32([[1] * 50, [3] * 50])
    first, second = net(x), net(x)
    assert 20 < np.count_nonzero(first) < 80 and (first != second).any()
    np.testing.assert_allclose(net.weights["norm.running_mean"], 0.2 + 0.9 * 0.2)
    net.step = 0
    np.testing.assert_array_equal(net(x), first)
    net.training = False
    assert np.count_nonzero(net(x)) == 100 and net.step == 1
