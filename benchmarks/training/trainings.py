"""Runs of `tlflow train`, timed from outside."""

import json
import math
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from processes import measured
from workloads import RATE, WORKLOADS

_MOST_STARTS = 3


class Trainings:
    """A workload's config and data in a folder, with an empty compile cache."""

    def __init__(self, workload, folder, device="cpu", **args):
        self.folder = Path(folder)
        # On Linux a child's peak memory starts at its parent's, so this process must never hold the data.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(workload.save_data, self.folder / "data.npz").result()
        config = {
            "model": {"source": str(workload.source), "args": workload.args | args},
            "data": {"train": "data.npz"},
            "optimizer": {"name": workload.optimizer, "lr": RATE},
            "train": {"batch_size": workload.batch},
            "checkpoint": {"every": "24h"},
            "device": device,
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))

    def run(self, steps, *overrides):
        command = ["-m", "tlflow", "train", "config.yaml", f"train.steps={steps}", *overrides, "--json"]
        result = measured(command, cwd=self.folder, env=os.environ | {"TLFLOW_CACHE": str(self.folder / "cache")})
        shutil.rmtree(self.folder / result["run"])
        return result


@contextmanager
def trainings_of(name, **args):
    with tempfile.TemporaryDirectory() as folder:
        yield Trainings(WORKLOADS[name], folder, **args)


class TlflowTimer:
    """Times rounds of about `seconds`. A step is the loop's time in a long run, less that in a one-step run."""

    def __init__(self, trainings, seconds, *overrides):
        self._trainings, self._seconds, self._overrides = trainings, seconds, overrides
        cold, warm = self._run(1), [self._run(1)]
        while len(warm) < _MOST_STARTS and sum(run["wall"] for run in warm) < seconds:
            warm.append(self._run(1))
        self._first_step = min(run["seconds"] for run in [cold, *warm])
        self._steps = max(2, round(seconds / max(self._first_step, 1e-3)))
        self.start_figures = {
            "start_seconds": median(run["wall"] for run in warm),
            "cold_start_seconds": cold["wall"],
            "compile_seconds": _outside_loop(cold) - median(map(_outside_loop, warm)),
        }

    def time_round(self):
        while True:
            run = self._run(1 + self._steps)
            taken = run["seconds"] - self._first_step
            if taken >= self._seconds / 2:
                return {"step_seconds": taken / self._steps, "megabytes": run["megabytes"]}
            if run["seconds"] < self._seconds:
                self._steps = math.ceil(self._steps * self._seconds / run["seconds"])
            else:
                # The run was long enough, so a busy spell may have slowed the first step that it is compared with.
                self._first_step = min(self._first_step, self._run(1)["seconds"])
                self._steps *= 2

    def _run(self, steps):
        return self._trainings.run(steps, *self._overrides)


def _outside_loop(run):
    return run["wall"] - run["seconds"]
