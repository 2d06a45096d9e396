"""Times `tlflow train` from outside, beside PyTorch and JAX: python benchmarks/training [WORKLOAD ...]

Needs torch, jax and optax. Run nothing else meanwhile.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from trainings import Trainings, measured
from workloads import WORKLOADS

PEERS = {"f32": ["torch", "torch-compile", "jax"], "bf16": ["torch-bf16", "torch-compile-bf16"]}


def compare(name, trainings, options):
    """Rounds alternate between tlflow and the peers. Our step is a long run less a one-step run, so nothing hides."""
    cold, steps = trainings.run(1)["wall"], trainings.steps_for(options.seconds)
    precisions = ["f32", "bf16"] if options.bf16 else ["f32"]
    peers = [peer for precision in precisions for peer in PEERS[precision]]
    trainings.run(1, precisions[-1])
    runs = {key: [] for key in precisions + peers}
    for _ in range(options.rounds):
        for precision in precisions:
            short, long = trainings.run(1, precision), trainings.run(1 + steps, precision)
            runs[precision].append(long | {"step": (long["wall"] - short["wall"]) / steps, "start": short["wall"]})
        for peer in peers:
            runs[peer].append(measured([Path(__file__).with_name("peer.py"), peer, name, options.seconds]))
    step, start, megabytes = (
        {key: median(run[figure] for run in some) for key, some in runs.items()}
        for figure in ("step", "start", "megabytes")
    )
    best = [min(figure[peer] for peer in PEERS["f32"]) for figure in (step, start, megabytes)]
    cells = [f"{1e3 * step[key]:.3g}" for key in ("f32", *PEERS["f32"])] + [f"{best[0] / step['f32']:.2f}x"]
    cells += [f"{start['f32']:.2f} / {cold:.2f} / {best[1]:.2f}", f"{megabytes['f32']:.0f} / {best[2]:.0f}"]
    if options.bf16:
        cells += [" / ".join(f"{1e3 * step[key]:.3g}" for key in ("bf16", *PEERS["bf16"]))]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def share_cores(name, trainings, options):
    steps = trainings.steps_for(options.seconds)
    ratios = []
    for _ in range(options.rounds):
        alone = trainings.run(steps)["seconds"]
        with ThreadPoolExecutor() as pool:
            ratios.append(max(run["seconds"] for run in pool.map(trainings.run, [steps, steps])) / alone)
    print(f"{name}: two trainings at once take {median(ratios):.2f} times as long as one", flush=True)


def pass_seconds(config):
    """Of the graph passes, the schedule and the memory plan, in a fresh process."""
    code = f"""if True:
        import json, pathlib, tlflow.config as c, tlflow.training.inspection as i
        plan = i.Inspection.of(c.load_config(pathlib.Path({str(config)!r}), [])).plans[0]
        print(json.dumps({{"nodes": len(plan.function.nodes), "seconds": sum(plan.seconds.values())}}))
    """
    return measured(["-c", code])


def compile_depth():
    print("| Layers | Nodes | Passes, s | Whole compilation, s | Against 4 layers |\n|---|---|---|---|---|")
    seconds = {}
    for layers in (4, 10, 48, 100):
        with tempfile.TemporaryDirectory() as folder:
            trainings = Trainings(WORKLOADS["gpt"], folder, layers=layers)
            seconds[layers] = trainings.run(1)["wall"] - trainings.run(1)["wall"]
            passes = pass_seconds(trainings.folder / "config.yaml")
        ratio = seconds[layers] / seconds[4]
        print(f"| {layers} | {passes['nodes']:,} | {passes['seconds']:.2f} | {seconds[layers]:.2f} | {ratio:.2f}x |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of each timed run")
    parser.add_argument("--bf16", action="store_true", help="also time bf16, beside PyTorch's autocast")
    parser.add_argument("--shared", action="store_true", help="instead, time two trainings at once")
    parser.add_argument("--depth", action="store_true", help="instead, time the compilation of deeper GPTs")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(unknown)}")
    if options.depth:
        return compile_depth()
    if not options.shared:
        header = ["Workload", "tlflow, ms", "PyTorch", "torch.compile", "JAX", "Speed-up"]
        header += ["Start, s: warm / cold / peer", "MB: tlflow / peer"] + [
            "bf16: tlflow / PyTorch / compiled"
        ] * options.bf16
        print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            (share_cores if options.shared else compare)(name, Trainings(WORKLOADS[name], folder), options)


main()
