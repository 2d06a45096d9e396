"""Which kernels the threads share, and where they wait for each other."""

from __future__ import annotations

from collections.abc import Sequence

from tlflow.backends.cpu.arranging.tiling import scratch_bytes
from tlflow.schedule.commands import Command, Kernel, Repeat, flattened, stages_of
from tlflow.schedule.memory import Arena, aligned
from tlflow.schedule.nest import estimate
from tlflow.schedule.schedule import Schedule

_WORTH_SHARING_CYCLES = 4000  # of a kernel: below it, a barrier and results that change cores cost more than is gained
_WORTH_THREADS_CYCLES = 150_000  # of a whole call's shared kernels: below it, waking the threads does
_MOST_BETWEEN_BARRIERS = 16  # commands, which keeps the search for conflicts linear


def share_out(schedule: Schedule) -> None:
    shared_cycles = 0.0
    for command, times in flattened(schedule.commands):
        command.is_parallel = False
        for stage in command.stages if isinstance(command, Kernel) else ():
            if stage.nest.axes and stage.cycles > _WORTH_SHARING_CYCLES:
                command.is_parallel = True
                shared_cycles += stage.cycles * estimate(times)
    schedule.is_worth_threads = shared_cycles > _WORTH_THREADS_CYCLES
    scratch = (sum(scratch_bytes(stage.nest)) for stage, _ in stages_of(schedule.commands))
    schedule.thread_bytes = aligned(max(scratch, default=0))


def place_barriers(schedule: Schedule) -> None:
    """A command gets a barrier only if it touches what another thread may still be working on.

    There is always one before a loop, at the end of each iteration, and at the end of the function.
    """
    _place(schedule.commands, schedule.arena)


def _place(commands: Sequence[Command], arena: Arena) -> None:
    running: list[Command] = []  # since the last barrier
    for command in commands:
        if isinstance(command, Repeat):
            _place(command.commands, arena)
            running = []
            continue
        on_other_threads = [other for other in running if command.is_parallel or other.is_parallel]
        if len(running) > _MOST_BETWEEN_BARRIERS or any(arena.conflict(command, x) for x in on_other_threads):
            command.has_barrier = True
            running = []
        running.append(command)
