"""The results' layout and the order of the axes: neighbouring threads should touch neighbouring memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from tlflow import graph as g
from tlflow.graph import Dim
from tlflow.schedule.arranging import Arrangement
from tlflow.schedule.axes import merge_neighbours, split_divisions
from tlflow.schedule.gpu.plan import extent
from tlflow.schedule.nest import REMEMBERED_NESTS, Apply, Axis, Fold, Load, Nest, Store, estimate
from tlflow.schedule.target import Gpu, Target

Axes = tuple[Axis, ...]


@lru_cache(REMEMBERED_NESTS)
def lay_out(nest: Nest, free: tuple[tuple[int, int], ...], target: Target) -> Arrangement:
    """As `arrange` for a CPU. Threads are assigned later, once it is known which stages share a launch."""
    assert target.gpu
    orders = [nest.axes]
    if roles := matrix_roles(nest, target.gpu):
        batch, rows, columns = roles
        orders = [batch + columns + rows if nest.axes[-1] in rows else batch + rows + columns]
    elif free and estimate(nest.points) > target.gpu.threads:
        orders += [(*(a for a in nest.axes if a != last), last) for last in reversed(nest.axes[:-1])]

    def in_order(order: Axes) -> Arrangement:
        stores = tuple(Store(slot, packed(order), value) for slot, value in free)
        strides = dict(zip(order, g.row_major_strides([a.extent for a in order])))
        return Arrangement(
            tidied(replace(nest, stores=nest.stores + stores)), tuple(map(strides.__getitem__, nest.axes)), 0
        )

    return min(map(in_order, orders), key=lambda option: scattered(option.nest, option.nest.axes))


def matrix_roles(nest: Nest, gpu: Gpu) -> tuple[Axes, Axes, Axes] | None:
    """The axes of the batch, rows and columns, if this is a matrix product that is worth a call of the library."""
    if not nest.factors:
        return None
    fold, (a, b) = nest.body[nest.factors[0]], (nest.depends[k] for k in nest.factors[1:])
    term = nest.body[fold.operands[0]]
    if not (isinstance(fold, Fold) and fold.monoid is g.SUM and isinstance(term, Apply) and term.op is g.multiply):
        return None
    rows, columns = (tuple(x for x in nest.axes if x.variable in own) for own in (a - b, b - a))
    narrowest = min(estimate(extent(axes)) for axes in (rows, columns, nest.inner))
    if narrowest < gpu.library_extent or estimate(nest.points) < gpu.library_points:
        return None
    return tuple(x for x in nest.axes if x not in rows + columns), rows, columns


def packed(axes: Sequence[Axis]) -> Dim:
    """The offset in a row-major buffer over these axes."""
    return sum((stride * a.variable for stride, a in zip(g.row_major_strides([a.extent for a in axes]), axes)), 0)


def by_stride(nest: Nest, axes: Axes, offset: Dim) -> Axes:
    """The axes in the order in which they lie in memory."""

    def stride(a: Axis) -> float:
        slope = nest.slope(offset, a.variable)
        return max(estimate(slope), estimate(-slope)) if slope else float("inf")

    return tuple(sorted(axes, key=stride, reverse=True))


def tidied(nest: Nest) -> Nest:
    """The fewest axes, in the order of the results, and within a fold in that of its largest operand."""
    nest = split_divisions(nest)
    inner, loads = nest.inner, [x.sizes[0] for x in nest.body if isinstance(x, Load)]
    if loads and not nest.stores_inside:
        spans = {at: estimate(extent([a for a in nest.axes + inner if a.variable in g.variables(at)])) for at in loads}
        inner = by_stride(nest, inner, max(spans, key=spans.__getitem__))
    return merge_neighbours(replace(nest, axes=by_stride(nest, nest.axes, nest.stores[-1].offset), inner=inner))


def scattered(nest: Nest, axes: Axes) -> int:
    """How many of the innermost loop's accesses jump about in memory when threads run along the last of these axes."""
    inner = {a.variable for a in nest.inner}
    offsets = [at for _, at in nest.accesses if not inner or inner & g.variables(at)]
    return sum(nest.slope(at, a.variable) not in (0, 1, -1) for at in offsets for a in axes[-1:])
