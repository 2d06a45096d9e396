"""What the tests of the shipped models share."""

import gzip
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.project import ROOT
from tlflow import graph as g
from tlflow.infer.trained import TrainedModel
from tlflow.model.spec import ModelSpec
from tlflow.runs.folder import RunFolder

CONFIGS = ROOT / "configs"


def trained(run):
    return TrainedModel(RunFolder.open(Path(run)))


@dataclass(frozen=True)
class _ForwardSpec:
    model: ModelSpec
    shape: tuple[int, ...]
    dtype: str

    def build(self):
        model = self.model.configured
        with g.staging() as stage:
            output = model.forward(
                {"x": g.input("x", self.shape, g.DType(self.dtype))}, model.evaluation_context()
            ).output
        return model.build(g.Function({"output": output}, {}, stage.checks, stage.requirements))


def forward(model, x):
    """What a trained model's `forward` returns for one batch."""
    program = model.factory.compile(_ForwardSpec(model.factory.model, x.shape, x.dtype.name))
    return program(model.arrays | {"x": x}, program.useful_threads)["output"]


def digits():
    """The shipped digits, as `u8` images of 8 by 8 and their labels."""
    table = np.loadtxt(CONFIGS / "digits.csv", np.uint8, delimiter=",", skiprows=1)
    return table[:, :64].reshape(-1, 8, 8) * 15, table[:, 64]


def write_idx(path, array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    Path(path).write_bytes(gzip.compress(header + array.tobytes(), 1))


def write_digit_folder(folder, count, labels=range(10)):
    from PIL import Image

    images, all_labels = digits()
    for row in np.flatnonzero(np.isin(all_labels, labels))[:count]:
        path = Path(folder, str(all_labels[row]), f"{row}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[row]).save(path)
