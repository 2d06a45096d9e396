"""Row fusion: commands that can run together, one row at a time, as those of a softmax or a norm can.

The first axes of a nest count the rows. If each row of every nest touches only its own part of each buffer that the
nests pass on, no row waits for another. A GPU then gives a row to one block, and a CPU to one thread. A row may be of
any size, such as a whole head of attention; the back end chooses how many there are.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from tlflow import graph as g
from tlflow.graph import Dim
from tlflow.schedule.axes import substituted, unravel
from tlflow.schedule.commands import Buffer, Command, Repeat, Stage, stages_of
from tlflow.schedule.nest import REMEMBERED_NESTS, Axis, Nest, axis, extent

_FARTHEST_MOVE = 24  # runs that a command may overtake to join others


@dataclass
class Run:
    """Commands that run row by row. Whatever has not been joined is a run of one command, and one row."""

    commands: list[Command]
    rows: Dim = 1

    @cached_property
    def stages(self) -> list[Stage]:
        return [stage for stage, _ in stages_of(self.commands)]

    @cached_property
    def touched(self) -> set[Buffer]:
        return {buffer for command in self.commands for buffer in command.buffers}

    @cached_property
    def written(self) -> set[Buffer]:
        return {buffer for command in self.commands for buffer in command.writes}

    def depends_on(self, earlier: Run) -> bool:
        return not (self.touched.isdisjoint(earlier.written) and self.written.isdisjoint(earlier.touched))

    @cached_property
    def passed(self) -> list[Buffer]:
        """What goes from one stage, or one iteration, to another."""
        users = Counter(buffer for stage in self.stages for buffer in stage.buffers)
        repeated = {buffer for command in self.commands if isinstance(command, Repeat) for buffer in command.writes}
        return [x for x, count in users.items() if x in repeated or (x in self.written and count > 1)]

    def parts(self, buffer: Buffer) -> Iterator[Dim]:
        """Into how many equal parts each access divides a buffer."""
        for stage in self.stages:
            for slot, offset in stage.nest.accesses if buffer in stage.buffers else ():
                if stage.buffers[slot] is buffer:
                    yield _equal_parts(stage.nest.axes, offset, buffer.count)

    def keeps_apart(self, buffer: Buffer, rows: Dim) -> bool:
        return all(count % rows == 0 for count in self.parts(buffer))

    def can_have(self, rows: Dim) -> bool:
        can_count = all(cut_for(stage.nest.axes, rows) is not None for stage in self.stages)
        return can_count and all(self.keeps_apart(buffer, rows) for buffer in self.passed)


def join_rows(commands: Sequence[Command], choose_rows: Callable[[Run, Run, Run], Dim | None]) -> list[Run]:
    """Each command joins the latest run that the back end agrees to, if the one can move to the other.

    `choose_rows(earlier, new, both)` gives the rows that they would have together, or None to keep them apart.
    """
    runs: list[Run] = []
    for command in commands:
        new, can_move_up = Run([command]), True
        for position in reversed(range(len(runs))[-_FARTHEST_MOVE:]):
            earlier, between = runs[position], runs[position + 1 :]
            is_needed = new.depends_on(earlier)
            if can_move_up or (is_needed and not any(run.depends_on(earlier) for run in between)):
                both = Run([*earlier.commands, command])
                if (rows := choose_rows(earlier, new, both)) is not None:
                    both.rows = rows
                    runs[position:] = [both, *between] if can_move_up else [*between, both]
                    break
            can_move_up &= not is_needed
        else:
            runs.append(new)
    return runs


@lru_cache(REMEMBERED_NESTS)
def _equal_parts(axes: tuple[Axis, ...], offset: Dim, count: Dim) -> Dim:
    """The most rows, counted by the first axes, that each stay within an equal share of `count` elements."""
    parts: Dim = 1
    for a in axes:
        stride, offset = g.linear_in(offset, a.variable) or (0, 0)
        if stride * a.extent != count or not (g.is_nonnegative(offset) and g.is_nonnegative(stride - 1 - offset)):
            break
        parts, count = parts * a.extent, stride
    return parts


@lru_cache(REMEMBERED_NESTS)
def cut_for(axes: tuple[Axis, ...], rows: Dim) -> tuple[int, Dim] | None:
    """The last of the axes that count so many rows, by its position, and the steps of it that one row takes."""
    for position, a in enumerate(axes):
        above = extent(axes[:position])
        if rows % above != 0:
            break
        if a.extent % (rows // above) == 0:
            return position, a.extent // (rows // above)
    return None


@lru_cache(REMEMBERED_NESTS)
def one_row(nest: Nest, row: Axis) -> Nest:
    """The nest for the row of that number. Its vector axis is gone if a row takes only one step of it."""
    if row.extent == 1:
        return nest
    cut = cut_for(nest.axes, row.extent)
    assert cut
    position, steps = cut
    a, whole = nest.axes[position], nest.axes[:position]
    counted, rest = axis("part", a.extent // steps), axis("rest", steps)
    left = () if steps == 1 else (rest,)
    indices = unravel(row.variable, (*whole, counted))
    indices[a.variable] = indices.pop(counted.variable) * steps + (rest.variable if left else 0)
    new = substituted(nest, indices, left + nest.axes[position + 1 :], nest.inner)
    if nest.along != a:
        return new
    return replace(new, along=rest) if left else replace(new, along=None, lanes=1)
