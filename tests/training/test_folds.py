import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import tlflow
from tests.project import wait_for
from tlflow.config import load_config
from tlflow.training.timeline import Course, Timeline

Y = np.arange(1.0, 13.0)


@pytest.fixture
def folded(project):
    """One weight that each step moves a fifth of the way to the mean of its training rows."""
    project.lin(Y)
    project.configure(
        "Lin",
        data={"train": "train.npz", "folds": 3},
        loss="mse",
        metrics=["mae"],
        optimizer={"name": "sgd", "lr": 0.1},
        train={"epochs": 4, "batch_size": 12},
    )
    return project


def held_targets(fold):
    split = tlflow.load(f"runs/c/folds/{fold}")._trained.split("val")
    return split.arrays["y"][split.arrays["index"], 0]


def test_the_figures_are_the_means_over_folds_that_each_trained_on_the_other_rows(folded):
    result = folded.train()
    held = [held_targets(fold) for fold in (1, 2, 3)]
    assert sorted(np.concatenate(held)) == Y.tolist()
    losses = [np.mean((np.setdiff1d(Y, own).mean() * (1 - 0.8**4) - own) ** 2) for own in held]
    assert [fold["val_loss"] for fold in result["folds"]] == pytest.approx(losses, rel=1e-5)
    assert result["val_loss"] == pytest.approx(np.mean(losses), rel=1e-5)
    assert result["spread"]["val_loss"] == pytest.approx(np.std(losses, ddof=1), rel=1e-4)

    [listed] = folded.json("list")["runs"]
    evaluated = folded.json("eval")
    assert listed["figures"]["val_mae"] == pytest.approx(result["best_val_mae"]) == evaluated["mae"]
    assert (evaluated["count"], len(evaluated["folds"])) == (12, 3)
    assert "±" in folded.ok("eval").out
    folded.ok("report", "-o", "report.html")
    assert "means over 3 folds" in Path("report.html").read_text()


def test_the_run_itself_trains_on_all_rows_as_far_as_the_folds_gained(folded):
    # Each step overshoots by more than the last, so the first is the best.
    result = folded.train("optimizer.lr=1.5", "schedule.name=linear", "train.epochs=40", "train.patience=2")
    assert [(fold["status"], fold["best_step"]) for fold in result["folds"]] == [("stopped early", 1)] * 3
    assert (result["status"], result["steps"]) == ("finished", 1)
    assert folded.w("runs/c") == pytest.approx(3 * Y.mean())


def test_it_follows_the_schedule_and_the_rate_drops_of_the_whole_length(folded):
    for schedule, rates in (("linear", [1, 0.9, 0.8, 0.7, 0.6]), ("plateau", [1, 1, 0.1, 0.1, 0.1])):
        timeline = Timeline(load_config(Path("c.yaml"), [f"schedule={schedule}", "train.epochs=10"]), 12)
        timeline.follow(Course(0.5, [0.2]))
        assert timeline.rate_factors(np.arange(timeline.steps)) == pytest.approx(rates)


def test_with_a_validation_split_the_run_is_the_one_without_folds(folded):
    folded.train("data.val=0.25")
    folded.train("data.val=0.25", "data.folds=null", "output=plain")
    assert folded.state() == folded.state("plain")
    assert sum(len(held_targets(fold)) for fold in (1, 2, 3)) == 12


def test_one_fold_can_be_trained_alone(folded):
    alone = folded.train("data.fold=2", "output=alone")
    assert "folds" not in alone and alone["val_loss"] == folded.train()["folds"][1]["val_loss"]
    assert "`data.folds` is 3" in folded.refusal("train", "c.yaml", "data.fold=4")
    assert "only 12" in folded.refusal("train", "c.yaml", "data.folds=13")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, "killed"), (signal.SIGTERM, "interrupted")])
def test_a_cross_validation_resumes_to_the_same_bits(folded, number, status):
    settings = "train.epochs=400", "optimizer.lr=0.001", "checkpoint.every=10"
    process = folded.start("train", "c.yaml", *settings)
    wait_for(lambda: folded.checkpoints("runs/c/folds/2"), process)
    process.send_signal(number)
    process.communicate()
    [listed] = folded.json("list")["runs"]
    assert (listed["status"], listed["figures"]) == (status, {})
    assert "optimizer.lr: 0.001 -> 0.5" in folded.refusal("train", "runs/c", "--resume", "optimizer.lr=0.5")

    resumed, unbroken = folded.json("train", "runs/c", "--resume"), folded.train(*settings, "output=whole")
    assert resumed["best_val_loss"] == unbroken["best_val_loss"]
    for part in (".", "folds/2", "folds/3"):
        assert folded.state(f"runs/c/{part}") == folded.state(f"whole/{part}")


def test_a_moved_run_keeps_its_folds_and_their_number(folded):
    result = folded.train()
    shutil.move("runs/c", "moved")
    assert folded.json("train", "moved", "--resume")["val_loss"] == result["val_loss"]
    assert "need a new run" in folded.refusal("train", "moved", "--resume", "--accept-changes", "data.folds=4")
    assert json.loads(Path("moved/run.json").read_text())["status"] == "finished"
