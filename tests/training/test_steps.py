"""Losses, batches, optimisers and schedules, on cases that can be worked out by hand."""

import math
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from safetensors.numpy import load_file, save_file

import tlflow
from tests.project import SMALL
from tlflow.model import names
from tlflow.training import stepper

NAN = math.nan


@pytest.mark.parametrize("batches", [["train.batch_size=2"], ["train.batch_size=1", "train.accumulate=2"]])
@pytest.mark.parametrize(("loss", "masked"), [("mse", NAN), ("model", -1)])
def test_every_counted_position_weighs_the_same(project, batches, loss, masked):
    project.lin([[1, 1, *[masked] * 6], [6] * 8])
    assert project.train(f"loss={loss}", *batches)["steps"] == 1
    assert project.w() == approx(1.0)


def test_a_fully_masked_batch_adds_no_nan(project):
    project.lin([[NAN] * 8, [NAN] * 8, [1] * 8, [1] * 8])
    project.train()
    assert project.w() == approx(0.2)
    assert [line["train_loss"] for line in project.log()] == [None, 1.0]


def test_the_short_last_batch_is_a_mean_of_its_own_rows(project):
    project.lin([1] * 5)
    assert project.train("train.accumulate=2")["steps"] == 2
    assert project.w() == approx(0.36)
    assert project.train()["steps"] == 3
    assert project.w() == approx(0.488)


def test_accumulation_draws_the_dropout_of_one_batch(project):
    project.cls()
    project.train("train.batch_size=8", "output=whole")
    project.train("train.batch_size=4", "train.accumulate=2", "output=halves")
    whole, halves = project.weights("whole"), project.weights("halves")
    for name in whole:
        np.testing.assert_allclose(halves[name], whole[name], rtol=1e-4, atol=1e-6)


def test_the_schedule_is_logged_as_applied(project):
    project.lin([1] * 20)
    project.train("train.accumulate=2", "schedule.warmup_steps=4", "train.log_every=1")
    rates = [0.025, 0.05, 0.075, 0.1, 0.1]
    assert [line["lr"] for line in project.log()] == rates
    assert project.w() == approx(1 - math.prod(1 - 2 * rate for rate in rates))


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("{name: linear, warmup_steps: 2, min_lr: 0.02}", [0.05, 0.1, 0.1, 0.08, 0.06, 0.04]),
        ("cosine", [0.05 * (1 + math.cos(math.pi * step / 6)) for step in range(6)]),
        ("{name: step, step_size: 2, gamma: 0.5, min_lr: 0.03}", [0.1, 0.1, 0.05, 0.05, 0.03, 0.03]),
    ],
)
def test_schedules(project, schedule, rates):
    project.lin([1, 1])
    project.train("train.steps=6", f"schedule={schedule}")
    assert [line["lr"] for line in project.log()] == approx(rates)
    assert project.w() == approx(1 - math.prod(1 - 2 * rate for rate in rates))


@pytest.mark.parametrize(("label", "pull"), [("a", 1), ("b", 3)])
def test_class_weights_do_not_cancel(project, label, pull):
    order = [label, *"ab".replace(label, "")]
    np.savez("train.npz", x=np.zeros((2, 2), np.float32), y=np.array(["ab".index(name) for name in order]))
    project.configure("Echo", {"width": 2}, optimizer={"name": "sgd", "lr": 0.1})
    project.train("train={steps: 1, batch_size: 1, shuffle: false}", "loss.class_weights={0: 1, 1: 3}")
    assert project.weights()["bias"]["ab".index(label)] == approx(0.05 * pull)


def test_class_weights_by_name_and_by_balance(project):
    np.savez("train.npz", x=np.zeros((4, 2), np.float32), y=np.array([0, 0, 0, 1]))
    project.configure("Echo", {"width": 2}, optimizer={"name": "sgd", "lr": 0.1}, train={"steps": 1})
    project.train("loss.class_weights=balanced")
    assert project.weights()["bias"] == approx([0, 0], abs=1e-7)
    assert "`cat`, which is not a class" in project.refusal("train", "loss.class_weights={cat: 2}")
    assert "3 weights for 2 classes" in project.refusal("train", "loss.class_weights=[1, 2, 3]")


