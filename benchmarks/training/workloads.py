"""The workloads: five common ones, and four with awkward sizes. All train with AdamW on cross-entropy."""

from dataclasses import dataclass
from pathlib import Path

MODELS = Path(__file__).resolve().parents[2] / "models"
CLASSES = 10
SEPARABLE_WIDTHS = (24, 40, 56)  # as in separable.tl


@dataclass(frozen=True)
class Workload:
    model: str  # names a TL file, and the same network in each peer
    args: dict
    row: tuple[int, ...]
    batch: int

    @property
    def source(self) -> Path:
        own = Path(__file__).with_name(f"{self.model}.tl")
        return own if own.exists() else MODELS / own.name

    def data(self, rows: int):
        import numpy as np

        rng = np.random.default_rng(0)
        if "vocab" in self.args:
            return tuple(rng.integers(self.args["vocab"], size=(2, rows, *self.row)))
        return rng.standard_normal((rows, *self.row), np.float32), rng.integers(CLASSES, size=rows)


def _mlp(inputs: int, hidden: int, depth: int, batch: int) -> Workload:
    return Workload("mlp", {"inputs": inputs, "hidden": hidden, "depth": depth, "outputs": CLASSES}, (inputs,), batch)


WORKLOADS = {
    "tiny": _mlp(64, 128, 1, batch=32),
    "mlp": _mlp(784, 256, 1, batch=128),
    "wide": _mlp(1024, 2048, 2, batch=256),
    "cnn": Workload("cnn", {"classes": CLASSES}, (1, 28, 28), 64),
    "gpt": Workload("gpt", {"vocab": 65, "context": 64, "width": 128, "heads": 4, "layers": 4}, (64,), 12),
    "odd": _mlp(301, 517, 2, batch=37),
    "single": _mlp(784, 250, 2, batch=1),
    "separable": Workload("separable", {"classes": CLASSES}, (3, 30, 30), 21),
    "gru": Workload("gru", {"inputs": 13, "hidden": 100, "outputs": CLASSES}, (50, 13), 20),
}
