"""Tensors' values, and the arrays that hold them once they are computed."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from tlflow import graph as g
from tlflow.compiler import zeros
from tlflow.lang.running.operations import Kind, kind_of
from tlflow.lang.values import NUMBER_NAMES

_LEAST_POOLED = 1 << 15  # bytes; the allocator is quick enough for less
_MOST_KEPT = 1 << 28


class TapeValue:
    """The elements of a tensor, or the promise of them. An offset's `array` is its number."""

    __slots__ = ("__weakref__", "dtype", "kind", "shape", "slot", "storage", "tape")

    def __init__(self, kind: Kind, storage: Storage | None = None, tape: object = None, slot: int = 0) -> None:
        self.kind, self.shape, self.dtype = kind, kind.shape, kind.dtype
        self.storage = storage
        self.tape, self.slot = tape, slot  # where the latest tape that uses it has it


_SCALAR_KINDS = {cls: kind_of((), g.DType[name]) for cls, name in (NUMBER_NAMES | {float: "f64"}).items()}


def value_of(number: Any) -> TapeValue:
    kind = _SCALAR_KINDS[type(number)]
    return TapeValue(kind, Storage(np.array(number, kind.dtype.storage)))


class Storage:
    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array


class _Borrowed(Storage):
    __slots__ = ("kind", "pool")
    kind: Kind
    pool: Pool

    def __del__(self) -> None:
        self.pool.take_back(self.kind, self.array)


class Pool:
    """Large arrays are used again, since fresh pages cost a training step about as much as its arithmetic."""

    def __init__(self) -> None:
        self._free: defaultdict[Kind, list[g.Array]] = defaultdict(list)
        self._kept = 0

    def storage_for(self, kind: Kind) -> Storage:
        if kind.bytes < _LEAST_POOLED:
            return Storage(np.empty(kind.shape, kind.dtype.storage))
        if free := self._free.get(kind):
            self._kept -= kind.bytes
        storage = _Borrowed(free.pop() if free else zeros(kind.shape, kind.dtype.storage))
        storage.kind, storage.pool = kind, self
        return storage

    def take_back(self, kind: Kind, array: g.Array) -> None:
        if self._kept + kind.bytes > _MOST_KEPT:
            self._free.clear()
            self._kept = 0
        else:
            self._free[kind].append(array)
            self._kept += kind.bytes
