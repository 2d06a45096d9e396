"""The compile cache, and loading."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tlflow import graph as g
from tlflow.backends.cpu import generator, targets
from tlflow.base.dependencies import Dependencies
from tlflow.base.errors import Place, TlflowError
from tlflow.compiler import Options, cache, compile_function
from tlflow.compiler.cache import Build, cached_program

X = np.arange(5, dtype=np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TLFLOW_CACHE", str(tmp_path))
    return tmp_path / "programs"


@dataclass(frozen=True)
class Scaling:
    factor: object = 2
    file: str = "absent.txt"  # whose text, if it exists, is a further factor

    def build(self):
        dependencies = Dependencies()
        dependencies.add(path := Path(self.file))
        factor = self.factor * (int(path.read_text()) if path.exists() else 1)
        return Build(g.Function({"y": g.input("x", [5]) * factor}), dependencies=dependencies)


def builds(spec=None, factor=2):
    """Whether a request had to compile. Its result is right either way."""
    with mock.patch.object(cache, "plan_function", wraps=cache.plan_function) as planning:
        assert cached_program(spec or Scaling(), Options())({"x": X})["y"].tolist() == (factor * X).tolist()
    return planning.called


def test_a_second_request_does_not_build():
    assert [builds(), builds()] == [True, False]


def test_the_spec_is_the_key():
    assert [builds(Scaling(factor), factor) for factor in (2, 3, 2, 3)] == [True, True, False, False]


@dataclass
class Mutable:
    factor: int = 2


@pytest.mark.parametrize("part", [Mutable(), lambda: 2, X])
def test_a_spec_cannot_hide_state(part):
    with pytest.raises(TypeError, match="a spec cannot hold"):
        cached_program(Scaling(part), Options())


def test_the_tests_notice_a_builder_that_reads_beyond_its_spec(monkeypatch):
    builds()
    monkeypatch.setattr(Scaling, "build", lambda self: Build(g.Function({"y": g.input("x", [5]) * 3})))
    with pytest.raises(AssertionError, match="a stale program"):
        builds()


def test_a_file_that_appears_changes_or_goes_builds_again(tmp_path):
    file = tmp_path / "factor.txt"
    spec = Scaling(1, str(file))
    assert builds(spec, 1)
    for factor in (3, 4):
        file.write_text(str(factor))
        assert [builds(spec, factor), builds(spec, factor)] == [True, False]
    file.unlink()
    assert builds(spec, 1)


def test_a_file_that_changes_during_the_build_leaves_no_entry(tmp_path, monkeypatch):
    file, add = tmp_path / "factor.txt", Dependencies.add
    file.write_text("3")

    def add_and_edit(dependencies, path):
        add(dependencies, path)
        file.write_text("4")

    with monkeypatch.context() as patch:
        patch.setattr(Dependencies, "add", add_and_edit)
        builds(Scaling(1, str(file)), 4)
    file.write_text("3")
    assert builds(Scaling(1, str(file)), 3)


def checked_in_a_loop(line):
    def body(counter, carried):
        stage.place = Place("model.tl", line)
        g.check(carried[0] > 0, carried[0], "{value} is too small")
        stage.place = None
        return [carried[0] - 1]

    with g.staging() as stage:
        [x] = g.loop(3, [g.input("x", [])], body)
    return g.Function({"y": x}, {}, stage.checks)


def test_equal_graphs_keep_the_places_of_the_checks_in_their_loops():
    for line in (1, 2):
        with pytest.raises(TlflowError, match=f"model.tl:{line}: 0 is too small"):
            compile_function(checked_in_a_loop(line))({"x": np.array(1, np.float32)})


def test_equal_graphs_keep_names_that_look_like_a_loops_counter():
    for name in ("iteration1", "iteration2"):
        assert list(compile_function(g.Function({"y": g.input(name, [5]) * 2})).inputs) == [name]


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


@pytest.mark.parametrize("has_linker", [True, False])
def test_a_large_module_is_compiled_in_pieces(monkeypatch, has_linker):
    monkeypatch.setattr(generator, "_LINES_WORTH_A_PROCESS", 1)
    monkeypatch.setattr(generator, "usable_cores", lambda: 3)
    if not has_linker:
        monkeypatch.setenv("PATH", "")
    x = g.input("x", [5])
    program = compile_function(g.Function({"y": g.sin(x) + g.reduce(g.SUM, x) * g.reduce(g.MAX, x)}))
    np.testing.assert_allclose(program({"x": X})["y"], np.sin(X) + X.sum() * X.max(), 1e-6)


def test_a_cache_that_cannot_be_written_says_so(folder):
    folder.write_text("a file is in the way")
    with pytest.raises(TlflowError, match="cannot write to the compile cache"):
        builds()
