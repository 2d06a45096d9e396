"""A module of LLVM IR: one function for each distinct nest, and an entry point for each schedule.

Every thread of a call enters the entry point:

    i32 entry(ptr arguments, ptr sizes, ptr arena, ptr shared, i64 thread, i64 threads, i64 repeats)

`arguments` holds the addresses of the caller's arrays and then of the external routines, `sizes` the run-time
sizes as i64, and `shared` is laid out in runtime/threads.ll. On the first thread the result is 0, or one more than the
number of the site that failed. With no repeats it only checks the sizes.

A stage finds its buffers through a row of a constant table, as cells of a frame that each thread fills at entry.
That is what lets all equal layers share one function.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Sequence
from importlib import resources
from itertools import groupby
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.cpu.arranging.announcements import Announcement
from tlflow.backends.cpu.emitting.loops import emit_loops
from tlflow.backends.cpu.emitting.packing import transposer
from tlflow.backends.cpu.emitting.tiles import TiledProduct
from tlflow.backends.cpu.targets import Cpu
from tlflow.backends.llvm import arithmetic
from tlflow.backends.llvm.builder import I32, I64, POINTER, Builder, IrType, Register
from tlflow.backends.llvm.point import Point, Sizes
from tlflow.base.errors import Place
from tlflow.graph import Dim, Size
from tlflow.schedule.axes import without_shifts
from tlflow.schedule.commands import Assertion, Buffer, Command, ExternalCall, Kernel, ParallelLoop, Repeat, flattened
from tlflow.schedule.memory import PRIVATE
from tlflow.schedule.nest import Nest, looked_up
from tlflow.schedule.schedule import Schedule

_ROW = "{ i32, i32, i64, i64 }"  # the cells of a base and of a unit; an offset in units; an offset in bytes
_KERNEL = "{ ptr, ptr, i64, i8, i8 }"  # as `tl.run_kernels` reads it
_PARAMETERS = "ptr %frame, ptr %rows, i64 %part, i64 %parts"  # of a stage
_SCRATCH = ("base", "scratch")  # the cell of the memory in which a thread packs


class Entry(NamedTuple):
    """What a host needs to know of an entry point beyond its schedule."""

    sites: list[tuple[str, Place | None]]
    routines: list[tuple[str, str]]  # library and symbol
    announcements: list[list[str]]  # the names of the updates in each


class _Team(NamedTuple):
    """The threads that share the kernels at hand."""

    member: Register
    size: Register


class CpuModule:
    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self._entries: list[str] = []
        self._functions: dict[Nest, str] = {}
        self._bodies: dict[str, Builder] = {}
        self._cells: dict[Hashable, int] = {}

    def __str__(self) -> str:
        return self._text([*self._definitions(list(self._bodies), "internal"), *self._entries])

    @property
    def lines(self) -> int:
        return sum(len(body.lines) for body in self._bodies.values())

    def pieces(self, count: int) -> list[str]:
        """As modules that take about equally long to compile. The first has the entry points."""
        if count == 1:
            return [str(self)]
        first, *others = shares = [list[str]() for _ in range(count)]
        for name in sorted(self._bodies, key=lambda name: -len(self._bodies[name].lines)):
            min(shares, key=lambda names: sum(len(self._bodies[x].lines) for x in names)).append(name)
        declarations = [f"declare hidden void @{name}({_PARAMETERS})" for names in others for name in names]
        main = self._text([*declarations, *self._definitions(first, "hidden"), *self._entries])
        return [main, *(self._text(self._definitions(names, "hidden")) for names in others)]

    def _definitions(self, names: Sequence[str], linkage: str) -> list[str]:
        return [self._bodies[name].text(f"{linkage} void @{name}({_PARAMETERS}) #0") for name in names]

    def _text(self, definitions: Sequence[str]) -> str:
        runtime = resources.files("tlflow.runtime")
        common = [(runtime / name).read_text() for name in ("threads.ll", f"{self.cpu.architecture}.ll")]
        if any("@tl.transpose" in text for text in definitions):
            common.append(transposer(self.cpu.target.lanes))
        bits = 8 * self.cpu.target.vector_bytes
        attributes = (
            f'attributes #0 = {{ noinline nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
        )
        return "\n\n".join([*definitions, *common, arithmetic.DECLARATIONS, attributes]) + "\n"

    def add(self, name: str, schedule: Schedule, timed: bool = False, linkage: str = "") -> Entry:
        """With `timed`, the first thread adds its clock ticks, in all and by stage, to the shared counters."""
        writer = _EntryWriter(self, name, schedule, timed)
        self._entries += writer.definitions(linkage)
        return Entry(writer.sites, writer.routines, writer.announcements)

    def cell(self, key: Hashable) -> int:
        return self._cells.setdefault(key, len(self._cells))

    @property
    def cells(self) -> int:
        return len(self._cells)

    def function(self, nest: Nest, label: str) -> str:
        if nest not in self._functions:
            self._functions[nest] = name = f"{label.partition('[')[0]}.{len(self._functions)}"
            self._bodies[name] = self._stage(nest)
        return self._functions[nest]

    def _stage(self, nest: Nest) -> Builder:
        b = Builder(self.cpu.target.has_fma)
        frame, rows = b.parameter("frame", POINTER), b.parameter("rows", POINTER)

        def read(key: Hashable, type: IrType = I64) -> Register:
            return b.load(type, b.at(frame, "i64", self.cell(key)))

        axes = nest.axes + nest.inner
        free = g.variables(*nest.sizes(), *(a.extent for a in axes)) - {a.variable for a in axes}
        known = {size: read(str(size)) for size in sorted(free, key=str) if looked_up(size) is None}
        slots = range(1 + max(slot for slot, _ in nest.accesses))
        point = Point(b, nest, [b.call(POINTER, "tl.locate", frame, b.at(rows, _ROW, k)) for k in slots], known)
        for a in nest.axes:
            if isinstance(a.extent, Size):
                b.leave_if(point.size(a.extent) < 1)
        if nest.tile:
            TiledProduct(point, read(_SCRATCH, POINTER)).emit(b.parameter("part"), b.parameter("parts"))
        else:
            emit_loops(point, b.parameter("part"), b.parameter("parts"))
        b.do("ret void")
        return b


class _EntryWriter:
    def __init__(self, module: CpuModule, name: str, schedule: Schedule, timed: bool) -> None:
        self.module, self.name, self.schedule, self.timed = module, name, schedule, timed
        self.b = b = Builder()
        self.frame, self.shared = b.parameter("frame", POINTER), b.parameter("shared", POINTER)
        self.thread, self.threads = b.parameter("thread"), b.parameter("threads")
        self.team = _Team(self.thread, self.threads)
        self.sizes = Sizes(b, {})
        self.sites: list[tuple[str, Place | None]] = []
        self.routines: list[tuple[str, str]] = []
        self.announcements: list[list[str]] = []
        self.rows: list[bytes] = []
        self.constants: list[str] = []
        self.timers = 1  # after the one for the whole function

    def definitions(self, linkage: str) -> list[str]:
        b = self.b
        self._check_sizes()
        b.leave_if(b.parameter("repeats") < 1, "i32 0")
        self._fill_frame()
        mode = b.call(I64, "tl.flush_denormals")
        with b.loop(0, b.parameter("repeats")) as loop:
            self.repeat = loop.index
            self._count_ticks(-1)
            self._commands(self.schedule.commands)
            self._count_ticks(1)
            with b.when(b.call(IrType("i1"), "tl.has_failed", self.shared, loop.index)):
                b.run("tl.restore_denormals", mode)
                b.leave_if(b.constant(1, IrType("i1")), b.call(I32, "tl.failed_site", self.shared))
        b.run("tl.restore_denormals", mode)
        b.do("ret i32 0")
        b.lines.insert(1, f"  %frame = alloca i64, i64 {self.module.cells}")
        self._constant("rows", b"".join(self.rows))
        parameters = "ptr %arguments, ptr %sizes, ptr %arena, ptr %shared, i64 %thread, i64 %threads, i64 %repeats"
        # It only calls, so optimising it would cost far more time than it saves.
        return [*self.constants, b.text(f"{linkage} i32 @{self.name}({parameters}) noinline nounwind optnone")]

    def _site(self, message: str, place: Place | None) -> Register:
        self.sites.append((message, place))
        return self.b.constant(len(self.sites), I32)

    def _set(self, key: Hashable, value: Register) -> None:
        self.b.store(value, self.b.at(self.frame, "i64", self.module.cell(key)))

    def _bind(self, size: Size, value: Register) -> None:
        self.sizes.known[size] = value
        self._set(str(size), value)

    def _check_sizes(self) -> None:
        b = self.b
        for position, (size, low, high, message) in enumerate(self.schedule.size_ranges()):
            self._bind(size, value := b.load(I64, b.at(b.parameter("sizes", POINTER), "i64", position)))
            b.leave_if((value < low) | (value > high), self._site(message, None))
        for condition, message, place in self.schedule.requirements:
            b.leave_if(self.sizes.size(condition.slack) < 0, self._site(message, place))

    def _argument(self, position: int) -> Register:
        return self.b.load(POINTER, self.b.at(self.b.parameter("arguments", POINTER), "ptr", position))

    def _fill_frame(self) -> None:
        b, arena, free = self.b, self.schedule.arena, self.b.parameter("arena", POINTER)
        for unit in (1, PRIVATE):
            self._set(("unit", unit), b.constant(1))
        for zone, size in arena.zones.items():
            self._set(("base", zone), free)
            self._set(("unit", zone), count := self.sizes.size(zone))
            free = b.at(free, "i8", count * size)
        self.after_arena = free
        self._set(_SCRATCH, b.at(free, "i8", self.thread * self.schedule.thread_bytes))
        if cells := [self.module.cell(buffer) for buffer in self.schedule.arguments.values()]:  # new, and so neighbours
            first, arguments = b.at(self.frame, "i64", cells[0]), b.parameter("arguments", POINTER)
            b.run("llvm.memcpy", first, arguments, 8 * len(cells), b.constant(0, IrType("i1")))
        for buffer in dict.fromkeys(x for command, _ in flattened(self.schedule.commands) for x in command.buffers):
            if buffer.array is not None:
                self._set(buffer, self._constant(f"literal{len(self.constants)}", buffer.array.tobytes()))

    def _constant(self, name: str, data: bytes) -> Register:
        escaped = "\\" + data.hex("\\") if data else ""
        self.constants.append(f'@{self.name}.{name} = private constant [{len(data)} x i8] c"{escaped}", align 64')
        return self.b.symbol(f"{self.name}.{name}")

    def _rows(self, buffers: Sequence[Buffer], shifts: dict[int, int] | None = None) -> Register:
        first, cell = len(self.rows), self.module.cell
        for k, buffer in enumerate(buffers):
            slot = self.schedule.arena.slots.get(buffer)
            base = cell(("base", slot.unit) if slot else buffer)
            unit = cell(("unit", slot.unit if slot else 1))
            shift = (shifts or {}).get(k, 0) * buffer.dtype.bytes
            self.rows.append(struct.pack("<iiqq", base, unit, slot.start if slot else 0, shift))
        return Register(self.b, POINTER, f"getelementptr ({_ROW}, ptr @{self.name}.rows, i64 {first})")

    def _addresses(self, buffers: Sequence[Buffer]) -> list[Register]:
        return [self.b.call(POINTER, "tl.locate", self.frame, self._rows([buffer])) for buffer in buffers]

    def _barrier(self) -> None:
        self.b.run("tl.barrier", self.shared, self.team.size)

    def _commands(self, commands: Sequence[Command]) -> None:
        for are_kernels, some in groupby(commands, lambda command: isinstance(command, Kernel)):
            if are_kernels:
                self._kernels([command for command in some if isinstance(command, Kernel)])
                continue
            for command in some:
                if isinstance(command, ParallelLoop):
                    self._parallel_loop(command)
                elif isinstance(command, Repeat):
                    self._repeat(command, is_first=command is commands[0])
                elif isinstance(command, Assertion | ExternalCall | Announcement):
                    self._alone(command)
        self._barrier()

    def _repeat(self, repeat: Repeat, is_first: bool) -> None:
        if not is_first:
            self._barrier()
        b, count = self.b, self.sizes.size(repeat.count)
        with b.loop(0, count) as loop:
            self._bind(repeat.counter, loop.index)
            self._commands(repeat.commands)
            if repeat.flag:
                [flag] = self._addresses([repeat.flag])
                loop.following = b.select(b.load(IrType("i8"), flag).equals(0), count, loop.index + 1)
                self._barrier()  # every thread has read the flag before any writes it again

    def _parallel_loop(self, loop: ParallelLoop) -> None:
        """Each thread is a team of its own. With too few iterations, all are one team in the first one's memory."""
        b, count, everyone = self.b, self.sizes.size(loop.count), self.team
        if loop.has_barrier:
            self._barrier()
        is_one_team = self.threads >= 2 * count
        teams, team = b.select(is_one_team, 1, self.threads), b.select(is_one_team, 0, self.thread)
        self.team = _Team(b.select(is_one_team, self.thread, 0), b.select(is_one_team, self.threads, 1))
        own = b.at(self.after_arena, "i8", team * self.schedule.thread_bytes + self.schedule.scratch_bytes)
        self._set(("base", PRIVATE), own)
        self._barrier()  # the first thread may still be using its memory for an earlier loop
        parts = b.call(I64, "tl.parts", b.constant(loop.spare_parts), teams)
        with b.loop(team, parts) as part:
            with b.loop(count * part.index // parts, count * (part.index + 1) // parts) as iteration:
                self._bind(loop.counter, iteration.index)
                self._commands(loop.commands)
            part.following = b.call(I64, "tl.claim", self.shared, parts, teams)
        self.team = everyone

    def _alone(self, command: Assertion | ExternalCall | Announcement) -> None:
        if command.has_barrier:
            self._barrier()
        with self.b.when(self.thread.equals(0)):
            if isinstance(command, ExternalCall):
                self._call(command)
            elif isinstance(command, Announcement):
                self.b.run("tl.announce", self.shared, len(self.announcements))
                self.announcements.append([buffer.name for buffer in command.arguments])
            else:
                site = self._site(command.message, command.place)
                self.b.run("tl.report", self.shared, site, self.repeat, *self._addresses(command.buffers))

    def _kernels(self, kernels: Sequence[Kernel]) -> None:
        """As a table, which LLVM takes far less time over than over as many calls."""
        name, lines = f"{self.name}.kernels{len(self.constants)}", []
        for kernel in kernels:
            [stage] = kernel.stages
            nest, shifts = without_shifts(stage.nest)
            function, rows = self.module.function(nest, stage.label), self._rows(stage.buffers, shifts)
            sharing = f"i64 {kernel.spare_parts}, i8 {kernel.has_barrier:d}, i8 {kernel.is_parallel:d}"
            lines.append(f"{_KERNEL} {{ ptr @{function}, {rows}, {sharing} }}")
        self.constants.append(f"@{name} = private constant [{len(lines)} x {_KERNEL}] [{', '.join(lines)}]")
        timer = self.b.select(self.thread.equals(0), self.timers, 0) if self.timed else 0
        self.b.run("tl.run_kernels", self.b.symbol(name), len(lines), self.frame, self.shared, *self.team, timer)
        self.timers += len(lines)

    def _count_ticks(self, sign: int) -> None:
        if self.timed:
            self.b.run("tl.count_ticks", self.shared, self.thread, 0, sign)

    def _call(self, call: ExternalCall) -> None:
        b, op = self.b, call.op
        if (op.library, op.symbol) not in self.routines:
            self.routines.append((op.library, op.symbol))
        routine = self._argument(len(self.schedule.arguments) + self.routines.index((op.library, op.symbol)))
        count: Dim = g.product(op.batch)
        starts = self._addresses(call.buffers)
        with b.loop(0, self.sizes.size(count)) as loop:
            parts = [
                b.at(x, "i8", loop.index * self.sizes.size(buffer.bytes // count if count != 0 else 0))
                for x, buffer in zip(starts, call.buffers)
            ]
            b.do(f"call void {routine.name}({', '.join([*map(str, parts), *['i64 1'] * op.strings])})")
