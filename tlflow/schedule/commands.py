"""What the schedule yields: buffers, and the commands that fill them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tlflow import graph as g
from tlflow.base.errors import Place
from tlflow.graph import Dim, DType, Shape, Size
from tlflow.schedule.nest import Load, Nest, extent, lookups_in


@dataclass(eq=False)
class Buffer:
    """Memory for one value at a time. An `argument` is the caller's, and each thread has its own `private` one."""

    kind: Literal["argument", "literal", "temporary", "private"]
    dtype: DType
    count: Dim
    strides: Shape  # of the axes whose size is not 1
    name: str = ""
    array: g.Array | None = None

    @property
    def bytes(self) -> Dim:
        return self.count * self.dtype.bytes


@dataclass(eq=False)
class Stage:
    """A nest on particular buffers."""

    nest: Nest
    buffers: tuple[Buffer, ...]
    label: str
    place: Place | None
    cycles: float = 0  # an estimate, for one core
    flops: Dim = 0  # of contractions

    @property
    def traffic(self) -> Dim:
        """Bytes read and written, each once, roughly."""
        nest = self.nest
        total: Dim = 0
        for slot, offset in dict(nest.accesses).items():
            moving = g.variables(offset).union(*(nest.depends[k] for k in lookups_in(offset)))
            buffer, reached = self.buffers[slot], extent([a for a in nest.axes + nest.inner if a.variable in moving])
            passes = (buffer in self.reads) + (buffer in self.writes)
            total += passes * g.smallest(buffer.count, reached) * buffer.dtype.bytes
        return total

    @property
    def reads(self) -> list[Buffer]:
        return [self.buffers[slot] for slot in dict.fromkeys(x.slot for x in self.nest.body if isinstance(x, Load))]

    @property
    def writes(self) -> list[Buffer]:
        return [self.buffers[store.slot] for store in self.nest.stores]


@dataclass(eq=False, kw_only=True)
class Command:
    """What a program does at one time. A back end's last pass sets how it is ordered against the others."""

    has_barrier: bool = False  # all threads wait for each other before it
    is_parallel: bool = True  # else the first thread runs it alone
    spare_parts: int = 0  # the most parts to cut it into, if threads may claim more than one each
    stream: int = 0  # the commands of different streams may overlap,
    after: Sequence[int] = ()  # but it waits for those in these positions

    @property
    def heading(self) -> str:
        raise NotImplementedError

    @property
    def buffers(self) -> Sequence[Buffer]:
        raise NotImplementedError

    @property
    def writes(self) -> Sequence[Buffer]:
        raise NotImplementedError

    @property
    def ordering(self) -> str:
        text = " after a barrier" if self.has_barrier else ""
        if not self.is_parallel:
            text += ", on one thread"
        if self.stream or self.after:
            text += f", on stream {self.stream}"
        return text


@dataclass(eq=False)
class Kernel(Command):
    """One stage that the threads share out. A GPU's launch may hold several."""

    stages: list[Stage]

    @property
    def heading(self) -> str:
        return "kernel"

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for stage in self.stages for buffer in stage.buffers]

    @property
    def writes(self) -> list[Buffer]:
        return [buffer for stage in self.stages for buffer in stage.writes]


@dataclass(eq=False)
class Assertion(Command):
    message: str
    place: Place | None
    operands: list[Buffer]  # a row, which is negative if all is well, and the value that was found there

    @property
    def heading(self) -> str:
        return f"check {self.message!r}"

    @property
    def buffers(self) -> list[Buffer]:
        return self.operands

    @property
    def writes(self) -> list[Buffer]:
        return []


@dataclass(eq=False)
class ExternalCall(Command):
    """A routine of another library, which may change all its operands."""

    op: g.External
    place: Place | None
    operands: list[Buffer]

    @property
    def heading(self) -> str:
        return f"call {self.op.symbol}"

    @property
    def buffers(self) -> list[Buffer]:
        return self.operands

    @property
    def writes(self) -> list[Buffer]:
        return self.operands


@dataclass(eq=False)
class Repeat(Command):
    counter: Size
    count: Dim
    commands: list[Command]
    flag: Buffer | None = field(default=None, kw_only=True)  # a bool; it ends once an iteration leaves that false

    @property
    def heading(self) -> str:
        return f"repeat {self.counter} < {self.count}" + (", or until it stops" if self.flag else "")

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for command in self.commands for buffer in command.buffers))

    @property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for command in self.commands for buffer in command.writes))


@dataclass(eq=False)
class ParallelLoop(Repeat):
    """One kernel, whose iterations do not depend on each other. Threads share them out, or all work on each if few."""

    divided: set[Buffer]  # of which each iteration touches only its own equal share

    @property
    def heading(self) -> str:
        return f"kernel, for each {self.counter} < {self.count}"

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for buffer in super().buffers if buffer.kind != "private"]

    @property
    def writes(self) -> list[Buffer]:
        return [buffer for buffer in super().writes if buffer.kind != "private"]


def flattened(commands: Sequence[Command]) -> Iterator[tuple[Command, Dim]]:
    """The commands inside and outside loops, each with how often it runs.

    An inner loop's count may change with the counter of an outer one. It is taken to change evenly. A loop that
    may stop is taken to run once.
    """
    for command in commands:
        if not isinstance(command, Repeat):
            yield command, 1
            continue
        for inner, times in flattened(command.commands):
            first, last = (g.substitute(times, {command.counter: end}) for end in (0, command.count - 1))
            yield inner, first if command.flag else command.count * (first + last) // 2


def parallel_loops(commands: Sequence[Command]) -> Iterator[ParallelLoop]:
    for command in commands:
        if isinstance(command, ParallelLoop):
            yield command
        elif isinstance(command, Repeat):
            yield from parallel_loops(command.commands)


def count_kernels(commands: Sequence[Command]) -> int:
    in_loops = sum(count_kernels(command.commands) for command in commands if type(command) is Repeat)
    return in_loops + sum(isinstance(command, Kernel | ParallelLoop | ExternalCall) for command in commands)


def stages_of(commands: Sequence[Command]) -> Iterator[tuple[Stage, Dim]]:
    """Each stage, with how often its kernel runs."""
    for command, times in flattened(commands):
        if isinstance(command, Kernel):
            yield from ((stage, times) for stage in command.stages)


def dense(shape: Sequence[Dim]) -> Shape:
    """A row-major buffer's `strides`."""
    return g.row_major_strides(squeezed(shape))


def squeezed(shape: Sequence[Dim]) -> Shape:
    return tuple([size for size in shape if size != 1])
