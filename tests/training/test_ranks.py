"""Several ranks under a real `mpiexec` compute what one process does, and never hang."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import numpy as np
import pytest
from pytest import approx

from tests.project import wait_for
from tlflow.training.launchers import launch
from tlflow.training.ranks import Ranks

MPIEXEC = Path(sys.executable).with_name("mpiexec")
needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs the mpich package")


@contextmanager
def launched(ranks, *arguments):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-m", "tlflow", "train", "c.yaml", "--json", *arguments]
    with subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True) as job:
        try:
            yield job
        finally:
            job.kill()


def train(ranks, *arguments):
    with launched(ranks, *arguments) as job:
        out, err = job.communicate(timeout=120)
    assert job.returncode == 0, err
    assert len(re.findall("^finished", err, re.MULTILINE)) == 1
    return json.loads(out)


def refusal(ranks, *arguments):
    with launched(ranks, *arguments) as job:
        err = job.communicate(timeout=120)[1]
    assert job.returncode != 0 and "Traceback" not in err
    return err


def assert_same_weights(project, run, other):
    ours, theirs = (project.weights(folder, "--checkpoint", "last") for folder in (run, other))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=1e-6, err_msg=name)


def test_the_shares_cover_each_row_once():
    ranks = Ranks()
    for ranks.count in range(1, 8):
        for rows in range(20):
            shares = [ranks.share(rows) for ranks.rank in range(ranks.count)]
            assert [row for share in shares for row in share] == list(range(rows))
            assert len(shares[0]) == max(map(len, shares)) == ranks.largest_share(rows)


@needs_mpi
@pytest.mark.parametrize(
    ("ranks", "more"),
    [(1, []), (2, []), (3, []), pytest.param(3, ["train.accumulate=3", "train.ema=0.9"], marks=pytest.mark.slow)],
)
def test_ranks_agree_with_one_process(project, ranks, more):
    """With dropout, and with a last batch of 7 rows."""
    project.cls()
    alone, together = project.train("output=alone", *more), train(ranks, *more)
    assert_same_weights(project, "runs/c", "alone")
    assert os.listdir("runs") == ["c"]
    assert project.log() == [approx(line, rel=1e-4) for line in project.log("alone")]
    assert together["val_accuracy"] == alone["val_accuracy"]


@needs_mpi
@pytest.mark.parametrize("ranks", [2, pytest.param(6, marks=pytest.mark.slow)])
def test_each_row_counts_once_and_a_rank_without_rows_adds_zeros(project, ranks):
    np.savez("train.npz", x=np.eye(2, dtype=np.float32)[[0, 1, 1, 0, 0]], y=np.array([0, 1, 1, 0, 1]))
    data, optimizer = {"train": "train.npz", "val": "train.npz"}, {"name": "sgd", "lr": 0.1}
    project.configure("Echo", {"width": 2}, data=data, optimizer=optimizer, metrics=["accuracy", "f1", "auc"])
    settings = ["train.epochs=1", "train.batch_size=4"]
    together, alone = train(ranks, *settings), project.train(*settings, "output=alone")
    assert together["val_accuracy"] == 0.8
    assert all(together[key] == approx(alone[key]) for key in ("val_loss", "val_f1", "val_auc", "train_loss"))
    assert project.json("eval", "runs/c")["count"] == 5
    assert_same_weights(project, "runs/c", "alone")


@needs_mpi
@pytest.mark.slow
def test_frozen_weights_that_the_leader_maps_reach_every_rank(project):
    project.normed()
    project.train("output=start")
    project.ok("export", "start", "-o", "start.safetensors")
    settings = ["model.init_from=start.safetensors", "model.freeze=body.*"]
    train(2, *settings)
    project.train(*settings, "output=alone")
    assert_same_weights(project, "runs/c", "alone")


@needs_mpi
@pytest.mark.slow
def test_batch_norm_keeps_the_leaders_statistics(project):
    project.normed()
    settings = ["optimizer.lr=0", "train={steps: 1, shuffle: false}", "data.val=train.npz"]
    together = train(2, *settings)
    alone = project.train(*settings, "train.batch_size=4", "output=first-half")
    assert_same_weights(project, "runs/c", "first-half")
    assert together["val_loss"] == approx(alone["val_loss"])


def descendants(job):
    """The launcher, and all that it has started."""
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            children[int(stat.read_text().rpartition(")")[2].split()[1])].append(int(stat.parent.name))
    family = [job.pid]
    for pid in family:
        family += children[pid]
    return family


def process_of_rank(job, rank):
    mark = f"PMI_RANK={rank}\0".encode()
    [found] = [pid for pid in descendants(job) if mark in Path(f"/proc/{pid}/environ").read_bytes()]
    return found


@needs_mpi
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_a_signal_to_one_rank_ends_the_job_and_one_process_resumes_it(project, number):
    project.cls()
    settings = ["schedule=constant", "optimizer={name: sgd, lr: 0.001}", "data.val=null", "checkpoint.every=50"]
    with launched(2, *settings, "train.steps=1e9") as job:
        wait_for(project.checkpoints, job)
        os.kill(process_of_rank(job, 1), number)
        err = job.communicate(timeout=60)[1]
    assert job.returncode != 0 and ("--resume" in err) == (number == signal.SIGTERM)
    saved = int(project.checkpoints()[-1].stem.removeprefix("step-"))
    settings.append(f"train.steps={saved + 20}")
    assert f"at step {saved:,}" in project.ok("train", "c.yaml", *settings, "--resume", "--accept-changes").err
    project.train(*settings, "output=unbroken")
    assert_same_weights(project, "runs/c", "unbroken")


@needs_mpi
def test_ranks_resume_the_run_of_one_process(project):
    project.cls()
    project.train("schedule=constant", "output=unbroken")
    project.train("schedule=constant", "train.steps=20")
    assert train(2, "schedule=constant", "--resume")["steps"] == 39
    assert_same_weights(project, "runs/c", "unbroken")


@needs_mpi
@pytest.mark.slow
def test_a_resume_on_as_many_ranks_has_the_same_bits(project):
    project.cls()
    train(3, "schedule=constant", "output=unbroken")
    train(3, "schedule=constant", "train.steps=20")
    train(3, "schedule=constant", "--resume")
    assert project.state() == project.state("unbroken")


@needs_mpi
def test_a_bad_row_on_another_rank_is_reported_once(project):
    np.savez("train.npz", x=np.array([0, 1, 2, 3, 4, 5, 8, 7]), y=np.arange(8))
    project.configure("Tied", optimizer={"name": "sgd", "lr": 0.1}, train={"batch_size": 4, "shuffle": False})
    assert refusal(2).count("8 in row 6 ") == 1
    assert project.json("list")["runs"][0]["status"] == "failed"


@needs_mpi
def test_a_fault_of_the_leader_alone_ends_the_job(project):
    project.lin([1])
    project.train("output=taken")
    assert "already holds a run" in refusal(2, "output=taken")


@pytest.mark.parametrize(
    ("variables", "prelude", "expected"),
    [
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "sys.modules['mpi4py'] = None", "pip install '.[mpi]'"),
        ({"PMIX_RANK": "0"}, "sys.modules['mpi4py'] = None", "has set PMIX_RANK=0"),
        pytest.param({"OMPI_COMM_WORLD_SIZE": "2"}, "pass", "MPI sees 1", marks=needs_mpi),
        pytest.param({"PALS_RANKID": "1"}, "pass", "MPI sees 1", marks=needs_mpi),
    ],
)
def test_launched_processes_never_train_apart(project, variables, prelude, expected):
    project.lin([1])
    command = [sys.executable, "-c", f"import sys; {prelude}; from tlflow.cli import main; main()", "train"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 1 and expected in done.stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("variables", "least"),
    [
        ({}, None),
        ({"PMI_SIZE": "1", "PMI_RANK": "0"}, None),
        ({"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"}, None),
        ({"SLURM_STEP_NUM_TASKS": "4", "PMIX_RANK": "0"}, 4),
        ({"SLURM_STEP_NUM_TASKS": "1", "PMI_ID": "0"}, 1),  # `mpiexec` in a shell that `srun` has started
        ({"PMI_ID": "3"}, 4),
        ({"PMIX_RANK": "2"}, 3),
        ({"PALS_RANKID": "1"}, 2),
    ],
)
def test_what_a_launchers_variables_prove(monkeypatch, variables, least):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", variables)
        found = launch()
    assert (found and found.least_processes) == least


@needs_mpi
def test_a_launcher_that_gives_only_each_rank_its_number(project):
    project.lin([1, 1])
    command = [MPIEXEC, "-pmi-port", "-n", "2", sys.executable, "-m", "tlflow", "train", "c.yaml"]
    done = subprocess.run(command, stdin=DEVNULL, capture_output=True, text=True, timeout=120)
    assert "on each of 2 ranks" in done.stderr and os.listdir("runs") == ["c"]


@needs_mpi
def test_sigusr1_to_the_launcher_saves_and_stops(project):
    project.lin([1, 1])
    with launched(2, "train={steps: 1e9, log_every: 1}") as job:
        log = Path("runs/c/metrics.jsonl")
        wait_for(lambda: log.exists() and log.stat().st_size, job)
        job.send_signal(signal.SIGUSR1)
        out = job.communicate(timeout=60)[0]
    result = json.loads(out)
    assert result["status"] == "interrupted" and project.checkpoints()[-1].stem == f"step-{result['steps']:08}"
