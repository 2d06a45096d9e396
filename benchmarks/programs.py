"""`tlflow run` beside its peers: a training loop beside eager PyTorch, and scalar code beside C and plain Python.

    python benchmarks/programs.py [mlp] [native] [uncompiled]

Each figure is the least of several interleaved runs. The targets are at most 1x for the loop and 3x for the rest.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tlflow.lang.program import run_file

PROGRAMS = Path(__file__).parent / "programs"
RUNS = 5


def printed(program, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        run_file(PROGRAMS / program, [*map(str, arguments)])
    return [*map(float, output.getvalue().split())]


def torch_step(reads_loss):
    import torch

    x, y = torch.randn(6400, 784), torch.randint(10, (6400,))
    weights = [torch.randn(784, 256) * 0.03, torch.zeros(256), torch.randn(256, 10) * 0.06, torch.zeros(10)]
    w1, b1, w2, b2 = (weight.requires_grad_() for weight in weights)
    total = 0.0
    for steps in (20, 500):
        started = time.perf_counter()
        for step in range(steps):
            rows = slice(step % 100 * 64, step % 100 * 64 + 64)
            loss = torch.nn.functional.cross_entropy((x[rows] @ w1 + b1).relu() @ w2 + b2, y[rows])
            loss.backward()
            with torch.no_grad():
                for weight in weights:
                    weight.sub_(weight.grad, alpha=0.1 / (1 + 0.001 * step))
                    weight.grad = None
            if reads_loss:
                total += loss.item()
    return (time.perf_counter() - started) / steps


def in_a_process(*command):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=True)
    return [*map(float, done.stdout.split())]


def beside_c():
    """tlflow's time includes the start in Python, loading LLVM and compiling. C's includes no compiling."""
    own = [sys.executable, "-m", "tlflow", "run", PROGRAMS / "scalars.tl", "--"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", "-O2", "-o", f"{folder}/twin", PROGRAMS / "scalars.c", "-lm"], check=True)
        for case in {"nbody": 5 * 10**6, "sieve": 10**8, "collatz": 3 * 10**6, "fibonacci": 42}.items():
            runs = [(in_a_process(*own, *case), in_a_process(f"{folder}/twin", *case)) for _ in range(RUNS)]
            show_agreeing(case[0], "cc -O2", runs)


class Multiplier:
    def __init__(self, factor):
        self.factor = factor

    def next(self, state):
        return (state * self.factor + 1) % 9973


def generic(steps):
    machine, f, state = Multiplier(31), lambda state: state + 2, 0
    for _ in range(steps):
        state = f(machine.next(state))
    return state


def words(count):
    seen = {}
    for n in range(count):
        word = "w" + str(n * 7 % 1000)
        seen[word] = seen.get(word, 0) + 1
    return len(seen)


def timed(function, size):
    started = time.perf_counter()
    return function(size), time.perf_counter() - started


def show(name, peer, pairs):
    own, other = map(min, zip(*pairs))
    print(f"{name:<18} tlflow {own * 1e3:8.3f} ms   {peer:<7} {other * 1e3:8.3f} ms   {own / other:.2f}x the time")


def show_agreeing(name, peer, runs):
    assert all(own[0] == other[0] for own, other in runs), runs
    show(name, peer, [(own[1], other[1]) for own, other in runs])


def main(chosen):
    if "mlp" in chosen:
        for name, arguments in (("mlp", []), ("mlp, reading loss", ["read"])):
            show(name, "PyTorch", [(*printed("mlp.tl", *arguments), torch_step(arguments)) for _ in range(RUNS)])
    if "native" in chosen:
        beside_c()
    if "uncompiled" in chosen:
        for function, size in {generic: 300_000, words: 200_000}.items():
            runs = [(printed("scalars.tl", function.__name__, size), timed(function, size)) for _ in range(RUNS)]
            show_agreeing(function.__name__, "Python", runs)


if __name__ == "__main__":
    main(sys.argv[1:] or ["mlp", "native", "uncompiled"])
