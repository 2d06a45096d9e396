"""TL structs as graphs, for tests that hold them to a reference."""

from pathlib import Path

import numpy as np

from tlflow import graph as g
from tlflow.graph.oracle import interpret
from tlflow.lang.model import load_model
from tlflow.lang.source import CallContext

MODELS = Path(__file__).parents[2] / "models"


class Model:
    def __init__(self, path, struct=None, **arguments):
        with g.staging():
            self.model = load_model(path, struct, arguments, None)
        self.tensors = {name: g.input(name, x.shape, x.dtype) for name, x in self.model.tensors.items()}
        self.parameters = [name for name, x in self.model.tensors.items() if x.trainable]

    def initial(self):
        initial = g.Function({name: x.initial for name, x in self.model.tensors.items()})
        return interpret(initial, dict.fromkeys(initial.inputs, 0))

    def staged(self, method, arguments, training=True):
        step = CallContext(training=training, seed=0, step=0, first_row=0)
        return self.model.stage(method, arguments, self.tensors, context=step)

    def function(self, arrays, method="forward", training=True, symbolic=(), differentiated=True):
        """Gives `output`, `d NAME` for each parameter and float argument, and `new NAME` for each changed buffer.

        The gradients are weighted by the input `seed`. The `symbolic` axes of the arguments are run-time sizes.
        """
        with g.staging() as stage:
            arguments = {name: _argument(name, np.asarray(x), symbolic) for name, x in arrays.items()}
            staged = self.staged(method, arguments, training)
            outputs = {"output": staged.output} | {f"new {name}": x for name, x in staged.updates.items()}
            if differentiated:
                leaves = {name: self.tensors[name] for name in self.parameters} | arguments
                seed = g.input("seed", staged.output.shape, staged.output.dtype)
                found = g.gradients([staged.output], [seed], list(leaves.values()))
                outputs |= {f"d {name}": x for name, x in zip(leaves, found) if x is not None}
        return g.Function(outputs, {}, stage.checks, stage.requirements)


def _argument(name, array, symbolic):
    shape = [g.variable(f"N{axis}", 1, 1000) if axis in symbolic else n for axis, n in enumerate(array.shape)]
    return g.input(name, shape, g.DType(array.dtype.name))


def holding(folder, made, body="self.layer.forward(x)"):
    """A model whose one field, `layer`, is made by that TL expression."""
    (folder / "held.tl").write_text(f"""
        use nn::*;
        struct Held {{ layer: {made.partition("::")[0]} }}
        impl Held {{
            fn new() -> Held {{ Held({made}) }}
            fn forward(self, x: Tensor) -> Tensor {{ {body} }}
        }}
    """)
    return Model(folder / "held.tl")
