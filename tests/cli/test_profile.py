import re
from pathlib import Path

import pytest

from tlflow.compiler import peaks


@pytest.fixture(autouse=True)
def short_stream(monkeypatch):
    monkeypatch.setattr(peaks, "_STREAMED_FLOATS", 1 << 12)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_kernels_add_up_to_one_step(project, accumulate):
    project.cls()
    found = project.json("profile", "c.yaml", f"train.accumulate={accumulate}", "train.batch_size=51", "--seconds=0")
    assert found.keys() == {"step_ms", "threads", "peak_gflops", "peak_gbytes", "kernels"}
    assert [k["ms"] for k in found["kernels"]] == sorted((k["ms"] for k in found["kernels"]), reverse=True)
    products = [k for k in found["kernels"] if k["kernel"].startswith("contract")]
    assert all("mlp.tl:" in k["place"] for k in products)
    # Two layers forward, their weights' gradients, and the hidden layer's: for each batch of a step.
    assert 5 <= round(sum(k["count"] for k in products), 6) <= 5 * accumulate
    assert not Path("runs").exists()


def test_the_table_gathers_what_it_does_not_show(project):
    project.cls()
    shown = project.ok("profile", "c.yaml", "train.batch_size=51", "--seconds=0", "--top=2").out
    assert re.search(r"kernel +source +count.*\n(.+\n){2,3} *other kernels", shown)
    assert re.search(r"step .* 100\.0%", shown) and "peak of 1 thread" in shown


def test_a_gpu_is_refused(project):
    project.cls()
    assert "on the CPU only" in project.refusal("profile", "c.yaml", "device=cuda")
