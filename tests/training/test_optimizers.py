"""Hyperparameters as inputs, clipping over many tensors, and the master copies of 16-bit weights."""

import shutil

import numpy as np
import pytest
from pytest import approx

import tlflow
from tests.compiler.steps import mlp
from tests.project import ROOT, SMALL
from tlflow.base.dtypes import DType
from tlflow.base.tensorfile import as_numbers
from tlflow.runs.checkpoints import Checkpoint

HALVES = SMALL.with_name("halves.tl")


def by_hand(name, steps, lr, weight_decay, clip_norm, ema, momentum=0, betas=(0, 0), eps=0):
    """The weight and its average, from 2 under the loss (w - 5)²."""
    w = average = 2.0
    velocity = first = second = 0.0
    for step in range(1, steps + 1):
        gradient = 2 * (w - 5)
        gradient *= min(1, clip_norm / (abs(gradient) + 1e-6))
        if name == "adamw":
            w *= 1 - lr * weight_decay
        else:
            gradient += weight_decay * w
        if name == "sgd":
            velocity = momentum * velocity + gradient
            w -= lr * velocity
        else:
            first = betas[0] * first + (1 - betas[0]) * gradient
            second = betas[1] * second + (1 - betas[1]) * gradient**2
            w -= lr * first / (1 - betas[0] ** step) / ((second / (1 - betas[1] ** step)) ** 0.5 + eps)
        decay = min(ema, step / (9 + step))
        average = decay * average + (1 - decay) * w
    return w, average


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("sgd", {"momentum": 0.9}, {"momentum": 0.5}),
        ("adam", {"betas": [0.9, 0.999], "eps": 1e-8}, {"betas": [0, 0], "eps": 0.1}),
        ("adamw", {"betas": [0.9, 0.999], "eps": 1e-8}, {"betas": [0.5, 0.7], "eps": 0.1}),
    ],
)
def test_other_hyperparameters_apply_and_compile_nothing(project, monkeypatch, name, first, second):
    project.lin([5, 5])
    first = first | {"lr": 0.1, "weight_decay": 0, "clip_norm": 100}
    second = second | {"lr": 0.2, "weight_decay": 0.3, "clip_norm": 5}
    for settings, ema in [(first, 0.5), (second, 0.8)]:
        overrides = {f"optimizer.{key}": value for key, value in settings.items()}
        tlflow.train(
            "c.yaml", {"optimizer.name": name, **overrides, "model.args.w": 2, "train.ema": ema, "train.steps": 5}
        )
        assert (project.w("--raw"), project.w()) == approx(by_hand(name, 5, ema=ema, **settings), rel=1e-5)
        monkeypatch.setattr("tlflow.compiler.cache.plan_function", lambda *_: pytest.fail("compiled again"))


def depth(function):
    depths = {}
    for node in function.nodes:
        depths[node] = 1 + max((depths[x] for x in node.inputs), default=0)
    return max(depths.values())


def test_clipping_many_tensors_keeps_the_graph_shallow():
    plain, clipped = (mlp(2, 2, 2, depth=20, clip_norm=limit).graph.staged.function for limit in (None, 1.0))
    assert depth(clipped) <= depth(plain) + 20


def test_the_norm_is_over_hundreds_of_tensors(project):
    project.lin([0, 0])
    project.train("model.struct=Many", "model.args.count=400", "optimizer.clip_norm=2")
    assert np.concatenate([*project.weights().values()]) == approx(np.full(400, 1 - 0.1 * 2 / 400**0.5))


def halves(project, **optimizer):
    np.savez("train.npz", x=np.ones((2, 2), np.float32), y=np.zeros((2, 2), np.float32))
    project.configure(None, model={"source": str(HALVES)}, loss="mse", optimizer=optimizer)


def last_tensors(project, run):
    checkpoint, tensors = Checkpoint.open(project.checkpoints(run)[-1]), {}
    for name, file in checkpoint.tensors.items():
        tensors[name] = np.zeros(file.shapes[name], file.storage(name))
        file.read_into(name, tensors[name])
    return tensors


@pytest.mark.parametrize("batches", ["batch_size: 2", "batch_size: 1, accumulate: 2"])
def test_steps_below_the_spacing_of_a_16_bit_weight_add_up(project, batches):
    halves(project, name="sgd", lr=1e-4)
    project.train(f"train={{steps: 3000, {batches}}}")
    tensors = last_tensors(project, "runs/c")
    for name, rounded in [("brain", DType.bf16.encode), ("half", np.float16)]:
        master = tensors[f"master/{name}"]
        assert master.dtype == np.float32 and master.item() == approx((1 - 1e-4) ** 3000, rel=1e-4)
        assert tensors[f"weight/{name}"] == rounded(master)


def test_master_copies_resume_to_the_same_bits_and_are_counted(project):
    halves(project, name="adam", lr=3e-4)
    project.train("train.steps=40", "output=unbroken")
    project.train("train.steps=17", "output=broken")
    project.train("train.steps=40", "output=broken", "--resume")
    np.testing.assert_equal(last_tensors(project, "broken"), last_tensors(project, "unbroken"))
    memory = project.json("check")["memory"]  # each of these tensors takes one cache line
    assert memory["optimizer"] == 3 * memory["weights"]
    assert project.json("check", "model.freeze=[half]")["memory"]["optimizer"] == memory["optimizer"] // 2


def test_a_stored_run_without_master_copies_evaluates_exports_and_resumes(project):
    shutil.copytree(ROOT / "tests/runs/format1-half", "old")
    stored = last_tensors(project, "old/run")
    weights = {name: as_numbers(stored[f"weight/{name}"]).item() for name in ("brain", "half")}
    assert weights == {"brain": 0.796875, "half": 0.7978515625}
    assert project.json("eval", "old/run", "--split", "train")["loss"] == approx(0.6357884)
    assert project.weights("old/run", "--dtype", "f16") == weights
    project.ok("train", "old/run", "--resume", "train.steps=4")
    resumed = last_tensors(project, "old/run")
    for name, weight in weights.items():
        velocity = 0.5 * stored[f"velocity/{name}"].item() + weight
        assert resumed[f"master/{name}"].item() == approx(weight - 0.05 * velocity)
