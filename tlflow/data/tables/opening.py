"""Opening a table's file. What reads its cells is imported only then, since a warm start needs just the cache."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tlflow.base.errors import Place, TlflowError
from tlflow.data.config import CsvConfig, Source
from tlflow.data.fetch import fetch_one
from tlflow.data.rows import Rows
from tlflow.data.tables.columns import Column

if TYPE_CHECKING:
    from tlflow.data.tables.cells import Cells
    from tlflow.data.tables.file_cells import FileCells
    from tlflow.data.tables.values import Reader, Values


def readers_of(values: Values[Cells], columns: list[Column]) -> dict[str, Reader]:
    return {x.name: values.reader(x.name, x.kind, x.notation, x.offsets) for x in columns}


def table_file(source: Source) -> Path:
    if (path := fetch_one(source, "a table")).is_dir():
        raise TlflowError("a table must be one file, but this is a folder", Place(str(path)))
    return path


@contextlib.contextmanager
def open_table(
    path: Path,
    config: CsvConfig,
    expected: list[str],
    sheet: str | None,
    is_used: Callable[[str], bool] = bool,
    is_later: bool = False,
) -> Iterator[Values[FileCells]]:
    from tlflow.data.tables.file_cells import Request, open_cells
    from tlflow.data.tables.values import Values

    with open_cells(Request(path, config, expected, sheet, is_used, is_later)) as cells:
        yield Values(cells)


def values_of(rows: Rows, config: CsvConfig) -> Values[Cells]:
    from tlflow.data.tables.row_cells import RowCells
    from tlflow.data.tables.values import Values

    return Values(RowCells(rows, config))
