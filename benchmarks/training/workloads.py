"""The workloads: networks at the sizes that people train, and small ones. All train on cross-entropy."""

import math
from dataclasses import dataclass
from pathlib import Path

OWN_MODELS = Path(__file__).resolve().with_name("models")
SHIPPED_MODELS = Path(__file__).resolve().parents[2] / "models"
CLASSES = 10
SEPARABLE_WIDTHS = (24, 40, 56)  # as in separable.tl
RATE = 1e-7  # so low that the data is never learnt, which would fill the step with denormals

_MOST_DATA_VALUES = 5_000_000  # a peer holds one batch, so much data would count against tlflow's memory alone


@dataclass(frozen=True)
class Workload:
    model: str  # names a TL file, and the same network in each peer
    args: dict
    row: tuple[int, ...]  # the shape of one row's input, which is ids if the model has a `vocab`
    batch: int
    labels: tuple[int, ...] = ()  # the shape of one row's labels
    optimizer: str = "adamw"

    @property
    def source(self) -> Path:
        own = OWN_MODELS / f"{self.model}.tl"
        return own if own.exists() else SHIPPED_MODELS / own.name

    def data(self, rows: int):
        import numpy as np

        rng = np.random.default_rng(0)
        if vocab := self.args.get("vocab"):
            inputs = rng.integers(vocab, size=(rows, *self.row))
        else:
            inputs = rng.standard_normal((rows, *self.row), np.float32)
        classes = self.args.get("classes", vocab or CLASSES)
        return inputs, rng.integers(classes, size=(rows, *self.labels))

    def save_data(self, path: Path) -> None:
        """Whole batches, so that every step is the same."""
        import numpy as np

        wanted = max(16, 256 // self.batch)
        fitting = max(2, _MOST_DATA_VALUES // (self.batch * math.prod(self.row)))
        x, y = self.data(self.batch * min(wanted, fitting))
        np.savez(path, x=x, y=y)


def _mlp(inputs: int, hidden: int, depth: int, batch: int) -> Workload:
    return Workload("mlp", {"inputs": inputs, "hidden": hidden, "depth": depth, "outputs": CLASSES}, (inputs,), batch)


def _images(model: str, size: int, batch: int, **args: int) -> Workload:
    return Workload(model, args | {"classes": CLASSES}, (3, size, size), batch)


def _text(model: str, length: int, batch: int, **args: int) -> Workload:
    return Workload(model, args, (length,), batch, labels=(length,))


REAL_SIZE = {
    "resnet224": _images("resnet18", 224, batch=16),
    "resnet32": _images("resnet18", 32, batch=128),
    "vit": _images("vit", 224, batch=8, side=224, patch=16, width=192, heads=3, layers=6),
    "llama": _text("llama", 256, batch=4, vocab=8192, width=384, heads=6, hidden=1024, layers=6),
    "long": _text("llama", 2048, batch=1, vocab=256, width=256, heads=4, hidden=704, layers=2),
    "lstm": _text("lstm", 35, batch=20, vocab=10_000, width=650, layers=2),
    "bag": Workload("bag", {"vocab": 500_000, "width": 64, "classes": CLASSES}, (32,), 256, optimizer="sgd"),
    "mobilenet": _images("mobilenet", 224, batch=8),
    "unet": Workload("unet", {"width": 16, "depth": 3, "classes": CLASSES}, (3, 128, 128), 8, labels=(128, 128)),
    "ragged": _text("gpt", 203, batch=5, vocab=5003, context=203, width=330, heads=6, layers=4),
}

SMALL = {
    "tiny": _mlp(64, 128, 1, batch=32),
    "mlp": _mlp(784, 256, 1, batch=128),
    "wide": _mlp(1024, 2048, 2, batch=256),
    "cnn": Workload("cnn", {"classes": CLASSES}, (1, 28, 28), 64),
    "gpt": _text("gpt", 64, batch=12, vocab=65, context=64, width=128, heads=4, layers=4),
    "odd": _mlp(301, 517, 2, batch=37),
    "single": _mlp(784, 250, 2, batch=1),
    "separable": _images("separable", 30, batch=21),
    "gru": Workload("gru", {"inputs": 13, "hidden": 100, "outputs": CLASSES}, (50, 13), 20),
}

WORKLOADS = REAL_SIZE | SMALL
