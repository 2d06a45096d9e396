"""Which kernels the threads share, and where they wait for each other."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tlflow.backends.cpu.arranging.tiling import scratch_bytes
from tlflow.schedule.commands import Command, Kernel, ParallelLoop, Repeat, stages_of
from tlflow.schedule.memory import Arena, aligned
from tlflow.schedule.nest import Nest, estimate, extent
from tlflow.schedule.rows import Run
from tlflow.schedule.schedule import Schedule

WORTH_SHARING_CYCLES = 4000  # of a kernel: below it, a barrier and results that change cores cost more than is gained
_WORTH_TWO_THREADS_CYCLES = 150_000  # of a whole call's shared kernels: below it, waking a thread does
_MOST_BETWEEN_BARRIERS = 16  # commands, which keeps the search for conflicts linear

# Long work is cut into more parts than there are threads, so that a thread that is early takes more.
_PART_CYCLES = 250_000
_PRODUCT_PART_CYCLES = 4_000_000  # each part packs its own panels
_RESULTS_IN_A_PART = 192 * 256
_FEWEST_CLAIMED_PARTS = 4  # two threads with two parts each


def share_out(schedule: Schedule) -> None:
    cycles = _share(schedule.commands)
    # Twice the threads wait twice as long at each barrier, for half the work. So they take four times the work to pay.
    worth = int(2 * math.sqrt(cycles / _WORTH_TWO_THREADS_CYCLES))
    schedule.most_threads = max(1, worth) if worth < 2 or not schedule.variables else None
    scratch = (sum(scratch_bytes(stage.nest)) for stage, _ in stages_of(schedule.commands))
    schedule.scratch_bytes = aligned(max(scratch, default=0))


def _share(commands: Sequence[Command]) -> float:
    """Returns the cycles of all that is shared."""
    shared = 0.0
    for command in commands:
        cycles = sum(stage.cycles * estimate(times) for stage, times in stages_of([command]))
        if isinstance(command, Repeat):
            inside = _share(command.commands)
            if not isinstance(command, ParallelLoop):
                shared += inside * (1 if command.flag else estimate(command.count))
                continue
        nest = command.stages[0].nest if isinstance(command, Kernel) else None
        command.is_parallel = cycles > WORTH_SHARING_CYCLES and bool(nest.axes) if nest else cycles > 0
        if command.is_parallel:
            parts = _product_parts(nest, cycles) if nest and nest.tile else int(cycles / _PART_CYCLES)
            command.spare_parts = parts if parts >= _FEWEST_CLAIMED_PARTS else 0
            shared += cycles
    return shared


def _product_parts(nest: Nest, cycles: float) -> int:
    """Each part reads whole rows and columns of the operands, so a part with few results is bound by memory."""
    return min(int(cycles / _PRODUCT_PART_CYCLES), estimate(extent(nest.axes)) // _RESULTS_IN_A_PART)


def postpone_small_kernels(schedule: Schedule) -> None:
    """A kernel on one thread that would need a barrier of its own waits for the next that is due anyway."""
    schedule.commands = _postponed(schedule.commands)


def _postponed(commands: Sequence[Command]) -> list[Command]:
    ordered: list[Run] = []
    running: list[Run] = []  # since the last barrier
    waiting: list[Run] = []
    for command in commands:
        if type(command) is Repeat:
            command.commands = _postponed(command.commands)
        run = Run([command])
        on_other_threads = [x for x in running if command.is_parallel or x.commands[0].is_parallel]
        is_held_up = any(map(run.depends_on, on_other_threads + waiting))
        is_small = isinstance(command, Kernel) and not command.is_parallel
        if is_held_up and is_small and len(waiting) < _MOST_BETWEEN_BARRIERS:
            waiting.append(run)
            continue
        if is_held_up or command.spare_parts:
            ordered += waiting
            running, waiting = waiting, []
        ordered.append(run)
        running = [*running[-_MOST_BETWEEN_BARRIERS:], run]
    return [run.commands[0] for run in ordered + waiting]


def place_barriers(schedule: Schedule) -> None:
    """A command gets a barrier only if it touches what another thread may still be working on.

    There is always one before a loop in order, at the end of each iteration, and at the end of the function. There is
    one before a command with spare parts too, since it resets the counter by which the threads claim them.
    """
    _place(schedule.commands, schedule.arena)


def _place(commands: Sequence[Command], arena: Arena) -> None:
    running: list[Command] = []  # since the last barrier
    for command in commands:
        if isinstance(command, Repeat):
            _place(command.commands, arena)
            if not isinstance(command, ParallelLoop):
                running = []
                continue
        on_other_threads = [other for other in running if command.is_parallel or other.is_parallel]
        is_due = bool(running and command.spare_parts) or len(running) > _MOST_BETWEEN_BARRIERS
        if is_due or any(arena.conflict(command, x) for x in on_other_threads):
            command.has_barrier = True
            running = []
        running.append(command)
