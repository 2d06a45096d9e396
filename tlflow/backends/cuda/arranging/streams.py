"""Which launches may overlap. Small kernels fill a GPU only together, as an update does beside the next gradient.

A command goes on the stream whose last command it depends on, or else on the one that has rested longest. It waits for
its latest conflict in each other stream, unless that is known to be over. A vector clock says what is: for each
command, the last position in each stream that has finished by the time it has.
"""

from __future__ import annotations

from collections.abc import Sequence

from tlflow.backends.cuda.targets import STREAMS
from tlflow.schedule.commands import ExternalCall, flattened
from tlflow.schedule.schedule import Schedule

_FARTHEST_SEARCH = 48  # commands back in one stream; what lies further is waited for, and has long finished
_NONE = -1  # a position before all others


def assign_streams(schedule: Schedule) -> None:
    if any(isinstance(command, ExternalCall) for command, _ in flattened(schedule.commands)):
        return  # the host waits for the first stream only
    streams = range(STREAMS)
    queues: list[list[int]] = [[] for _ in streams]
    clocks = {_NONE: [_NONE] * STREAMS}
    for position, command in enumerate(schedule.commands):
        needs = [_latest_conflict(schedule, position, queue) for queue in queues]
        tails = [queue[-1] if queue else _NONE for queue in queues]
        continued = [stream for stream in streams if needs[stream] == tails[stream] != _NONE]
        command.stream = max(continued, key=tails.__getitem__) if continued else tails.index(min(tails))

        clock = list(clocks[tails[command.stream]])
        for stream in sorted(streams, key=needs.__getitem__, reverse=True):
            if needs[stream] > clock[stream]:
                command.after = [*command.after, needs[stream]]
                clock = list(map(max, clock, clocks[needs[stream]]))
        clock[command.stream] = position
        clocks[position] = clock
        queues[command.stream].append(position)


def _latest_conflict(schedule: Schedule, position: int, queue: Sequence[int]) -> int:
    commands = schedule.commands
    for distance, other in enumerate(reversed(queue)):
        if distance == _FARTHEST_SEARCH or schedule.arena.conflict(commands[position], commands[other]):
            return other
    return _NONE
