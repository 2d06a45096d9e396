"""Models that would quietly do the wrong thing: each is warned of, and gets the right result where there is one."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import save_file

import tlflow
from tests.export.library.host import Library, needs_cc, run_example
from tests.project import ROOT

DROPPING = """use nn::*;
struct Net { layer: Linear, dropout: Dropout, careless: bool }
impl Net {
    fn new(careless: bool) -> Net { Net(Linear::new(4, 3), Dropout::new(), careless) }
    fn forward(self, x: Tensor) -> Tensor {
        let x = if Param::training() { x.dropout(0.1) } else { x.dropout(0.0) };
        let y = self.layer.forward(self.dropout.forward(x));
        if self.careless { y.dropout(0.5) } else { y }
    }
    fn loss(self, x: Tensor, y: Tensor) -> Tensor { self.forward(x.dropout(0.2)).cross_entropy(y) }
}"""


def warnings_of(result):
    return [line for line in result.err.splitlines() if line.startswith("warning")]


def dropping(project, careless):
    project.normed()
    Path("net.tl").write_text(DROPPING)
    project.configure(None, model={"source": "net.tl", "args": {"careless": careless}}, train={"steps": 1})


def test_dropout_that_stays_on_is_named_by_every_command(project):
    dropping(project, careless=True)
    uses = [["eval", "--split", "train"], ["predict", "--data", "train.npz"], ["export", "--format", "onnx"]]
    for command in [["check"], ["train"], ["check", "loss=model"], *uses, ["export", "--format", "lib"]]:
        [warning] = warnings_of(project.ok(*command))
        assert "net.tl:8:" in warning and "stays on in evaluation and prediction" in warning
    with pytest.warns(UserWarning, match="net.tl:8:.*stays on"):
        tlflow.load()(np.ones((1, 4)))


@pytest.mark.parametrize("loss", ["cross_entropy", "model"])
def test_dropout_that_is_off_in_prediction_is_not(project, loss):
    dropping(project, careless=False)
    assert not warnings_of(project.ok("check", f"loss={loss}"))


@pytest.fixture
def spare(project):
    """A run whose third logit is always the largest, for two classes."""
    Path("a.csv").write_text("a,label\n-1,low\n1,high\n")
    save_file({"layer.weight": np.float32([[1], [-1], [0]]), "layer.bias": np.float32([0, 0, 9])}, "w.safetensors")
    source, args = str(ROOT / "tests/infer/linear.tl"), {"inputs": 1, "outputs": 3}
    model = {"source": source, "args": args, "init_from": "w.safetensors"}
    project.configure(None, model=model, data={"train": "a.csv", "target": "label"}, train={"steps": 0})
    return project.ok("train")


ROWS, LOGITS = np.float32([[-1], [1]]), [[-1, 1, -np.inf], [1, -1, -np.inf]]


def test_spare_logits_are_warned_of_and_lose_in_python_and_onnx(project, spare):
    assert any("gives 3 logits, but the data has only 2 classes" in line for line in warnings_of(spare))
    assert "logits" not in project.ok("check", "model.args.outputs=2", "model.init_from=null").err
    np.testing.assert_allclose(tlflow.load()(ROWS), LOGITS)
    project.ok("export", "-o", "m.onnx")
    np.testing.assert_allclose(onnxruntime.InferenceSession("m.onnx").run(None, {"x": ROWS})[0], LOGITS)


@needs_cc
def test_spare_logits_lose_in_c(project, spare):
    library = Path(json.loads(project.ok("export", "--format", "lib", "--json").out)["library"]).absolute()
    np.testing.assert_allclose(Library(library).output("forward", [2], [ROWS], (2, 3)), LOGITS)
    lines = [line.split("\t") for line in run_example(library, ROWS).stdout.splitlines()]
    assert [(line[0], len(line)) for line in lines] == [("low", 3), ("high", 3)]


def test_batch_norm_on_batches_of_one_is_warned_of_and_passes_the_gradient(project):
    project.normed()
    project.train("train.steps=0")
    before = project.weights()
    [warning] = warnings_of(project.ok("train", "train.batch_size=1", "optimizer.weight_decay=0"))
    assert "small.tl:" in warning and "one value for each channel" in warning
    after = project.weights()
    assert np.abs(after["body.linear.weight"] - before["body.linear.weight"]).max() > 0.01
    assert not after["body.norm.running_mean"].any() and (after["body.norm.running_var"] == 1).all()


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_last_batch_of_one_row_is_normalised_as_in_evaluation(project, accumulate):
    project.normed()
    rows = dict(np.load("train.npz"))
    np.savez("train.npz", **{name: x[:9] for name, x in rows.items()})
    np.savez("last.npz", **{name: x[8:9] for name, x in rows.items()})
    still = ["train.shuffle=false", "optimizer.lr=0", "train.log_every=1"]
    project.train(*still, "train.steps=1", "output=first")
    first, last = project.log("first")[0]["train_loss"], project.json("eval", "first", "--data", "last.npz")["loss"]
    whole = [f"train.accumulate={accumulate}", f"train.steps={2 // accumulate}"]
    assert not warnings_of(project.ok("train", *still, *whole))
    expected = [first, last] if accumulate == 1 else [(8 * first + last) / 9]
    assert [line["train_loss"] for line in project.log()] == pytest.approx(expected, rel=1e-5)
    for name in ("body.norm.running_mean", "body.norm.running_var"):
        np.testing.assert_allclose(project.weights("runs/c")[name], project.weights("first")[name], rtol=1e-6)
