"""Runs of `tlflow train`, timed from outside."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peer import RATE


def measured(command, **options):
    """The JSON that a command prints, with its seconds and its peak megabytes."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, command)], stdout=out, stderr=errors, **options)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        out.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(errors.read())
        return json.load(out) | {
            "wall": wall,
            "megabytes": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024),
        }


class Trainings:
    """A workload's config and data in a folder, with an empty compile cache."""

    def __init__(self, workload, folder, device="cpu", **args):
        self.folder = Path(folder)
        x, y = workload.data(max(16 * workload.batch, 256))
        whole = len(x) // workload.batch * workload.batch
        np.savez(self.folder / "data.npz", x=x[:whole], y=y[:whole])
        config = {
            "model": {"source": str(workload.source), "args": workload.args | args},
            "data": {"train": "data.npz"},
            "optimizer": {"name": "adamw", "lr": RATE},
            "train": {"batch_size": workload.batch},
            "device": device,
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))

    def run(self, steps, precision="f32"):
        command = ["-m", "tlflow", "train", "config.yaml", f"train.steps={steps}", f"train.precision={precision}"]
        return measured(
            [*command, "--json"], cwd=self.folder, env=os.environ | {"TLFLOW_CACHE": str(self.folder / "cache")}
        )

    def steps_for(self, seconds, precision="f32"):
        steps = 1
        while (taken := self.run(steps, precision)["seconds"]) < seconds / 8:
            steps *= 8
        return max(1, round(steps * seconds / taken))
