"""The results' layout and the order of the axes: neighbouring threads should touch neighbouring memory."""

from __future__ import annotations

from functools import lru_cache

from tlflow import graph as g
from tlflow.backends.cuda.targets import Gpu
from tlflow.schedule.axes import merge_neighbours, split_divisions
from tlflow.schedule.nest import (
    REMEMBERED_NESTS,
    Apply,
    Arrangement,
    Axis,
    Fold,
    Nest,
    OpenResults,
    estimate,
    extent,
    with_last,
)

Axes = tuple[Axis, ...]


@lru_cache(REMEMBERED_NESTS)
def lay_out(nest: Nest, open_results: OpenResults, gpu: Gpu) -> Arrangement:
    """Threads are assigned later, once it is known which stages share a launch."""
    layouts = [nest.axes]
    if roles := matrix_roles(nest, gpu):
        batch, rows, columns = roles
        layouts = [batch + columns + rows if nest.axes[-1] in rows else batch + rows + columns]
    elif open_results and estimate(nest.points) > gpu.threads:
        layouts += [with_last(nest.axes, last) for last in reversed(nest.axes[:-1])]

    def arranged(layout: Axes) -> Arrangement:
        stored, strides = nest.storing(open_results, layout)
        return Arrangement(tidied(stored), strides)

    return min(map(arranged, layouts), key=lambda option: scattered(option.nest, option.nest.axes))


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


def tidied(nest: Nest) -> Nest:
    """With the fewest axes, in the order of memory."""
    return merge_neighbours(split_divisions(nest).in_memory_order())


def scattered(nest: Nest, axes: Axes) -> int:
    """How many of the innermost loop's accesses jump about in memory when threads run along the last of these axes."""
    inner = {a.variable for a in nest.inner}
    offsets = [at for _, at in nest.accesses if not inner or inner & g.variables(at)]
    return sum(nest.slope(at, a.variable) not in (0, 1, -1) for at in offsets for a in axes[-1:])
