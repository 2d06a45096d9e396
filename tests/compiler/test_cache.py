"""The compile cache, loading, and the machine."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tlflow import graph as g
from tlflow.backends.cpu import targets
from tlflow.compiler import Options, compile_function, machine
from tlflow.compiler.cache import Build, cached_program
from tlflow.errors import TlflowError

X = np.arange(5, dtype=np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TLFLOW_CACHE", str(tmp_path))
    return tmp_path / "programs"


def builds(files=()):
    """Whether a request had to build. Its result is right either way."""
    built = []

    def build():
        built.append(Build(g.Function({"y": g.input("x", [5]) * 2}), files=files))
        return built[0]

    assert cached_program("double", Options(), build)({"x": X})["y"].tolist() == [0, 2, 4, 6, 8]
    return bool(built)


def test_a_second_request_does_not_build():
    assert [builds(), builds()] == [True, False]


def test_a_changed_file_builds_again(tmp_path):
    source = tmp_path / "model.tl"
    source.write_text("one")
    assert [builds([source]), builds([source])] == [True, False]
    source.write_text("two")
    assert builds([source])


@pytest.mark.parametrize("pattern", ["*.json", "*o"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_entry_is_built_again(folder, pattern, kept):
    builds()
    [path] = folder.glob(pattern)
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(data[: int(kept * len(data))])
    assert [builds(), builds()] == [True, False]


@pytest.mark.skipif(len(targets.runnable()) < 2, reason="this machine runs one target")
def test_a_processor_with_fewer_features_builds_its_own(monkeypatch):
    builds()
    fewer = targets.runnable()[1:]
    monkeypatch.setattr(targets, "runnable", lambda: fewer)
    assert builds()


def test_two_processes_fill_an_empty_cache():
    code = "from tests.compiler.test_cache import builds; builds()"
    both = [subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert not builds()


def test_without_a_linker_the_object_is_loaded(monkeypatch):
    monkeypatch.setenv("PATH", "")
    x = g.input("x", [5])
    program = compile_function(g.Function({"y": g.sin(x) + g.literal(X)}))
    assert program.path.suffix == ".o"
    np.testing.assert_allclose(program({"x": X}, threads=2)["y"], np.sin(X) + X, 1e-6)


def test_a_cache_that_cannot_be_written_says_so(folder):
    folder.write_text("a file is in the way")
    with pytest.raises(TlflowError, match="cannot write to the compile cache"):
        builds()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"pod/cpu.max": "200000 100000"}, 2),
        ({"pod/job/cpu.max": "max 100000", "cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {**files, "membership": "0::/pod/job"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.usable_cores(tmp_path, tmp_path / "membership") == cores
