"""Loop order, vector axis and the results' layout, chosen together by estimated cycles.

They cannot be chosen apart: a vector is cheap only along an axis that is dense in memory, for operands and results
alike. So the search tries each axis as the results' last, and for each of those the vectors along the last outer axis,
along the last inner one, and for a contraction a register tile. There are few options, and the cheapest wins.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from tlflow import graph as g
from tlflow.backends.cpu.arranging.costs import (
    STORE_IN_LOADS,
    access_cycles,
    body_cycles,
    is_worth_transposing,
    vectors,
)
from tlflow.backends.cpu.arranging.tiling import tiled
from tlflow.backends.cpu.targets import Target
from tlflow.graph.sizes import power_of_two
from tlflow.schedule.axes import merge_columns, merge_neighbours, split_divisions
from tlflow.schedule.nest import REMEMBERED_NESTS, Arrangement, Axis, Load, Nest, OpenResults, estimate, with_last

_NEW_LAYOUT_PENALTY = 1.08  # later readers may prefer the logical order
_SLIDING_PENALTY = 3  # they will surely dislike a last axis that windows slide along
_LOOP_CYCLES = 0.5  # to count and to branch
_HORIZONTAL_CYCLES = 8  # to fold the lanes of a vector into one number
_FOLD_LATENCY = 3  # from one term of a total to the next
_HIDDEN_FOLD = 16  # terms: a fold that is no longer overlaps with the next result's, so its latency does not show

# Several vectors at once hide latency, but each needs its own registers. So the lighter the body, the more.
_LIGHT_FOLD_CYCLES, _LIGHT_FOLD_VECTORS = 6, 4
_MODERATE_CYCLES, _MODERATE_VECTORS = 40, 2
_PRODUCT_VECTORS = 8  # two multipliers, each with four sums in flight
_INTEGER_LANES = 32
_NEGLIGIBLE_TAIL = 16  # whole steps, beside which a last ragged one does not matter


@lru_cache(REMEMBERED_NESTS)
def arrange(nest: Nest, open_results: OpenResults, target: Target, slides: tuple[bool, ...]) -> Arrangement:
    """`slides` says for each of the nest's axes whether windows slide along it anywhere."""
    return min(_arrangements(nest, open_results, target, slides), key=lambda option: option.cycles)


def _arrangements(
    nest: Nest, open_results: OpenResults, target: Target, slides: tuple[bool, ...]
) -> Iterator[Arrangement]:
    has_fixed_layout = bool(nest.stores) or not nest.axes
    for layout, penalty in _layouts(nest, slides) if open_results and nest.axes else [(nest.axes, 1.0)]:
        stored, strides = nest.storing(open_results, layout)
        for ordered in _loop_orders(split_divisions(stored), tries_all=has_fixed_layout):
            for option, cycles in _vectorisations(merge_neighbours(ordered), target):
                yield Arrangement(option, strides, cycles * penalty)


def _layouts(nest: Nest, slides: tuple[bool, ...]) -> Iterator[tuple[tuple[Axis, ...], float]]:
    """Row-major, and then with each other axis last. Each comes with a penalty for what it does to later kernels."""
    for last, does_slide in reversed(list(zip(nest.axes, slides))):
        penalty = 1.0 if last == nest.axes[-1] else _NEW_LAYOUT_PENALTY
        yield with_last(nest.axes, last), penalty * (_SLIDING_PENALTY if does_slide else 1)


def _loop_orders(nest: Nest, tries_all: bool) -> Iterator[Nest]:
    """Loops follow the results in memory. Where a layout is fixed, the operands may prefer another axis last."""
    nest = nest.in_memory_order()
    yield nest
    for last in nest.axes[:-1] if tries_all else ():
        yield replace(nest, axes=with_last(nest.axes, last))


