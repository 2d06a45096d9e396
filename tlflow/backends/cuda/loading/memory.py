"""Memory on a GPU: the one arena, and copies of the host's arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from tlflow.backends.cuda.loading.driver import Device, DriverError, cuda
from tlflow.base.errors import TlflowError

_RESERVE = 512 << 20  # bytes left for code, graphs, cuBLAS and the arrays that each run copies


def free_bytes(device: Device) -> int:
    with device:
        return max(0, int(cuda.cuMemGetInfo()[0]) - _RESERVE)


class Allocation:
    def __init__(self, device: Device, size: int) -> None:
        self.device, self.size = device, size
        try:
            self.address = int(cuda.cuMemAlloc(max(1, size)))
        except DriverError as error:
            if error.name != "CUDA_ERROR_OUT_OF_MEMORY":
                raise
            free = cuda.cuMemGetInfo()[0]
            raise TlflowError(
                f"cuda:{device.ordinal} is out of memory: {size:,} bytes are needed, and {free:,} are free"
            ) from None
        device.release_with(self, cuda.cuMemFree, self.address)

    def upload(self, array: NDArray[Any]) -> None:
        """The array may be shorter, as in `download`."""
        self.device.upload(self.address, array.ctypes.data, array.nbytes)

    def download(self, array: NDArray[Any]) -> None:
        self.device.download(array.ctypes.data, self.address, array.nbytes)


class _Pinned(Allocation):
    """The host's memory, which kernels reach over the bus. That serves a data set, of which a step reads few rows."""

    def __init__(self, device: Device, size: int) -> None:
        self.device, self.size = device, size
        self._host = int(cuda.cuMemHostAlloc(size, cuda.CU_MEMHOSTALLOC_DEVICEMAP))
        device.release_with(self, cuda.cuMemFreeHost, self._host)
        self.address = int(cuda.cuMemHostGetDevicePointer(self._host, 0))

    def upload(self, array: NDArray[Any]) -> None:
        ctypes.memmove(self._host, array.ctypes.data, array.nbytes)

    def download(self, array: NDArray[Any]) -> None:
        ctypes.memmove(array.ctypes.data, self._host, array.nbytes)


class DeviceArena:
    """Calls run one at a time and leave nothing in it, so all share one. It grows to the largest need."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._allocation: Allocation | None = None

    def address(self, size: int) -> int:
        if self._allocation is None or self._allocation.size < size:
            self._allocation = None
            with self._device:  # which frees the old one first
                self._allocation = Allocation(self._device, size)
        return self._allocation.address


_arenas: WeakValueDictionary[Device, DeviceArena] = WeakValueDictionary()


def arena_of(device: Device) -> DeviceArena:
    """It lasts as long as any call does."""
    return _arenas.setdefault(device, DeviceArena(device))


class Resident:
    """An array that lives on the device."""

    def __init__(self, device: Device, array: NDArray[Any], fits: bool) -> None:
        self.array, self.allocation = array, (Allocation if fits else _Pinned)(device, array.nbytes)
        self.is_ahead = False  # of the host's array
        self.allocation.upload(array)


@cache
def residents(device: Device) -> WeakValueDictionary[int, Resident]:
    """By the array's `id`."""
    return WeakValueDictionary()


class CudaResidency:
    """While this exists, runs use the device's copies of these arrays, and neither read nor write the host's."""

    def __init__(self, device: Device, arrays: Iterable[NDArray[Any]]) -> None:
        self._device, self._residents = device, dict[int, Resident]()
        known, room = residents(device), free_bytes(device)
        with device:
            for array in arrays:
                if not array.flags.c_contiguous:
                    raise ValueError("only a C-contiguous array can be kept on a device")
                if (resident := known.get(id(array))) is None:
                    fits = array.nbytes <= room
                    known[id(array)] = resident = Resident(device, array, fits)
                    if fits:
                        room -= array.nbytes
                self._residents[id(array)] = resident
        self.bytes_on_host = sum(x.array.nbytes for x in self._residents.values() if isinstance(x.allocation, _Pinned))

    def fetch(self, arrays: Iterable[NDArray[Any]] | None = None, count: int | None = None) -> None:
        with self._device:
            for resident in self._residents.values() if arrays is None else (self._residents[id(x)] for x in arrays):
                if resident.is_ahead:
                    resident.allocation.download(resident.array.reshape(-1)[:count])
                    resident.is_ahead = count is not None

    def send(self, arrays: Iterable[NDArray[Any]], count: int | None = None) -> None:
        with self._device:
            for array in arrays:
                self._residents[id(array)].allocation.upload(array.reshape(-1)[:count])
