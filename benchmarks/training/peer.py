"""One peer on one workload, in a process of its own: python peer.py PEER WORKLOAD SECONDS

It prints a line of JSON once it is warm, and another for each line of input, after it has trained for a round.
So a peer starts and compiles once, however many rounds there are.
"""

import json
import resource
import subprocess
import sys
import time
import timeit
from contextlib import contextmanager
from statistics import median

from processes import peak_megabytes
from workloads import RATE, WORKLOADS

_SAMPLES_IN_A_ROUND = 7


class PeerTimer:
    def __init__(self, process, description):
        self._process, self._description = process, description
        self.start_figures = self._answer()

    def time_round(self):
        print(file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        line = self._process.stdout.readline()
        if not line:
            sys.exit(f"{self._description} failed")
        return json.loads(line)


@contextmanager
def started_peer(peer, name, seconds):
    command = [sys.executable, __file__, peer, name, str(seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield PeerTimer(process, f"{peer} on {name}")


def stepper(peer, workload):
    if peer == "jax":
        import in_jax

        return in_jax.stepper(workload, RATE)
    import in_torch

    return in_torch.stepper(workload, RATE, compiles="compile" in peer, bf16="bf16" in peer)


def serve(peer, workload, seconds):
    start = time.perf_counter()
    run = stepper(peer, workload)
    run(1)
    start_seconds = time.perf_counter() - start
    warming_steps, warming_seconds = timeit.Timer(lambda: run(1)).autorange()
    steps = max(1, round(seconds / _SAMPLES_IN_A_ROUND * warming_steps / warming_seconds))
    print(json.dumps({"start_seconds": start_seconds}), flush=True)
    for _ in sys.stdin:
        samples = []
        while len(samples) < 2 or sum(samples) < seconds:
            samples.append(timeit.timeit(lambda: run(steps), number=1))
        megabytes = peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))
        print(json.dumps({"step_seconds": median(samples) / steps, "megabytes": megabytes}), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], WORKLOADS[sys.argv[2]], float(sys.argv[3]))
