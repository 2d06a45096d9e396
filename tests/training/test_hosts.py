"""Two hosts, as network namespaces, under MPICH and under the Open MPI whose prefix is in TLFLOW_TEST_OPEN_MPI."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest

from tests.project import wait_for
from tests.training.test_exchange import configure
from tests.training.test_ranks import MPIEXEC, assert_same_weights, descendants

pytestmark = pytest.mark.slow

TWO_HOSTS = Path(__file__).with_name("two_hosts.sh")
HOSTS = "10.0.0.1,10.0.0.2"
ENDLESS = "train={steps: 1e9, batch_size: 8, log_every: 1}"


@pytest.fixture(params=["MPICH", "Open MPI"])
def launcher(request):
    if sys.platform != "linux" or subprocess.run([TWO_HOSTS, "true"], capture_output=True).returncode:
        pytest.skip("needs network namespaces")
    if request.param == "MPICH":
        return [MPIEXEC, "-launcher", "ssh", "-launcher-exec", TWO_HOSTS, "-hosts", HOSTS]
    prefix = os.environ.get("TLFLOW_TEST_OPEN_MPI") or pytest.skip("needs TLFLOW_TEST_OPEN_MPI")
    settings = ["--allow-run-as-root", "--bind-to", "none", "-x", f"MPI4PY_LIBMPI={prefix}/lib/libmpi.so"]
    return [f"{prefix}/bin/mpirun", *settings, "--mca", "plm_rsh_agent", TWO_HOSTS, "--host", HOSTS]


@contextmanager
def launched(launcher, *arguments):
    command = [TWO_HOSTS, *launcher, "-n", "2", sys.executable, "-m", "tlflow", "train", "c.yaml", "--json", *arguments]
    with subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True) as job:
        try:
            yield job
        finally:
            kill(descendants(job) if job.poll() is None else [])


def kill(processes):
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


def train(launcher, *arguments):
    with launched(launcher, *arguments) as job:
        err = job.communicate(timeout=120)[1]
    assert job.returncode == 0 and "on each of 2 ranks" in err, err


def test_a_host_dies_midway_and_the_resumed_run_has_the_same_bits(project, launcher):
    configure(project)
    settings = ["optimizer.lr=0.001", "checkpoint.every=10"]
    with launched(launcher, ENDLESS, *settings) as job:
        wait_for(project.checkpoints, job)
        first_host = os.readlink(f"/proc/{job.pid}/ns/net")
        kill([pid for pid in descendants(job) if os.readlink(f"/proc/{pid}/ns/net") != first_host])
        job.communicate(timeout=60)
    deadline = time.monotonic() + 30  # Open MPI's launcher exits with 0, a moment before the rank on its own host
    while project.json("list")["runs"][0]["status"] == "running":
        assert time.monotonic() < deadline
        time.sleep(0.1)
    saved = int(project.checkpoints()[-1].stem.removeprefix("step-"))
    settings.insert(0, ENDLESS.replace("1e9", str(saved + 7)))
    train(launcher, *settings, "--resume", "--accept-changes")
    train(launcher, *settings, "output=unbroken")
    assert project.state() == project.state("unbroken") and project.log() == project.log("unbroken")
    project.train(*settings, "output=alone")
    assert_same_weights(project, "runs/c", "alone")


def test_sigusr1_to_the_launcher_saves_and_stops(project, launcher):
    configure(project)
    with launched(launcher, ENDLESS) as job:
        log = Path("runs/c/metrics.jsonl")
        wait_for(lambda: log.exists() and log.stat().st_size, job)
        job.send_signal(signal.SIGUSR1)
        out, err = job.communicate(timeout=60)
    assert ("kill -USR1" in err) == (launcher[0] != MPIEXEC)
    result = json.loads(out)
    assert result["status"] == "interrupted" and project.checkpoints()[-1].stem == f"step-{result['steps']:08}"
