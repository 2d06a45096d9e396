"""Times a max-plus product and five-operand einsums beside NumPy: python benchmarks/operations.py"""

import statistics
import time
import timeit

import numpy as np

from tlflow import graph as g
from tlflow.compiler import Options, compile_function, usable_cores, zeros
from tlflow.ops.einsum import einsum

ROUNDS = 5
SECONDS_A_ROUND = 0.15
SETTLING_SECONDS = 0.3  # the other library's threads spin for a while after its last call

# Each is a spec, the size of each letter, and a semiring.
CASES = {
    "max-plus 512×512": ("ij,jk->ik", dict.fromkeys("ijk", 512), g.MAX_PLUS),
    "matrix chain": ("ij,jk,kl,lm,mn->in", dict(zip("ijklmn", (200, 400, 50, 300, 500, 100))), g.ARITHMETIC),
    "change of basis": ("pi,qj,ijkl,rk,sl->pqrs", dict.fromkeys("ijklpqrs", 32), g.ARITHMETIC),
    "trace of a ring": ("ij,jk,kl,lm,mi->", dict.fromkeys("ijklm", 512), g.ARITHMETIC),
}


def compiled(spec, arrays, semiring):
    with g.staging():
        result = einsum(spec, [g.input(f"x{k}", x.shape) for k, x in enumerate(arrays)], semiring)
    program = compile_function(g.Function({"y": result}), Options())
    call = program.bind({f"x{k}": x for k, x in enumerate(arrays)}, threads=usable_cores())

    def run():
        call.run()
        return call.outputs["y"]

    return run


def in_numpy(spec, arrays, semiring):
    if semiring is g.MAX_PLUS:
        return lambda: (arrays[0][:, :, None] + arrays[1]).max(1)
    return lambda: np.einsum(spec, *arrays, optimize=True)


def seconds(run):
    time.sleep(SETTLING_SECONDS)
    number = max(1, round(SECONDS_A_ROUND / timeit.timeit(run, number=1)))
    return statistics.median(timeit.repeat(run, number=number, repeat=ROUNDS)) / number


def main():
    rng = np.random.default_rng(0)
    print(f"{'':24}{'tlflow':>10}{'NumPy':>12}{'ratio':>8}   (f32, {usable_cores()} cores)")
    for name, (spec, sizes, semiring) in CASES.items():
        arrays = [zeros([sizes[c] for c in part], np.float32) for part in spec.partition("->")[0].split(",")]
        for x in arrays:
            rng.random(dtype=np.float32, out=x)
        ours, theirs = compiled(spec, arrays, semiring), in_numpy(spec, arrays, semiring)
        own_time, peer_time = seconds(ours), seconds(theirs)
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-3)
        print(f"{name:24}{own_time * 1e3:7.2f} ms{peer_time * 1e3:9.2f} ms{peer_time / own_time:7.1f}x")


if __name__ == "__main__":
    main()
