"""The search for an access that lies outside its buffer.

Most offsets are proven to be inside by the algebra of sizes. It is incomplete, above all under guards, so the rest are
evaluated at many points of their nest, with every edge among them. A fault is reported only with a point that shows it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tlflow import graph as g
from tlflow.graph import Dim, Size
from tlflow.graph.sizes import Atom, terms
from tlflow.schedule.nest import REMEMBERED_NESTS, Load, Nest

Integers = NDArray[np.int64]

_POINTS = 2048
_LARGEST_SIZE = 70  # tried for a run-time size, beyond its least value


@lru_cache(REMEMBERED_NESTS)
def stray_access(nest: Nest, counts: tuple[Dim, ...], assumed: tuple[Dim, ...]) -> str | None:
    """A description of one, if any is found. `counts` has each slot's elements, and nothing `assumed` is negative."""
    exists = [a.extent - 1 for a in nest.axes + nest.inner]
    for slot, offset, guards in _accesses(nest):
        if g.is_nonnegative(offset) and g.is_nonnegative(counts[slot] - 1 - offset):
            continue
        points = _Points()
        is_reached = points.where_nonnegative([*assumed, *exists, *guards])
        is_inside = points.where_nonnegative([offset, counts[slot] - 1 - offset])
        for stray in np.flatnonzero(is_reached & ~is_inside & points.are_valid):
            return f"@{slot}[{offset}] is outside its {counts[slot]} elements, with {points.describe(int(stray))}"
    return None


def _accesses(nest: Nest) -> Iterator[tuple[int, Dim, Sequence[Dim]]]:
    for value in nest.body:
        if isinstance(value, Load):
            yield value.slot, value.sizes[0], value.sizes[1:]
    for store in nest.stores:
        yield store.slot, store.offset, ()


class _Points:
    """Many values for each variable, drawn when it is first met."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._values: dict[Atom, Integers] = {}
        # Half the points give all run-time sizes one value, which satisfies most requirements between them.
        self._common_size = self._random.integers(_LARGEST_SIZE, size=_POINTS)
        self._takes_common_size = self._random.random(_POINTS) < 0.5
        self.are_valid = np.ones(_POINTS, bool)

    def where_nonnegative(self, sizes: Sequence[Dim]) -> NDArray[np.bool_]:
        holds = np.ones(_POINTS, bool)
        for size in sizes:
            holds &= self._evaluate(size) >= 0
        return holds

    def describe(self, point: int) -> str:
        return ", ".join(f"{atom.text} = {values[point]}" for atom, values in self._values.items())

    def _evaluate(self, size: Dim) -> Integers:
        total = np.zeros(_POINTS, np.int64)
        for monomial, factor in terms(size):
            total += reduce(np.multiply, map(self._atom, monomial), np.full(_POINTS, factor))
        return total

    def _atom(self, atom: Atom) -> Any:
        if atom.kind == "variable":
            if atom not in self._values:
                self._values[atom] = self._draw(atom)
            return self._values[atom]
        operands = [self._evaluate(x) for x in atom.operands]
        if atom.kind == "floor":
            self.are_valid &= operands[1] != 0
            return operands[0] // np.where(operands[1] == 0, 1, operands[1])
        return reduce(np.minimum if atom.kind == "min" else np.maximum, operands)

    def _draw(self, variable: Atom) -> Integers:
        low, *limit = (self._evaluate(x) for x in variable.operands)
        if not limit:
            own = low + self._random.integers(_LARGEST_SIZE, size=_POINTS)
            return np.where(self._takes_common_size, np.maximum(low, self._common_size), own)
        [high] = limit
        self.are_valid &= low <= high
        high = np.clip(high, low, low + (1 << 20)) if _is_open(variable.size) else np.maximum(low, high)
        anywhere = self._random.integers(low, high, endpoint=True)
        return np.choose(self._random.integers(3, size=_POINTS), [low, high, anywhere])


def _is_open(variable: Size) -> bool:
    """Whether its upper bound is too large to try, since products of such values would overflow."""
    return (1 << 31) <= variable.bounds[1] < float("inf")
