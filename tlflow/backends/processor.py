"""What the system says about the processor: its physical performance cores, and their L2 cache.

Linux says it in sysfs, where a "CPU" is one hyper-thread. macOS says it through sysctl.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_DEVICES = Path("/sys/devices")
# Cores of one design differ in capacity by their clock rates alone, which stay within this share of the highest.
_LEAST_SHARE_OF_EQUALS = 0.75


@cache
def l2_cache_bytes(devices: Path = _DEVICES) -> int | None:
    """What one performance core can count on, if the system says.

    It ignores affinity, so that all processes of a machine compile the same code.
    """
    if sys.platform == "darwin":
        return _macos_l2_cache_bytes()
    online = _cpu_list(devices / "system/cpu/online") or {0}
    cpu = min(_performance_cpus(devices, online))
    for index in (devices / f"system/cpu/cpu{cpu}/cache").glob("index*"):
        kilobytes = _read(index / "size").removesuffix("K")
        if _read(index / "level") == "2" and kilobytes.isdecimal() and _read(index / "type") != "Instruction":
            sharers = _physical_cores(devices, _cpu_list(index / "shared_cpu_list") or {cpu})
            return 1024 * int(kilobytes) // len(sharers) or None
    return None


def performance_cores(devices: Path = _DEVICES) -> set[int]:
    """A number for each physical core of the fastest kind within this process's affinity.

    All processes of a machine give a core the same number.
    """
    if sys.platform == "darwin":
        return set(range(_macos_figure("physicalcpu") or os.cpu_count() or 1))
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return _physical_cores(devices, _performance_cpus(devices, set(allowed)))


def _performance_cpus(devices: Path, cpus: set[int]) -> set[int]:
    """Those of `cpus` that are no efficiency cores, or all if they are of one kind."""
    if on_hybrid_intel := cpus & _cpu_list(devices / "cpu_core/cpus"):
        return on_hybrid_intel
    capacities = {}
    for cpu in cpus:
        capacity = _read(devices / f"system/cpu/cpu{cpu}/cpu_capacity")
        if not capacity.isdecimal():
            return cpus
        capacities[cpu] = int(capacity)
    lowest, highest = min(capacities.values()), max(capacities.values())
    # Of Arm's three kinds, the middle one counts if it is nearer to the fastest than to the slowest.
    enough = min((lowest + highest) / 2, _LEAST_SHARE_OF_EQUALS * highest)
    return {cpu for cpu in cpus if capacities[cpu] >= enough}


def _physical_cores(devices: Path, cpus: Iterable[int]) -> set[int]:
    """The cores that hold these CPUs, each named by its first CPU."""
    # The newer name of this file, `core_cpus_list`, is missing from old kernels. All have this one.
    return {min(_cpu_list(devices / f"system/cpu/cpu{cpu}/topology/thread_siblings_list") or {cpu}) for cpu in cpus}


def _cpu_list(path: Path) -> set[int]:
    """The CPUs in a file such as "0-3,8,10-11". A file that is missing or malformed has none."""
    cpus: set[int] = set()
    try:
        for span in _read(path).split(","):
            first, _, last = span.partition("-")
            cpus.update(range(int(first), int(last or first) + 1))
    except ValueError:
        return set()
    return cpus


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _macos_l2_cache_bytes() -> int | None:
    l2_bytes = _macos_figure("l2cachesize")
    threads_per_core = (_macos_figure("logicalcpu") or 1) // (_macos_figure("physicalcpu") or 1)
    cores_per_l2 = (_sysctl("hw.perflevel0.cpusperl2") or 1) // max(1, threads_per_core)
    return l2_bytes and l2_bytes // max(1, cores_per_l2)


def _macos_figure(name: str) -> int | None:
    """Level 0 is the fastest kind of core. Before macOS 12 there are no levels."""
    return _sysctl(f"hw.perflevel0.{name}") or _sysctl(f"hw.{name}")


def _sysctl(name: str) -> int | None:
    # A 32-bit answer fills the low half, since every Mac is little-endian.
    value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
    sysctlbyname = ctypes.CDLL(None).sysctlbyname
    failed = sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return None if failed or value.value <= 0 else value.value
