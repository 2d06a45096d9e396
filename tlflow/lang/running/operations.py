"""A tensor operation on operands of known types. Its graph is built once, however often a program uses it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tlflow import graph as g
from tlflow.lang.evaluation.tensor_calls import is_tracked, within_limits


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


kind_of = functools.cache(Kind)


class Operation:
    def __init__(self, operands: Sequence[Any], results: Sequence[g.Node], checks: Sequence[g.Node] = ()) -> None:
        for result in results:
            within_limits(result.shape)
        self.operands, self.results, self.checks = operands, results, checks
        self.kinds = [kind_of(g.concrete(result.shape), result.dtype) for result in results]
        self.is_tuple = False
        self.is_identity = len(results) == 1 and not checks and any(x is results[0] for x in operands[:1])
        self._tracked: dict[tuple[bool, ...], list[int]] = {}
        self._pullbacks: dict[tuple[tuple[bool, ...], ...], tuple[Operation, list[int]]] = {}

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

    def tracked_results(self, tracked: tuple[bool, ...]) -> list[int]:
        """The positions of the results that are tracked, if these operands are."""
        if tracked not in self._tracked:
            operands = {operand for operand, flag in zip(self.operands, tracked) if flag}
            self._tracked[tracked] = [at for at, result in enumerate(self.results) if is_tracked(result, operands)]
        return self._tracked[tracked]

    def pullback(self, seeded: tuple[bool, ...], wanted: tuple[bool, ...]) -> tuple[Operation, list[int]]:
        """The operation from the operands and some results' gradients to operands' gradients, and those operands.

        What it needs of the forward pass it builds again; the compiler merges the two where they run together.
        """
        if (seeded, wanted) not in self._pullbacks:
            results = [result for result, has_seed in zip(self.results, seeded) if has_seed]
            positions = [at for at, is_wanted in enumerate(wanted) if is_wanted]
            with g.staging():
                seeds = [g.input(f"seed{at}", result.shape, result.dtype) for at, result in enumerate(results)]
                found = g.gradients(results, seeds, [self.operands[at] for at in positions])
            gradients = {at: gradient for at, gradient in zip(positions, found) if gradient is not None}
            self._pullbacks[seeded, wanted] = Operation([*self.operands, *seeds], [*gradients.values()]), [*gradients]
        return self._pullbacks[seeded, wanted]
