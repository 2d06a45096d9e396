"""Parallel loops: kernels that work row by row become one, and each thread takes whole rows through all of them.

That saves the barriers between them, and finds a row in the cache each time. What only the loop uses shrinks to one
row, in the thread's own memory, as under Halide's `compute_at`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tlflow import graph as g
from tlflow.backends.cpu.arranging.sharing import WORTH_SHARING_CYCLES
from tlflow.backends.cpu.arranging.tiling import roles, tiled
from tlflow.backends.cpu.targets import Target
from tlflow.graph import Dim
from tlflow.graph.sizes import power_of_two, terms
from tlflow.schedule.commands import Buffer, Command, Kernel, ParallelLoop, Repeat, Stage, flattened, stages_of
from tlflow.schedule.nest import Axis, Load, Nest, estimate, extent
from tlflow.schedule.rows import Run, cut_for, join_rows, one_row
from tlflow.schedule.schedule import Schedule

_MOST_STAGES = 64
_FEWEST_ROWS = 8  # fewer would leave threads idle that can share each kernel alone
_ENOUGH_ROWS = 32  # for any number of threads to get nearly equal parts
_CYCLES_IN_A_ROW = 8000  # such a row still fits the cache
_FEWEST_CYCLES_IN_A_ROW = 2000  # beside which calling its stages costs little
_LEAST_PRODUCT_ROWS = 24  # of a contraction whose other operand is read again for each row of the loop
_MINOR_SHARE = 0.1  # of the cycles: such a stage may get short vectors, unless it folds
_VECTORS_THAT_HIDE_A_TAIL = 8
_LEAST_COMMON_BYTES = 64 << 10
_MOST_PRIVATE_BYTES = 8 << 20  # of one buffer, since every thread gets its own


def make_parallel_loops(schedule: Schedule, target: Target) -> None:
    users = Counter(buffer for command, _ in flattened(schedule.commands) for buffer in command.buffers)

    def fused(commands: Sequence[Command]) -> list[Command]:
        found: list[Command] = []
        for run in join_rows(commands, _joint_rows):
            first = run.commands[0]
            if run.rows == 1 and isinstance(first, Repeat):
                run.rows = _best_rows(run, 2) or 1
                first.commands = fused(first.commands) if run.rows == 1 else first.commands
            found.append(first if run.rows == 1 else _parallel_loop(run, users, target))
        return found

    schedule.commands = fused(schedule.commands)


def _joint_rows(earlier: Run, new: Run, both: Run) -> Dim | None:
    """Commands that only read the same tensor gain too, since they fetch it once."""
    common = earlier.touched & new.touched
    shares_rows = any(estimate(buffer.bytes) >= _LEAST_COMMON_BYTES for buffer in common)
    return _best_rows(both, _FEWEST_ROWS) if shares_rows or new.depends_on(earlier) else None


def _best_rows(run: Run, fewest: int) -> Dim | None:
    if len(run.stages) > _MOST_STAGES or not all(isinstance(x, Kernel) for x, _ in flattened(run.commands)):
        return None
    cycles = sum(stage.cycles * estimate(times) for stage, times in stages_of(run.commands))
    if cycles <= WORTH_SHARING_CYCLES:
        return None
    wanted = max(min(_ENOUGH_ROWS, cycles / _FEWEST_CYCLES_IN_A_ROW), cycles / _CYCLES_IN_A_ROW)
    limits = [count for buffer in run.passed for count in run.parts(buffer)]
    limits += [extent(stage.nest.axes) for stage in run.stages]
    most = min(limits, key=lambda count: (estimate(count), str(count)))
    options = [most // divisor for divisor in _divisors(most) if estimate(most) >= fewest * divisor]
    for rows in sorted(options, key=lambda rows: abs(math.log(estimate(rows) / wanted))):
        if run.can_have(rows) and all(_stays_fast(x.nest, rows, x.cycles < _MINOR_SHARE * cycles) for x in run.stages):
            return rows
    return None


def _divisors(size: Dim) -> list[int]:
    whole = math.gcd(*(factor for _, factor in terms(size)))
    small = [divisor for divisor in range(1, math.isqrt(whole) + 1) if whole % divisor == 0]
    return sorted({*small, *(whole // divisor for divisor in small)})


def _stays_fast(nest: Nest, rows: Dim, is_minor: bool) -> bool:
    """Whether one row still fills the nest's vectors, and its tile."""
    position, steps = cut_for(nest.axes, rows) or (0, 0)
    cut, left = nest.axes[: position + 1], nest.axes[position + 1 :]
    if not (nest.tile and (parts := roles(nest))):
        has_whole_vectors = steps % nest.lanes == 0 or estimate(steps) >= _VECTORS_THAT_HIDE_A_TAIL * nest.lanes
        return nest.along not in cut or has_whole_vectors or (is_minor and not nest.inner)
    if all(a in parts.outer for a in cut):
        return True
    # One large matrix product is best blocked as a whole. A batch of small ones may lose rows.
    is_batch = any(a in parts.outer and a.variable in nest.depends[parts.scalars] for a in left)
    rows_left = extent([a for a in left if a in parts.rows]) * (steps if cut[-1] in parts.rows else 1)
    return is_batch and estimate(rows_left) >= _LEAST_PRODUCT_ROWS


def _parallel_loop(run: Run, users: Mapping[Buffer, int], target: Target) -> ParallelLoop:
    row = Axis(g.variable("_row", 0, run.rows - 1), run.rows)
    inside = Counter(buffer for stage in run.stages for buffer in stage.buffers)
    private: dict[Buffer, Buffer] = {}
    for buffer in run.passed:
        shrunk = replace(buffer, kind="private", count=buffer.count // run.rows)
        is_small = isinstance(shrunk.bytes, int) and shrunk.bytes <= _MOST_PRIVATE_BYTES
        if buffer.kind == "temporary" and inside[buffer] == users[buffer] and is_small:
            private[buffer] = shrunk
    divided = {buffer for buffer in run.touched - private.keys() if run.keeps_apart(buffer, run.rows)}
    for stage in run.stages:
        _restrict(stage, row, private, target)
    return ParallelLoop(row.variable, run.rows, run.commands, divided)


def _restrict(stage: Stage, row: Axis, private: Mapping[Buffer, Buffer], target: Target) -> None:
    """Make the stage compute one row. In a private buffer, every row lies where the first would."""
    nest, in_first_row = one_row(stage.nest, row), partial(g.substitute, values={row.variable: 0})
    slots = {slot for slot, buffer in enumerate(stage.buffers) if buffer in private}
    body = [
        replace(x, sizes=(in_first_row(x.sizes[0]), *x.sizes[1:])) if isinstance(x, Load) and x.slot in slots else x
        for x in nest.body
    ]
    stores = [x._replace(offset=in_first_row(x.offset)) if x.slot in slots else x for x in nest.stores]
    nest = replace(nest, body=tuple(body), stores=tuple(stores))
    if nest.tile and (found := tiled(nest, target)):
        nest = found[0]
    elif nest.along in nest.axes and isinstance(nest.along.extent, int):
        nest = replace(nest, lanes=min(nest.lanes, power_of_two(nest.along.extent)))
    stage.nest, stage.buffers = nest, tuple(private.get(buffer, buffer) for buffer in stage.buffers)
    stage.cycles, stage.flops = stage.cycles / max(1, estimate(row.extent)), stage.flops // row.extent
