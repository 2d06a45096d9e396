"""The host's cores and memory."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20


def usable_cores(control_groups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    groups = [Path()]
    with suppress(OSError):
        own = [Path(line.split(":", 2)[2].lstrip("/")) for line in membership.read_text().splitlines()]
        groups += [group for path in own for group in (path, *path.parents)]
    for group in dict.fromkeys(groups):
        version_1 = [control_groups / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([control_groups / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError):  # no such group, or no limit
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    counts.append(math.ceil(quota / period))
    return min(counts)


def zeros(shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An array that starts on a cache line, and lies in huge pages if it is large and the system has them."""
    size = math.prod([shape] if isinstance(shape, int) else shape) * np.dtype(dtype).itemsize
    if size < _HUGE_PAGE // 4 or not hasattr(mmap, "MADV_HUGEPAGE"):
        raw, alignment = np.zeros(size + _CACHE_LINE, np.uint8), _CACHE_LINE
    else:
        pages = mmap.mmap(-1, (math.ceil(size / _HUGE_PAGE) + 1) * _HUGE_PAGE, mmap.MAP_PRIVATE)
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        raw, alignment = np.frombuffer(pages, np.uint8), _HUGE_PAGE
    start = -raw.ctypes.data % alignment
    return raw[start : start + size].view(dtype).reshape(shape)
