"""A data frame as the raw inputs of a table's model. Its columns are matched by name."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.data import Preprocessing, Rows
from tlflow.data.rows import is_frame, rows_of
from tlflow.data.tables.feeds import stored_name
from tlflow.data.tables.spelling import looks_numeric
from tlflow.data.tables.table import Table


def raw_inputs_of(frame: Any, table: Preprocessing) -> dict[str, Array] | None:
    """None for anything but a frame, and for any model but a table's."""
    if type(table) is not Table or not is_frame(frame) or not hasattr(type(frame), "columns"):
        return None
    rows, raw_names = rows_of(frame), [name for raw in table.raw_inputs().values() for name in raw.columns]
    if list(frame.columns) == list(range(len(rows.names))) and not set(raw_names) <= set(rows.names):
        return None  # it was made from an array
    if (encoded := _encoded_already(rows, raw_names, table)) is not None:
        return {"x": encoded}
    split = table.read(rows, labelled=False)
    for doubt in split.warnings:
        warnings.warn(doubt, stacklevel=2)
    return {
        name: split.arrays.get(stored_name(name), split.arrays["x"]).astype(raw.dtype)
        for name, raw in table.raw_inputs().items()
    }


def _encoded_already(rows: Rows, raw_names: list[str], table: Table) -> Array | None:
    """Where the frame has a column of numbers for each raw position, with categories as indices and dates in parts."""
    if _needs_reading(table) or any(rows.names.count(name) != 1 for name in raw_names):
        return None
    columns = [numbers for name in raw_names if (numbers := rows.numbers(rows.names.index(name))) is not None]
    return np.stack(columns, axis=1, dtype=np.float32) if len(columns) == len(raw_names) else None


def _needs_reading(table: Table) -> bool:
    """Whether there are texts, images or ids, or a number may be a mark of a gap, or a category and not its index."""
    if table.feeds.column_names or any(column.kind == "embedding" for column in table.columns):
        return True
    return bool(table.csv.missing) or any(looks_numeric(value) for column in table.columns for value in column.values)
