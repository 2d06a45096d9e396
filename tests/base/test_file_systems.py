"""File systems that lack something: locks, syncing, or the right to run code."""

import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tlflow.base.errors import TlflowError
from tlflow.base.files import write_atomically
from tlflow.data.cache import build_folder


def failing(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def no_locks(monkeypatch):
    for name in ("flock", "lockf"):
        monkeypatch.setattr(fcntl, name, failing(errno.ENOSYS))


def test_training_and_resuming_without_locks(project, no_locks, monkeypatch, tmp_path):
    monkeypatch.setenv("TLFLOW_CACHE", str(tmp_path / "cache"))
    Path("train.csv").write_text("x,y\n1,1\n2,2\n")
    project.configure("Lin", data={"train": "train.csv", "target": "y"}, loss="mse", train={"steps": 2})
    assert "has no locks" in project.ok("train", "c.yaml").err
    assert project.train("train.steps=3", "--resume")["steps"] == 3
    record = Path("runs/c/run.json")
    record.write_text(record.read_text().replace("finished", "running"))
    assert project.json("list")["runs"][0]["status"] == "running"  # nothing shows that it was killed


def test_without_locks_the_first_to_fill_a_folder_of_the_cache_wins(no_locks, tmp_path):
    folder = tmp_path / "entry"

    def slowly(scratch):
        (scratch / "x").write_text("slow")
        build_folder(folder, lambda other: (other / "x").write_text("quick"), (folder / "x").exists)
        assert (scratch / "x").read_text() == "slow"

    build_folder(folder, slowly, (folder / "x").exists)
    assert (folder / "x").read_text() == "quick" and sorted(os.listdir(tmp_path)) == ["entry", "entry.lock"]


def test_training_where_nothing_can_be_synced(project, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.EINVAL))
    project.lin([1])
    project.train()
    assert project.w() == pytest.approx(0.2)


def test_a_failing_disk_is_still_an_error(monkeypatch, tmp_path):
    monkeypatch.delattr(fcntl, "F_FULLFSYNC", raising=False)
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(TlflowError, match="Input/output error"):
        write_atomically(tmp_path / "file", [b"new"])
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_empties_the_drives_cache_where_it_can(monkeypatch, tmp_path, is_supported):
    calls = []
    full_sync = (lambda descriptor, command: calls.append(command)) if is_supported else failing(errno.ENOTSUP)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    write_atomically(tmp_path / "file", [b"new"])
    assert calls == [51 if is_supported else "fsync"] * 2  # the file, and its folder


@pytest.mark.skipif(sys.platform != "linux", reason="mounts a file system")
def test_a_cache_on_a_noexec_mount(project, tmp_path):
    script = 'mount -t tmpfs -o noexec tmpfs cache && TLFLOW_CACHE=cache TMPDIR="$PWD/cache" "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    Path("cache").mkdir()
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    project.lin([1, 1], val=[1])
    subprocess.run([*mounted, sys.executable, "-m", "tlflow", "train", "c.yaml"], check=True)
    assert project.w() == pytest.approx(0.2) and project.log()[-1]["val_loss"] == pytest.approx(0.64)
