"""The narrow formats of a frozen matrix: which arrays hold one. `ops/narrow.py` has their arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

Format = Literal["f32", "bf16", "int8", "int4"]

GROUP = 32

_LEAST_ELEMENTS = 1 << 14  # a smaller matrix has nothing to gain
_TABLE_ROWS_PER_COLUMN = 8


def format_for(shape: Sequence[int], wanted: str) -> str:
    """How a frozen tensor of f32 is held. A vocabulary's table loses far more in int4 than other matrices do."""
    if len(shape) != 2 or min(shape) < GROUP or shape[0] * shape[1] < _LEAST_ELEMENTS:
        return "f32"
    if wanted in ("int8", "int4") and shape[1] % (2 * GROUP):
        return "bf16"
    return "int8" if wanted == "int4" and shape[0] >= _TABLE_ROWS_PER_COLUMN * shape[1] else wanted


def parts_of(shape: Sequence[int], format: str) -> dict[str, tuple[tuple[int, int], str]]:
    """Each part's shape, and the name of its element type."""
    rows, columns = shape
    if format == "bf16":
        return {"values": ((rows, columns), "bf16")}
    bytes_in_a_row = columns if format == "int8" else columns // 2
    return {"codes": ((rows, bytes_in_a_row), "i8"), "scales": ((rows, columns // GROUP), "bf16")}
