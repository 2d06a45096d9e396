"""A column that gives each row its weight in the loss and the metrics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError

if TYPE_CHECKING:
    from tlflow.data.tables.cells import Chunk
    from tlflow.data.tables.values import Reader


def read_weights(reader: Reader, chunk: Chunk, used: Array) -> Array:
    weights = reader.measures(chunk)[""]
    if (is_bad := used & ~(weights >= 0)).any():
        row = int(np.argmax(is_bad))
        found = "is empty" if np.isnan(weights[row]) else f"holds {weights[row]:g}"
        raise reader.cells.error(chunk.first + row, f"column `{reader.name}` {found}, but a weight is 0 or more")
    return weights


def with_mean_one(weights: Array, column: str, source: str) -> Array:
    """Then a split's weighted sum, divided by its number of rows, is its weighted mean."""
    if len(weights) and not weights.any():
        raise TlflowError(f"every weight in column `{column}` is 0, among the rows of a split", Place(source))
    return np.asarray(weights / (weights.mean() if len(weights) else 1), np.float32)
