"""Stages that share one launch.

Where each row of a stage needs only the same row of the stages before it, as in a softmax or a norm, one block runs
them all on that row, with a barrier between them. Stages that are small enough for one block count as one row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tlflow import graph as g
from tlflow.backends.cuda.arranging.commands import LARGEST_BLOCK, WARP, Launch
from tlflow.backends.cuda.arranging.layout import scattered
from tlflow.backends.cuda.arranging.threads import launch_alone, with_lanes
from tlflow.backends.cuda.targets import Gpu
from tlflow.graph import Dim
from tlflow.graph.sizes import power_of_two
from tlflow.schedule.commands import Command, Kernel, Stage
from tlflow.schedule.nest import Nest, axis, estimate, extent
from tlflow.schedule.rows import Run, join_rows, one_row

_MOST_STAGES = 24
_MOST_BUFFERS = 400  # each is a parameter, which every launch has to send
_NARROWEST_BLOCK = 128  # however many rows there are, a wide row gets this many threads
_TERMS_FOR_A_THREAD = 4  # of a fold, which take about as long as one result does


def share_launches(items: Sequence[Stage | Command], gpu: Gpu, fuses: bool) -> list[Command]:
    commands = [Kernel([item]) if isinstance(item, Stage) else item for item in items]
    runs = join_rows(commands, partial(_joint_rows, gpu)) if fuses else [Run([command]) for command in commands]
    return [_launch(run, gpu) if type(run.commands[0]) is Kernel else run.commands[0] for run in runs]


def _joint_rows(gpu: Gpu, earlier: Run, new: Run, both: Run) -> Dim | None:
    """Stages that do not depend on each other share a launch only if it has one block."""
    if any(type(command) is not Kernel for command in both.commands):
        return None
    if len(both.stages) > _MOST_STAGES or sum(len(x.buffers) for x in both.stages) > _MOST_BUFFERS:
        return None
    options = _row_counts(both.stages) if new.depends_on(earlier) else [1] if earlier.rows == 1 else []
    return next((rows for rows in options if _can_share(both, rows, gpu)), None)


def _row_counts(stages: Sequence[Stage]) -> list[Dim]:
    counts = {extent(x.nest.axes[:end]) for x in stages for end in range(len(x.nest.axes) + 1)}
    return sorted(counts, key=lambda count: (-estimate(count), str(count)))


def _can_share(run: Run, rows: Dim, gpu: Gpu) -> bool:
    if rows != 1 and not run.can_have(rows):
        return False
    nests = [one_row(x.nest, axis("row", rows)) for x in run.stages]
    is_mostly_idle = estimate(rows) * WARP > gpu.threads and max(estimate(nest.points) for nest in nests) < WARP
    return not is_mostly_idle and all(_suits_a_block(x.nest, nest, rows, gpu) for x, nest in zip(run.stages, nests))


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


def _launch(run: Run, gpu: Gpu) -> Launch:
    if len(run.stages) == 1:
        return launch_alone(run.stages[0], gpu)
    row = axis("row", run.rows)
    nests = [one_row(stage.nest, row) for stage in run.stages]
    wanted = max(max(estimate(extent(nest.axes)), estimate(nest.points) // _TERMS_FOR_A_THREAD) for nest in nests)
    afforded = max(_NARROWEST_BLOCK, 2 * gpu.threads // max(1, estimate(run.rows)))
    threads = power_of_two(max(WARP, min(wanted, afforded, LARGEST_BLOCK)))
    stages = [replace(stage, nest=with_lanes(nest, threads, threads)) for stage, nest in zip(run.stages, nests)]
    return Launch(stages, chunk=row.variable, chunks=run.rows, threads=threads)
