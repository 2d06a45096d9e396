"""Rough prices in cycles. They only have to rank the ways to run one nest, on a core with two vector units."""

from __future__ import annotations

from collections.abc import Iterable

from tlflow import graph as g
from tlflow.backends.cpu.targets import Target
from tlflow.graph import Dim
from tlflow.graph.sizes import ceil_div
from tlflow.schedule.nest import Apply, Axis, Fold, Guarded, Index, Load, Nest, Value, estimate, extent, looked_up

VECTOR_UNITS = 2  # arithmetic instructions that start in one cycle
STORE_IN_LOADS = 2  # a core has two ports for loads, and one for stores

_DENSE_VECTOR = 0.5  # by those two ports
_STRIDED_ELEMENT = 1.5  # a scalar load, and an insertion into the vector
_GATHERED_ELEMENT = 3.0  # its address is worked out too
_REPEATS_WORTH_A_COPY = 32  # readings of each element, beside which copying it once is lost in the noise


def body_cycles(values: Iterable[Value]) -> float:
    """Of the arithmetic on one vector."""
    return sum(map(_instructions, values)) / VECTOR_UNITS


def _instructions(value: Value) -> int:
    if isinstance(value, Apply):
        return value.op.cost if isinstance(value.op, g.Elementwise) else 1
    return 1 if isinstance(value, Fold | Guarded | Index) else 0


def access_cycles(nest: Nest, offset: Dim, target: Target) -> float:
    """Of loading one vector."""
    slope = nest.lane_slope(offset)
    if slope in (0, 1):
        return _DENSE_VECTOR
    return (_GATHERED_ELEMENT if slope is None else _STRIDED_ELEMENT) * min(target.lanes, nest.lanes)


def is_worth_transposing(nest: Nest, load: Load) -> bool:
    """Whether a load is strided across the lanes, and so often repeated that a dense copy costs next to nothing."""
    offset, *guards = load.sizes
    if guards or nest.along is None or nest.tile or nest.stores_inside:
        return False
    used = g.variables(offset)
    elements = estimate(extent([a for a in nest.axes + nest.inner if a.variable in used]))
    is_strided = nest.slope(offset, nest.along.variable) not in (0, 1)
    is_direct = all(looked_up(variable) is None for variable in used)
    return is_strided and is_direct and _REPEATS_WORTH_A_COPY * elements <= estimate(nest.points)


def vectors(axes: Iterable[Axis], along: Axis | None, target: Target) -> int:
    """How many vectors cover the axes."""
    count = 1
    for a in axes:
        count *= ceil_div(estimate(a.extent), target.lanes) if a == along else estimate(a.extent)
    return count
