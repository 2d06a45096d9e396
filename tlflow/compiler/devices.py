"""The devices that programs run on. `gpu` is a GPU's number, or None for the CPU, which loads nothing of CUDA."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

from numpy.typing import NDArray

from tlflow.backends.cuda.driver import NoGpu, gpus, open_device
from tlflow.backends.cuda.memory import Residence, free_bytes
from tlflow.compiler.options import Options


class Kept(Protocol):
    bytes_on_host: int  # of the arrays that did not fit

    def fetch(self) -> None:
        """Bring what runs have changed into the host's arrays."""


class _AlreadyHere:
    bytes_on_host = 0

    def fetch(self) -> None:
        """The CPU works in the host's arrays."""


def keep(arrays: Iterable[NDArray[Any]], gpu: int | None) -> Kept:
    """Move arrays to a device for as long as the result exists. Meanwhile no run there copies them to and fro.

    Bind first, and list first what matters most: arrays that no longer fit are read from the host's memory.
    """
    return _AlreadyHere() if gpu is None else Residence(open_device(gpu), arrays)


def claim_device(name: str, process: int = 0) -> str:
    """The device's full name, or an error that says why it cannot be used. Processes on a machine take GPUs in turn."""
    if (gpu := Options(device=name).gpu) is None:
        return "cpu"
    return f"cuda:{open_device(process % len(gpus()) if name == 'cuda' else gpu).ordinal}"


def gpu_name(gpu: int) -> str:
    return open_device(gpu).facts.name


def gpu_room(gpu: int) -> int | None:
    """The bytes that a program may take, if that GPU is at hand."""
    try:
        return free_bytes(open_device(gpu))
    except NoGpu:
        return None
