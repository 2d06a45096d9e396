"""What the schedule yields: buffers, and the steps that fill them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tlflow import graph as g
from tlflow.errors import Place
from tlflow.graph import Dim, DType, Shape, Size
from tlflow.schedule.nest import Load, Nest


@dataclass(eq=False)
class Buffer:
    """Memory for one value at a time. An `argument` is the caller's."""

    kind: Literal["argument", "literal", "temporary"]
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
    cycles: float  # an estimate, for one core
    flops: Dim = 0  # of contractions

    @property
    def traffic(self) -> Dim:
        """Bytes read and written, each once, roughly."""
        return sum((g.smallest(x.count, self.nest.points) * x.dtype.bytes for x in self.reads + self.writes), 0)

    @property
    def reads(self) -> list[Buffer]:
        return [self.buffers[slot] for slot in dict.fromkeys(x.slot for x in self.nest.body if isinstance(x, Load))]

    @property
    def writes(self) -> list[Buffer]:
        return [self.buffers[store.slot] for store in self.nest.stores]


@dataclass(eq=False)
class Kernel:
    """One stage that the threads share out. A GPU's launch may hold several."""

    stages: list[Stage]
    shared: bool = True  # else it is too small, and the first thread runs it alone
    waits: bool = True  # whether the threads meet before it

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
class Report:
    """A check: its buffers hold a row, negative if all is well, and a value."""

    message: str
    place: Place | None
    buffers: list[Buffer]
    writes: Sequence[Buffer] = ()
    shared: bool = False
    waits: bool = True


@dataclass(eq=False)
class Call:
    """An external routine, which may change all its buffers."""

    op: g.External
    place: Place | None
    buffers: list[Buffer]
    shared: bool = False
    waits: bool = True

    @property
    def writes(self) -> list[Buffer]:
        return self.buffers


@dataclass(eq=False)
class Repeat:
    counter: Size
    count: Dim
    steps: list[Step] = field(default_factory=list)


Step: TypeAlias = Kernel | Report | Call | Repeat


def flattened(steps: Sequence[Step], times: Dim = 1) -> Iterator[tuple[Kernel | Report | Call, Dim]]:
    """The steps inside and outside loops, each with how often it runs."""
    for step in steps:
        if isinstance(step, Repeat):
            yield from flattened(step.steps, times * step.count)
        else:
            yield step, times


def stages_of(steps: Sequence[Step]) -> Iterator[tuple[Stage, Dim]]:
    """Each stage, with how often its kernel runs."""
    return ((stage, n) for step, n in flattened(steps) if isinstance(step, Kernel) for stage in step.stages)


def dense(shape: Sequence[Dim]) -> Shape:
    """A row-major buffer's `strides`."""
    return g.row_major_strides(squeezed(shape))


def squeezed(shape: Sequence[Dim]) -> Shape:
    return tuple([size for size in shape if size != 1])
