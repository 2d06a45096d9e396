"""Three steps on a table of which a batch looks up few rows, many of them more than once."""

import numpy as np

from tests.project import SMALL

COUNT, BATCH = 70_000, 8
_rng = np.random.default_rng(0)
IDS = _rng.choice([*range(12), *range(COUNT - 12, COUNT), *range(5, COUNT, 4096)], (3 * BATCH, 4))
TARGETS = _rng.standard_normal((3 * BATCH, 3), np.float32)

PLAIN = {"name": "sgd", "lr": 0.3}
LAZY = {"name": "adam", "lr": 0.05, "betas": [0.8, 0.9], "eps": 1e-3, "sparse": ["table"]}


def configure(project, optimizer, struct="Pairs", count=COUNT):
    np.savez("train.npz", x=IDS % count, y=TARGETS)
    model = {"source": str(SMALL.with_name("tables.tl")), "struct": struct, "args": {"count": count}}
    train = {"steps": 3, "batch_size": BATCH, "shuffle": False}
    project.configure(None, model=model, loss="mse", optimizer=optimizer, train=train)
