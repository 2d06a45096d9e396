"""All of a library's tensors as one block of memory. With `--train`, a caller's state is a copy of it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.schedule.memory import ALIGNMENT, aligned

FORMAT = 1
MOST_BYTES = 2_000_000_000  # code reaches its library's data by 32-bit offsets


class PlacedTensor(NamedTuple):
    offset: int
    array: g.Array

    @property
    def type(self) -> str:
        return f"{g.DType(self.array.dtype.name)}{g.format_shape(self.array.shape)}"


class Image:
    """It begins with a digest of its layout, by which the library knows a state for one of its own."""

    def __init__(self, arrays: Mapping[str, g.Array]) -> None:
        self.tensors: dict[str, PlacedTensor] = {}
        self.bytes = ALIGNMENT
        for name, array in arrays.items():
            self.tensors[name] = PlacedTensor(self.bytes, array)
            self.bytes += aligned(array.nbytes)
        if self.bytes > MOST_BYTES:
            raise TlflowError(f"a library holds at most {MOST_BYTES:,} bytes of tensors, and this needs {self.bytes:,}")
        layout = [(name, tensor.offset, tensor.type) for name, tensor in self.tensors.items()]
        self.digest = hashlib.sha256(repr([FORMAT, layout]).encode()).digest()

    @property
    def signature(self) -> int:
        return int.from_bytes(self.digest[:8], "little")

    def filled_in(self, code: bytes) -> bytearray:
        """An object file that holds the digest and then zeros, with the tensors in place of those.

        This spares LLVM from parsing every weight as text.
        """
        filled, start = bytearray(code), code.index(self.digest)
        for offset, array in self.tensors.values():
            np.ndarray(array.shape, array.dtype, filled, start + offset)[...] = array
        return filled
