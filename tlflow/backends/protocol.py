"""What the compiler asks of a back end. `devices.py` finds the one for a device's name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tlflow.backends.descriptor import Descriptor
from tlflow.base.dtypes import Array
from tlflow.base.errors import Place

if TYPE_CHECKING:
    from collections.abc import Set

    from tlflow.graph import Function
    from tlflow.graph.passes.rewriting import GraphPass
    from tlflow.schedule.lowering import Arranger
    from tlflow.schedule.passes import Pass
    from tlflow.schedule.schedule import Schedule

Listener = Callable[[Sequence[str]], None]
"""Hears, during a run, the names of announced updates that the run is done with. It need not hear of all."""


class Backend(Protocol):
    """One device. Nothing here but `generator` imports the graph or LLVM, so a cached program starts quickly."""

    device: str  # `cpu`, or `cuda:N`
    can_time_kernels: bool

    def generator(self, target: str, precision: str) -> Generator:
        """It needs no device, so any machine can compile for any other."""

    def load(self, program: Descriptor, code: Path, binding: Binding) -> Executable: ...

    def new_arena(self, size: int) -> Array | None:
        """Memory for calls that run one at a time to share, or None if the device shares its own among them."""

    def keep(self, arrays: Iterable[Array]) -> Residency:
        """Move arrays to the device for as long as the result exists. Meanwhile no run copies them to and fro.

        Bind first, and list first what matters most: arrays that no longer fit are read from the host's memory.
        """

    def working_memory(self, host_bytes: float) -> tuple[float, str]:
        """The bytes that a program may take, given what the host can spare, and that memory's name for a message."""

    def workers(self, threads: int) -> str:
        """What runs a program, for a message."""


class Generator(Protocol):
    """A back end's half of the compiler. The middle three methods make it a `Machine` for the scheduler."""

    attention_tile: int  # the most queries, and keys, whose scores a long attention holds at once

    def graph_passes(self) -> Sequence[GraphPass]:
        """They run after the common rewrites."""

    def arranger(self, function: Function) -> Arranger: ...

    def kernel_passes(self, disabled: Set[str]) -> Sequence[Pass]: ...

    def synchronising_passes(self) -> Sequence[Pass]: ...

    def host_operations(self, schedule: Schedule) -> list[tuple[str, Place | None]]:
        """Those that have no form for the device, so that it waits for the CPU to run them."""

    def listing(self, schedules: Sequence[Schedule], is_assembly: bool) -> str:
        """The code as text: LLVM IR, or the device's assembly language."""

    def emit(self, schedule: Schedule, timed: bool) -> Code: ...


class Code(NamedTuple):
    data: bytes
    suffix: str  # of its file
    entry: dict[str, Any]  # JSON: what the back end will need, beside the file, to run it


class Binding(NamedTuple):
    """What a program is to run on. The shapes and sizes have been checked."""

    arrays: Sequence[Array]  # the inputs, then the outputs
    sizes: Mapping[str, int]
    threads: int
    arena: Array | None


class Executable(Protocol):
    """Loaded code with its binding. It does not keep the arrays alive."""

    arena: Array | None
    ticks: Array  # of a timed program: the clock's count in all, then for each stage

    def point(self, position: int, array: Array) -> None:
        """Use another array in that position of the binding."""

    def resize(self, name: str, value: int) -> None: ...

    def run(
        self, repeats: int, inputs: Mapping[str, Array], outputs: Mapping[str, Array], listener: Listener | None = None
    ) -> None:
        """Raises the first check that fails."""


class Residency(Protocol):
    bytes_on_host: int  # of the arrays that did not fit

    def fetch(self, arrays: Iterable[Array] | None = None, count: int | None = None) -> None:
        """Bring what runs have changed into the host's arrays: all, or the first `count` elements of some."""

    def send(self, arrays: Iterable[Array], count: int | None = None) -> None:
        """The other way, for what the host has changed."""
