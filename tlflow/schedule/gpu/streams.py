"""Which launches may overlap. Small kernels fill a GPU only together, as an update beside the next gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tlflow.schedule.barriers import overlap
from tlflow.schedule.memory import Arena
from tlflow.schedule.plan import Step, flattened

_FARTHEST_SEARCH = 48  # steps back in one stream; what lies further is waited for, and has long finished


class Turn(NamedTuple):
    stream: int
    after: list[int]  # the steps of other streams that it waits for


def assign_streams(steps: Sequence[Step], arena: Arena, count: int) -> list[Turn]:
    """A step goes on after the latest step that it depends on, or else on the stream that has rested longest."""
    insides = [[inner for inner, _ in flattened([step])] for step in steps]
    touches = [list({x for step in inside for x in step.buffers}) for inside in insides]
    writes = [list({x for step in inside for x in step.writes}) for inside in insides]
    queues: list[list[int]] = [[] for _ in range(count)]
    finished: list[list[int]] = []  # for each step, the last step of each stream that is over when it is
    turns = []

    def latest_conflict(step: int, queue: list[int]) -> int:
        for distance, other in enumerate(reversed(queue)):
            is_far = distance == _FARTHEST_SEARCH
            if is_far or overlap(writes[step], touches[other], arena) or overlap(touches[step], writes[other], arena):
                return other
        return -1

    for step in range(len(steps)):
        needs = [latest_conflict(step, queue) for queue in queues]
        tails = [queue[-1] if queue else -1 for queue in queues]
        continued = [k for k in range(count) if needs[k] == tails[k] >= 0]
        stream = max(continued, key=tails.__getitem__) if continued else tails.index(min(tails))
        known, after = [*finished[tails[stream]]] if queues[stream] else [-1] * count, []
        for other in sorted(range(count), key=needs.__getitem__, reverse=True):
            if needs[other] > known[other]:
                after.append(needs[other])
                known = list(map(max, known, finished[needs[other]]))
        known[stream] = step
        queues[stream].append(step)
        finished.append(known)
        turns.append(Turn(stream, after))
    return turns
