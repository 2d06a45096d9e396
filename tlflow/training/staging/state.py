"""The state of a step while it is staged.

To keep another tensor from step to step, `declare` it and return an update of it. The declaration alone has it
allocated, given its first value, saved, resumed, sent to other ranks and put in an exported library.
"""

from __future__ import annotations

from tlflow import graph as g
from tlflow.model.configured import ConfiguredModel
from tlflow.training.state import FirstValue, StateTensor

Updates = dict[g.Node, g.Node]
"""From inputs to their values after a step."""


class StagedState:
    """A model's tensors, and all that has been declared beside them."""

    def __init__(self, model: ConfiguredModel, is_writable: bool = False) -> None:
        self.model = model
        self.is_writable = is_writable  # a caller may change any tensor between two steps
        self._declared: dict[g.Node, StateTensor] = {}

    def declare(self, kind: str, path: str, like: g.Node, first: FirstValue = 0.0, stands_in: bool = False) -> g.Node:
        """The tensor `KIND/PATH`, which belongs to the weight at that path, as it is before the step."""
        owner = self.model.manifest.state_name(path)
        shape, dtype = g.concrete(like.shape), like.dtype.storage.name
        return self._input(StateTensor(f"{kind}/{path}", shape, dtype, owner, first, stands_in))

    def declare_sum(self, name: str, path: str | None = None) -> g.Node:
        """A sum of one number, or of tensors like the weight at a path. All have one precision, to lie in one block."""
        model = self.model
        if path is None:
            return self._input(StateTensor(name, (), model.precision.storage.name, None, is_sum=True))
        weight, owner = model.tensors[path], model.manifest.state_name(path)
        dtype = model.precision.complex if weight.dtype.is_complex else model.precision
        return self._input(StateTensor(name, g.concrete(weight.shape), dtype.storage.name, owner, is_sum=True))

    def declare_row_sums(self, name: str, path: str) -> g.Node:
        """A sum for each row of the weight at a path."""
        model = self.model
        shape, owner = g.concrete(model.tensors[path].shape[:1]), model.manifest.state_name(path)
        return self._input(StateTensor(name, shape, model.precision.storage.name, owner, is_sum=True))

    def declared_in(self, updates: Updates) -> list[StateTensor]:
        """In the order of the updates, which is also their order in an exported library's state."""
        return [self._declared[node] for node in updates if node in self._declared]

    def _input(self, tensor: StateTensor) -> g.Node:
        node = g.input(tensor.name, tuple(tensor.shape), g.DType(tensor.dtype))
        self._declared[node] = tensor
        return node


def by_name(updates: Updates) -> dict[str, g.Node]:
    """As a function takes them."""
    named = {}
    for old, new in updates.items():
        assert isinstance(old.op, g.Input)
        named[old.op.name] = new
    return named
