"""Transposed copies: a small operand that a kernel reads across its lanes, many times over, is made dense first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tlflow.backends.cpu.arranging.costs import is_worth_transposing
from tlflow.backends.cpu.arranging.search import arrange
from tlflow.backends.cpu.targets import Target
from tlflow.schedule.commands import Buffer, Command, Kernel, Repeat, Stage
from tlflow.schedule.nest import Load, Nest, Store, extent, row_major
from tlflow.schedule.schedule import Schedule


def add_transposed_copies(schedule: Schedule, target: Target) -> None:
    schedule.commands = list(_with_copies(schedule.commands, target))


def _with_copies(commands: Sequence[Command], target: Target) -> Iterator[Command]:
    for command in commands:
        if isinstance(command, Repeat):
            command.commands = list(_with_copies(command.commands, target))
        for stage in command.stages if isinstance(command, Kernel) else ():
            for number, value in enumerate(stage.nest.body):
                if isinstance(value, Load) and is_worth_transposing(stage.nest, value):
                    yield _copy_operand(stage, number, value, target)
        yield command


def _copy_operand(stage: Stage, number: int, load: Load, target: Target) -> Kernel:
    """Makes the stage read a copy with its vector axis last, and returns the kernel that fills the copy."""
    nest = stage.nest
    axes = [a for a in nest.axes + nest.inner if a.variable in nest.depends[number]]
    axes.sort(key=lambda a: a == nest.along)
    copy, offset = Buffer("temporary", load.dtype, extent(axes), ()), row_major(axes)
    stage.nest = nest.with_value(number, replace(load, sizes=(offset,), slot=len(stage.buffers)))
    stage.buffers += (copy,)
    filling = arrange(Nest(tuple(axes), (), (replace(load, slot=0),), (Store(1, offset, 0),)), (), target, ())
    return Kernel([Stage(filling.nest, (stage.buffers[load.slot], copy), "transpose", stage.place, filling.cycles)])
