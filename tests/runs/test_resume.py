"""Nothing that happens to a run loses more than the steps since its last checkpoint, or changes a bit of its result."""

import errno
import itertools
import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tests.project import SMALL, wait_for
from tlflow.base import tensorfile
from tlflow.base.errors import TlflowError
from tlflow.runs.checkpoints import Checkpoint
from tlflow.training import checkpoint_manager as manager
from tlflow.training.evaluator import Evaluator
from tlflow.training.stepper import Stepper


class Killed(BaseException):
    """Unwinds without any of the handlers that an error has."""


def interrupt(project, after_step, how, *arguments):
    """Train, and call `how` as soon as a step is done."""
    run = Stepper.run

    def run_until(self, start, stop):
        history = run(self, start, min(stop, after_step))
        if start + len(history["count"]) == after_step:
            how()
        return history

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stepper, "run", run_until)
        try:
            return project("train", "c.yaml", *arguments)
        except Killed:
            return None


def kill():
    raise Killed


def terminate():
    signal.raise_signal(signal.SIGTERM)


def flip_a_bit(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("how", [terminate, kill])
@pytest.mark.parametrize("step", [5, 13, 38])
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(project, how, step):
    project.cls()
    unbroken = project.train("output=unbroken")
    stopped = interrupt(project, step, how, "checkpoint.every=4", "threads=1")
    if how is terminate:
        assert stopped.code == 128 + signal.SIGTERM and "--resume" in stopped.err
        assert project.checkpoints()[-1].name == f"step-{step:08}.safetensors"
    resumed = project.train("--resume", "threads=2")
    assert project.state() == project.state("unbroken")
    assert project.log() == project.log("unbroken")
    assert [line["step"] for line in project.log()] == list(range(1, 40))
    assert all(resumed[key] == unbroken[key] for key in unbroken if key not in ("run", "seconds"))


def test_a_signal_in_an_evaluation_leaves_it_to_the_resume(project, monkeypatch):
    project.cls()
    project.train("output=unbroken")
    with monkeypatch.context() as patch:
        run = Evaluator.run
        patch.setattr(Evaluator, "run", lambda *arguments: terminate() or run(*arguments))
        assert project("train", "c.yaml").code == 128 + signal.SIGTERM
    assert project.log()[-1]["step"] == 12
    interrupt(project, 15, kill, "--resume", "checkpoint.every=100")
    project.train("--resume")
    assert project.log() == project.log("unbroken")


def test_changes_are_refused_unless_accepted(project):
    project.lin([1])
    project.train()
    message = project.refusal("train", "c.yaml", "--resume", "optimizer.lr=0.5", "train.epochs=2")
    assert "optimizer.lr: 0.1 -> 0.5" in message and "--accept-changes" in message and "epochs" not in message
    project.train("--resume", "--accept-changes", "optimizer.lr=0.5", "train.epochs=2")
    assert project.w() == approx(1.0)
    assert project.json("train", "runs/c", "--resume", "train.epochs=3")["steps"] == 3
    assert "shorter" in project.refusal("train", "runs/c", "--resume", "train.epochs=2")


def test_edited_data_and_sources_are_changes_and_moved_ones_are_not(project):
    project.lin([1])
    project.train()
    shutil.copy("train.npz", "moved.npz")
    shutil.copy(SMALL, "moved.tl")
    project.train("--resume", "data.train=moved.npz", "train.epochs=2")
    assert project.w() == approx(0.36)
    project.lin([2])
    Path("moved.tl").write_text(SMALL.read_text().replace("x * self.w", "x * self.w * 2.0"))
    message = project.refusal("train", "c.yaml", "--resume", "train.epochs=3", "model.source=moved.tl")
    assert "data.train: its content has changed" in message and "moved.tl differs" in message


def test_another_batch_size_goes_on_in_the_same_epoch(project):
    project.lin([1] * 8)
    interrupt(project, 6, terminate, "train.epochs=2")
    result = project.train("--resume", "--accept-changes", "train.epochs=2", "train.accumulate=2")
    assert result["steps"] == 7
    assert project.w() == approx(1 - 0.8**7)


def test_the_best_and_the_patience_survive(project):
    project.lin([1], val=[0.5])
    settings = ["train.epochs=20", "train.patience=3", "checkpoint.keep=1"]
    interrupt(project, 4, terminate, *settings)
    for _ in range(2):
        result = project.train("--resume", *settings)
        assert (result["steps"], result["best_step"], result["status"]) == (6, 3, "stopped early")
    assert project.w() == approx(0.488)
    assert project.w("--checkpoint", "last") == approx(1 - 0.8**6)
    assert [path.name for path in project.checkpoints()] == ["step-00000003.safetensors", "step-00000006.safetensors"]


def fail():
    raise TlflowError("a fault")


@pytest.mark.parametrize("how", [terminate, fail])
def test_a_best_that_waits_in_memory_is_never_lost(project, monkeypatch, how):
    monkeypatch.setattr(manager, "_SAVING_SECONDS", -1e9)
    project.lin([1], val=[0.5])
    interrupt(project, 5, how, "train.epochs=6")
    assert project.checkpoints()[0].name == "step-00000003.safetensors"  # the two bests before it were not written
    assert project.w() == approx(0.488)
    assert project.train("--resume", "train.epochs=6")["best_step"] == 3
    assert project.w("--checkpoint", "last") == approx(1 - 0.8**6)
    assert [line["step"] for line in project.log()] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), Killed()], ids=["full", "kill"])
