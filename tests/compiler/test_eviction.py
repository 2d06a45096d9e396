"""The size limit of the cache on disk."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.compiler import compile_function, eviction, store
from tlflow.data.cache import cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TLFLOW_CACHE", str(tmp_path))
    monkeypatch.setenv("TLFLOW_CACHE_LIMIT", "4kB")
    return tmp_path


def entry(folder, number):
    return folder / "programs" / f"{number:07x}{'0' * 25}.so"


def fill(folder, numbers):
    for number in numbers:
        store(entry(folder, number), bytes(1000))


def present(folder):
    return sorted(int(path.name[:7], 16) for path in folder.glob("programs/*0.so"))


def test_the_least_recently_used_go_first(folder):
    fill(folder, range(4))
    assert present(folder) == [0, 1, 2, 3]
    eviction.record_use(entry(folder, 0))
    fill(folder, [4])
    assert present(folder) == [0, 3, 4]


def test_a_lost_total_is_counted_again(folder):
    fill(folder, range(4))
    (folder / "ledger").write_text("damaged" * 9)
    fill(folder, [4])
    assert present(folder) == [2, 3, 4]


def test_what_a_killed_writer_left_goes_and_foreign_files_stay(folder):
    partial = entry(folder, 99).with_suffix(".0123.partial")
    others = [folder / "data/mine.csv", folder / f"downloads/{'0' * 32}/model.safetensors"]
    for path in (partial, *others):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(5000))
    fill(folder, [0])
    assert not partial.exists() and all(path.exists() for path in others)


def test_a_program_keeps_its_library_for_as_long_as_it_exists(folder):
    program = compile_function(g.Function({"y": g.input("x", [2]) + 1}))
    library = program.path
    fill(folder, range(9))
    assert program({"x": np.ones(2, np.float32)})["y"].tolist() == [2, 2]
    del program
    gc.collect()
    fill(folder, [9])
    assert not library.exists()


def test_converted_data_stays_while_any_view_of_it_exists(folder):
    view = cached("key", lambda writer: writer.append("x", np.arange(1000))).arrays["x"][5:]
    gc.collect()
    fill(folder, range(9))
    assert list(folder.glob("data/*/*.bin")) and view[0] == 5
    del view
    fill(folder, [9])
    assert not list(folder.glob("data/*/*.bin"))


def python(code, *arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)], cwd=Path(__file__).parents[2], **options
    )


def test_another_process_protects_its_entry_until_it_dies(folder):
    code = """
import sys, pathlib
from tlflow.compiler import eviction
with eviction.using(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""
    fill(folder, [0])
    with python(code, entry(folder, 0), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        fill(folder, range(1, 9))
        assert 0 in present(folder)
        user.kill()
    fill(folder, range(9, 12))
    assert 0 not in present(folder)


def test_processes_that_evict_at_once_each_find_what_they_use(folder):
    code = """
import random, sys
from tlflow.data.cache import cached, np
for key in random.Random(sys.argv[1]).choices(range(12), k=60):
    assert (cached(key, lambda writer: writer.append("x", np.full(100, key))).arrays["x"] == key).all()
"""
    processes = [python(code, seed) for seed in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert sum(path.stat().st_size for path in folder.glob("data/*/*")) <= 4000


@pytest.mark.parametrize(("text", "size"), [("0", 0), ("500MB", 500e6), ("1.5 g", 1.5e9), ("", 10e9)])
def test_the_limit_is_a_size(monkeypatch, text, size):
    monkeypatch.setenv("TLFLOW_CACHE_LIMIT", text)
    assert eviction.size_limit() == size


def test_any_other_limit_is_refused(folder, monkeypatch):
    monkeypatch.setenv("TLFLOW_CACHE_LIMIT", "plenty")
    with pytest.raises(TlflowError, match="TLFLOW_CACHE_LIMIT is a size"):
        fill(folder, [0])
