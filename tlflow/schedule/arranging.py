"""Loop order, vector axis and the results' layout, chosen together by estimated cycles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim, Shape
from tlflow.schedule.axes import merge_columns, merge_neighbours, split_divisions
from tlflow.schedule.costs import access_cycles, body_cycles, is_worth_turning, vectors
from tlflow.schedule.nest import REMEMBERED_NESTS, Axis, Load, Nest, Store, estimate
from tlflow.schedule.target import Target
from tlflow.schedule.tiling import tiled

_NEW_LAYOUT_PENALTY = 1.08  # later readers may prefer the logical order
_SLIDING_PENALTY = 3
_HORIZONTAL_CYCLES = 8
_FOLD_LATENCY = 3


class Arrangement(NamedTuple):
    nest: Nest
    strides: Shape  # of the free results
    cycles: float


@lru_cache(REMEMBERED_NESTS)
def arrange(nest: Nest, free: tuple[tuple[int, int], ...], target: Target, sliding: tuple[bool, ...]) -> Arrangement:
    """`free` lists the slot and value of each result whose layout is open; they have the shape of the nest's axes.

    `sliding` says for each of those axes whether windows slide along it anywhere.
    """
    return min(_arrangements(nest, free, target, sliding), key=lambda option: option.cycles)


def turned(nest: Nest, number: int, slot: int) -> tuple[Nest, Nest]:
    """A nest that copies a load to slot 1 with the vector axis last, and the nest reading that copy from `slot`."""
    load = nest.body[number]
    assert isinstance(load, Load)
    own = [a for a in nest.axes + nest.inner if a.variable in nest.depends[number]]
    own.sort(key=lambda a: a == nest.along)
    offset = sum((s * a.variable for s, a in zip(g.row_major_strides([a.extent for a in own]), own)), 0)
    body = (*nest.body[:number], replace(load, sizes=(offset,), slot=slot), *nest.body[number + 1 :])
    return Nest(tuple(own), (), (replace(load, slot=0),), (Store(1, offset, 0),)), replace(nest, body=body)


def _arrangements(
    nest: Nest, free: tuple[tuple[int, int], ...], target: Target, sliding: tuple[bool, ...]
) -> Iterator[Arrangement]:
    for last in reversed(range(len(nest.axes))) if free and nest.axes else (None,):
        strides = _strides(nest.axes, last)
        offset = sum((stride * a.variable for stride, a in zip(strides, nest.axes)), 0)
        stores = nest.stores + tuple(Store(slot, offset, value) for slot, value in free)
        split = split_divisions(replace(nest, stores=stores))
        penalty = 1 if last in (None, len(nest.axes) - 1) else _NEW_LAYOUT_PENALTY
        penalty *= _SLIDING_PENALTY if last is not None and sliding[last] else 1
        for ordered in _orders(split, every=last is None or bool(nest.stores)):
            for option, cycles in _vectorisations(merge_neighbours(ordered), target):
                yield Arrangement(option, strides, cycles * penalty)


def _strides(axes: tuple[Axis, ...], last: int | None) -> Shape:
    """Row-major, but for one axis that goes last."""
    order = sorted(range(len(axes)), key=lambda k: k == last)
    strides = g.row_major_strides([axes[k].extent for k in order])
    return tuple(strides[order.index(k)] for k in range(len(axes)))


def _orders(nest: Nest, every: bool) -> Iterator[Nest]:
    """Axes in the order of the results in memory, and with `every` also with each other axis last."""

    def by_stride(axes: tuple[Axis, ...], offset: Dim) -> tuple[Axis, ...]:
        def stride(a: Axis) -> float:
            slope = nest.slope(offset, a.variable)
            return float("inf") if slope in (None, 0) else max(estimate(slope or 0), estimate(-(slope or 0)))

        return tuple(sorted(axes, key=stride, reverse=True))

    def span(load: Load) -> int:
        return estimate(g.product(a.extent for a in nest.axes + nest.inner if a.variable in g.variables(load.sizes[0])))

    axes, inner = by_stride(nest.axes, nest.stores[-1].offset), nest.inner
    loads = [x for x in nest.body if isinstance(x, Load)]
    if loads and not nest.stores_inside:
        inner = by_stride(inner, max(loads, key=span).sizes[0])
    yield replace(nest, axes=axes, inner=inner)
    for last in axes[:-1] if every else ():
        yield replace(nest, axes=(*(a for a in axes if a != last), last), inner=inner)


def _vectorisations(nest: Nest, target: Target) -> Iterator[tuple[Nest, float]]:
    choices: list[Axis | None] = [*nest.axes[-1:], *(() if nest.stores_inside else nest.inner[-1:])]
    for along in choices or [None]:
        option = replace(nest, along=along, lanes=_lanes(nest, along, target) if along else 1)
        yield option, _cycles(option, target)
    if nest.factors and nest.axes:
        forms = [nest, *(merge_columns(nest, operand) for operand in nest.factors[1:])]
        yield from filter(None, (tiled(form, target) for form in forms if form))


def _lanes(nest: Nest, along: Axis, target: Target) -> int:
    """Several vectors at once hide the latency of a fold or a long formula."""
    inner = {a.variable for a in nest.inner}
    hot = [x for x, depends in zip(nest.body, nest.depends) if not inner or depends & inner]
    extent, weight = estimate(along.extent), body_cycles(hot)
    if isinstance(along.extent, int) and extent < target.lanes:
        return 1 << (extent - 1).bit_length() if extent else 1
    loads = (x for x in nest.body if isinstance(x, Load) and not is_worth_turning(replace(nest, along=along), x))
    offsets = [x.sizes[0] for x in loads] + [store.offset for store in nest.stores]
    if any(nest.slope(offset, along.variable) not in (0, 1) for offset in offsets):
        return target.lanes
    most = 4 if nest.inner and weight < 6 else 2 if weight < 40 else 1
    if isinstance(along.extent, int) and along in nest.axes and extent <= most * target.lanes:
        return 1 << (extent - 1).bit_length()
    if most == 4 and nest.factors and along in nest.axes and extent % (8 * target.lanes) == 0:
        most = 8  # two multipliers, each with four sums in flight
    wide = (k * target.lanes for k in (8, 4, 2) if k <= most and isinstance(along.extent, int))
    return next((lanes for lanes in wide if extent % lanes == 0 or extent > 16 * lanes), target.lanes)


def _cycles(nest: Nest, target: Target) -> float:
    inner = {a.variable for a in nest.inner}
    cycles = [0.5, 0.5]  # of one vector, outside and inside the inner axes
    for value, depends in zip(nest.body, nest.depends):
        is_load = isinstance(value, Load) and not is_worth_turning(nest, value)
        cycles[bool(depends & inner)] += (
            access_cycles(nest, value.sizes[0], target) if is_load else body_cycles([value])
        )
    for store in nest.stores:
        cycles[nest.stores_inside] += 2 * access_cycles(nest, store.offset, target)
    outside, inside = cycles
    outer_count, inner_count = (vectors(some, nest.along, target) for some in (nest.axes, nest.inner))
    if nest.along in nest.inner:
        outside += _HORIZONTAL_CYCLES
    if inner_count > 16:
        inside = max(inside, _FOLD_LATENCY * target.lanes / max(nest.lanes, target.lanes))
    registers = 2 if any(x.dtype is g.DType.f64 for x in nest.body) else 1
    return registers * outer_count * (outside + (inner_count * inside if nest.inner else 0))
