"""The narrow formats of a frozen matrix: which arrays hold one. `ops/narrow.py` has their arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tlflow.base.dtypes import DType

Format = Literal["f32", "bf16", "int8", "int4"]

GROUP = 32


def parts_of(shape: Sequence[int], format: str) -> dict[str, tuple[tuple[int, int], DType]]:
    """Each part's shape and type. There are none if the format cannot hold such a matrix."""
    rows, columns = shape
    for_each_group = (rows, columns // GROUP), DType.bf16
    if format == "bf16":
        return {"values": ((rows, columns), DType.bf16)}
    if format == "int8" and columns % GROUP == 0:
        return {"codes": ((rows, columns), DType.i8), "scales": for_each_group}
    if format == "int4" and columns % (2 * GROUP) == 0:
        return {"codes": ((rows, columns // 2), DType.i8), "scales": for_each_group}
    return {}
