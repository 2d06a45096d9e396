"""`tlflow run` beside its peers: a training loop beside eager PyTorch, and scalar code beside plain Python.

    python benchmarks/programs.py [mlp] [scalars]

Each figure is the least of several interleaved runs. The targets are at most 1x for the loop and 3x for scalars.
"""

import contextlib
import io
import math
import sys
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


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def collatz(limit):
    steps = 0
    for n in range(1, limit):
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
    return steps


def sieve(limit):
    is_prime, count = [True] * limit, 0
    for n in range(2, limit):
        if is_prime[n]:
            count += 1
            multiple = n * n
            while multiple < limit:
                is_prime[multiple] = False
                multiple += n
    return count


class Spring:
    def __init__(self, x, v):
        self.x, self.v = x, v

    def advance(self, dt):
        self.v -= self.x * dt
        self.x += self.v * dt


def spring(steps):
    s, outer = Spring(1.0, 0.0), 0
    for _ in range(steps):
        s.advance(0.125)
        if abs(s.x) > 2.0:
            outer += 1
    return outer


def spiral(turns):
    far = 0
    for turn in range(turns):
        angle = float(turn % 50)
        x, y = angle * math.cos(angle), angle * math.sin(angle)
        if math.sqrt(x * x + y * y) > 24.5:
            far += 1
    return far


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


def main(chosen):
    if "mlp" in chosen:
        for name, arguments in (("mlp", []), ("mlp, reading loss", ["read"])):
            show(name, "PyTorch", [(*printed("mlp.tl", *arguments), torch_step(arguments)) for _ in range(RUNS)])
    if "scalars" in chosen:
        sizes = {
            fibonacci: 27,
            collatz: 10**4,
            sieve: 10**6,
            spring: 300_000,
            spiral: 200_000,
            generic: 300_000,
            words: 200_000,
        }
        for function, size in sizes.items():
            runs = [(printed("scalars.tl", function.__name__, size), timed(function, size)) for _ in range(RUNS)]
            assert all(own[0] == other[0] for own, other in runs), runs
            show(function.__name__, "Python", [(own[1], other[1]) for own, other in runs])


if __name__ == "__main__":
    main(sys.argv[1:] or ["mlp", "scalars"])
