"""Rough prices in cycles, which only have to rank the ways to run one nest."""

from __future__ import annotations

from collections.abc import Iterable

from tlflow import graph as g
from tlflow.graph import Dim
from tlflow.schedule.nest import Apply, Axis, Fold, Guarded, Index, Load, Nest, Value, estimate, looked_up
from tlflow.schedule.target import Target

_STRIDED_ELEMENT = 1.5
_GATHERED_ELEMENT = 3.0
_OFTEN = 32


def body_cycles(values: Iterable[Value]) -> float:
    """Of the arithmetic on one vector."""
    costs = (
        getattr(x.op, "cost", 1) if isinstance(x, Apply) else isinstance(x, Fold | Guarded | Index) for x in values
    )
    return sum(costs) / 2


def access_cycles(nest: Nest, offset: Dim, target: Target) -> float:
    """Of loading one vector."""
    slope = nest.slope(offset, nest.along.variable) if nest.along else 0
    if slope in (0, 1):
        return 0.5
    return (_GATHERED_ELEMENT if slope is None else _STRIDED_ELEMENT) * min(target.lanes, nest.lanes)


def is_worth_turning(nest: Nest, value: Value) -> bool:
    """Whether a load is strided across the lanes, and so often repeated that a dense copy costs next to nothing."""
    if not isinstance(value, Load) or value.sizes[1:] or nest.along is None or nest.tile or nest.stores_inside:
        return False
    used = g.variables(value.sizes[0])
    own = [a for a in nest.axes + nest.inner if a.variable in used]
    is_strided = nest.slope(value.sizes[0], nest.along.variable) not in (0, 1)
    is_direct = all(looked_up(variable) is None for variable in used)
    return is_strided and is_direct and _OFTEN * estimate(g.product(a.extent for a in own)) <= estimate(nest.points)


def vectors(axes: Iterable[Axis], along: Axis | None, target: Target) -> int:
    """How many vectors cover the axes."""
    count = 1
    for a in axes:
        count *= -(-estimate(a.extent) // target.lanes) if a == along else estimate(a.extent)
    return count
