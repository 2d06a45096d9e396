"""Rows in memory as a Parquet file, which a run can read again when it resumes or is evaluated."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.base.files import explained, write_atomically
from tlflow.data.cache import file_digest
from tlflow.data.rows import Rows, spelt
from tlflow.data.tables.database import open_database

_BLOCK_BYTES = 1 << 22


def stored_as_parquet(rows: Rows, folder: Path) -> Path:
    """The file is named by its content, so the same rows are stored once."""
    names = [name.casefold() for name in rows.names]  # DuckDB ignores case in names
    if len(set(names)) < len(names):
        raise TlflowError(f"several columns are called `{max(names, key=names.count)}`; rename one")
    with open_database() as database:
        written = database.parquet({name: _column(rows, position) for position, name in enumerate(rows.names)})
        path = folder / f"{file_digest(written)[:16]}.parquet"
        if not path.exists():
            with explained(f"cannot write into {folder}"), written.open("rb") as file:
                folder.mkdir(parents=True, exist_ok=True)
                write_atomically(path, iter(lambda: file.read(_BLOCK_BYTES), b""))
    return path


def _column(rows: Rows, position: int) -> Array:
    """Whole numbers keep their spelling, since they may be classes or ids."""
    numbers, cells = rows.numbers(position), rows.cells(position)
    if numbers is not None and any(isinstance(cell, float) and cell == cell for cell in cells):
        return numbers
    return np.array([*map(spelt, cells)], object)