def _vectorisations(nest: Nest, target: Target) -> Iterator[tuple[Nest, float]]:
    choices: list[Axis | None] = [*nest.axes[-1:], *(() if nest.stores_inside else nest.inner[-1:])]
    for along in choices or [None]:
        option = replace(nest, along=along, lanes=_lanes(nest, along, target) if along else 1)
        yield option, _cycles(option, target)
    if nest.factors and nest.axes:
        forms = [nest, *(merge_columns(nest, operand) for operand in nest.factors[1:])]
        yield from filter(None, (tiled(form, target) for form in forms if form))


def _lanes(nest: Nest, along: Axis, target: Target) -> int:
    """The elements in one step along the vector axis, which may fill several registers."""
    if sums_integers_first(nest, along):
        return _INTEGER_LANES
    length, is_known = estimate(along.extent), isinstance(along.extent, int)
    if is_known and length < target.lanes:
        return power_of_two(length)
    if not is_known or not _is_dense(replace(nest, along=along), along):
        return target.lanes
    most = _most_vectors(nest)
    if along in nest.axes and length <= most * target.lanes:
        return power_of_two(length)
    is_light_product = most == _LIGHT_FOLD_VECTORS and nest.factors and along in nest.axes
    if is_light_product and length % (_PRODUCT_VECTORS * target.lanes) == 0:
        most = _PRODUCT_VECTORS
    lanes = most * target.lanes
    while lanes > target.lanes and length % lanes and length <= _NEGLIGIBLE_TAIL * lanes:
        lanes //= 2
    return lanes


def sums_integers_first(nest: Nest, along: Axis | None) -> bool:
    """Whether a vector of integer products is added up, four into one, before it is scaled."""
    return nest.scaled_integers is not None and along == nest.inner[-1] and nest.inner[-1].extent % _INTEGER_LANES == 0


def _is_dense(nest: Nest, along: Axis) -> bool:
    """Whether every access reads neighbours along that axis, or one element for all."""
    loads = [x for x in nest.body if isinstance(x, Load) and not is_worth_transposing(nest, x)]
    offsets = [load.sizes[0] for load in loads] + [store.offset for store in nest.stores]
    return all(nest.slope(offset, along.variable) in (0, 1) for offset in offsets)


def _most_vectors(nest: Nest) -> int:
    inner = {a.variable for a in nest.inner}
    cycles = body_cycles(value for value, depends in zip(nest.body, nest.depends) if not inner or depends & inner)
    if nest.inner and cycles < _LIGHT_FOLD_CYCLES:
        return _LIGHT_FOLD_VECTORS
    return _MODERATE_VECTORS if cycles < _MODERATE_CYCLES else 1


def _cycles(nest: Nest, target: Target) -> float:
    """Of the whole nest as plain loops."""
    inner = {a.variable for a in nest.inner}
    for_a_result = for_a_term = _LOOP_CYCLES  # on one vector of each
    for value, depends in zip(nest.body, nest.depends):
        if isinstance(value, Load) and not is_worth_transposing(nest, value):
            cycles = access_cycles(nest, value.sizes[0], target)
        else:
            cycles = body_cycles([value])
        if depends & inner:
            for_a_term += cycles
        else:
            for_a_result += cycles
    storing = sum(STORE_IN_LOADS * access_cycles(nest, store.offset, target) for store in nest.stores)
    if nest.stores_inside:
        for_a_term += storing
    else:
        for_a_result += storing
    if nest.along in nest.inner:
        for_a_result += _HORIZONTAL_CYCLES

    terms = vectors(nest.inner, nest.along, target) if nest.inner else 0
    if terms > _HIDDEN_FOLD:
        totals_in_flight = max(1, nest.lanes / target.lanes)
        for_a_term = max(for_a_term, _FOLD_LATENCY / totals_in_flight)
    registers_in_a_vector = 2 if any(value.dtype is g.DType.f64 for value in nest.body) else 1
    return registers_in_a_vector * vectors(nest.axes, nest.along, target) * (for_a_result + terms * for_a_term)
