"""Element types, and how they combine."""

from __future__ import annotations

import builtins
import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Number = bool | int | float


class DType(enum.Enum):
    """In order of promotion: mixed arithmetic takes the later type."""

    bool = "bool"
    u8 = "uint8"
    i8 = "int8"
    i16 = "int16"  # only inside kernels
    i32 = "int32"
    u32 = "uint32"
    i64 = "int64"
    f16 = "float16"
    bf16 = "uint16"  # NumPy has no such float, so arrays hold its bits; importing ml_dtypes can take a second
    f32 = "float32"
    f64 = "float64"
    c32 = "complex64"
    c64 = "complex128"

    def __init__(self, storage: str) -> None:
        self.storage = np.dtype(storage)
        self.bytes = self.storage.itemsize
        self.is_complex = self.storage.kind == "c"
        self.is_float = self.storage.kind in "fc" or storage == "uint16"  # what can have a gradient
        self.is_half = self.is_float and self.bytes == 2
        self.is_signed = self.storage.kind == "i"

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    @property
    def real(self) -> DType:
        """The type of a complex number's parts; any other type itself."""
        return DType.f32 if self is DType.c32 else DType.f64 if self is DType.c64 else self

    @property
    def complex(self) -> DType:
        return DType.c64 if self.real is DType.f64 else DType.c32

    @property
    def lowest(self) -> Number:
        return -np.inf if self.is_float else False if self is DType.bool else int(np.iinfo(self.storage).min)

    @property
    def highest(self) -> Number:
        return np.inf if self.is_float else True if self is DType.bool else int(np.iinfo(self.storage).max)

    def holds(self, number: int) -> builtins.bool:
        """Whether an integer keeps its value in this type, but for rounding. Any number serves as a `bool`."""
        return self.storage.kind not in "iu" or self.is_float or self.lowest <= number <= self.highest

    def misfit(self, number: object) -> str:
        return f"{number!s} does not fit in {self}, which holds {self.lowest} to {self.highest}"

    def convert(self, values: Any) -> Array:
        """The nearest values of this type; bf16 values come as f32. Floats truncate and saturate to integers."""
        array = np.asarray(values)
        if array.dtype.kind == "c" and self.storage.kind not in "cb":
            array = array.real
        with np.errstate(all="ignore"):
            if self is DType.bf16:
                return self.decode(self.encode(array))
            if array.dtype.kind == "f" and self.storage.kind in "iu":
                inside = np.nan_to_num(array.astype(np.float64)).clip(self.lowest, self.highest)
                return np.where(inside >= self.highest, self.storage.type(self.highest), inside.astype(self.storage))
            return array.astype(self.storage)

    def encode(self, values: Any) -> Array:
        """The values as memory holds them."""
        if self is not DType.bf16:
            return self.convert(values)
        wide = np.asarray(values, np.float32)
        bits = wide.view(np.uint32)
        with np.errstate(over="ignore"):  # only a NaN's bits can wrap around
            rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16  # to the nearest, ties to even
        return np.where(np.isnan(wide), 0x7FC0, rounded).astype(np.uint16)

    def decode(self, stored: Array) -> Array:
        return np.asarray(stored.astype(np.uint32) << 16).view(np.float32) if self is DType.bf16 else stored


_RANK = {dtype: rank for rank, dtype in enumerate(DType)}


def promote(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if a.is_complex or b.is_complex:
        return promote(a.real, b.real).complex
    if a.is_half and b.is_half:
        return DType.f32
    if {a, b} == {DType.u8, DType.i8}:
        return DType.i32
    if DType.u32 in (a, b) and {a, b} & {DType.i8, DType.i16, DType.i32}:
        return DType.i64
    return a if _RANK[a] > _RANK[b] else b


def dtype_of(number: Number) -> DType:
    return DType.bool if isinstance(number, bool) else DType.i64 if isinstance(number, int) else DType.f32
