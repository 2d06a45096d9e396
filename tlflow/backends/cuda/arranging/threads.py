"""How many threads work on one result. It depends on shapes alone, so sums always combine in the same order."""

from __future__ import annotations

from dataclasses import replace

from tlflow import graph as g
from tlflow.backends.cuda.arranging.commands import LARGEST_BLOCK, USUAL_BLOCK, WARP, Launch, derived
from tlflow.backends.cuda.arranging.layout import scattered
from tlflow.backends.cuda.targets import Gpu
from tlflow.graph.sizes import ceil_div, power_of_two
from tlflow.schedule.axes import substituted
from tlflow.schedule.commands import Buffer, Stage
from tlflow.schedule.nest import Fold, Guarded, Load, Nest, Number, Store, axis, estimate, extent, row_major

_SECTOR = 8  # neighbouring lanes that use up one 32-byte read
_PARTS_IN_A_LONGEST_FOLD = 4  # once a second launch is paid for, the parts may as well be short


def _runs_along_fold(nest: Nest) -> bool:
    """Whether neighbouring threads take neighbouring terms, as for a row's sum, or results, as for a column's."""
    if not nest.inner or not nest.axes or nest.stores_inside:
        return not nest.axes
    return scattered(nest, nest.inner) < max(1, scattered(nest, nest.axes))


def _most_lanes(nest: Nest, block: int) -> int:
    if not nest.inner or (nest.stores_inside and nest.fold is not None):
        return 1
    beside = 1 if _runs_along_fold(nest) else min(WARP, power_of_two(estimate(extent(nest.axes))))
    return min(block // beside, power_of_two(estimate(extent(nest.inner)) // 2))


def with_lanes(nest: Nest, threads: int, block: int = LARGEST_BLOCK) -> Nest:
    """A result gets several threads while some of `threads` would otherwise be idle."""
    is_along_fold = _runs_along_fold(nest)
    spare = threads // power_of_two(estimate(extent(nest.axes)))
    lanes = min(_most_lanes(nest, block), max(spare, _SECTOR if is_along_fold else 1))
    return replace(nest, lanes=lanes, along=next(reversed(nest.inner if is_along_fold else nest.axes), None))


def launch_alone(stage: Stage, gpu: Gpu) -> Launch:
    nest = with_lanes(stage.nest, gpu.threads)
    beside = 1 if nest.along in nest.inner else WARP
    needed = power_of_two(int(min(g.bounds(extent(nest.axes))[1], LARGEST_BLOCK))) * nest.lanes
    threads = max(WARP, min(needed, LARGEST_BLOCK, max(USUAL_BLOCK, nest.lanes * beside)))
    return Launch([replace(stage, nest=nest)], threads=threads)


def split_fold(stage: Stage, gpu: Gpu) -> list[Stage]:
    """A barrier spans only one block. So a long fold with few results first folds its parts, a block for each."""
    nest = stage.nest
    if (number := nest.fold) is None or nest.stores_inside:
        return [stage]
    fold, lanes = nest.body[number], _most_lanes(nest, LARGEST_BLOCK)
    assert isinstance(fold, Fold)
    [term], long = fold.operands, max(nest.inner, key=lambda a: estimate(a.extent))
    idle = gpu.threads // max(1, estimate(extent(nest.axes)) * lanes)
    most = min(
        idle,
        estimate(extent(nest.inner)) // (lanes * gpu.longest_fold) * _PARTS_IN_A_LONGEST_FOLD,
        estimate(long.extent),
    )
    if most < 2 or long.variable not in nest.depends[term]:
        return [stage]
    count = next((n for n in range(most, most // 2, -1) if long.extent % n == 0), most)
    parts, piece = axis("p", count), axis("q", ceil_div(long.extent, count))
    index = parts.variable * piece.extent + piece.variable

    outer = (*nest.axes, parts) if _runs_along_fold(nest) else (parts, *nest.axes)
    slot, buffers = len(stage.buffers), (*stage.buffers, Buffer("temporary", fold.dtype, extent(outer), ()))
    inner = tuple(piece if a == long else a for a in nest.inner)
    body = [*substituted(nest, {long.variable: g.smallest(index, long.extent - 1)}, outer, inner).body[:number]]
    if not g.is_nonnegative(room := long.extent - 1 - index):
        body.append(Number(fold.dtype, text=str(fold.monoid.identity(fold.dtype))))
        body.append(Guarded(fold.dtype, (term, number), (room,)))
    body.append(replace(fold, operands=(term if len(body) == number else len(body) - 1,)))
    first = Nest(outer, inner, tuple(body), (Store(slot, row_major(outer), len(body) - 1),))

    partial = Load(fold.dtype, sizes=(row_major(outer),), slot=slot)
    second = replace(nest.with_value(term, partial), inner=(parts,))
    stages = [derived(stage, first, buffers, "parts"), derived(stage, second, buffers)]
    stages[0].flops = stage.flops
    return stages
