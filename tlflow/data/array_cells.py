"""Arrays among a caller's rows: numbers, nested lists of them, or arrays."""

from __future__ import annotations

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.data.dataset import RawInput
from tlflow.data.rows import RowError, Rows


def stacked(rows: Rows, name: str, wanted: RawInput) -> Array:
    """A column as one array. Floats may be rounded, but no other value may change."""
    whole = np.empty((rows.count, *wanted.shape), wanted.dtype)
    for row, cell in enumerate(rows.cells(rows.position(name))):
        try:
            values = np.asarray(cell)
        except ValueError:
            values = np.asarray(None)
        # A grey image may lack its axis of one channel.
        if values.dtype.kind not in "biuf" or wanted.shape not in (values.shape, (1, *values.shape)):
            raise RowError(f"column `{name}` must hold numbers in the shape {list(wanted.shape)}", row, name)
        with np.errstate(invalid="ignore", over="ignore"):
            whole[row] = values
        if whole.dtype.kind != "f" and (whole[row] != values).any():
            raise RowError(f"column `{name}` must hold whole numbers that fit {whole.dtype}", row, name)
    return whole