def test_a_failure_anywhere_in_a_save_leaves_a_whole_checkpoint(project, monkeypatch, failure):
    project.lin([1])
    settings = ["checkpoint={every: 1, keep: 1}", "output=run"]
    project.train(*settings, "output=start")
    for failing in itertools.count():
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("start", "run")
        calls = itertools.count()
        with monkeypatch.context() as patch:
            for name, real in {"fsync": os.fsync, "replace": os.replace, "unlink": os.unlink}.items():

                def fallible(*arguments, real=real, calls=calls, failing=failing):
                    if next(calls) >= failing:
                        raise failure
                    return real(*arguments)

                patch.setattr(os, name, fallible)
            try:
                result = project("train", "c.yaml", "--resume", "train.epochs=2", *settings)
            except Killed:
                result = None
        newest = Checkpoint.open(project.checkpoints("run")[-1]).path
        if result and result.code == 0:
            break
        if result:
            assert result.code == 1 and "No space left on device" in result.err
            assert "checkpoints/" not in result.err.partition("error:")[2] or newest.name in result.err
        project.train("--resume", "train.epochs=3", *settings)
        assert project.w("run") == approx(0.488)
        assert [line["step"] for line in project.log("run")] == [1, 2, 3]
        assert not list(Path("run").rglob("*.partial"))
    assert failing > 10


def test_a_checkpoint_has_no_name_until_it_is_whole(project, monkeypatch):
    """A true kill runs no handler that could delete half a file."""
    pieces, seen = tensorfile._pieces, set()

    def watched(*arguments):
        for piece in pieces(*arguments):
            yield piece
            seen.add(len(project.checkpoints()))

    monkeypatch.setattr(tensorfile, "_pieces", watched)
    project.lin([1])
    project.train()
    assert seen == {0} and len(project.checkpoints()) == 1


