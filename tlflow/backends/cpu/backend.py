"""The CPU as a back end. It works in the host's own arrays."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from tlflow.backends.cpu.loading import CpuExecutable
from tlflow.backends.cpu.targets import find_cpu
from tlflow.backends.descriptor import Descriptor
from tlflow.backends.machine import zeros
from tlflow.backends.protocol import Binding, Executable, Generator, Residency
from tlflow.base.dtypes import Array
from tlflow.base.wording import counted


class CpuBackend:
    device = "cpu"
    can_time_kernels = True

    def generator(self, target: str, precision: str) -> Generator:
        from tlflow.backends.cpu.generator import CpuGenerator

        return CpuGenerator(find_cpu(target), precision)

    def load(self, program: Descriptor, code: Path, binding: Binding) -> Executable:
        return CpuExecutable(program, code, binding)

    def new_arena(self, size: int) -> Array:
        return zeros(size, "uint8")

    def keep(self, arrays: Iterable[Array]) -> Residency:
        return _InPlace()

    def working_memory(self, host_bytes: float) -> tuple[float, str]:
        return host_bytes, "memory"

    def workers(self, threads: int) -> str:
        return counted(threads, "thread")


class _InPlace:
    bytes_on_host = 0

    def fetch(self, arrays: Iterable[Array] | None = None, count: int | None = None) -> None:
        """The arrays never left."""

    def send(self, arrays: Iterable[Array], count: int | None = None) -> None:
        """Runs read the host's own."""
