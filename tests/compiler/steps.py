"""The shipped models' training steps, as `tlflow train` stages them, for the tests of structure."""

from functools import cache

import numpy as np

from tests.project import ROOT
from tlflow.compiler import Options, plan_function
from tlflow.config import Config, ModelConfig, OptimizerConfig, TrainConfig
from tlflow.data import AugmentConfig, DataConfig, ImageConfig, Split
from tlflow.data.arrays import Arrays, Field
from tlflow.training.factory import ProgramFactory
from tlflow.training.step_specs import StepSpec


class Training:
    """A model of `models/` with cross-entropy and by default AdamW, on one batch of random rows."""

    def __init__(self, source, args, x, y, **optimizer):
        self.rows = len(x)
        self.config = Config(
            ModelConfig(str(ROOT / "models" / source), args=args),
            DataConfig("unread"),
            optimizer=OptimizerConfig(**optimizer),
            train=TrainConfig(batch_size=self.rows),
        )
        preprocessing = Arrays(
            task="classes",
            inputs={"x": Field("floats" if x.dtype.kind == "f" else "ids", list(x.shape[1:]))},
            target=Field("ids", list(y.shape[1:])),
            vocab=0,
            image=ImageConfig(),
            augment=AugmentConfig(),
        )
        self.split = Split(preprocessing, {"x.x": x, "y": y}, self.rows, "random rows", "")
        self.graph = ProgramFactory(self.config, preprocessing).step(self.split)

    def plan(self, options=None, any_batch=False):
        build = StepSpec(self.graph, None if any_batch else self.rows).build()
        return plan_function(build.function, options or Options(), build.sizes)


def _labelled(*shape):
    rng = np.random.default_rng(0)
    return rng.standard_normal(shape, np.float32), rng.integers(10, size=shape[0], dtype=np.int32)


def mlp(batch, inputs, hidden, depth=1, **optimizer):
    args = {"inputs": inputs, "hidden": hidden, "outputs": 10, "depth": depth}
    return Training("mlp.tl", args, *_labelled(batch, inputs), **optimizer)


def cnn(batch, size=28, width=32, **optimizer):
    args = {"classes": 10, "size": size, "width": width}
    return Training("cnn.tl", args, *_labelled(batch, 1, size, size), **optimizer)


def gpt(batch, layers, context=64, width=128, **optimizer):
    args = {"vocab": 65, "context": context, "width": width, "heads": 4, "layers": layers}
    x, y = np.random.default_rng(0).integers(65, size=(2, batch, context), dtype=np.int32)
    return Training("gpt.tl", args, x, y, **optimizer)


REFERENCE_STEPS = {
    "tiny": mlp(32, 64, 128),
    "mlp": mlp(128, 784, 256),
    "wide": mlp(256, 1024, 2048, depth=2),
    "cnn": cnn(64),
    "gpt": gpt(12, 4),
}


@cache
def planned(name, target="avx512"):
    return REFERENCE_STEPS[name].plan(Options(target))
