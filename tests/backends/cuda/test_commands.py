"""The commands with `device: cuda`, against the same commands on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.backends.cuda.conftest import ON_HARDWARE
from tests.backends.cuda.emulator import functions
from tests.project import ROOT
from tests.training import tables, test_phases, test_ranks, test_while
from tests.training.test_exchange import Twins
from tlflow.backends.cuda.loading import blas
from tlflow.base.observer import Silent
from tlflow.config import load_config
from tlflow.training import trainer
from tlflow.training.ranks import Ranks

SHORT = ["train.epochs=2", "train.batch_size=24"]  # ten steps, of which two are short


def assert_same_training(project, config, *overrides, tolerance=2e-5):
    runs = [
        project.json("train", config, *overrides, f"device={device}", f"output={device}") for device in ("cpu", "cuda")
    ]
    assert runs[1]["library"].endswith(".ptx")
    wanted, got = (project.weights(device, "--checkpoint", "last") for device in ("cpu", "cuda"))
    for name, x in wanted.items():
        np.testing.assert_allclose(got[name], x, tolerance, tolerance, err_msg=name)
    for ours, theirs in zip(project.log("cuda"), project.log("cpu"), strict=True):
        assert ours == pytest.approx(theirs, 5 * tolerance)


def test_training_evaluation_and_prediction_equal_the_cpus(project, gpu):
    project.cls()
    assert_same_training(project, "c.yaml", *SHORT)
    on_cpu, on_gpu = (project.json("eval", "cuda", "--device", device) for device in ("cpu", "cuda"))
    assert on_gpu["loss"] == pytest.approx(on_cpu["loss"], 1e-5) and on_gpu["confusion"] == on_cpu["confusion"]
    on_cpu, on_gpu = (
        project.ok("predict", "cuda", "--data", "val.csv", "--device", device).out for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(*(np.genfromtxt(text.splitlines(), delimiter=",") for text in (on_gpu, on_cpu)), 1e-4)


def test_accumulation_clipping_and_averaging_through_the_library(project, gpu, miniature):
    project.cls()
    assert_same_training(project, "c.yaml", *SHORT, "train.accumulate=2", "optimizer.clip_norm=0.1", "train.ema=0.9")


@pytest.mark.parametrize("optimizer", [tables.PLAIN, tables.LAZY], ids=["plain", "adam"])
def test_updates_of_some_rows_of_a_table(project, gpu, optimizer):
    tables.configure(project, optimizer, count=200)
    assert_same_training(project, "c.yaml")


def test_a_step_of_phases(project, gpu):
    test_phases.chase(project, test_phases.FIRST, test_phases.SECOND)
    assert_same_training(project, "c.yaml")


def test_a_while_on_tensor_data(project, gpu):
    test_while.solver(project)
    assert_same_training(project, "c.yaml")


def test_a_transformer(project, gpu, miniature):
    Path("a.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 9)
    small = [
        "model.args={vocab: $vocab, context: 8, width: 16, heads: 2, layers: 1}",
        "data.train=a.txt",
        "data.context=8",
    ]
    steps = ["train.steps=3", "train.batch_size=4", "optimizer.eps=1e-3", "schedule.warmup_steps=1"]
    assert_same_training(project, ROOT / "configs/gpt.yaml", *small, *steps)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["crf", "forecast", "gp", "mps", "pinn", "wgan"])
def test_shipped_configs(project, gpu, name):
    assert_same_training(project, ROOT / f"configs/{name}.yaml", "train.steps=3", "optimizer.eps=1e-3", tolerance=1e-4)


def test_resuming_gives_the_same_bits_and_checkpoints_move_between_devices(project, gpu):
    project.cls()

    def trained(output, *devices):
        for epochs, device in enumerate(devices, 3 - len(devices)):
            project.train(
                *SHORT,
                "schedule.name=constant",
                f"train.epochs={epochs}",
                f"device={device}",
                f"output={output}",
                "--resume",
            )
        return project.weights(output, "--checkpoint", "last")

    whole = trained("whole", "cuda")
    trained("resumed", "cuda", "cuda")
    assert project.state("resumed") == project.state("whole")
    for devices in (["cpu", "cuda"], ["cuda", "cpu"]):
        for name, x in trained("-".join(devices), *devices).items():
            np.testing.assert_allclose(x, whole[name], 2e-5, 2e-5)


def test_state_and_data_stay_on_the_device(project, driver):
    np.savez("train.npz", x=np.zeros((4000, 400), np.float32), y=np.arange(4000) % 2)
    args = {"inputs": 400, "hidden": 200, "outputs": 2}
    project.configure(
        None, model={"source": str(ROOT / "models/mlp.tl"), "args": args}, optimizer={"name": "sgd", "lr": 0.1}
    )
    traffic = []
    for steps in (2, 6):
        driver.counts.clear()
        project.train("device=cuda:1", "train.batch_size=2", f"train.steps={steps}")
        traffic.append(driver.counts.copy())
    assert traffic[1]["cuGraphLaunch"] == 5 and traffic[1]["cuda:1"] and not traffic[1]["cuda:0"]
    assert traffic[1]["bytes up"] - traffic[0]["bytes up"] < 4000 * 400 * 4
    assert traffic[1]["bytes down"] - traffic[0]["bytes down"] < 4 * 400 * 200 * 4


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_step_in_halves_sends_only_counters_and_what_ranks_exchange(project, driver, ranks):
    project.lin([1] * 64)
    traffic = []
    for steps in (2, 12):
        driver.counts.clear()
        config = load_config(Path("c.yaml"), ["device=cuda", f"train={{steps: {steps}, batch_size: 2, accumulate: 2}}"])
        trainer.train(config, Twins() if ranks == 2 else Ranks(), Silent(), False, False)
        traffic.append(driver.counts.copy())
    for way in ("bytes up", "bytes down"):
        assert 0 < traffic[1][way] - traffic[0][way] < 10 * 200
    assert project.w() == pytest.approx(1 - 0.8**12)


def test_a_bad_id_and_a_diverging_loss_are_reported_as_on_the_cpu(project, gpu):
    ids = np.zeros((12, 3), np.int64)
    ids[9, 1] = 8
    np.savez("train.npz", x=ids, y=ids * 0)
    model = {
        "source": str(ROOT / "models/gpt.tl"),
        "args": {"vocab": 8, "context": 3, "width": 4, "heads": 1, "layers": 0},
    }
    project.configure(None, model=model, train={"epochs": 1, "batch_size": 2, "shuffle": False})
    on_cpu, on_gpu = (project.refusal("train", "c.yaml", f"device={device}") for device in ("cpu", "cuda"))
    assert on_gpu == on_cpu and "8 in row 9" in on_gpu
    project.lin([1] * 40)
    on_cpu, on_gpu = (
        project.refusal("train", "c.yaml", "optimizer.lr=1e6", f"device={device}") for device in ("cpu", "cuda")
    )
    assert on_gpu == on_cpu and "the loss is inf at step" in on_gpu


def test_a_model_that_does_not_fit_is_refused(project, driver, used_bytes):
    project.cls()
    driver.memory_bytes = used_bytes() + (512 << 20) + 3000
    assert "of the GPU's memory, and 3 kB is available" in project.refusal("train", "c.yaml", "device=cuda")


@pytest.mark.parametrize(
    ("machine", "device", "reason"),
    [
        ({"gpus": 0}, "cuda", "the driver finds no GPU"),
        ({"version": 12000}, "cuda", "the driver is for CUDA 12.0; update it to one for CUDA 12.1 or later"),
        ({}, "cuda:2", "there is no cuda:2, only cuda:0, cuda:1"),
        (
            {"gpus": 3, "capability": (6, 1)},
            "cuda:2",
            "the Emulated GPU has compute capability 6.1, and 7.5 is the least",
        ),
    ],
)
def test_without_a_usable_gpu_training_says_why(project, driver, machine, device, reason):
    project.lin([1])
    vars(driver).update(machine)
    assert f"cannot use the GPU: {reason}" in project.refusal("train", "c.yaml", f"device={device}")
    assert not Path("runs").exists()


def test_a_driver_for_cuda_12_trains(project, emulator, driver, miniature):
    project.cls()
    driver.version, driver.blas_version = 12010, 12
    assert_same_training(project, "c.yaml", "train.steps=2")
    assert driver.counts["cublasGemmEx_64"]
    assert max(emulator.versions[name] for name in functions(driver)) <= driver.version


def test_a_cublas_that_is_missing_or_too_new_is_found_before_the_run_begins(project, driver, miniature, monkeypatch):
    from cuda import pathfinder

    def missing(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    project.cls()
    driver.version = 12040
    too_new = project.refusal("train", "c.yaml", "device=cuda")
    assert "cuBLAS 13 cannot run on this driver, which is for CUDA 12" in too_new and "'.[cuda12]'" in too_new
    driver.version = 13000
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", missing)
    blas._library.cache_clear()
    assert "need cuBLAS; run `pip install '.[cuda]'`" in project.refusal("train", "c.yaml", "device=cuda")
    assert not Path("runs").exists()


def test_the_log_of_the_drivers_compiler_is_shown(project, driver, miniature):
    project.lin([1])
    driver.complaint = b"ptxas application ptx input, line 5; fatal : Unsupported .version\nptxas fatal : aborted"
    error = project.refusal("train", "c.yaml", "device=cuda")
    assert "CUDA_ERROR_INVALID_PTX" in error and all(line in error for line in driver.complaint.decode().splitlines())
    assert not Path("runs").exists()


def test_without_the_bindings_it_names_the_extra():
    script = "import sys; sys.modules['cuda'] = None; from tlflow.cli import main; main(['devices', '--json'])"
    listed = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert listed["gpus"] == [] and "pip install '.[cuda]'" in listed["no_gpu"] and listed["cpu"]["cores"] >= 1


def test_auto_is_the_cpu_and_a_gpus_run_opens_without_one(project, driver):
    project.lin([1, 1], val=[1])
    assert not project.train()["library"].endswith(".ptx") and not driver.counts
    project.train("device=cuda")
    driver.gpus = 0
    assert project.json("eval")["loss"] == pytest.approx(0.64) and project.w() == pytest.approx(0.2)
    project.ok("export", "--format", "lib")
    assert "Apple GPUs are not supported" in project.refusal("eval", "--device", "metal")


def test_devices_lists_the_gpus(project, driver):
    assert "cuda:1  Emulated GPU, compute capability 9.0" in project.ok("devices").out
    assert [gpu["memory_bytes"] for gpu in project.json("devices")["gpus"]] == [16 << 30] * 2


PROGRAM = """
fn main() {
    REQUEST
    let mut w = Tensor::zeros([2, 1], true);
    let x = [[1.0, 2.0], [4.0, 5.0], [0.5, 0.25], [3.0, 1.0]];
    for i in 0..4 {
        let loss = (x.narrow(0, i, 1).matmul(w) - 1.0).abs().sum();
        loss.backward();
        w = (w - w.grad() * 0.125).detach(true);
        println("{}", loss.cpu().item());
    }
}
"""


@pytest.mark.parametrize("asking", ["Param::set_device(Device::Cuda);", "[1.0].cuda();"])
def test_a_program_can_ask_for_the_gpu(project, driver, asking):
    Path("cpu.tl").write_text(PROGRAM.replace("REQUEST", "Param::set_device(Device::Auto);"))
    Path("gpu.tl").write_text(PROGRAM.replace("REQUEST", asking))
    wanted = project.ok("run", "cpu.tl").out
    assert not driver.counts
    assert project.ok("run", "gpu.tl").out == wanted and driver.counts["cuLaunchKernel"] >= 4
    driver.gpus = 0
    result = project.ok("run", "gpu.tl")
    assert result.out == wanted and result.err.count("cannot use the GPU: the driver finds no GPU") == 1


@pytest.mark.slow
@pytest.mark.parametrize("model", ["cls", "normed"])
def test_two_ranks_take_a_gpu_each(project, model):
    """In an evaluation of batch norm, the second rank shows whether the leader's statistics have reached its GPU."""
    pytest.importorskip("mpi4py")
    getattr(project, model)()
    settings = SHORT if model == "cls" else ["data.val=train.npz", "optimizer={name: sgd, lr: 0.1}"]
    on_cpu = test_ranks.train(2, *settings, "output=cpu")
    module = "tlflow" if ON_HARDWARE else "tests.backends.cuda.emulator"
    command = [test_ranks.MPIEXEC, "-n", "2", "-genv", "PYTHONPATH", ROOT, sys.executable, "-m", module]
    subprocess.run([*command, "train", "c.yaml", *settings, "device=cuda", "output=cuda"], check=True)
    assert project.log("cuda")[-1]["val_loss"] == pytest.approx(on_cpu["val_loss"], 1e-5)
    together = project.weights("cuda")
    for name, x in project.weights("cpu").items():
        np.testing.assert_allclose(together[name], x, 2e-5, 2e-5)
