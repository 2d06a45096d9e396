"""The state of a step while it is staged.

To keep another tensor from step to step, `declare` it and return an update of it. The declaration alone has it
allocated, given its first value, saved, resumed, sent to other ranks and put in an exported library.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tlflow import graph as g
from tlflow.base.dependencies import Dependencies
from tlflow.compiler import Build
from tlflow.lang.optimizer import LoadedOptimizer
from tlflow.model.configured import ConfiguredModel
from tlflow.training.specs import RuleSpec
from tlflow.training.state import StateTensor

Updates = dict[g.Node, g.Node]
"""From inputs to their values after a step."""


class StagedState:
    """A model's tensors, and all that has been declared beside them."""

    def __init__(self, model: ConfiguredModel, is_writable: bool = False) -> None:
        self.model = model
        self.is_writable = is_writable  # a caller may change any tensor between two steps
        self._declared: dict[g.Node, StateTensor] = {}
        self._inputs: dict[str, g.Node] = {}
        self._firsts: dict[str, g.Node] = {}
        self._optimizers: dict[tuple[str | None, str | None], LoadedOptimizer] = {}
        self.optimizer_sources: list[tuple[str, list[str]]] = []  # the user's files, with the key that names them

    def optimizer(self, spec: RuleSpec) -> LoadedOptimizer:
        if (spec.source, spec.struct) not in self._optimizers:
            with self.model.places.blame(f"{spec.key}.{'struct' if spec.struct else 'source'}"):
                loaded = LoadedOptimizer(Path(spec.source) if spec.source else None, spec.struct)
            self._optimizers[spec.source, spec.struct] = loaded
        optimizer = self._optimizers[spec.source, spec.struct]
        if spec.source:
            self.optimizer_sources.append((spec.key, [path.name for path in optimizer.user_files]))
        return optimizer

    def declare(self, kind: str, path: str, first: g.Node, stands_in: bool = False) -> g.Node:
        """The tensor `KIND/PATH`, which belongs to the weight at that path, as it is before the step."""
        name, owner = f"{kind}/{path}", self.model.manifest.state_name(path)
        self._firsts[name] = first
        shape, dtype = g.concrete(first.shape), first.dtype.storage.name
        return self._input(StateTensor(name, shape, dtype, owner, g.constant_value(first) == 0, stands_in))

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

    def first_values(self, names: Collection[str]) -> g.Function:
        """Starts some of the declared tensors, once the model's own have their values."""
        return g.Function({}, {name: first for name, first in self._firsts.items() if name in names})

    def build(self, function: g.Function, sizes: Mapping[str, int] | None = None, **facts: Any) -> Build:
        """A program of the model and its optimisers."""
        build = self.model.build(function, sizes, **facts)
        files = {file: digest for x in self._optimizers.values() for file, digest in x.dependencies.items()}
        return replace(build, dependencies=Dependencies(files | build.dependencies))

    def _input(self, tensor: StateTensor) -> g.Node:
        """Phases that declare one name share one tensor."""
        if tensor.name not in self._inputs:
            self._inputs[tensor.name] = g.input(tensor.name, tuple(tensor.shape), g.DType(tensor.dtype))
            self._declared[self._inputs[tensor.name]] = tensor
        return self._inputs[tensor.name]


def by_name(updates: Updates) -> dict[str, g.Node]:
    """As a function takes them."""
    named = {}
    for old, new in updates.items():
        assert isinstance(old.op, g.Input)
        named[old.op.name] = new
    return named
