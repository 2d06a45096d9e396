"""A pandas or Polars frame, or an Arrow table, as a table model's raw inputs. Its columns are matched by name."""

from __future__ import annotations

import json
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.data import Preprocessing
from tlflow.data.matching import name_key
from tlflow.data.tables.spelling import looks_numeric
from tlflow.data.tables.table import Table


def raw_inputs_of(rows: Any, table: Preprocessing) -> dict[str, Array] | None:
    """None for anything but a frame, and for any model but a table's."""
    labels = list(getattr(rows, "column_names" if hasattr(type(rows), "column_names") else "columns", ()))
    if type(table) is not Table or not labels:
        return None
    raw_names = [name for raw in table.raw_inputs().values() for name in raw.columns]
    if labels == list(range(len(labels))) and not set(raw_names) <= set(map(str, labels)):  # made from an array
        return None
    wanted = {name_key(name) for name in (*raw_names, *table.input_names())}
    used = [label for label in labels if name_key(str(label)) in wanted]
    if len(set(used)) < len(used):
        raise TlflowError(f"several of the frame's columns are called `{max(used, key=used.count)}`; rename one")
    if set(raw_names) <= set(used) and not _needs_reading(table):
        columns = [np.asarray(rows[name]) for name in raw_names]
        if all(column.dtype.kind in "iuf" for column in columns):  # categories and dates are encoded already
            return {"x": np.stack(columns, axis=1, dtype=np.float32)}
    return _read({str(label): rows[label] for label in used or labels}, table)


def _needs_reading(table: Table) -> bool:
    """Whether there are texts, images or ids, or a number may be a mark of a gap, or a category and not its index."""
    if table.feeds.column_names or any(column.kind == "embedding" for column in table.columns):
        return True
    return bool(table.csv.missing) or any(looks_numeric(value) for column in table.columns for value in column.values)


def _read(columns: dict[str, Any], table: Table) -> dict[str, Array]:
    """Through the table reader, so that each cell means what it would in a file."""
    lists = [column.to_pylist() if hasattr(column, "to_pylist") else column.to_list() for column in columns.values()]
    if not lists[0]:
        raise TlflowError("the frame has no rows")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "frame.jsonl")
        with path.open("w", encoding="utf-8") as file:
            for row in zip(*lists):
                print(json.dumps(dict(zip(columns, map(_cell, row)))), file=file)
        try:
            raw, doubts = replace(table, csv=replace(table.csv, encoding="utf-8")).encode(path)
        except TlflowError as error:
            where = f"row {error.place.line - 1} of the frame" if error.place and error.place.line else "the frame"
            raise TlflowError(f"{where}: {error.message}", notes=error.notes) from None
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return raw


def _cell(value: object) -> object:
    """As JSON holds it. NaN, and pandas' own NA and NaT, are missing."""
    if isinstance(value, str):
        return value
    if value is None or str(value) in ("nan", "<NA>", "NaT"):
        return None
    return value if isinstance(value, float) and np.isfinite(value) else str(value)
