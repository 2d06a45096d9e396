import os
import re
import sys
from pathlib import Path

import pytest

import tlflow
from tests.training.project import SMALL
from tlflow.training import memory, state, trainer


def test_the_layer_tree_and_the_counts(project):
    project.cls()
    found = project.json("check")
    assert found["parameters"] == 3 * 8 + 8 + 8 * 3 + 3
    assert found["flops_per_step"] >= 2 * 8 * (2 * 24 + 3 * 24) and found["kernels"] > 0
    shown = project.ok("check").out
    assert re.search(r"├ hidden\.0 +Linear +\[B, 8\] +32 +384\n", shown)
    assert all(part in shown for part in ("weights", "optimizer", "activations", found["memory_formula"]))
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("stage", "expected"), [("graph", "contract"), ("kernels", "mlp.tl|nn.tl"), ("llvm", "define "), ("asm", r"\bret")]
)
def test_each_stage_prints(project, stage, expected):
    project.cls()
    assert re.search(expected, project.ok("check", "--emit", stage).out)


def test_a_source_file(project):
    assert "forward" in project.ok("check", SMALL).out
    Path("bad.tl").write_text("fn f(a: Tensor<f32, [N, 3]>, b: Tensor<f32, [4, 2]>) -> Tensor {\n    a.matmul(b)\n}")
    assert "bad.tl:2:" in project.refusal("check", "bad.tl")


@pytest.mark.parametrize("overrides", [[], ["train.batch_size=4", "train.accumulate=2"]])
def test_memory_bytes_is_what_training_allocates(project, monkeypatch, overrides):
    project.cls()
    planned, allocated = project.json("check", *overrides), []

    def counted(*arguments, zeros=state.zeros):
        allocated.append(zeros(*arguments))
        return allocated[-1]

    for module in (state, trainer):
        monkeypatch.setattr(module, "zeros", counted)
    project.train(*overrides)
    assert planned["memory_bytes"] == sum(array.nbytes for array in allocated)
    assert planned["memory"]["optimizer"] == 2 * planned["memory"]["weights"]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_bytes_is_what_the_system_counts(project):
    project.cls()
    wide, seen = ["model.args={hidden: 2048, depth: 3}", "data.val=null", "train.steps=2"], []

    class Watcher(tlflow.Observer):
        def note(self, subject, message):
            if subject == "device":  # the programs are compiled, and nothing is allocated yet
                seen.append(resident_bytes())

        def update(self, status):
            seen.append(resident_bytes())

    planned = project.json("check", *wide)["memory_bytes"]
    tlflow.train("c.yaml", wide, observer=Watcher())
    assert planned > 100e6 and seen[-1] - seen[0] == pytest.approx(planned, rel=0.1)


def test_a_model_that_cannot_fit_is_refused_with_the_largest_batch(project, monkeypatch):
    project.cls()
    wide = ["model.args.hidden=512", "train.steps=1"]

    def needed(batch):
        return project.json("check", *wide, f"train.batch_size={batch}")["memory_bytes"]

    limit = needed(50)
    with monkeypatch.context() as patch:
        patch.setattr(memory, "available_bytes", lambda: limit)
        message = project.refusal("train", *wide, "train.batch_size=100")
        assert "not even a batch of 1" in project.refusal("check", "model.args.hidden=100000")
    largest = int(re.search(r"the largest batch that fits is (\d+)", message)[1])
    assert needed(largest) <= limit < needed(largest + 1)
    assert not Path("runs").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_resident_memory_is_flat_over_100000_steps(project):
    project.normed()
    sizes = []

    class Watcher(tlflow.Observer):
        def update(self, status):
            sizes.append((status.step, resident_bytes()))

    tlflow.train("c.yaml", ["train.steps=200000"], observer=Watcher())
    halfway = next(count for step, count in sizes if step >= 100_000)
    assert sizes[-1][0] == 200_000 and sizes[-1][1] - halfway < 1 << 20
