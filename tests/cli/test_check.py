import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tlflow
from tests.project import ROOT, SMALL
from tlflow.backends.cpu import backend
from tlflow.compiler.pipeline import Plan
from tlflow.model import arrays
from tlflow.training import memory
from tlflow.training.staging import graphs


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


def test_one_library_serves_every_batch_size(project, monkeypatch):
    """The step for any size, which an epoch's last batch uses, against the one compiled for a size."""
    project.normed()
    x, y = np.load("train.npz").values()
    settings = ["optimizer={name: sgd, lr: 0.1}", "train={shuffle: false, steps: 2}"]
    results = {}
    for rows in range(1, 8):
        np.savez("train.npz", x=x[: 8 + rows], y=y[: 8 + rows])
        with monkeypatch.context() as patch:
            if rows > 1:
                patch.setattr("tlflow.compiler.cache.plan_function", lambda *_: pytest.fail("compiled again"))
            project.train(*settings)
        results[rows] = project.weights()

    np.savez("first.npz", x=x[:8], y=y[:8])
    project.train(*settings, "data.train=first.npz", "train.steps=1")
    project.ok("export", "-o", "start.safetensors")
    for rows in (1, 5):
        np.savez("train.npz", x=x[8 : 8 + rows], y=y[8 : 8 + rows])
        project.train(*settings, "train.steps=1", "model.init_from=start.safetensors")
        for name, tensor in project.weights().items():
            np.testing.assert_allclose(results[rows][name], tensor, rtol=1e-5, atol=1e-6, err_msg=name)


def test_a_source_file(project):
    assert "forward" in project.ok("check", SMALL).out
    Path("bad.tl").write_text("fn f(a: Tensor<f32, [N, 3]>, b: Tensor<f32, [4, 2]>) -> Tensor {\n    a.matmul(b)\n}")
    assert "bad.tl:2:" in project.refusal("check", "bad.tl")


@pytest.mark.parametrize("overrides", [[], ["train.batch_size=4", "train.accumulate=2"]])
def test_memory_bytes_is_what_training_allocates(project, monkeypatch, overrides):
    project.cls()
    planned, allocated = project.json("check", *overrides), []

    def counted(*arguments, zeros=arrays.zeros):
        allocated.append(zeros(*arguments))
        return allocated[-1]

    for module in (arrays, backend):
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


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not enforce the cap")
def test_refusals_come_within_a_cap_on_memory_and_time(project):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    project.normed()
    Path("bomb.yaml").write_text("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99)))
    for arguments, expected in {
        ("bomb.yaml",): "aliases expanded",
        ("c.yaml", "model.args.classes=100000000"): "not even a batch of 1 fits",
    }.items():
        assert expected in project.start("train", *arguments, preexec_fn=cap).communicate()[1]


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


def forbidden(*arguments):
    raise AssertionError("the refusal should have come before this")


@pytest.mark.parametrize(
    "settings", [[], ["train.ema=0.9", "optimizer.groups=[{match: '*.bias', name: sgd}]"], ["model.freeze=[hidden.*]"]]
)
def test_state_that_cannot_fit_is_refused_before_the_step_is_staged(project, monkeypatch, settings):
    project.cls()
    wide = ["model.args.hidden=777", "train.steps=1", *settings]
    parts = project.json("check", *wide)["memory"]
    monkeypatch.setattr(graphs, "whole_step", forbidden)
    for limit in (parts["weights"] - 1, parts["weights"] + parts["optimizer"] - 1):
        monkeypatch.setattr(memory, "available_bytes", lambda limit=limit: limit)
        assert "training needs at least" in project.refusal("train", *wide)
    monkeypatch.setattr(memory, "available_bytes", lambda: limit + 1)
    with pytest.raises(AssertionError, match="should have come before"):
        project("train", *wide)


def test_a_large_steps_batch_is_estimated_before_any_code(project, monkeypatch):
    wide = [ROOT / "configs/mlp.yaml", "model.args.hidden=778", "train.steps=1", "threads=1"]
    limit = project.json("check", *wide, "train.batch_size=700")["memory_bytes"]
    monkeypatch.setattr(memory, "available_bytes", lambda: limit)
    monkeypatch.setattr(memory, "_MOST_KERNELS_TO_PLAN_AGAIN", 0)
    monkeypatch.setattr(Plan, "code", forbidden)
    message = project.refusal("train", *wide, "train.batch_size=1400")
    assert 630 <= int(re.search(r"the largest batch that fits is about (\d+)", message)[1]) <= 700


WATCHED_TRAINING = """
import pathlib, tlflow

class Watcher(tlflow.Observer):
    def update(self, status):
        print(status.step, pathlib.Path("/proc/self/statm").read_text().split()[1])

tlflow.train("c.yaml", ["train.steps=1000000"], observer=Watcher())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_resident_memory_is_flat_over_500000_steps(project):
    """In a process of its own, since a heap that other tests have used has holes whose pages come and go."""
    project.normed()
    printed = subprocess.check_output([sys.executable, "-c", WATCHED_TRAINING], text=True)
    steps, pages = np.loadtxt(printed.splitlines()).T
    # A leak raises the floor. A single reading may also catch the thread that shuffles the next rows.
    early, late = (pages[(start <= steps) & (steps <= start + 250_000)].min() for start in (250_000, 750_000))
    assert steps[-1] == 1_000_000 and (late - early) * os.sysconf("SC_PAGE_SIZE") < 1 << 20
