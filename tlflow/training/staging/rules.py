"""A TL optimiser, applied to one weight.

A rule that is elementwise fuses into the kernel that makes the gradient, and the scalar work of equal rules merges.
The same rule serves for some rows of a table.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.lang.definitions import StructValue
from tlflow.lang.optimizer import LoadedOptimizer, state_of
from tlflow.lang.source import CallContext
from tlflow.training.specs import RuleSpec
from tlflow.training.staging.rows import Rows
from tlflow.training.staging.state import StagedState, Updates


class Parameter:
    """A weight and its state, as a rule sees them: only the rows that the step changes."""

    def __init__(self, state: StagedState, path: str, rows: Rows) -> None:
        self.state, self.path, self._rows = state, path, rows
        self._tables: dict[g.Node, g.Node] = {}
        self.table = state.model.tensors[path]
        self.weight = self._read(self.table)

    def declare(self, kind: str, first: g.Node) -> g.Node:
        tensor = self.state.declare(kind, self.path, first)
        return self._read(tensor) if tensor.shape[:1] == self.table.shape[:1] else tensor

    def written(self, updates: Updates) -> Updates:
        """From updates of those rows to updates of the whole tensors."""
        rows = {self._tables[old]: new for old, new in updates.items() if old in self._tables}
        others = {old: new for old, new in updates.items() if old not in self._tables}
        return {table: self._rows.write(table, new) for table, new in rows.items()} | others

    def _read(self, table: g.Node) -> g.Node:
        values = self._rows.read(table)
        self._tables[values] = table
        return values


@dataclass(frozen=True)
class Rule:
    spec: RuleSpec
    optimizer: LoadedOptimizer
    arguments: Mapping[str, Any]
    rate: g.Node
    prefix: str  # of the names of its state

    def updates(self, parameter: Parameter, gradient: g.Node, is_sparse: bool, context: CallContext) -> Updates:
        weight = parameter.weight
        if not weight.dtype.is_half:
            moved, own = self._moved(parameter, weight, gradient, is_sparse, context)
            return parameter.written({weight: moved} | own)
        # A step is often below the spacing of 16-bit numbers, so an f32 copy moves, and the weight is that, rounded.
        master = start = parameter.declare("master", widened(parameter.table))
        if parameter.state.is_writable:  # a weight that was written without its copy wins over it
            start = g.select(g.equal(g.cast(master, weight.dtype), weight), master, widened(weight))
        moved, own = self._moved(parameter, start, gradient, is_sparse, context)
        return parameter.written({weight: g.cast(moved, weight.dtype), **own, master: moved})

    def _moved(
        self, parameter: Parameter, weight: g.Node, gradient: g.Node, is_sparse: bool, context: CallContext
    ) -> tuple[g.Node, Updates]:
        """To an optimiser, a complex weight is two real ones."""
        optimizer, key, arguments = self.optimizer, f"{self.spec.key}.args", dict(self.arguments)
        if is_sparse and "sparse" in optimizer.parameters:
            arguments["sparse"] = True
        place, first_context = parameter.state.model.places.of(key), replace(context, step=0)
        if is_sparse:
            self._require_separate_rows(parameter, lambda x: optimizer.new(x, arguments, first_context, key, place))
        instances = [optimizer.new(x, arguments, first_context, key, place) for x in _parts(widened(parameter.table))]
        firsts = _joined([state_of(instance) for instance in instances])
        state = {field: parameter.declare(self._kind(field), first) for field, first in firsts.items()}
        weights, gradients, results = _parts(weight), _parts(g.cast(gradient, weight.dtype)), []
        for k, instance in enumerate(instances):
            own = {field: _parts(x)[k] for field, x in state.items()}
            results.append(optimizer.update(instance, own, weights[k], gradients[k], self.rate, context))
        moved, new = zip(*results)
        return _whole(*moved), {state[field]: x for field, x in _joined(new).items()}

    def _require_separate_rows(self, parameter: Parameter, new: Callable[[g.Node], StructValue]) -> None:
        """Which other rows a rule sees depends on how the step is divided, so it may not combine them.

        It is staged on a table whose number of rows differs from its other sizes, and no operation may lose that axis.
        """
        count, *others = g.concrete(parameter.table.shape)
        rows = count if count not in (1, *others) else max(count, *others, 1) + 1
        with g.staging():
            dtype = widened(parameter.table).dtype.real
            weight, gradient = (g.input(name, (rows, *others), dtype) for name in ("weight", "gradient"))
            instance = new(weight)
            state = {field: g.input(field, x.shape, x.dtype) for field, x in state_of(instance).items()}
            context = CallContext(True, step=g.input("step", (), g.DType.i64))
            moved, state = self.optimizer.update(instance, state, weight, gradient, self.rate, context)
        for node in g.topological([moved, *state.values()]):
            loses_rows = rows not in node.shape and any(rows in x.shape for x in node.inputs)
            if loses_rows and not isinstance(node.op, g.Loop):
                message = (
                    f"`{self.optimizer.name}` combines the rows of `{parameter.path}`, so that table cannot be sparse"
                )
                notes = ["take it out of `sparse`, or give it a group with an optimiser that treats each row by itself"]
                raise TlflowError(message, parameter.state.model.places.of(self.spec.key), notes)

    def _kind(self, field: str) -> str:
        """A user's field may be called `average` or `weight`, so its struct's name goes first."""
        return self.prefix + (f"{self.optimizer.name}.{field}" if self.spec.source else field.rpartition(".")[2])


def widened(x: g.Node) -> g.Node:
    return g.cast(x, g.DType.f32) if x.dtype.is_half else x


def _parts(x: g.Node) -> list[g.Node]:
    return [g.real(x), g.imaginary(x)] if x.dtype.is_complex else [x]


def _whole(first: g.Node, second: g.Node | None = None) -> g.Node:
    return first if second is None else g.from_parts(first, second)


def _joined(parts: Sequence[Mapping[str, g.Node]]) -> dict[str, g.Node]:
    return {field: _whole(*(part[field] for part in parts)) for field in parts[0]}