@pytest.mark.parametrize(
    ("loss", "y", "value", "w"),
    [
        ("mae", 3, 3, 0.1),
        ("{name: huber, delta: 2}", 3, 4, 0.2),
        ("{name: binary_cross_entropy, label_smoothing: 0.2}", 1, math.log(2), 0.04),
    ],
)
def test_losses(project, loss, y, value, w):
    project.lin([y, y])
    assert project.train(f"loss={loss}")["train_loss"] == approx(value)
    assert project.w() == approx(w)


def test_the_average_starts_at_the_weights(project):
    """They go from 2 to 1.8 and 1.64. The first decay is 0.1, and the second is held to the config's."""
    project.lin([1, 1], val=[1])
    result = project.train("model.args.w=2", "train.ema=0.15", "train.steps=2")
    assert (project.w("--raw"), project.w()) == approx((1.64, 1.667))
    assert result["val_loss"] == project.json("eval")["loss"] == approx(0.667**2)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_slow_average_forgets_the_first_weights_in_a_short_run(project, accumulate):
    project.lin([1, 1, 1, 1])
    settings = ["model.args.w=50", "train.ema=0.999", f"train.accumulate={accumulate}"]
    project.train(*settings, "train.steps=100")
    assert project.w() == approx(1, abs=1e-3)
    project.train(*settings, "train.steps=7", "output=broken")
    project.train(*settings, "train.steps=100", "output=broken", "--resume")
    assert project.state("broken") == project.state()


def test_clipping_groups_and_decay(project):
    project.lin([11, 11])
    project.train("model.args.w=1", "optimizer={clip_norm: 2, groups: [{match: w, lr: 0.2, weight_decay: 0.5}]}")
    assert project.w() == approx(1 - 0.2 * (-2 + 0.5))
    assert "`x*`, which matches nothing" in project.refusal("train", "optimizer.groups=[{match: x*, lr: 1}]")


def test_a_model_with_its_own_loss_needs_no_labels(project):
    np.savez("train.npz", x=np.array([[1], [2], [6]], np.float32))
    project.configure("Mean", loss="model", optimizer={"name": "sgd", "lr": 0.5})
    project.train("train={steps: 1, batch_size: 2, accumulate: 2}")
    assert project.weights()["centre"] == approx([3])
    assert project.json("eval", "--split", "train")["loss"] == approx(14 / 3)


def test_a_model_logs_its_own_figures(project):
    project.lin([[1] * 8] * 2, val=[[1] * 8])
    result = project.train("loss=model", "train.steps=2")
    assert [line["weight"] for line in project.log()] == approx([0, 0.2])
    assert result["val_weight"] == approx(0.36)


def test_named_arrays_reach_their_arguments(project):
    one = np.ones((2, 1), np.float32)
    np.savez("train.npz", offset=one, slope=2 * one, y=4 * one)
    project.configure("Pair", loss="mse", optimizer={"name": "sgd", "lr": 0.1}, train={"steps": 1})
    project.train()
    assert project.w() == approx(1.2)
    np.savez("train.npz", ofset=one, slope=one, y=one)
    assert "did you mean `offset`" in project.refusal("train")


def test_nan_names_its_step_and_is_never_saved(project):
    project.lin([1, 1])
    message = project.refusal("train", "optimizer.lr=1e6", "train.steps=100", "checkpoint={every: 1, keep: 100}")
    assert "the loss is inf at step 5" in message
    assert "step-00000004.safetensors" in message
    assert [line["step"] for line in project.log()] == [1, 2, 3, 4]
    assert all(np.isfinite(load_file(path)["weight/w"]).all() for path in project.checkpoints())
    assert "the loss is inf at step 5" in project.refusal("train", "optimizer.lr=1e6", "train.steps=100")
    assert "`w` is not finite after step 1" in project.refusal("train", "optimizer.lr=3e38")
    assert project.checkpoints("runs/c-3") == []