def test_a_write_that_the_system_cuts_short(project):
    np.savez("train.npz", x=np.zeros((2, 10_000), np.float32), y=np.arange(2))
    project.configure("Echo", {"width": 10_000}, train={"epochs": 3})
    project.train()
    last = project.checkpoints()[-1]
    process = project.start(
        *("train", "c.yaml", "--resume", "train.epochs=4"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    error = process.communicate()[1]
    assert process.returncode == 1 and "File too large" in error and f"newest whole checkpoint is {last}" in error
    assert project.json("export")["checkpoint"] == str(last)


@pytest.mark.parametrize("at", [2, 60, -9, -1], ids=["length", "header", "tensor", "checksum"])
def test_a_damaged_checkpoint_is_refused_by_name(project, at):
    project.lin([1], val=[1])
    project.train("train.epochs=3")
    *_, before, newest = project.checkpoints()
    flip_a_bit(newest, at)
    for command in ("eval", "export"):
        assert f"{newest} is damaged" in project.refusal(command)
    assert project.w("--checkpoint", before.name) == approx(0.36)
    told = project.ok("train", "c.yaml", "--resume", "train.epochs=3").err
    assert f"{newest} is damaged" in told and f"from {before}" in told
    assert project.w() == approx(0.488)


def test_a_run_whose_checkpoints_are_all_damaged_is_not_restarted(project):
    project.lin([1])
    project.train()
    project.checkpoints()[0].write_bytes(b"")
    assert "every checkpoint is damaged" in project.refusal("train", "c.yaml", "--resume")


def test_run_folders_are_never_overwritten(project):
    project.lin([1])
    assert [project.train(*more)["run"] for more in (["--resume"], [], [], ["--resume"])] == [
        *("runs/c", "runs/c-2", "runs/c-3", "runs/c-3")
    ]
    assert "already holds a run" in project.refusal("train", "c.yaml", "output=runs/c")
    Path("config.yaml").write_text("mine")
    assert "would overwrite its `config.yaml`" in project.refusal("train", "c.yaml", "output=.")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_one_writer_at_a_time_and_a_signal_saves(project, number):
    project.lin([1, 1])
    process = project.start("train", "c.yaml", "train.steps=1e11", "train.log_every=1000")
    try:
        wait_for(lambda: Path("runs/c/metrics.jsonl").exists() and os.path.getsize("runs/c/metrics.jsonl"), process)
        assert "one writer at a time" in project.refusal("train", "c.yaml", "--resume")
        assert project.json("list")["runs"][0]["status"] == "running"
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    finally:
        process.kill()
        process.communicate()
    assert project.w() == approx(1)
    assert project.json("list")["runs"][0]["status"] == "interrupted"


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.slow)])
def test_kills_at_random_moments(project, kills):
    project.cls()
    settings = ["c.yaml", f"train.epochs={60 * kills}", "checkpoint.every=17", "train.ema=0.9", "--resume"]
    project.ok("train", *settings, "output=unbroken")
    rng, log = random.Random(0), Path("runs/c/metrics.jsonl")
    for size in sorted(rng.sample(range(int(0.8 * os.path.getsize("unbroken/metrics.jsonl"))), kills)):
        process = project.start("train", *settings)
        while not process.stderr.readline().startswith("device"):
            assert process.poll() is None
        if rng.random() < 0.8:  # the others die as they set up the run folder
            wait_for(lambda size=size: log.exists() and log.stat().st_size >= size, process)
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    project.ok("train", *settings)
    assert project.state() == project.state("unbroken")
    assert project.log() == project.log("unbroken")


def test_edits_inside_the_run_folder_are_changes(project):
    project.lin([1])
    project.train()
    config, source = Path("runs/c/config.yaml"), Path("runs/c/sources/small.tl")
    config.write_text(config.read_text().replace("lr: 0.1", "lr: 0.5").replace("epochs: 1", "epochs: 2"))
    source.write_text(source.read_text().replace("x * self.w", "self.w * x"))
    message = project.refusal("train", "runs/c", "--resume")
    assert "optimizer.lr: 0.1 -> 0.5" in message and "small.tl has been edited" in message
    project.ok("train", "runs/c", "--resume", "--accept-changes")
    assert project.w() == approx(1.0)
    project.ok("train", "runs/c", "--resume", "train.epochs=3")


def test_data_that_has_moved_is_traced_to_its_line(project):
    project.lin([1], val=[1])
    assert "absent.npz, which does not exist" in project.ok("train", "c.yaml", "data.test=absent.npz").err
    os.rename("val.npz", "moved.npz")
    assert "`data.val` names it, at c.yaml:" in project.refusal("train", "c.yaml")
    assert "`data.val` names it, at runs/c/config.yaml:" in project.refusal("eval", "--split", "val")
    config = Path("runs/c/config.yaml")
    config.write_text(config.read_text().replace("val.npz", "moved.npz"))
    assert project.json("eval", "--split", "val")["loss"] == approx(0.64)
    project.ok("train", "runs/c", "--resume", "train.epochs=2")


def test_checkpoints_that_have_lost_their_record_are_not_trained_over(project):
    project.lin([1])
    project.train()
    os.remove("runs/c/run.json")
    assert "would overwrite" in project.refusal("train", "c.yaml", "output=runs/c", "--resume")


def test_the_list_forgets_a_best_that_no_longer_compares(project):
    project.lin([1], val=[0.2])
    project.train()
    project.lin([1], val=[5])
    project.train("--resume", "--accept-changes", "train.epochs=2")
    assert project.train("--resume", "train.epochs=3")["best_step"] == project.json("list")["runs"][0]["best_step"] == 3
