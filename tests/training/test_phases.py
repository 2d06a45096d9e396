"""Steps of several phases, and parts of a model that stay in evaluation mode."""

import numpy as np
import pytest
from pytest import approx

from tests.export.library.host import Library, export
from tests.project import ROOT, SMALL
from tests.training import test_ranks

OWN = SMALL.with_name("own.tl")
TARGETS = np.float32([[2], [4], [9], [1]])
FIRST = {"loss": "first", "trainable": ["a"], "repeat": 3, "optimizer": {"momentum": 0.5}}
SECOND = {"loss": "second", "trainable": ["b"], "optimizer": {"name": "adam", "lr": 0.05}}


def chase(project, *phases):
    np.savez("train.npz", x=np.ones_like(TARGETS), y=TARGETS)
    model, train = {"source": str(OWN)}, {"steps": 4, "batch_size": 4, "log_every": 1}
    project.configure(None, model=model, phases=list(phases), optimizer={"name": "sgd", "lr": 0.1}, train=train)


def by_hand(steps):
    a, b, velocity, first, second = 0, 1, 0, 0, 0
    for step in range(1, steps + 1):
        for _ in range(3):
            losses = [((a + b - TARGETS) ** 2).mean()]
            velocity = 0.5 * velocity + 2 * (a + b - TARGETS.mean())
            a -= 0.1 * velocity
        losses.append((b - a) ** 2)
        first, second = 0.9 * first + 0.2 * (b - a), 0.999 * second + 0.004 * (b - a) ** 2
        b -= 0.05 * first / (1 - 0.9**step) / (second / (1 - 0.999**step)) ** 0.5
    return {"a": a, "b": b}, losses


@pytest.mark.parametrize("batches", [[], ["train.batch_size=2", "train.accumulate=2"]], ids=["whole", "accumulated"])
def test_each_phase_moves_its_own_weights_from_where_the_last_left_them(project, batches):
    chase(project, FIRST, SECOND)
    project.train(*batches)
    weights, losses = by_hand(4)
    assert {name: x.item() for name, x in project.weights().items()} == approx(weights, rel=1e-5)
    last = project.log()[-1]
    assert [last["first"], last["second"], last["train_loss"]] == approx([*losses, sum(losses)], rel=1e-5)


def test_two_phases_keep_separate_state_for_one_weight(project):
    chase(project, *[{"loss": "second", "trainable": ["b"], "optimizer": {"momentum": 0.5}}] * 2)
    project.train("train.steps=1")
    assert project.weights()["b"].item() == approx(0.8 * 0.8)
    assert len([name for name in project.state() if "velocity" in name]) == 2


def test_each_repeat_draws_afresh_however_the_step_is_divided(project):
    def moved(*overrides):
        run = project.train("train.steps=1", *overrides)["run"]
        return 1 - project.weights(run)["b"].item()

    chase(project, {"loss": "noisy"})
    once, twice = moved(), moved("phases=[{loss: noisy, repeat: 2}]")
    assert 0 < once < twice < 0.2 and twice != approx(2 * once, rel=1e-3)
    assert moved("phases=[{loss: noisy, repeat: 2}]", "train.batch_size=1", "train.accumulate=4") == approx(twice, 1e-5)


def test_a_gan_resumes_to_the_same_bits_on_other_threads(project):
    train = ["train", ROOT / "configs/wgan.yaml", "schedule.name=constant", "model.args.hidden=16", "train.log_every=1"]
    project.ok(*train, "train.steps=7", "output=unbroken", "threads=1")
    project.ok(*train, "train.steps=3", "output=broken", "threads=1")
    project.ok(*train, "train.steps=7", "output=broken", "threads=3", "--resume")
    assert project.state("broken") == project.state("unbroken") and project.log("broken") == project.log("unbroken")


@test_ranks.needs_mpi
def test_ranks_run_the_phases_together(project):
    chase(project, FIRST, SECOND)
    test_ranks.train(2)
    assert {name: x.item() for name, x in project.weights().items()} == approx(by_hand(4)[0], rel=1e-5)


def test_an_exported_step_runs_the_phases(project):
    chase(project, FIRST, SECOND)
    project.train("train.steps=3")
    library, loss = Library(export("runs/c", "lib", "--train")), np.zeros((), np.float32)
    state = library.state()
    library("train", state, 4, 0.1, np.ones_like(TARGETS), TARGETS, loss)
    weights, losses = by_hand(4)
    assert {name: library.read(state, name, TARGETS[0]).item() for name in weights} == approx(weights, rel=1e-5)
    assert loss == approx(sum(losses), rel=1e-5)


@pytest.mark.parametrize(
    ("phase", "message"),
    [
        ({"loss": "secnod"}, "second"),
        ({"loss": "second", "trainable": ["c*"]}, "`c*`"),
        ({"loss": "noisy", "trainable": ["a"]}, "depends on no parameter that this phase may change"),
        ({"loss": "second", "repeat": 0}, "at least 1"),
        ({"loss": "second", "optimizer": {"name": "adan"}}, "adam"),
        ({"loss": "second", "optimizer": {"sparse": ["c"]}}, "`phases.1.optimizer.sparse` has the pattern `c`"),
        ({"loss": "second", "optimizer": {"sparse": ["b"]}}, "`phases.1.optimizer.sparse` names `b`"),
        ({"trainable": ["b"]}, "loss"),
    ],
)
def test_a_wrong_phase_names_its_place(project, phase, message):
    chase(project, FIRST, phase)
    refusal = project.refusal("train", "c.yaml")
    assert refusal.startswith("c.yaml:") and message in refusal, refusal


def test_eval_mode_keeps_a_teachers_dropout_off(project):
    project.normed()
    teacher = [f"model.source={OWN}", "model.struct=Distilled", "loss=model", "model.freeze=[teacher.*]"]
    errors = {
        run: project.ok("train", "c.yaml", *teacher, override, f"output={run}").err
        for run, override in {"on": "threads=1", "off": "model.eval_mode=[teacher]", "none": "model.args.p=0"}.items()
    }
    assert project.state("off") == project.state("none") != project.state("on")
    assert [run for run, text in errors.items() if "eval_mode" in text] == ["on"]
    assert "teachr" in project.refusal("train", "c.yaml", *teacher, "model.eval_mode=[teachr]")


def test_a_misspelt_first_phase_names_its_place(project):
    project.lin([1, 2])
    assert "`Lin` has no method `secnod`" in project.refusal("train", "c.yaml", "loss=null", "phases=[{loss: secnod}]")
    chase(project, {"loss": "secnod"})
    assert project.refusal("train", "c.yaml").startswith("c.yaml:")


def test_a_phases_loss_does_not_take_the_place_of_a_metric_or_a_logged_figure(project):
    chase(project, {"loss": "rmse"}, {"loss": "spread"})
    project.train("optimizer.lr=0", "train.steps=1", "data.val=train.npz", "metrics=[rmse]")
    [line] = project.log()
    assert line["val_rmse"] == approx((TARGETS**2).mean() ** 0.5) and line["val_rmse_loss"] == 1
    assert line["spread"] == 7 and line["spread_loss"] == 1
