"""Everything to run when a GPU is at hand: python benchmarks/gpu.py [WORKLOAD ...] [--parity SCRIPT]

Runs the CUDA tests on the hardware, then the parity script if one is given, and then times `tlflow train` beside
PyTorch. Exits 1 if a test or the parity script fails. Needs the `test`, `cuda` and `cuda-test` extras, and a CUDA build
of torch.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "benchmarks/training"))

from processes import measured  # noqa: E402
from trainings import Trainings  # noqa: E402
from workloads import RATE, WORKLOADS  # noqa: E402

WITH_ADAMW = [name for name, workload in WORKLOADS.items() if workload.optimizer == "adamw"]
PEERS = {"eager": "PyTorch", "compiled": "torch.compile, CUDA graphs", "captured": "Compiled, whole step in one graph"}


def torch_stepper(workload, peer):
    """In full f32, as tlflow's default is, with the batch already on the GPU."""
    import torch
    from in_torch import cross_entropy, model_and_batch

    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    model, x, y = model_and_batch(workload, "cuda")
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True, capturable=peer == "captured")

    def loss():
        return cross_entropy(model(x), y)

    if peer != "eager":
        loss = torch.compile(loss, mode="reduce-overhead" if peer == "compiled" else "default")

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    if peer == "captured":
        torch.cuda.synchronize()
        with torch.cuda.stream(side := torch.cuda.Stream()):
            for _ in range(3):
                step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
            step()
        step = graph.replay

    def run(steps):
        for _ in range(steps):
            step()
        torch.cuda.synchronize()

    return run


def time_peer(name, peer, seconds):
    run = torch_stepper(WORKLOADS[name], peer)
    run(10)
    steps = max(1, round(seconds / 7 / (timeit.timeit(lambda: run(20), number=1) / 20)))
    print(json.dumps({"step": median(timeit.repeat(lambda: run(steps), number=1, repeat=7)) / steps}))


def our_step(trainings, steps):
    """A long run less a short one, which has paid for loading the code and capturing the graph too."""
    return (trainings.run(2 + steps)["seconds"] - trainings.run(2)["seconds"]) / steps


def compare(name, rounds, seconds):
    with tempfile.TemporaryDirectory() as folder:
        trainings, steps = Trainings(WORKLOADS[name], folder, device="cuda"), 16
        trainings.run(2)
        while our_step(trainings, steps) * steps < seconds / 2:
            steps *= 4
        times = {key: [] for key in ("tlflow", *PEERS)}
        for _ in range(rounds):
            times["tlflow"].append(our_step(trainings, steps))
            for peer in PEERS:
                times[peer].append(measured([__file__, name, "--peer", peer, "--seconds", seconds])["step"])
    ours, *theirs = map(median, times.values())
    print(
        f"| {name} | {' | '.join(f'{1e3 * x:.3g}' for x in (ours, *theirs))} | {min(theirs) / ours:.2f}x |", flush=True
    )


def passes(*arguments, **options):
    """With this interpreter's `tlflow` first on the path."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "TLFLOW_TEST_GPU": "1"}
    return subprocess.run([sys.executable, *arguments], env=environment, check=False, **options).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=["tiny", "mlp", "wide", "cnn", "gpt"], help=", ".join(WITH_ADAMW)
    )
    parser.add_argument("--parity", type=Path, metavar="SCRIPT", help="is run with the argument device=cuda")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of each timed run")
    parser.add_argument("--peer", choices=PEERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WITH_ADAMW):
        parser.error(f"there is no workload {', '.join(unknown)}")
    if options.peer:
        return time_peer(*options.workloads, options.peer, options.seconds)
    devices = measured(["-m", "tlflow", "devices", "--json"])
    if not devices["gpus"]:
        sys.exit(f"cannot use the GPU: {devices['no_gpu']}")
    results = {"tests": passes("-m", "pytest", "-q", "-m", "not downloads", "tests/backends/cuda", cwd=ROOT)}
    if options.parity:
        results["parity"] = passes(options.parity, "device=cuda")
    print(
        f"\n{devices['gpus'][0]['name']}:",
        ", ".join(f"{k} {'passed' if ok else 'FAILED'}" for k, ok in results.items()),
    )
    header = ["Workload", "tlflow, ms", *PEERS.values(), "Speed-up"]
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for name in options.workloads:
        compare(name, options.rounds, options.seconds)
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
