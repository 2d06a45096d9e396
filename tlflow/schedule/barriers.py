"""Which kernels the threads share, and where they must meet."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tlflow.schedule.memory import Arena, Slot
from tlflow.schedule.plan import Buffer, Call, Kernel, Repeat, Report, Step

_WORTH_SHARING_CYCLES = 4000
_MOST_UNMET = 16  # keeps the search for conflicts linear


def place_barriers(steps: Sequence[Step], arena: Arena) -> None:
    """Threads meet before a step only if it touches what another thread may still be working on.

    They also meet before a loop, and at the end of each turn and of the whole function.
    """
    unmet: list[Kernel | Report | Call] = []
    for step in steps:
        if isinstance(step, Repeat):
            place_barriers(step.steps, arena)
            unmet = []
            continue
        if isinstance(step, Kernel):
            step.shared = any(stage.nest.axes and stage.cycles > _WORTH_SHARING_CYCLES for stage in step.stages)
        step.waits = len(unmet) > _MOST_UNMET or any(
            overlap(step.writes, other.buffers, arena) or overlap(step.buffers, other.writes, arena)
            for other in unmet
            if step.shared or other.shared
        )
        unmet = [step] if step.waits else [*unmet, step]


def overlap(some: Iterable[Buffer], others: Sequence[Buffer], arena: Arena) -> bool:
    def meet(a: Slot | None, b: Slot | None) -> bool:
        return a is not None and b is not None and a.unit == b.unit and a.start < b.end and b.start < a.end

    slots = arena.slots
    return any(x is y or meet(slots.get(x), slots.get(y)) for x in some for y in others)
