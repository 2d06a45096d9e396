"""Rough prices in cycles, which only have to rank the ways to run one nest."""

from __future__ import annotations

from collections.abc import Iterable

from tlflow.graph import Dim
from tlflow.schedule.nest import Apply, Axis, Fold, Guarded, Index, Nest, Value, estimate
from tlflow.schedule.target import Target

GATHERED_ELEMENT = 2.0


def body_cycles(values: Iterable[Value]) -> float:
    """Of the arithmetic on one vector."""
    costs = (
        getattr(x.op, "cost", 1) if isinstance(x, Apply) else isinstance(x, Fold | Guarded | Index) for x in values
    )
    return sum(costs) / 2


def access_cycles(nest: Nest, offset: Dim, target: Target) -> float:
    """Of loading one vector."""
    if nest.along is None or nest.slope(offset, nest.along.variable) in (0, 1):
        return 0.5
    return GATHERED_ELEMENT * min(target.lanes, nest.lanes)


def vectors(axes: Iterable[Axis], along: Axis | None, target: Target) -> int:
    """How many vectors cover the axes."""
    count = 1
    for a in axes:
        count *= -(-estimate(a.extent) // target.lanes) if a == along else estimate(a.extent)
    return count
