"""Packing ahead: an operand that no iteration of a loop changes is packed once, before the loop, by all threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tlflow import graph as g
from tlflow.backends.cpu.arranging.search import arrange
from tlflow.backends.cpu.arranging.tiling import roles
from tlflow.backends.cpu.targets import Target
from tlflow.graph.sizes import ceil_div
from tlflow.schedule.commands import Buffer, Command, Kernel, ParallelLoop, Repeat, Stage, flattened
from tlflow.schedule.nest import Load, Nest, Store, axis, estimate, extent, row_major
from tlflow.schedule.schedule import Schedule

_MOST_ROWS = 256  # more repay the packing in each iteration
_LEAST_BYTES = 16 << 10  # a smaller operand is as good where it lies, if it has whole vectors
_MOST_BYTES = 64 << 20


def pack_ahead(schedule: Schedule, target: Target) -> None:
    written: dict[Repeat, set[Buffer]] = {}
    before: dict[Command, list[Command]] = {}

    def walk(commands: Sequence[Command], loops: list[Repeat]) -> list[Command]:
        for command in commands:
            if isinstance(command, Repeat):
                written[command] = {buffer for inner, _ in flattened(command.commands) for buffer in inner.writes}
                command.commands = walk(command.commands, [*loops, command])
            elif loops and isinstance(command, Kernel) and (load := _panel_load(command.stages[0].nest)):
                visit(command.stages[0], load, loops)
        return [each for command in commands for each in (*before.get(command, ()), command)]

    def visit(stage: Stage, load: Load, loops: list[Repeat]) -> None:
        depth, source = len(loops), stage.buffers[load.slot]
        while (
            depth and source not in written[loop := loops[depth - 1]] and loop.counter not in g.variables(*load.sizes)
        ):
            depth -= 1
        if estimate(g.product(loop.count for loop in loops[depth:])) > 1:
            is_private = any(isinstance(loop, ParallelLoop) for loop in loops[:depth])
            before.setdefault(loops[depth], []).append(_packed(stage, load, is_private, target))

    schedule.commands = walk(schedule.commands, [])


def _panel_load(nest: Nest) -> Load | None:
    """The load of a tile's vectors, if they would be worth packing."""
    if not (nest.tile and (parts := roles(nest))) or estimate(extent(parts.rows)) > _MOST_ROWS:
        return None
    if not isinstance(load := nest.body[parts.columns], Load):
        return None  # a copy would undo what a narrow weight saves
    size = extent([*parts.outer, *nest.inner, nest.axes[-1]]) * load.dtype.bytes
    if not isinstance(size, int) or not 0 < size <= _MOST_BYTES:
        return None
    step = nest.slope(load.sizes[0], nest.inner[-1].variable)
    is_scattered = step is None or estimate(step) > 2 * nest.tile.vectors * nest.lanes
    return load if nest.tile.packs or (is_scattered and size > _LEAST_BYTES) else None


def _packed(stage: Stage, load: Load, is_private: bool, target: Target) -> Kernel:
    """Makes the stage read whole panels from a copy, and returns the kernel that fills it."""
    nest, parts = stage.nest, roles(stage.nest)
    assert nest.tile and parts
    columns, width = nest.axes[-1], nest.tile.vectors * nest.lanes
    panel, within = axis("panel", ceil_div(columns.extent, width)), axis("within", width)
    axes = (*parts.outer, panel, *nest.inner, within)
    copy = Buffer("private" if is_private else "temporary", load.dtype, extent(axes), ())

    place = {panel.variable: columns.variable // width, within.variable: columns.variable % width}
    packed = replace(load, sizes=(g.substitute(row_major(axes), place),), slot=len(stage.buffers))
    stage.nest = replace(nest.with_value(parts.columns, packed), tile=nest.tile._replace(packs=False))
    stage.buffers += (copy,)

    column = width * panel.variable + within.variable
    guards = () if columns.extent % width == 0 else (columns.extent - 1 - column,)
    source = replace(load, sizes=(g.substitute(load.sizes[0], {columns.variable: column}), *guards), slot=0)
    filling = arrange(Nest(axes, (), (source,), (Store(1, row_major(axes), 0),)), (), target, ())
    return Kernel([Stage(filling.nest, (stage.buffers[load.slot], copy), "pack", stage.place, filling.cycles)])
