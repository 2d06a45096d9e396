"""The schedule's verifier: a check for the result of each pass.

The tests run it on everything that they compile, and `TLFLOW_VERIFY=1` does so anywhere.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tlflow import graph as g
from tlflow.graph import Dim
from tlflow.schedule.bounds import stray_access
from tlflow.schedule.commands import (
    Buffer,
    Command,
    Kernel,
    ParallelLoop,
    Repeat,
    Stage,
    flattened,
    parallel_loops,
    stages_of,
)
from tlflow.schedule.fusion import MOST_READS
from tlflow.schedule.memory import PRIVATE, Arena
from tlflow.schedule.nest import Load, Store
from tlflow.schedule.schedule import Schedule


class InvalidSchedule(AssertionError):
    pass


def groups(schedule: Schedule) -> None:
    """Whatever is read or returned is an input, or is computed by exactly one group."""
    for region in schedule.region.walk():
        computed = Counter(node for group in region.groups for node in group.members)
        needed = [*region.results, *(node for group in region.groups for node in group.reads)]
        for node in needed:
            if computed[node] != 1 and not isinstance(node.op, g.Input | g.Literal):
                raise InvalidSchedule(f"{node} is computed {computed[node]} times")
        for group in region.groups:
            is_one_nest = not isinstance(group.head.op, g.MultiOutput | g.Concat)
            if is_one_nest and len(group.reads) > MOST_READS:
                raise InvalidSchedule(f"the nest of {group.head} reads {len(group.reads)} buffers")


def order(schedule: Schedule) -> None:
    for region in schedule.region.walk():
        positions = {group: position for position, group in enumerate(region.groups)}
        for group, position in positions.items():
            if any(positions[producer] >= position for producer in group.producers):
                raise InvalidSchedule(f"{group.head} comes before something that it reads")


def bounds(schedule: Schedule) -> None:
    """No access lies outside its buffer."""
    _verify_bounds(schedule.commands, tuple(requirement.condition.slack for requirement in schedule.requirements))


def rows(schedule: Schedule) -> None:
    """A parallel loop passes on only what is private or divided, and each iteration keeps to its share of that."""
    bounds(schedule)
    for loop in parallel_loops(schedule.commands):
        stages = [stage for stage, _ in stages_of(loop.commands)]
        if any(sum(x in stage.buffers for stage in stages) > 1 for x in loop.writes if x not in loop.divided):
            raise InvalidSchedule(f"the rows of {stages[0].label} meet in a buffer that is not divided")
        for stage in stages:
            for slot, offset in stage.nest.accesses:
                if stage.buffers[slot] in loop.divided:
                    share = stage.buffers[slot].count // loop.count
                    probe = replace(stage.nest, body=(), stores=(Store(0, offset - share * loop.counter, 0),))
                    if problem := stray_access(probe, (share,), ()):
                        raise InvalidSchedule(f"the rows of {stage.label} meet: {problem}")


def memory(schedule: Schedule) -> None:
    """Each temporary fits its slot, and is not overwritten while it is needed."""
    arena = schedule.arena
    for buffer, slot in arena.slots.items():
        unit, zone = (1, arena.private_bytes) if slot.unit == PRIVATE else (slot.unit, arena.zones[slot.unit])
        has_room = g.bounds(unit * (slot.end - slot.start) - buffer.bytes)[1] >= 0
        if not (has_room and 0 <= slot.start <= slot.end <= zone):
            raise InvalidSchedule(f"a buffer of {buffer.bytes} bytes does not fit {slot} of the arena")
    _verify_lifetimes(schedule.commands, arena)
    for loop in parallel_loops(schedule.commands):
        for x, y in itertools.product(loop.writes, loop.buffers):
            is_row_for_row = {x, y} <= loop.divided and arena.slots.get(x) == arena.slots.get(y)
            if x is not y and arena.overlap(x, y) and not is_row_for_row:
                raise InvalidSchedule(f"one row of {loop.heading} writes over another's operand")


def sharing(schedule: Schedule) -> None:
    """Threads share only kernels that have several results. Anything else would run once on each."""
    for command, _ in flattened(schedule.commands):
        if command.is_parallel and not (isinstance(command, Kernel) and all(x.nest.axes for x in command.stages)):
            raise InvalidSchedule(f"the threads cannot share {_name(command)}")


def barriers(schedule: Schedule) -> None:
    """Between two barriers, a command that the threads share has no conflict with any other."""
    _verify_barriers(schedule.commands, schedule.arena)


def streams(schedule: Schedule) -> None:
    """Of two commands that conflict, the later waits for the earlier, directly or through others."""
    ancestors: list[set[int]] = []
    last_in_stream: dict[int, list[int]] = {}
    for position, command in enumerate(schedule.commands):
        awaited = [*command.after, *last_in_stream.get(command.stream, [])]
        ancestors.append(set(awaited).union(*(ancestors[k] for k in awaited)))
        last_in_stream[command.stream] = [position]
        for earlier in set(range(position)) - ancestors[position]:
            if schedule.arena.conflict(schedule.commands[earlier], command):
                raise InvalidSchedule(f"{_name(command)} does not wait for {_name(schedule.commands[earlier])}")


def _verify_barriers(commands: Sequence[Command], arena: Arena) -> None:
    running: list[Command] = []
    for command in commands:
        if isinstance(command, Repeat):
            _verify_barriers(command.commands, arena)
            if not isinstance(command, ParallelLoop):  # there is a barrier before it, and after each iteration
                running = []
                continue
        if command.has_barrier:
            running = []
        if running and command.spare_parts:
            raise InvalidSchedule(f"no barrier resets the claims before {_name(command)}")
        for earlier in running:
            if (command.is_parallel or earlier.is_parallel) and arena.conflict(earlier, command):
                raise InvalidSchedule(f"a barrier is missing between {_name(earlier)} and {_name(command)}")
        running.append(command)


def _verify_bounds(commands: Sequence[Command], assumed: tuple[Dim, ...]) -> None:
    for command in commands:
        if isinstance(command, Repeat):
            _verify_bounds(command.commands, (*assumed, command.count - 1))
        elif isinstance(command, Kernel):
            for stage in command.stages:
                if problem := stray_access(stage.nest, tuple(buffer.count for buffer in stage.buffers), assumed):
                    raise InvalidSchedule(f"in {stage.label}, {problem}")


def _verify_lifetimes(commands: Sequence[Command], arena: Arena) -> None:
    """A temporary is intact from when it is written until another that overlaps it is. Only then may it be read."""
    intact: set[Buffer] = set()

    def run(name: str, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        nonlocal intact
        for buffer in reads:
            if buffer in arena.slots and buffer not in intact and g.bounds(buffer.count)[1] > 0:
                raise InvalidSchedule(f"{name} reads a buffer that was overwritten, or never written")
        for buffer in writes:
            if buffer in arena.slots and buffer not in intact:
                intact = {other for other in intact if not arena.overlap(buffer, other)} | {buffer}

    for command in _two_iterations(commands):
        _verify_overlaps(command, arena)
        if isinstance(command, Kernel):
            for stage in command.stages:
                run(stage.label, stage.reads, stage.writes)
        else:
            run(_name(command), command.buffers, command.writes)


def _two_iterations(commands: Sequence[Command]) -> Iterator[Command]:
    """A loop's second iteration shows whether the first has overwritten what it needs."""
    for command in commands:
        if isinstance(command, Repeat):
            yield from (1 if isinstance(command, ParallelLoop) else 2) * list(_two_iterations(command.commands))
        else:
            yield command


def _verify_overlaps(command: Command, arena: Arena) -> None:
    stages = command.stages if isinstance(command, Kernel) else []
    for written, other in itertools.product(command.writes, command.buffers):
        if other is written or not arena.overlap(written, other):
            continue
        if len(stages) != 1 or not _replaces_in_place(stages[0], written, other, arena):
            raise InvalidSchedule(f"{_name(command)} writes over another of its buffers")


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


def _name(command: Command) -> str:
    return command.stages[0].label if isinstance(command, Kernel) else command.heading
