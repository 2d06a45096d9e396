"""One peer on one workload, in a process of its own: python peer.py PEER WORKLOAD SECONDS"""

import json
import statistics
import sys
import time
import timeit

from workloads import WORKLOADS

RATE = 1e-7  # so low that the one batch is never learnt, which would fill the step with denormals

if __name__ == "__main__":
    start = time.perf_counter()
    peer, workload, seconds = sys.argv[1], WORKLOADS[sys.argv[2]], float(sys.argv[3])
    if peer == "jax":
        import in_jax

        run = in_jax.stepper(workload, RATE)
    else:
        import in_torch

        run = in_torch.stepper(workload, RATE, compiles="compile" in peer, bf16="bf16" in peer)
    run(1)
    first = time.perf_counter() - start
    run(3)
    steps = max(1, round(seconds / 7 / (timeit.timeit(lambda: run(3), number=1) / 3)))
    step = statistics.median(timeit.repeat(lambda: run(steps), number=1, repeat=7)) / steps
    print(json.dumps({"step": step, "start": first}))
