"""From a device's name to its back end. This is the one place that knows which there are."""

from __future__ import annotations

import re

from tlflow.backends.cpu.backend import CpuBackend
from tlflow.backends.protocol import Backend
from tlflow.base.errors import TlflowError, did_you_mean


def device_problem(name: str) -> str | None:
    """What is wrong with a device's name, as the rest of a sentence about it."""
    if name in ("metal", "mps"):
        return f"is `{name}`, but Apple GPUs are not supported; use `cpu`"
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", name):
        return f"is `auto`, `cpu`, `cuda` or `cuda:N`, not `{name}`{did_you_mean(name, ['auto', 'cpu', 'cuda'])}"
    return None


def backend_for(device: str) -> Backend:
    """The device need not be at hand."""
    kind, number = _parsed(device)
    if kind != "cuda":
        return CpuBackend()
    from tlflow.backends.cuda.backend import CudaBackend

    return CudaBackend(number or 0)


def claim_device(name: str, process: int = 0) -> str:
    """The device's full name, or an error that says why it cannot be used. Processes on a machine take GPUs in turn."""
    kind, number = _parsed(name)
    if kind != "cuda":
        return "cpu"
    from tlflow.backends.cuda.backend import CudaBackend

    return CudaBackend.claim(number, process).device


def _parsed(name: str) -> tuple[str, int | None]:
    if problem := device_problem(name):
        raise TlflowError(f"the device {problem}")
    kind, _, number = name.partition(":")
    return kind, int(number) if number else None
