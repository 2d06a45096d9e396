"""A tensor operation on operands of known types. Its graph is built once, however often a program uses it."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any

from tlflow import graph as g
from tlflow.lang.semantics.tensors import is_tracked, within_limits

_MOST_PATTERNS = 64  # of which operands have histories; a long `cat` could see a new one at every call


@dataclass(frozen=True, eq=False)
class Kind:
    """The type of an operand. There is one object for each, so that keys hash quickly."""

    shape: tuple[int, ...]
    dtype: g.DType
    highest: int | None = None  # of an offset: a size from 0 up to this, which compiled code takes as an argument

    @functools.cached_property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.bytes

    def placeholder(self, name: str) -> g.Node | g.Size:
        return g.input(name, self.shape, self.dtype) if self.highest is None else g.variable(name, 0, self.highest)


_kinds: weakref.WeakValueDictionary[tuple[Any, ...], Kind] = weakref.WeakValueDictionary()


def kind_of(shape: tuple[int, ...], dtype: g.DType, highest: int | None = None) -> Kind:
    key = shape, dtype, highest
    return _kinds.get(key) or _kinds.setdefault(key, Kind(*key))


class Operation:
    def __init__(self, operands: Sequence[Any], results: Sequence[g.Node], checks: Sequence[g.Node] = ()) -> None:
        for result in results:
            within_limits(result.shape)
        self.operands, self.results, self.checks = operands, results, checks
        self.kinds = [kind_of(g.concrete(result.shape), result.dtype) for result in results]
        self.result_count, self.is_tuple = len(results), False
        self.is_identity = len(results) == 1 and not checks and any(x is results[0] for x in operands[:1])
        self._tracked: dict[tuple[type, ...], list[int]] = {}

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: Sequence[Any]) -> Operation:
        """Each `Kind` among the arguments, alone or in a list, is an operand."""
        operands: list[Any] = []

        def filled(argument: Any) -> Any:
            if isinstance(argument, Kind):
                operands.append(argument.placeholder(f"own{len(operands)}"))
                return operands[-1]
            return [*map(filled, argument)] if type(argument) is list else argument

        with g.staging() as stage:
            result = function(*map(filled, arguments))
        operation = cls(operands, [result] if isinstance(result, g.Node) else result, stage.checks)
        operation.is_tuple = not isinstance(result, g.Node)
        return operation

    def built_on(self, operands: Sequence[Any]) -> tuple[list[g.Node], list[g.Node]]:
        """The results and the checks, for these nodes and offsets."""
        pairs = [*zip(self.operands, operands)]
        nodes = {own: given for own, given in pairs if isinstance(own, g.Node)}
        sizes = {own: given for own, given in pairs if isinstance(own, g.Size)}
        built = g.replay([*self.results, *self.checks], nodes, sizes)
        return built[: len(self.results)], built[len(self.results) :]

    def results_on(self, operands: Sequence[Any]) -> list[g.Node]:
        return self.built_on(operands)[0]

    def tracked_results(self, histories: tuple[type, ...]) -> list[int]:
        """The positions of the results that have a history, given the class of each operand's."""
        if (found := self._tracked.get(histories)) is None:
            operands = {operand for operand, cls in zip(self.operands, histories) if cls is not NoneType}
            found = [at for at, result in enumerate(self.results) if is_tracked(result, operands)]
            if len(self._tracked) < _MOST_PATTERNS:
                self._tracked[histories] = found
        return found
