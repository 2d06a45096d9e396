"""Stages that share one launch.

Where each row of a stage needs only the same row of the stages before it, as in a softmax or a norm, one block runs
them all on that row, with a barrier between them. Stages that are small enough for one block count as one row.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from tlflow import graph as g
from tlflow.backends.cuda.arranging.commands import LARGEST_BLOCK, WARP, Launch
from tlflow.backends.cuda.arranging.layout import scattered
from tlflow.backends.cuda.arranging.threads import launch_alone, with_lanes
from tlflow.backends.cuda.targets import Gpu
from tlflow.graph import Dim, Size
from tlflow.graph.sizes import from_terms, power_of_two, terms
from tlflow.schedule.axes import substituted, unravel
from tlflow.schedule.commands import Buffer, Command, Stage
from tlflow.schedule.nest import REMEMBERED_NESTS, Nest, axis, estimate, extent, is_index

_MOST_STAGES = 24
_MOST_BUFFERS = 400  # a kernel's parameters take at most 4,096 bytes
_FARTHEST_MOVE = 24  # commands that a stage may overtake to join others
_NARROWEST_BLOCK = 128  # however many rows there are, a wide row gets this many threads
_TERMS_FOR_A_THREAD = 4  # of a fold, which take about as long as one result does


@dataclass
class _Candidate:
    """Stages that share a launch, or one other command."""

    reads: set[Buffer]
    writes: set[Buffer]
    stages: list[Stage] = field(default_factory=list)
    command: Command | None = None
    rows: Dim = 1

    @staticmethod
    def of(item: Stage | Command) -> _Candidate:
        if isinstance(item, Stage):
            return _Candidate(set(item.buffers), set(item.writes), [item])
        return _Candidate(set(item.buffers), set(item.writes), command=item)


def share_launches(items: Sequence[Stage | Command], gpu: Gpu, fuses: bool) -> list[Command]:
    groups: list[_Candidate] = []
    for group in map(_Candidate.of, items):
        if not (fuses and group.stages and _joins(group, groups[-_FARTHEST_MOVE:], gpu)):
            groups.append(group)
    return [group.command or _launch(group, gpu) for group in groups]


def _joins(new: _Candidate, earlier: list[_Candidate], gpu: Gpu) -> bool:
    """Join the latest group that this stage depends on, or a one-block group on the way there."""
    for group in reversed(earlier):
        depends = bool(new.reads & group.writes or new.writes & group.reads)
        stages = group.stages + new.stages
        if 1 < len(stages) <= _MOST_STAGES and sum(len(x.buffers) for x in stages) <= _MOST_BUFFERS:
            options: list[Dim] = []
            if depends:
                options = _row_counts(stages)
            elif group.rows == 1:
                options = [1]
            if (rows := next((n for n in options if _can_share(stages, n, gpu)), None)) is not None:
                group.reads |= new.reads
                group.writes |= new.writes
                group.stages, group.rows = stages, rows
                return True
        if depends:
            break
    return False


def _row_counts(stages: Sequence[Stage]) -> list[Dim]:
    counts = {extent(x.nest.axes[:end]) for x in stages for end in range(len(x.nest.axes) + 1)}
    return sorted(counts, key=lambda count: (-estimate(count), str(count)))


def _can_share(stages: Sequence[Stage], rows: Dim, gpu: Gpu) -> bool:
    nests = [nest for x in stages if (nest := _one_row(x.nest, rows)) and _suits_a_block(x.nest, nest, rows, gpu)]
    if len(nests) < len(stages):
        return False
    if rows == 1:
        return True
    if estimate(rows) * WARP > gpu.threads and max(estimate(nest.points) for nest in nests) < WARP:
        return False  # most of each block would be idle
    regions: dict[Buffer, set[tuple[Dim, Dim] | None]] = defaultdict(set)
    users: dict[Buffer, set[Stage]] = defaultdict(set)
    for stage, nest in zip(stages, nests):
        for slot, offset in nest.accesses:
            regions[stage.buffers[slot]].add(_region(offset, _row(rows)))
            users[stage.buffers[slot]].add(stage)
    passed = (x for stage in stages for x in stage.writes if len(users[x]) > 1)
    return all(len(regions[x]) == 1 and None not in regions[x] for x in passed)


def _suits_a_block(whole: Nest, row: Nest, rows: Dim, gpu: Gpu) -> bool:
    if (
        g.bounds(row.points)[1] <= gpu.block_points
        and g.bounds(extent(row.axes))[1] <= gpu.block_points // _TERMS_FOR_A_THREAD
    ):
        if estimate(whole.points) <= gpu.threads:
            return True
    elif estimate(rows) * LARGEST_BLOCK < gpu.threads:
        return False  # too few blocks for so much work
    return bool(row.axes) or scattered(whole, whole.inner) <= scattered(whole, whole.axes)


def _row(rows: Dim) -> Size:
    return axis("row", rows).variable


@lru_cache(REMEMBERED_NESTS)
def _one_row(nest: Nest, rows: Dim) -> Nest | None:
    """The nest for one of that many rows, if its first axes can count them."""
    if rows == 1:
        return nest
    for end, a in enumerate(nest.axes):
        above = extent(nest.axes[:end])
        if rows % above != 0:
            break
        if a.extent % (part := rows // above) == 0:
            counted, rest = axis("part", part), axis("rest", a.extent // part)
            indices = unravel(_row(rows), (*nest.axes[:end], counted))
            left = () if rest.extent == 1 else (rest,)
            indices[a.variable] = indices.pop(counted.variable) * rest.extent + (rest.variable if left else 0)
            return substituted(nest, indices, left + nest.axes[end + 1 :], nest.inner)
    return None


@lru_cache(REMEMBERED_NESTS)
def _region(offset: Dim, row: Size) -> tuple[Dim, Dim] | None:
    """Stride and start, if each row's accesses stay between `start + stride * row` and the next row's."""
    if (parts := g.linear_in(offset, row)) is None:
        return None
    stride, rest = parts
    # A start that is the same for all rows comes from a run-time size, or from a loop's counter.
    start = from_terms(term for term in terms(rest) if term[0] and _is_fixed(from_terms([term])))
    is_inside = g.is_nonnegative(rest - start) and g.is_nonnegative(stride - 1 - (rest - start))
    return (stride, start) if is_inside and _is_fixed(stride) else None


def _is_fixed(size: Dim) -> bool:
    """Whether it is the same throughout a launch: it holds no axis and no lookup."""
    return not any(map(is_index, g.variables(size)))


def _launch(group: _Candidate, gpu: Gpu) -> Launch:
    if len(group.stages) == 1:
        return launch_alone(group.stages[0], gpu)
    nests = [nest for stage in group.stages if (nest := _one_row(stage.nest, group.rows))]
    wanted = max(max(estimate(extent(nest.axes)), estimate(nest.points) // _TERMS_FOR_A_THREAD) for nest in nests)
    afforded = max(_NARROWEST_BLOCK, 2 * gpu.threads // max(1, estimate(group.rows)))
    threads = power_of_two(max(WARP, min(wanted, afforded, LARGEST_BLOCK)))
    stages = [replace(stage, nest=with_lanes(nest, threads, threads)) for stage, nest in zip(group.stages, nests)]
    return Launch(stages, chunk=_row(group.rows), chunks=group.rows, threads=threads)
