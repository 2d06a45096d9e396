"""The page on the architecture shows the real listings, passes and files."""

import re
import shutil
from pathlib import Path

import pytest

from tests.project import ROOT
from tlflow.compiler import backend_for
from tlflow.compiler.pipeline import graph_passes
from tlflow.schedule.passes import schedule_passes

PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.S)[1]


@pytest.mark.parametrize("form", ["graph", "kernels", "llvm", "asm"])
def test_listings(project, monkeypatch, form):
    Path("linear.tl").write_text(block("rust"))
    Path("linear.yaml").write_text(block("yaml"))
    shutil.copy(ROOT / "configs/digits.csv", ".")
    monkeypatch.setenv("TLFLOW_TARGET", "avx2")
    printed = " ".join(project.ok("check", "linear.yaml", "--emit", form).out.split())
    shown = "".join(re.findall(rf'title="--emit {form}"\n(.*?)```', PAGE, re.S)).splitlines()
    assert shown
    for line in shown:
        assert " ".join(line.removesuffix("...").split()) in printed


@pytest.mark.parametrize(("device", "name"), [("cpu", "CPU"), ("cuda", "CUDA")])
def test_the_table_of_passes_is_the_pipeline(device, name):
    listed, run = re.findall(rf"^\| `([\w-]+)` \| (?:all|{name}) \|", PAGE, re.M), set()
    for precision in ("f32", "bf16"):
        generator = backend_for(device).generator("avx512bf16", precision)
        names = [each.name for each in (*graph_passes(generator, {}, set()), *schedule_passes(generator, set()))]
        assert names == [each for each in listed if each in names]
        run.update(names)
    assert run == set(listed)


def test_the_files_that_it_names_exist():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", PAGE)
    named += ["".join(row) for row in re.findall(r"^\| `(\w+/)` \|.*\| `(.*)` \|$", PAGE, re.M)]
    assert [path for path in named if not (ROOT / path).exists() and not (ROOT / "tlflow" / path).exists()] == []
