"""The host's cores and memory."""

from __future__ import annotations

import math
import mmap
import os
import re
import resource
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tlflow.backends.processor import performance_cores

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_CONTROL_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores(processes_on_cores: int = 1, processes_in_container: int = 1) -> int:
    """This process's share of the physical performance cores within its affinity, and of its container's quota.

    Threads take equal parts of a kernel and then wait for each other, so one that is slow or throttled holds up all.
    """
    cores = len(performance_cores()) // processes_on_cores
    if (quota := core_quota()) is not None:
        cores = min(cores, int(quota / processes_in_container))
    return max(1, cores)


def core_quota(control_groups: Path = _CONTROL_GROUPS, membership: Path = _MEMBERSHIP) -> float | None:
    """How many cores' worth of time this process's container may take, if it has a limit."""
    quotas = []
    for group in _groups(membership, "cpu"):
        version_1 = [control_groups / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([control_groups / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError):  # no such group, or no limit
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    quotas.append(quota / period)
    return min(quotas, default=None)


def memory_quota(control_groups: Path = _CONTROL_GROUPS, membership: Path = _MEMBERSHIP) -> int | None:
    """How many bytes this process's container or job may take, if it has a limit."""
    texts = [
        _read(file).strip()
        for group in _groups(membership, "memory")
        for file in (control_groups / group / "memory.max", control_groups / "memory" / group / "memory.limit_in_bytes")
    ]
    return min((int(text) for text in texts if text.isdecimal()), default=None)


def _groups(membership: Path, controller: str) -> set[Path]:
    """This process's control groups, and all above them. Version 1 has a tree for each controller."""
    groups = {Path()}
    for controllers, path in re.findall(r"^\d+:([^:\n]*):/(.*)$", _read(membership), re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            groups |= {Path(path), *Path(path).parents}
    return groups


def installed_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_bytes() -> int:
    """The least of the machine's free memory, the container's limit and this process's own."""
    return min(_memory_limits())


def _memory_limits() -> Iterator[int]:
    yield installed_bytes()
    if free := re.findall(r"(?:MemAvailable|SwapFree): +(\d+) kB", _read("/proc/meminfo")):
        yield 1024 * sum(map(int, free))
    if (quota := memory_quota()) is not None:
        yield quota
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        used_pages = int(_read("/proc/self/statm").partition(" ")[0] or 0)
        yield max(0, limit - used_pages * os.sysconf("SC_PAGE_SIZE"))


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def zeros(shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An array that starts on a cache line, and lies in huge pages if it is large and the system has them."""
    size = math.prod([shape] if isinstance(shape, int) else shape) * np.dtype(dtype).itemsize
    if size < _HUGE_PAGE // 4 or not hasattr(mmap, "MADV_HUGEPAGE"):
        raw, alignment = np.zeros(size + _CACHE_LINE, np.uint8), _CACHE_LINE
    else:
        try:
            pages = mmap.mmap(-1, (math.ceil(size / _HUGE_PAGE) + 1) * _HUGE_PAGE, mmap.MAP_PRIVATE)
        except OSError:
            raise MemoryError(f"Unable to allocate {size:,} bytes") from None
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        raw, alignment = np.frombuffer(pages, np.uint8), _HUGE_PAGE
    start = -raw.ctypes.data % alignment
    return raw[start : start + size].view(dtype).reshape(shape)
