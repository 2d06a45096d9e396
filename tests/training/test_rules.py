"""Optimisers in TL: the library's against PyTorch and their papers, and a user's own."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tests.project import ROOT, SMALL
from tlflow.config.optimization import BUILT_IN

SIGN = SMALL.with_name("sign.tl")
X, Y = np.random.default_rng(0).standard_normal((2, 12, 5), np.float32)


def linear(project, steps, **sections):
    """Trains one layer of 5 by 3 on a single batch. Returns its first weights."""
    np.savez("train.npz", x=X, y=Y[:, :3])
    model = {"source": str(ROOT / "models/mlp.tl"), "args": {"inputs": 5, "hidden": 1, "outputs": 3, "depth": 0}}
    project.configure(None, model=model, loss="mse", train={"steps": steps, "log_every": 1}, **sections)
    project.train("train.steps=0", "output=first")
    project.train()
    return project.weights("first")


def gradients(weights):
    error = 2 * (X @ weights["output.weight"].T + weights["output.bias"] - Y[:, :3]) / 36
    return {"output.weight": error.T @ X, "output.bias": error.sum(0)}


def assert_weights(project, wanted):
    for name, got in project.weights("runs/c").items():
        np.testing.assert_allclose(got, wanted[name], rtol=2e-5, atol=2e-6, err_msg=name)


def by_pytorch(weights, steps, optimizer, schedule=None):
    import torch

    tensors = {name: torch.tensor(x, requires_grad=True) for name, x in weights.items()}
    stepper, rates = optimizer(torch.optim, list(tensors.values())), []
    scheduler = schedule and schedule(torch.optim.lr_scheduler, stepper)
    for _ in range(steps):
        for name, gradient in gradients({name: x.detach().numpy() for name, x in tensors.items()}).items():
            tensors[name].grad = torch.tensor(gradient)
        stepper.step()
        rates.append(stepper.param_groups[0]["lr"])
        if scheduler:
            scheduler.step()
    return {name: x.detach().numpy() for name, x in tensors.items()}, rates


@pytest.mark.peers
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
        ("Adam", {"weight_decay": 0.1}),
        ("AdamW", {}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
        ("Adagrad", {}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ],
)
def test_the_librarys_equal_pytorchs(project, name, settings):
    first = linear(project, 10, optimizer={"name": name.lower(), "lr": 0.02, "args": settings})
    assert_weights(project, by_pytorch(first, 10, lambda optim, own: getattr(optim, name)(own, 0.02, **settings))[0])


@pytest.mark.peers
def test_one_cycle_has_pytorchs_rates(project):
    first = linear(project, 23, optimizer={"name": "sgd", "lr": 0.3}, schedule={"name": "one_cycle"})
    weights, rates = by_pytorch(
        first,
        23,
        lambda optim, own: optim.SGD(own, 0.3),
        lambda schedules, own: schedules.OneCycleLR(own, 0.3, total_steps=23, cycle_momentum=False),
    )
    assert [line["lr"] for line in project.log()] == approx(rates, rel=1e-6)
    assert_weights(project, weights)


def test_lion_follows_its_paper(project):
    weights = linear(project, 10, optimizer={"name": "lion", "lr": 0.02, "weight_decay": 0.5})
    means = dict.fromkeys(weights, 0)
    for _ in range(10):
        for name, gradient in gradients(weights).items():
            weights[name] = weights[name] - 0.02 * (np.sign(0.9 * means[name] + 0.1 * gradient) + 0.5 * weights[name])
            means[name] = 0.99 * means[name] + 0.01 * gradient
    assert_weights(project, weights)


def orthogonalized(matrix):
    """The iteration acts on each singular value alone."""
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right


def test_muon_follows_its_paper_and_a_group_takes_another_optimiser(project):
    groups = [{"match": "*.bias", "name": "sgd", "lr": 0.3, "weight_decay": 0}]
    weights, mean = linear(project, 10, optimizer={"name": "muon", "lr": 0.02, "groups": groups}), 0
    for _ in range(10):
        found = gradients(weights)
        mean = 0.95 * mean + found["output.weight"]
        direction = orthogonalized(found["output.weight"].astype(float) + 0.95 * mean)
        weights["output.weight"] = weights["output.weight"] * (1 - 0.02 * 0.1) - 0.02 * direction
        weights["output.bias"] = weights["output.bias"] - 0.3 * found["output.bias"]
    assert_weights(project, weights)
    assert project.state().keys() == {"weight/output.weight", "weight/output.bias", "mean/output.weight"}


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_configs_defaults_are_those_of_the_struct(name):
    struct, defaults = BUILT_IN[name]
    source = (ROOT / "tlflow/lang/std/optim.tl").read_text()
    parameters = re.search(rf"impl {struct} {{\s+fn new\((.*?)\) -> {struct}", source, re.S)[1]
    for setting, value in defaults.items():
        written = re.search(rf"\b{setting}: [^=]+= (\(.*?\)|[^,]+)", parameters)[1]
        assert np.ravel(value).tolist() == [float(x) for x in written.replace("None", "0").strip("()").split(",")]


def test_a_users_own_is_applied_saved_counted_and_resumed_without_its_file(project):
    shutil.copy(SIGN, ".")
    weights = linear(project, 6, optimizer={"source": "sign.tl", "lr": 0.2, "args": {"beta": 0.8}})
    means = dict.fromkeys(weights, 0)
    for step in range(1, 7):
        for name, gradient in gradients(weights).items():
            means[name] = 0.8 * means[name] + 0.2 * gradient
            weights[name] = weights[name] - np.tanh(means[name]) * 0.2 / step
    assert_weights(project, weights)
    assert "Sign.mean/output.weight" in project.state()
    memory = project.json("check", "c.yaml")["memory"]
    assert memory["optimizer"] == memory["weights"]

    project.train("train.steps=2", "output=broken")
    Path("sign.tl").write_text(SIGN.read_text().replace("tanh", "sin"))
    assert "sign.tl" in project.refusal("train", "c.yaml", "output=broken", "--resume")
    Path("sign.tl").unlink()
    project.ok("train", "broken", "train.steps=6", "--resume")
    assert project.state("broken") == project.state()


def test_a_users_update_fuses_into_the_gradients_kernel(project):
    linear(project, 1, optimizer={"source": str(SIGN)})
    kernels = project.ok("check", "c.yaml", "--emit", "kernels").out.split("\nkernel")
    [update] = [kernel for kernel in kernels if "Sign.mean/output.weight" in kernel]
    assert "contract" in update and "tanh" in update


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", step: i64) -> Tensor {", ", step: f32) -> Tensor {", "sign.tl:6:8: an optimiser's `update` has the form"),
        ("fn new", "fn make", "sign.tl:1:8: as an optimiser, `Sign` needs `fn new("),
        ("weight - self.mean.tanh()", "self.mean.sum()", "sign.tl:6:8: the result of `update`"),
        ("self.mean = ", "self.beta = 0.5; self.mean = ", "sign.tl:6:8: `update` changes `beta`"),
        (
            "self.mean = ",
            'Param::log("g", gradient); self.mean = ',
            "sign.tl:6:8: an optimiser cannot use `Param::log`",
        ),
        ("weight * 0.0", "weight as c32", "the state `mean` is complex"),
        ("tanh", "tanj", "sign.tl:8:"),
        ("beta: f32 = 0.9", "beta: f32", "c.yaml:"),
    ],
)
def test_a_wrong_optimiser_names_its_place(project, old, new, message):
    project.lin([1, 2])
    Path("sign.tl").write_text(SIGN.read_text().replace(old, new))
    assert message in project.refusal("train", "c.yaml", "optimizer.name=null", "optimizer.source=sign.tl")
    assert not Path("runs").exists()


def test_plateau_drops_the_rate_when_validation_stalls_and_resumes(project):
    project.lin([5, 5], val=[1])  # the weight reaches 1 in its first step, and only gets worse from there
    settings = ["schedule={name: plateau, patience: 1, factor: 0.5, min_lr: 0.02}", "train.log_every=1"]
    project.train(*settings, "train.epochs=9")
    assert [line["lr"] for line in project.log()] == [0.1, 0.1, 0.1, 0.05, 0.05, 0.025, 0.025, 0.02, 0.02]
    project.train(*settings, "train.epochs=4", "output=broken")
    project.train(*settings, "train.epochs=9", "output=broken", "--resume")
    assert project.log("broken") == project.log() and project.state("broken") == project.state()
    assert "data.val" in project.refusal("train", "c.yaml", *settings, "data.val=null")


def test_state_that_an_edit_has_reshaped_starts_afresh(project):
    project.lin([5, 5])
    Path("sign.tl").write_text(SIGN.read_text())
    own = ["optimizer.name=null", "optimizer.source=sign.tl", "optimizer.lr=0"]
    project.train(*own)
    edited = SIGN.read_text().replace("weight * 0.0", "Tensor::ones([2])").replace("tanh", "sum")
    Path("sign.tl").write_text(edited)
    project.train(*own, "train.epochs=2", "--resume", "--accept-changes")
    assert np.frombuffer(project.state()["Sign.mean/w"], np.float32) == approx([0.9 - 1] * 2, abs=1e-6)