@pytest.mark.parametrize(("dtype", "tolerance"), [("f64", 1e-7), ("f16", 2**-9), ("bf16", 2**-6)])
def test_weights_of_other_types(project, dtype, tolerance):
    project.lin([1] * 4)
    typed = SMALL.read_text().replace("Lin { w: Tensor<f32, 1> }", f"Lin {{ w: Tensor<{dtype}, 1> }}")
    Path("typed.tl").write_text(typed.replace("Tensor::full([1], w)", f"(Tensor::full([1], w) as {dtype})"))
    save_file({"w": np.float32([2])}, "start.safetensors")
    settings = ["model.source=typed.tl", "model.init_from=start.safetensors", "train.accumulate=2"]
    project.train(*settings)
    project.train(*settings, "train.epochs=2", "--resume")
    assert tlflow.load().weights()["w"].item() == approx(1.64, rel=tolerance)
    assert project.w("--dtype", "f16") == approx(1.64, rel=max(tolerance, 2**-11))
    if dtype != "f64":
        assert "`w` is not finite after step 1" in project.refusal("train", *settings, "optimizer.lr=3e38")
        assert "needs weights of f32 or f64" in project.refusal("train", *settings, "train.ema=0.5")


def test_log_lines_are_means_since_the_line_before(project):
    project.lin([1, 1])
    project.train("train.steps=7", "train.log_every=3")
    losses = [0.64**step for step in range(7)]
    assert [line["step"] for line in project.log()] == [3, 6, 7]
    assert [line["train_loss"] for line in project.log()] == approx([np.mean(losses[a : a + 3]) for a in (0, 3, 6)])
    project.train("train.steps=123456", "output=long")
    assert 990 <= len(project.log("long")) <= 1001


def test_the_result_does_not_depend_on_where_calls_are_cut(project, monkeypatch):
    project.cls()
    project.train("output=long-calls", "train.log_every=5")
    monkeypatch.setattr(stepper, "_ORDER_ROWS", 20)
    project.train("output=short-calls", "train.log_every=5", "checkpoint.every=7")
    assert project.state("short-calls") == project.state("long-calls")
    assert project.log("short-calls") == project.log("long-calls")
    assert project.log("long-calls")[-1]["step"] == 39 < names.MOST_STEPS_IN_A_CALL


def test_threads_do_not_change_the_bits(project):
    project.cls()
    for threads in (1, 2, 3):
        assert f"{threads} thread" in project.ok("train", "c.yaml", f"threads={threads}", f"output=t{threads}").err
    assert project.state("t1") == project.state("t2") == project.state("t3")
    project.train("train.seed=1")
    assert project.state() != project.state("t1")


@pytest.mark.peers
@pytest.mark.parametrize(
    "settings",
    [
        {"name": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.1},
        {"name": "adam", "lr": 0.01, "weight_decay": 0.1, "betas": [0.8, 0.9], "eps": 1e-4},
        {"name": "adamw", "lr": 0.01, "eps": 1e-4, "clip_norm": 0.1},
    ],
    ids=lambda settings: settings["name"],
)
def test_optimisers_follow_pytorch(project, settings):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    torch.manual_seed(0)
    body = torch.nn.ModuleDict({"linear": torch.nn.Linear(4, 6), "norm": torch.nn.BatchNorm1d(6)})
    twin = torch.nn.ModuleDict({"body": body, "head": torch.nn.Linear(6, 3)})
    save_file(twin.state_dict(), "start.safetensors")
    project.normed()
    groups = [{"match": "*.bias", "lr": 0.002, "weight_decay": 0}]
    loss = {"name": "cross_entropy", "label_smoothing": 0.1}
    project.configure("Normed", optimizer=settings | {"groups": groups}, loss=loss)
    project.train("model.init_from=start.safetensors", "train={epochs: 5, batch_size: 8, shuffle: false}")

    options = {key: value for key, value in settings.items() if key not in ("name", "clip_norm")}
    biases, others = ([x for name, x in twin.named_parameters() if ("bias" in name) == kind] for kind in (True, False))
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[settings["name"]]
    optimizer = kind([{"params": biases, "lr": 0.002, "weight_decay": 0}, {"params": others}], **options)
    x, y = (torch.from_numpy(array) for array in np.load("train.npz").values())
    for inputs, labels in list(zip(x.split(8), y.split(8))) * 5:
        optimizer.zero_grad()
        logits = twin.head(body.norm(body.linear(inputs)).relu())
        torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1).backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), settings.get("clip_norm", math.inf))
        optimizer.step()
    exported = project.weights()
    for name, tensor in exported.items():
        np.testing.assert_allclose(tensor, twin.state_dict()[name], rtol=1e-4, atol=2e-5, err_msg=name)
    twin.load_state_dict({name: torch.from_numpy(tensor) for name, tensor in exported.items()}, strict=True)
