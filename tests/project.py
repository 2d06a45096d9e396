"""A folder in which tests use tlflow as a person would. Models have fixed paths, so tests share compiled programs."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from tlflow.cli import main

ROOT = Path(__file__).parents[1]
SMALL = Path(__file__).parent / "training/models/small.tl"


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Project:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return Result(exit.value.code or 0, *self._capsys.readouterr())

    def ok(self, *arguments):
        result = self(*arguments)
        assert result.code == 0, result.err
        return result

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json").out)

    def refusal(self, *arguments):
        result = self(*arguments)
        assert result.code == 1, result.err
        return result.err.partition("error: ")[2]

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "tlflow", *map(str, arguments)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    def train(self, *arguments):
        return self.json("train", "c.yaml", *arguments)

    def configure(self, struct, args=None, **sections):
        model = {"source": str(SMALL), "struct": struct, "args": args or {}}
        Path("c.yaml").write_text(yaml.safe_dump({"model": model, "data": {"train": "train.npz"}, **sections}))

    def lin(self, y, val=None):
        """LIN: one weight from 0, every x is 1, mean squared error, SGD at 0.1, no shuffling, one epoch."""
        for name, targets in {"train": y, "val": val}.items():
            if targets is not None:
                targets = np.array(targets, np.float32).reshape(len(targets), -1)
                np.savez(f"{name}.npz", x=np.ones_like(targets), y=targets)
        data = {"train": "train.npz", "val": "val.npz" if val else None}
        train = {"epochs": 1, "shuffle": False, "batch_size": 2}
        self.configure("Lin", data=data, loss="mse", optimizer={"name": "sgd", "lr": 0.1}, train=train)

    def cls(self):
        """CLS: 103 rows of CSV, an MLP with dropout, AdamW, a cosine schedule, 3 epochs of 13 shuffled batches."""
        rng = np.random.default_rng(0)
        for name, count in {"train": 103, "val": 21}.items():
            x = rng.standard_normal((count, 3)).round(3)
            rows = [f"{a},{b},{c},{'abc'[int(np.argmax([a, b, c]))]}" for a, b, c in x]
            Path(f"{name}.csv").write_text("\n".join(["u,v,w,label", *rows]))
        args = {"inputs": "$features", "hidden": 8, "outputs": "$classes", "dropout": 0.25}
        self.configure(
            None,
            model={"source": str(ROOT / "models/mlp.tl"), "args": args},
            data={"train": "train.csv", "val": "val.csv", "target": "label"},
            optimizer={"name": "adamw", "lr": 0.01},
            schedule={"name": "cosine"},
            train={"epochs": 3, "batch_size": 8, "log_every": 1},
        )

    def normed(self):
        rng = np.random.default_rng(0)
        np.savez("train.npz", x=rng.standard_normal((16, 4), np.float32), y=np.arange(16) % 3)
        self.configure("Normed", optimizer={"lr": 0.01, "weight_decay": 0.1}, train={"steps": 4, "batch_size": 8})

    def weights(self, *arguments):
        self.ok("export", *arguments, "--format", "safetensors", "-o", "exported.safetensors")
        return load_file("exported.safetensors")

    def w(self, *arguments):
        return self.weights(*arguments)["w"].item()

    def log(self, run="runs/c"):
        return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]

    def checkpoints(self, run="runs/c"):
        return sorted(Path(run, "checkpoints").glob("step-*.safetensors"))

    def state(self, run="runs/c"):
        """The bytes of every tensor in the last checkpoint."""
        tensors = load_file(self.checkpoints(run)[-1])
        return {name: tensor.tobytes() for name, tensor in tensors.items() if name != "checksum"}


def wait_for(condition, process):
    deadline = time.monotonic() + 60
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # no test here cuts the power
    return Project(tmp_path, capsys)
