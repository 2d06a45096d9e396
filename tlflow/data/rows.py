"""Rows that a caller holds in memory: a list of mappings, a data frame, an Arrow table, or a list of texts or images.

Frames are known by what they can do, so no library of theirs is needed.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import ArgumentError, TlflowError, did_you_mean
from tlflow.base.wording import first_few
from tlflow.data.matching import name_key

SOURCE = "the rows"  # in messages, where a file's name would be

PLAIN_NUMBERS = {float, int, type(None)}
_FEW_ROWS = 16
_MISSING = ("nan", "NaN", "<NA>", "NaT")  # as Python, NumPy and pandas spell their own marks
_FORMS = "a pandas or Polars frame, an Arrow table, a list of dicts, or a path"


class RowError(TlflowError):
    """A cell that cannot be read. Rows are counted from 0."""

    def __init__(self, message: str, row: int, column: str | None = None, notes: Iterable[str] = ()) -> None:
        super().__init__(f"row {row}: {message}", notes=notes)
        self.row, self.column = row, column


@dataclass(frozen=True)
class Rows:
    names: list[str]
    count: int
    column: Callable[[int], Any]  # by position: a list, or a column of the frame
    images_are_inline: bool = False  # then a text is never a path, but an image in base64

    def __post_init__(self) -> None:
        if not self.count:
            raise TlflowError("there are no rows")

    def position(self, *names: str) -> int:
        """Of the first of these columns that is there."""
        keys = [*map(name_key, self.names)]
        for name in names:
            if name_key(name) in keys:
                return keys.index(name_key(name))
        hint = did_you_mean(names[0], self.names) or f"; the rows have {first_few(self.names, 12) or 'none'}"
        raise RowError(f"there is no column `{names[0]}`{hint}", 0, names[0])

    def cells(self, position: int) -> list[Any]:
        column = self.column(position)
        if isinstance(column, np.ndarray):
            return list(column) if column.dtype.kind == "M" or column.ndim > 1 else column.tolist()
        if hasattr(column, "to_pylist"):
            return list(column.to_pylist())
        return list(column.to_list() if hasattr(column, "to_list") else column)

    def numbers(self, position: int) -> Array | None:
        """As f64 with NaN for gaps, if the column plainly holds nothing else."""
        column = self.column(position)
        if isinstance(column, list):
            with contextlib.suppress(OverflowError):
                return np.array(column, np.float64) if PLAIN_NUMBERS.issuperset(map(type, column)) else None
        elif (values := np.asanyarray(column)).dtype.kind in "iuf" and values.ndim == 1:
            return np.ma.filled(values.astype(np.float64), np.nan)
        return None


def is_number(cell: object) -> bool:
    return isinstance(cell, Real | Decimal) and not isinstance(cell, bool)


def spelt(cell: object) -> str | None:
    """As a file would hold it, or None for a gap."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, list | tuple | dict | np.ndarray):
        return json.dumps(cell.tolist() if isinstance(cell, np.ndarray) else cell, ensure_ascii=False, default=str)
    text = os.fspath(cell) if isinstance(cell, os.PathLike) else str(cell)
    return None if text in _MISSING else text


def is_frame(data: object) -> bool:
    return not isinstance(data, type) and any(hasattr(type(data), name) for name in ("columns", "__arrow_c_stream__"))


def rows_of(data: Any, lone: str | None = None) -> Rows:
    """`lone` names the column of a plain list, where the model has only one."""
    if isinstance(data, Rows):
        return data
    if isinstance(data, Mapping):
        return _of_columns(data) if data and all(map(_is_column, data.values())) else _of_mappings([data])
    if is_frame(data) and (rows := _of_frame(data)):
        return rows
    if not _is_column(data):
        raise ArgumentError(f"rows are {_FORMS}, not {type(data).__name__}")
    if all(isinstance(row, Mapping) for row in data):
        return _of_mappings(list(data))
    if lone is None:
        raise ArgumentError(f"this model matches columns by name, so its rows are {_FORMS}")
    return _of_columns({lone: data})


def _is_column(data: object) -> bool:
    if isinstance(data, np.ndarray):
        return data.ndim > 0
    return isinstance(data, list | tuple) or (hasattr(data, "to_list") or hasattr(data, "to_pylist"))


def _of_mappings(rows: Sequence[Mapping[Any, Any]]) -> Rows:
    """A key that only some rows have is a gap in the others."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return Rows([*map(str, keys)], len(rows), lambda position: [row.get(keys[position]) for row in rows])


def _of_columns(columns: Mapping[Any, Any]) -> Rows:
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise ArgumentError(f"the columns differ in length, from {min(lengths):,} to {max(lengths):,}")
    listed = [list(column) if isinstance(column, tuple) else column for column in columns.values()]
    return Rows([*map(str, columns)], lengths.pop(), listed.__getitem__)


def _of_frame(frame: Any) -> Rows | None:
    """None for a lone column of a frame."""
    kind = type(frame)
    if hasattr(kind, "fetchnumpy"):  # a relation of DuckDB
        return _of_columns(frame.fetchnumpy())
    for action in ("collect", "read_all"):  # a lazy frame of Polars, or a reader of Arrow
        if hasattr(kind, action):
            return _of_frame(getattr(frame, action)())
    if not hasattr(kind, "columns"):
        return None
    labels = list(frame.column_names if hasattr(kind, "column_names") else frame.columns)
    # To hand over a column takes pandas and Polars as long as to hand over a few whole rows.
    if len(frame) <= _FEW_ROWS and hasattr(kind, "iloc"):
        return Rows([*map(str, labels)], len(frame), frame.to_numpy(object).T.tolist().__getitem__)
    if len(frame) <= _FEW_ROWS and hasattr(kind, "iter_rows"):
        return Rows([*map(str, labels)], len(frame), [*map(list, zip(*frame.iter_rows()))].__getitem__)
    return Rows([*map(str, labels)], len(frame), lambda position: frame[labels[position]])
