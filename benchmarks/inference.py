"""Times one row through an exported library and through ONNX Runtime: python benchmarks/inference.py [MODEL ...]

Both get the same weights and one thread, and are called from Python with their arrays bound beforehand. ONNX Runtime's
time is shown twice: whole, and less that of a model that does nothing, which is what a C caller could save at most.
"""

import argparse
import ctypes
import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import yaml

from tlflow.compiler import zeros

SOURCES = Path(__file__).parents[1] / "models"
ROUNDS = 15
SECONDS_A_ROUND = 0.04

# Each is a source, its arguments, and the shape of a row.
MODELS = {
    "tiny": ("mlp.tl", {"inputs": 64, "hidden": 128, "outputs": 10}, (64,)),
    "mlp": ("mlp.tl", {"inputs": 784, "hidden": 256, "outputs": 10}, (784,)),
    "cnn": ("cnn.tl", {"classes": 10}, (1, 28, 28)),
}


class Workspace(ctypes.Structure):
    _fields_ = (
        ("memory", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("team", ctypes.c_void_p),
        ("message", ctypes.c_char * 512),
    )


def tlflow(*arguments):
    done = subprocess.run([sys.executable, "-m", "tlflow", *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def trained(folder, source, args, x):
    folder.mkdir()
    np.savez(folder / "data.npz", x=x, y=np.arange(len(x)))
    model = {"source": str(SOURCES / source), "args": args}
    config = {"model": model, "data": {"train": "data.npz"}, "train": {"steps": 1}, "device": "cpu", "output": "run"}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    tlflow("train", folder / "config.yaml")
    return folder / "run"


def in_library(run, cpu, x, output):
    tlflow(
        "export",
        run,
        "--format",
        "lib",
        "--name",
        "model",
        "-o",
        run / (cpu or "lib"),
        *(["--cpu", cpu] if cpu else []),
    )
    library = ctypes.CDLL(str(next((run / (cpu or "lib")).glob("libmodel.*"))))
    library.model_forward_bytes.restype = ctypes.c_size_t
    one = ctypes.c_int64(1)
    memory = zeros(library.model_forward_bytes(one, 1), np.uint8)
    workspace = Workspace(memory.ctypes.data, memory.nbytes)
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (x, output))
    call = partial(library.model_forward, ctypes.byref(workspace), one, *pointers)
    call.memory = memory
    return call


def in_onnx_runtime(model, x, output):
    """With the batch fixed at one, and every graph optimisation, which is its default."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name(model.graph.input[0].type.tensor_type.shape.dim[0].dim_param, 1)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input(model.graph.input[0].name, x)
    binding.bind_output(model.graph.output[0].name, "cpu", 0, np.float32, output.shape, output.ctypes.data)
    return partial(session.run_with_iobinding, binding)


def idle_model():
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> idle (float[N] x) => (float[N] y) { y = Identity(x) }'
    )


def microseconds(calls):
    """The median of each. They take turns, so that a noisy moment falls on all alike."""
    numbers = [max(1, round(SECONDS_A_ROUND * 20 / timeit.timeit(call, number=20))) for call in calls]
    rounds = [[timeit.timeit(call, number=n) / n for call, n in zip(calls, numbers)] for _ in range(ROUNDS)]
    return [statistics.median(times) * 1e6 for times in zip(*rounds)]


def measure(folder, source, args, row):
    x = np.random.default_rng(0).standard_normal((10, *row), np.float32)
    run = trained(folder, source, args, x)
    tlflow("export", run, "--format", "onnx")
    outputs, nothing = zeros((3, 1, 10)), zeros((2, 1))
    calls = [
        in_library(run, None, x, outputs[0]),
        in_library(run, "native", x, outputs[1]),
        in_onnx_runtime(onnx.load(run / "model.onnx"), x[:1], outputs[2]),
        in_onnx_runtime(idle_model(), *nothing),
    ]
    times = microseconds(calls)
    assert outputs[2].any()
    np.testing.assert_allclose(outputs[:2], [outputs[2]] * 2, atol=1e-5)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}; by default all")
    names = parser.parse_args().models or list(MODELS)
    if unknown := set(names) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}")
    print(f"Microseconds for a batch of one on one thread, beside ONNX Runtime {onnxruntime.__version__}")
    print(f"{'':6}{'default':>9}{'native':>9}{'ORT':>9}{'ORT net':>9}   ORT / default, native   net / default, native")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            default, native, peer, idle = measure(Path(folder, name), *MODELS[name])
            ratios = "".join(f"{time / default:15.2f}x{time / native:7.2f}x" for time in (peer, peer - idle))
            print(f"{name:6}{default:9.2f}{native:9.2f}{peer:9.2f}{peer - idle:9.2f}{ratios}", flush=True)


if __name__ == "__main__":
    main()
