"""An exported function, as the graphs, the library's code and its header all know it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tlflow import graph as g
from tlflow.export.library import c_text
from tlflow.model import names
from tlflow.model.configured import batch_size
from tlflow.model.inputs import OpenSize, RawInputs, narrowed
from tlflow.model.method import ModelMethod
from tlflow.model.signature import Meaning, ModelInput

LEARNING_RATE = "learning_rate"
MOST_ROWS = 1 << 20
BATCH = OpenSize("batch", batch_size(MOST_ROWS), 1, MOST_ROWS, 1)

_INPUTS = {
    "columns": "the input columns, in the data's own units",
    "pixels": "pixels from 0 to 255",
    "ids": "ids",
    "words": "the ids of texts, from the function above whose name ends in `_from`",
    "numbers": "as in the training data",
    "declared": "as the method takes it, with no scaling",
}
_OUTPUTS = {
    "classes": "a logit for each class; the largest is the prediction",
    "binary": "logits; one above 0 predicts 1, or the second class",
    "targets": "the predictions, in the data's own units",
    "quantiles": "rising quantiles of each target, in the data's own units",
    "labels": "what it returns",
    "plain": "what it returns",
}


class ArrayArgument(NamedTuple):
    name: str  # a C identifier
    shape: g.Shape
    dtype: g.DType
    about: str
    is_output: bool = False
    meaning: Meaning = "plain"
    holds: tuple[tuple[str, int], ...] = ()  # the graphs' tensors that lie in it, with their first bytes, if not `key`

    @property
    def key(self) -> str:
        """Its name in the graphs."""
        return self.name if self.is_output else names.DATA + self.name


@dataclass(frozen=True)
class Routine:
    """Any input of its graphs that is not an argument is a tensor of the library's `Image`."""

    name: str
    sizes: list[OpenSize]  # the batch first
    arguments: list[ArrayArgument]
    passes: list[g.Function]  # each runs only if those before it have succeeded
    trains: bool = False  # it changes a state, and takes a learning rate
    cautions: Sequence[str] = ()

    @classmethod
    def of(cls, name: str, inputs: RawInputs, outputs: Sequence[ArrayArgument], passes: list[g.Function]) -> Routine:
        arguments = [
            ArrayArgument(x.name, inputs.nodes[x.name].shape, g.DType(x.dtype), _about(x)) for x in inputs.described
        ]
        return cls(name, [narrowed(BATCH, passes[-1]), *inputs.sizes.values()], [*arguments, *outputs], passes)

    @property
    def shapes(self) -> list[str]:
        """Each argument's shape, in the sizes' public names. That of a scalar is empty."""
        renamed: dict[g.Size, g.Dim] = {x.size: g.variable(x.name) for x in self.sizes}
        shapes = ([g.substitute(size, renamed) for size in x.shape] for x in self.arguments)
        return [g.format_shape(shape) if shape else "" for shape in shapes]


def method_routine(method: ModelMethod, tensors: Mapping[str, g.Node] | None = None) -> Routine:
    own_names = input_names(method.inputs)
    signature, function, inputs, _ = method.on_raw_inputs(BATCH.size, 0, own_names, tensors, any_length=True)
    fields = _prefixed("out", [*function.outputs]) if signature.returns == "struct" else {}
    nodes = {fields.get(name, name): _without_complex(x) for name, x in function.outputs.items()}
    outputs = [
        ArrayArgument(name, x.shape, x.dtype, _OUTPUTS[output.meaning], True, output.meaning)
        for (name, x), output in zip(nodes.items(), signature.outputs)
    ]
    routine = Routine.of(signature.method, inputs, outputs, [replace(function, outputs=nodes)])
    return replace(routine, cautions=signature.cautions)


def input_names(names: list[str]) -> dict[str, str]:
    return {names[0]: "x"} if len(names) == 1 else _prefixed("in", names)


def _prefixed(prefix: str, names: list[str]) -> dict[str, str]:
    """A prefix keeps users' names apart from C's keywords and macros."""
    is_usable = all(map(c_text.IDENTIFIER.fullmatch, names)) and len({name.upper() for name in names}) == len(names)
    return {name: f"{prefix}_{name if is_usable else position}" for position, name in enumerate(names)}


def _about(x: ModelInput) -> str:
    if x.name == "y":  # a training step's target; a method's inputs never go by this name
        return "the targets, in the data's own units" if x.dtype == "float32" else "each label's class number"
    if x.name == "weight":
        return "each row's weight, in the data's own units"
    has_channels = x.encoding == "pixels" and len(x.shape) == 4
    return _INPUTS[x.encoding] + (", channels first" if has_channels else "")


def _without_complex(x: g.Node) -> g.Node:
    """A complex number crosses the interface as its two parts, on a last axis."""
    if not x.dtype.is_complex:
        return x
    return g.concat([g.reshape(part, (*x.shape, 1)) for part in (g.real(x), g.imaginary(x))], x.rank)
