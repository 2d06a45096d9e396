"""The entry points behind a library's functions, in one module so that they share their kernels."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.cpu.emitting.module import CpuModule
from tlflow.backends.cpu.targets import find_cpu
from tlflow.base.errors import Place, TlflowError
from tlflow.compiler import Options, plan_function
from tlflow.export.library.routines import Routine
from tlflow.graph.passes.printing import without_prints
from tlflow.model.inputs import OpenSize
from tlflow.schedule.commands import ExternalCall, flattened
from tlflow.schedule.schedule import Schedule


class EntryPoint(NamedTuple):
    symbol: str
    schedule: Schedule
    sites: list[tuple[str, Place | None]]


class CompiledRoutine(NamedTuple):
    routine: Routine
    any_batch: list[EntryPoint]  # one for each pass
    one_row: list[EntryPoint]  # the same for a batch of one, or none


class Kernels:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.module = CpuModule(find_cpu(options.target))
        self.symbols: list[str] = []

    def add(self, routine: Routine) -> CompiledRoutine:
        """A tile is several rows high, so a single row gets kernels of its own."""
        options = self._options if routine.trains else replace(self._options, precision="f32")
        any_batch, one_row = [self._entry_point(function, options, {}) for function in routine.passes], []
        if not routine.trains:
            single = {str(routine.sizes[0].size): 1}
            with suppress(TlflowError):  # the model needs more rows, as the general entry point will tell
                one_row = [self._entry_point(function, options, single) for function in routine.passes]
        return CompiledRoutine(replace(routine, sizes=_countable(routine.sizes, any_batch)), any_batch, one_row)

    def _entry_point(self, function: g.Function, options: Options, sizes: Mapping[str, int]) -> EntryPoint:
        schedule = plan_function(without_prints(function), options, sizes).schedule
        for command, _ in flattened(schedule.commands):
            if isinstance(command, ExternalCall):
                message = "this operation calls LAPACK, and an exported library may need only libc and libm"
                raise TlflowError(message, command.place)
        self.symbols.append(symbol := f"tl.entry{len(self.symbols)}")
        return EntryPoint(symbol, schedule, self.module.add(symbol, schedule, linkage="hidden").sites)


def _countable(extents: list[OpenSize], entry_points: list[EntryPoint]) -> list[OpenSize]:
    """Limits within which a workspace's size cannot overflow."""
    total = sum((entry.schedule.arena.bytes for entry in entry_points), 0)
    while g.bounds(g.substitute(total, {x.size: x.high for x in extents}))[1] >= 1 << 62:
        widest = max(extents[1:] or extents, key=lambda x: x.high)
        extents = [x._replace(high=x.high // 2) if x is widest else x for x in extents]
    return extents
