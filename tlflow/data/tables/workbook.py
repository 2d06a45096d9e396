"""A sheet of an Excel or OpenDocument workbook. Its cells are spelt out as text, and then read as any table's."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tlflow.base.errors import Place, TlflowError, did_you_mean, install_advice
from tlflow.base.wording import first_few
from tlflow.data.cache import reading
from tlflow.data.config import CsvConfig
from tlflow.data.tables.grid import SAMPLE_LINES, Grid, Record

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class Sheet(Grid):
    """A row's line is its number in the sheet."""

    def __init__(
        self, path: Path, config: CsvConfig, expected: Sequence[str], name: str | None, is_later: bool
    ) -> None:
        """A later file with only one sheet may call it otherwise than the training file did."""
        try:
            from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported
        except ImportError:
            raise TlflowError(
                f"a workbook needs python-calamine; {install_advice('sheets')}", Place(str(path))
            ) from None
        # From an open file, calamine tells the format by the content, and programs often give the wrong ending.
        with reading(path, CalamineError, what="this workbook"), path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
            try:
                sheet = _chosen(workbook, name, is_later, path, with_merges=True)
                merged = sheet.merged_cell_ranges or []
            except MergedCellsNotSupported:
                sheet, merged = _chosen(workbook, name, is_later, path, with_merges=False), []
            rows: Any = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        self._values: list[list[object]] = rows
        for (top, column), (bottom, _) in merged:  # such a cell belongs to each of its rows
            for row in self._values[top + 1 : bottom + 1]:
                row[column : column + 1] = self._values[top][column : column + 1]
        self.first_line = config.header_line or 1
        super().__init__(path, config, list(itertools.islice(self._records(), SAMPLE_LINES)), expected)
        self.typed_numbers = {
            position
            for row in self._values
            for position, value in enumerate(row)
            if isinstance(value, float) and value % 1
        }

    def _records(self) -> Iterator[Record]:
        for line, row in itertools.islice(enumerate(self._values, 1), self.first_line - 1, None):
            if "".join(cells := list(map(_spelt, row))).strip():
                yield line, cells


def _chosen(
    workbook: CalamineWorkbook, name: str | None, is_later: bool, path: Path, with_merges: bool
) -> CalamineSheet:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    if name is not None and name in workbook.sheet_names:
        return workbook.get_sheet_by_name(name, load_merged_cells=with_merges)
    shown = (
        workbook.get_sheet_by_name(sheet.name, load_merged_cells=with_merges)
        for sheet in workbook.sheets_metadata
        if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    )
    filled = [sheet for sheet in shown if sheet.height]
    if not filled:
        raise TlflowError("the workbook is empty", Place(str(path)))
    if len(filled) == 1 and (name is None or is_later):
        return filled[0]
    names = [sheet.name for sheet in filled]
    message = f"there is no sheet `{name}`{did_you_mean(name, names)}" if name else "the workbook has several sheets"
    raise TlflowError(message, Place(str(path)), [f"set `data.sheet` to one of {first_few(names, 12)}"])


def _spelt(value: object) -> str:
    """A workbook holds every number as a float, but a class or a code is 7 and not 7.0."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
