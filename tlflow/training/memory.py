"""Every byte that training allocates for a model, known before any is."""

from __future__ import annotations

import bisect
import os
import re
import resource
from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tlflow.data import Split
from tlflow.errors import TlflowError
from tlflow.training import names
from tlflow.training.config import Config
from tlflow.training.programs import Programs, threads_for
from tlflow.training.ranks import Ranks
from tlflow.training.recipe import Recipe

_CACHE_LINE = 64


class Memory(NamedTuple):
    weights: int  # and buffers
    optimizer: int  # and the moving average
    gradient_sums: int  # only when a step has several batches or ranks; otherwise gradients live among the activations
    activations: int

    @classmethod
    def of(cls, programs: Programs[Any], config: Config) -> Memory:
        shared = programs.shared_buffers.values()
        return cls(
            _bytes(programs.manifest.tensors.values()) + block_bytes(shared) - _bytes(shared),
            _bytes(programs.optimizer_state.values()),
            block_bytes(programs.sums.values()),
            programs.arena_bytes(config),
        )

    @property
    def total(self) -> int:
        return sum(self)

    @property
    def fixed(self) -> int:
        """What does not depend on the batch size."""
        return self.total - self.activations


def _bytes(tensors: Iterable[Any]) -> int:
    return sum(prod(tensor.shape) * np.dtype(tensor.dtype).itemsize for tensor in tensors)


def block_bytes(tensors: Iterable[Any]) -> int:
    """In a block, each tensor starts on a cache line."""
    return sum(-(-_bytes([tensor]) // _CACHE_LINE) * _CACHE_LINE for tensor in tensors)


def require_room(memory: Memory, recipe: Recipe, split: Split, programs: Programs[Any], ranks: Ranks) -> None:
    """Refuse a model that cannot fit, and name the largest batch that would."""
    config, available = recipe.config, available_bytes() // ranks.on_host
    if memory.total <= available:
        return

    def arena_for(rows: int) -> int:
        plan = recipe.plan(recipe.step(split, rows, in_phases=programs.update is not None))
        return plan.arena_bytes({names.BATCH: rows}, threads_for(config, plan))

    largest = bisect.bisect_right(range(1, programs.batch_rows), available - memory.fixed, key=arena_for) * ranks.count
    parts = ", ".join(f"{name.replace('_', ' ')} {size_text(part)}" for name, part in memory._asdict().items() if part)
    if largest:
        advice = f"the largest batch that fits is {largest}; `train.accumulate` joins several batches into one step"
    else:
        advice = "not even a batch of 1 fits: make the model smaller, freeze some of it, or use `sgd`"
    message = f"training needs {size_text(memory.total)} of memory, and {size_text(available)} is available"
    raise TlflowError(message, config.place("train.batch_size" if largest else "model"), [parts, advice])


def available_bytes() -> int:
    """The least of the machine's free memory, the container's limit and this process's own."""
    return min(_limits())


def _limits() -> Iterator[int]:
    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if free := re.findall(r"(?:MemAvailable|SwapFree): +(\d+) kB", _read("/proc/meminfo")):
        yield 1024 * sum(map(int, free))
    group = Path(_read("/proc/self/cgroup").partition("0::/")[2].strip())
    paths = [f"/sys/fs/cgroup/{folder}/memory.max" for folder in (group, *group.parents)]
    for text in map(_read, [*paths, "/sys/fs/cgroup/memory/memory.limit_in_bytes"]):
        if text.strip().isdecimal():
            yield int(text)
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        used_pages = int(_read("/proc/self/statm").partition(" ")[0] or 0)
        yield max(0, limit - used_pages * os.sysconf("SC_PAGE_SIZE"))


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} PB"
