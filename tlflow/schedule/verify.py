"""The schedule's verifier: accesses in bounds, no live buffer overwritten, and no barrier missing.

It replays the steps, and shares no reasoning with the passes whose work it checks. The tests run it on everything that
they compile, and `TLFLOW_VERIFY=1` does so anywhere.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from tlflow import graph as g
from tlflow.graph import Dim
from tlflow.schedule.bounds import stray_access
from tlflow.schedule.memory import Arena
from tlflow.schedule.nest import Load
from tlflow.schedule.plan import Buffer, Call, Kernel, Repeat, Report, Stage, Step
from tlflow.schedule.whole import Schedule

Simple = Kernel | Report | Call


class InvalidSchedule(AssertionError):
    pass


def verify_memory(schedule: Schedule) -> None:
    """What holds on every target."""
    _verify_slots(schedule.arena)
    _verify_bounds(schedule.steps, tuple(requirement.condition.slack for requirement in schedule.requirements))
    _verify_lifetimes(schedule.steps, schedule.arena)


def verify_barriers(steps: Sequence[Step], arena: Arena) -> None:
    """Between two barriers, a step that the threads share must have no conflict with any other."""
    running: list[Simple] = []
    for step in steps:
        if isinstance(step, Repeat):  # the threads meet before a loop, and after each iteration
            verify_barriers(step.steps, arena)
            running = []
            continue
        if step.waits:
            running = []
        for earlier in running:
            if (step.shared or earlier.shared) and conflict(earlier, step, arena):
                raise InvalidSchedule(f"a barrier is missing between {_name(earlier)} and {_name(step)}")
        running.append(step)


def conflict(a: Simple, b: Simple, arena: Arena) -> bool:
    """Whether one step writes memory that the other touches."""
    pairs = [(x, y) for writer, other in ((a, b), (b, a)) for x in writer.writes for y in other.buffers]
    return any(x is y or _overlap(x, y, arena) for x, y in pairs)


def _verify_slots(arena: Arena) -> None:
    for buffer, slot in arena.slots.items():
        has_room = g.bounds(slot.unit * (slot.end - slot.start) - buffer.bytes)[1] >= 0
        if not (has_room and 0 <= slot.start <= slot.end <= arena.regions[slot.unit]):
            raise InvalidSchedule(f"a buffer of {buffer.bytes} bytes does not fit {slot} of the arena")


def _verify_bounds(steps: Sequence[Step], assumed: tuple[Dim, ...]) -> None:
    for step in steps:
        if isinstance(step, Repeat):
            _verify_bounds(step.steps, (*assumed, step.count - 1))
        elif isinstance(step, Kernel):
            for stage in step.stages:
                if problem := stray_access(stage.nest, tuple(buffer.count for buffer in stage.buffers), assumed):
                    raise InvalidSchedule(f"in {stage.label}, {problem}")


def _verify_lifetimes(steps: Sequence[Step], arena: Arena) -> None:
    """A temporary is intact from when it is written until another that overlaps it is. Only then may it be read."""
    intact: set[Buffer] = set()

    def run(name: str, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        nonlocal intact
        for buffer in reads:
            if buffer.kind == "temporary" and buffer not in intact and g.bounds(buffer.count)[1] > 0:
                raise InvalidSchedule(f"{name} reads a buffer that was overwritten, or never written")
        for buffer in writes:
            if buffer.kind == "temporary" and buffer not in intact:
                intact = {other for other in intact if not _overlap(buffer, other, arena)} | {buffer}

    for step in _two_iterations(steps):
        _verify_overlaps(step, arena)
        if isinstance(step, Kernel):
            for stage in step.stages:
                run(stage.label, stage.reads, stage.writes)
        else:
            run(_name(step), step.buffers, step.writes)


def _two_iterations(steps: Sequence[Step]) -> Iterator[Simple]:
    """A loop's second iteration shows whether the first has overwritten what it needs."""
    for step in steps:
        if isinstance(step, Repeat):
            yield from 2 * list(_two_iterations(step.steps))
        else:
            yield step


def _verify_overlaps(step: Simple, arena: Arena) -> None:
    stages = step.stages if isinstance(step, Kernel) else []
    for written, other in itertools.product(step.writes, step.buffers):
        if other is written or not _overlap(written, other, arena):
            continue
        if len(stages) != 1 or not _replaces_in_place(stages[0], written, other, arena):
            raise InvalidSchedule(f"{_name(step)} writes over another of its buffers")


def _replaces_in_place(stage: Stage, result: Buffer, operand: Buffer, arena: Arena) -> bool:
    """Whether each element of the result takes the place of the one element of the operand that it is made from."""
    nest = stage.nest
    offsets = {offset for slot, offset in nest.accesses if stage.buffers[slot] in (result, operand)}
    factors = [nest.body[number] for number in nest.factors[1:]] if nest.factors else []
    return (
        len(offsets) == 1
        and operand not in stage.writes
        and not nest.stores_inside
        and not any(isinstance(x, Load) and stage.buffers[x.slot] is operand for x in factors)
        and (arena.slots[result].start, result.dtype.bytes) == (arena.slots[operand].start, operand.dtype.bytes)
    )


def _overlap(x: Buffer, y: Buffer, arena: Arena) -> bool:
    a, b = arena.slots.get(x), arena.slots.get(y)
    return a is not None and b is not None and a.unit == b.unit and max(a.start, b.start) < min(a.end, b.end)


def _name(step: Simple) -> str:
    if isinstance(step, Kernel):
        return step.stages[0].label
    return f"the call of {step.op.symbol}" if isinstance(step, Call) else f"the check {step.message!r}"
