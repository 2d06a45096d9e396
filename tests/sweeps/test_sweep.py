import json
import multiprocessing
import signal
from pathlib import Path

import pytest

from tests.project import wait_for
from tlflow.sweeps.sweep import Sweep


@pytest.fixture
def lin(project):
    """Each step takes the weight `2 * lr` of the way to 1, so the loss after n steps is `(1 - 2 * lr) ** (2 * n)`."""
    project.lin([1, 1], val=[1, 1])
    return project


def trials_on_disk():
    path = Path("runs/c-sweep/sweep.json")
    return json.loads(path.read_text())["trials"] if path.exists() else []


def test_a_grid_is_ranked_and_outlives_its_failures(lin):
    result = lin.json("sweep", "c.yaml", "optimizer.lr=0.1,-1,0.4,1e30,0.2", "train.epochs=3")
    trials = result["trials"]
    assert [trial["settings"] for trial in trials] == [{"optimizer.lr": lr} for lr in (0.1, -1, 0.4, 1e30, 0.2)]
    assert [trial["figures"]["val_loss"] for trial in trials[::2]] == pytest.approx([0.8**6, 0.2**6, 0.6**6], rel=1e-3)
    assert [trial["status"] for trial in trials[1::2]] == ["failed"] * 2 and "must be at least" in trials[1]["error"]
    assert result["best"] == trials[2]["run"] == lin.json("eval", "runs/c-sweep")["run"] == lin.json("eval")["run"]

    header, best, *others = lin.ok("list", "--sort", "loss").out.splitlines()
    assert header.split() == ["run", "val_loss", "status", "optimizer.lr", *header.split()[4:]]
    assert best.split()[:2] == ["*", result["best"]]
    assert [line.split()[0][-1] for line in others] == ["5", "1", "4"]
    assert "did you mean `val_loss`" in lin.refusal("list", "--sort", "val_los")


def test_trials_that_fall_behind_are_pruned(lin):
    arguments = "sweep", "c.yaml", "optimizer.lr=0.02,0.03,0.04,0.05,0.06,0.001,0.07", "train.epochs=20"
    *_, slow, fast = lin.json(*arguments)["trials"]
    assert (slow["status"], slow["steps"], fast["status"]) == ("pruned", 6, "finished")
    assert lin.json("list", slow["run"])["runs"][0]["status"] == "pruned"
    assert lin.json("train", slow["run"], "--resume")["steps"] == 20
    assert {trial["steps"] for trial in lin.json(*arguments, "--no-prune")["trials"]} == {20}


def test_ranges_are_sampled_side_by_side_and_a_resume_adds_trials(lin):
    arguments = "sweep", "c.yaml", "optimizer.lr=log(0.01,0.4)", "train.epochs=int(1,3)", "--resume"
    first = lin.json(*arguments, "--trials", "4", "--jobs", "2")["trials"]
    trials = lin.json(*arguments, "--trials", "6")["trials"]
    assert trials[:4] == first and len({trial["settings"]["optimizer.lr"] for trial in trials}) == 6
    for trial in trials:
        rate, epochs = trial["settings"].values()
        assert 0.01 <= rate <= 0.4
        assert trial["figures"]["val_loss"] == pytest.approx((1 - 2 * rate) ** (2 * trial["steps"]), rel=1e-3)
        assert trial["steps"] == epochs or trial["status"] == "pruned"

    assert "sweeps other settings" in lin.refusal(*arguments, "train.seed=1")
    lin.lin([1, 2], val=[1, 1])
    assert "data.train: its content has changed" in lin.refusal(*arguments)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_sweep_resumes_in_the_middle_of_a_trial(lin, number):
    arguments = "sweep", "c.yaml", "optimizer.lr=1e-4,2e-4,3e-4", "train.epochs=600", "checkpoint.every=10"
    process = lin.start(*arguments)
    wait_for(lambda: lin.checkpoints("runs/c-sweep/trial-002"), process)
    process.send_signal(number)
    process.communicate()  # the workers hold its pipes too
    assert process.returncode == (130 if number == signal.SIGINT else -9)
    assert [trial["status"] == "finished" for trial in trials_on_disk()] == [True, False]

    finished = Path("runs/c-sweep/trial-001/run.json").read_text()
    losses = [trial["figures"]["val_loss"] for trial in lin.json(*arguments, "--resume")["trials"]]
    assert losses == pytest.approx([(1 - 2 * rate) ** 1200 for rate in (1e-4, 2e-4, 3e-4)], rel=1e-3)
    assert Path("runs/c-sweep/trial-001/run.json").read_text() == finished


def test_a_crash_takes_only_its_own_trial(lin):
    class Crashing:
        note = warn = ended = lambda *_: None

        def changed(self, folder, trials):
            for worker in multiprocessing.active_children() if len(folder.trials) == 1 else ():
                worker.kill()

    folder = Sweep(Path("c.yaml"), ["optimizer.lr=0.1,0.2"], None, True, Crashing()).run(1, False)
    assert [trial.status for trial in folder.trials] == ["failed", "finished"]
    assert "Killed" in folder.trials[0].error


def test_trials_may_be_cross_validated(lin):
    result = lin.json("sweep", "c.yaml", "optimizer.lr=0.1,0.4", "data.val=null", "data.folds=2")
    assert [trial["figures"]["val_loss"] for trial in result["trials"]] == pytest.approx([0.64, 0.04], rel=1e-4)
    assert result["trials"][0]["spread"] == {"val_loss": 0} and lin.w("runs/c-sweep") == pytest.approx(0.8)


def test_what_no_trial_could_train_is_refused_before_anything_is_written(lin):
    assert "did you mean `lr`" in lin.refusal("sweep", "c.yaml", "optimizer.lrr=0.1,0.2")
    assert "whole number" in lin.refusal("sweep", "c.yaml", "train.batch_size=log(1.1,1.9)")
    assert "set `data.val`" in lin.refusal("sweep", "c.yaml", "optimizer.lr=0.1,0.2", "data.val=null")
    assert not Path("runs").exists()
    assert "every trial has failed" in lin.refusal("sweep", "c.yaml", "model.args.width=1,2")
