"""Saved results: a JSON object with one row for each workload.

A row has the `conditions` under which it was timed, and the `figures` of each program. It is only ever replaced
whole, so every ratio compares programs of one run.
"""

import json
from pathlib import Path

from workloads import WORKLOADS

PUBLISHED = Path(__file__).with_name("results.json")

PEERS = ("torch", "torch-compile", "jax")
TITLES = {
    "tlflow": "tlflow",
    "torch": "PyTorch",
    "torch-compile": "torch.compile",
    "jax": "JAX",
    "tlflow-bf16": "tlflow bf16",
    "torch-bf16": "PyTorch bf16",
    "torch-compile-bf16": "torch.compile bf16",
}


def load(path):
    """The rows, in the order of the workloads."""
    rows = json.loads(path.read_text())
    return {name: rows[name] for name in WORKLOADS if name in rows}


def save_row(path, name, row):
    rows = load(path) if path.exists() else {}
    path.write_text(json.dumps(rows | {name: row}, indent=1) + "\n")


def best_of_peers(row, figure):
    """The least value of a figure among the f32 peers."""
    return min(figures[figure] for program, figures in row["figures"].items() if program in PEERS)


def speed_up(row, program="tlflow"):
    return best_of_peers(row, "step_seconds") / row["figures"][program]["step_seconds"]


def programs_in(rows):
    return [program for program in TITLES if any(program in row["figures"] for row in rows.values())]
