"""One NVIDIA GPU as a back end. Nothing of CUDA is loaded until the GPU itself is needed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path

from tlflow.backends.cuda.loading.driver import NoGpu, gpus, open_device
from tlflow.backends.cuda.loading.memory import CudaResidency, free_bytes
from tlflow.backends.descriptor import Descriptor
from tlflow.backends.protocol import Binding, Executable, Generator, Residency
from tlflow.base.dtypes import Array


class CudaBackend:
    can_time_kernels = False

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.device = ordinal, f"cuda:{ordinal}"

    @classmethod
    def claim(cls, ordinal: int | None, process: int) -> CudaBackend:
        return cls(open_device(process % len(gpus()) if ordinal is None else ordinal).ordinal)

    def generator(self, target: str, precision: str) -> Generator:
        from tlflow.backends.cuda.generator import CudaGenerator

        return CudaGenerator(precision)

    def load(self, program: Descriptor, code: Path, binding: Binding) -> Executable:
        from tlflow.backends.cuda.loading.executable import CudaExecutable

        return CudaExecutable(open_device(self.ordinal), program, code, binding)

    def new_arena(self, size: int) -> None:
        return None

    def keep(self, arrays: Iterable[Array]) -> Residency:
        return CudaResidency(open_device(self.ordinal), arrays)

    def working_memory(self, host_bytes: float) -> tuple[float, str]:
        """A plan for a GPU that is not at hand meets no limit."""
        try:
            room: float = free_bytes(open_device(self.ordinal))
        except NoGpu:
            room = math.inf
        return room, "the GPU's memory"

    def workers(self, threads: int) -> str:
        return open_device(self.ordinal).facts.name
