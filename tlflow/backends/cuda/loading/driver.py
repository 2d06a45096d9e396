"""The CUDA driver, through `cuda-bindings`. Every call's result is checked."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from tlflow.backends.cuda.targets import OLDEST_CAPABILITY, OLDEST_DRIVER, STREAMS
from tlflow.base.errors import TlflowError, install_advice


class NoGpu(TlflowError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"cannot use the GPU: {reason}")
        self.reason = reason


class DriverError(TlflowError):
    def __init__(self, function: str, name: str, description: str) -> None:
        super().__init__(f"CUDA's {function} failed: {description} ({name})")
        self.name = name


class _Checked:
    """The driver's constants as they are, and its functions returning their results without the status."""

    def __getattr__(self, name: str) -> Any:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise NoGpu(f"the package cuda-bindings is missing; {install_advice('cuda')}") from None
        found = getattr(driver, name)
        setattr(self, name, partial(self._call, name, found) if name.startswith("cu") else found)
        return getattr(self, name)

    @staticmethod
    def _call(name: str, function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
        status, *results = function(*arguments)
        if status != 0:
            from cuda.bindings import driver

            _, description = driver.cuGetErrorString(status)
            raise DriverError(name, status.name, (description or b"unknown error").decode())
        return results[0] if len(results) == 1 else results


cuda = _Checked()


class GpuFacts(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    memory_bytes: int

    @property
    def problem(self) -> str | None:
        text = "the {} has compute capability {}.{}, and {}.{} is the least that works"
        return (
            text.format(self.name, *self.capability, *OLDEST_CAPABILITY)
            if self.capability < OLDEST_CAPABILITY
            else None
        )


def gpus() -> list[GpuFacts]:
    """At least one, or the reason why there is none."""
    try:
        cuda.cuInit(0)
    except RuntimeError:  # which the bindings raise when the library does not load
        raise NoGpu("NVIDIA's driver is not installed (libcuda.so.1 was not found)") from None
    except DriverError as error:
        if error.name == "CUDA_ERROR_NO_DEVICE":
            raise NoGpu("the driver finds no GPU; CUDA_VISIBLE_DEVICES or a container may be hiding it") from None
        raise NoGpu(error.message) from None
    if (installed := driver_version()) < OLDEST_DRIVER:
        text = "the driver is for CUDA {}.{}; update it to one for CUDA {}.{} or later"
        raise NoGpu(text.format(*installed, *OLDEST_DRIVER))
    return [_facts(cuda.cuDeviceGet(ordinal)) for ordinal in range(cuda.cuDeviceGetCount())]


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver serves."""
    number = cuda.cuDriverGetVersion()
    return number // 1000, number % 1000 // 10


def _facts(device: Any) -> GpuFacts:
    major, minor, multiprocessors = (
        cuda.cuDeviceGetAttribute(getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
        for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
    )
    name = cuda.cuDeviceGetName(256, device).partition(b"\0")[0].decode()
    return GpuFacts(name, (major, minor), multiprocessors, cuda.cuDeviceTotalMem(device))


class Device:
    """One GPU. Work on it happens inside `with device`, one thread at a time, and has finished when that ends."""

    def __init__(self, ordinal: int, facts: GpuFacts) -> None:
        self.ordinal, self.facts = ordinal, facts
        self._context = cuda.cuDevicePrimaryCtxRetain(cuda.cuDeviceGet(ordinal))
        self._lock = threading.RLock()
        self._garbage: list[Callable[[], object]] = []
        self._events: dict[int, Any] = {}
        cuda.cuCtxSetCurrent(self._context)
        self.streams = [cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING) for _ in range(STREAMS)]

    def __enter__(self) -> Device:
        self._lock.acquire()
        try:
            cuda.cuCtxSetCurrent(self._context)
            while self._garbage:
                self._garbage.pop()()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.wait()
        finally:
            self._lock.release()

    def wait(self) -> None:
        cuda.cuStreamSynchronize(self.streams[0])

    def release_with(self, owner: object, release: Callable[[Any], object], handle: Any) -> None:
        """Release a handle once its owner is gone, but at a safe moment: Python may collect during a capture."""
        weakref.finalize(owner, self._garbage.append, partial(release, handle)).atexit = False

    def event(self, number: int) -> Any:
        if number not in self._events:
            self._events[number] = cuda.cuEventCreate(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        return self._events[number]

    def upload(self, address: int, host: int, size: int) -> None:
        if size:
            cuda.cuMemcpyHtoDAsync(address, host, size, self.streams[0])

    def download(self, host: int, address: int, size: int) -> None:
        if size:
            cuda.cuMemcpyDtoHAsync(host, address, size, self.streams[0])


@cache
def open_device(ordinal: int) -> Device:
    found = gpus()
    if ordinal >= len(found):
        raise NoGpu(f"there is no cuda:{ordinal}, only {', '.join(f'cuda:{k}' for k in range(len(found)))}")
    if problem := found[ordinal].problem:
        raise NoGpu(problem)
    try:
        return Device(ordinal, found[ordinal])
    except DriverError as error:  # another process has it to itself, or has filled it
        raise NoGpu(error.message) from None
