"""Rows in memory as a table's cells. They are read by the code that reads a file's, but need no database."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.data.config import CsvConfig
from tlflow.data.rows import RowError, Rows, is_number, spelt
from tlflow.data.tables.cells import Cells, Chunk

_SAMPLED_ROWS = 2000
_TEXTS, _NUMBERS, _OTHERS = "c", "n", "o"  # an expression is one of these and a position


class RowCells(Cells):
    def __init__(self, source: Rows, config: CsvConfig, is_used: Callable[[str], bool]) -> None:
        super().__init__(source.names, source.count, config)
        self.source, self._is_used = source, is_used
        self._numbers = functools.cache(source.numbers)
        self._texts = functools.cache(self._read_texts)

    def is_typed(self, position: int) -> bool:
        return self._numbers(position) is not None

    def number_expressions(self, position: int, decimal: str) -> list[str]:
        return [f"{_NUMBERS}{position}"] + ([] if self.is_typed(position) else [f"{_OTHERS}{position}"])

    def chunks(self, expressions: Iterable[str]) -> Iterator[Chunk]:
        yield Chunk(0, self.rows, {each: self._values(each[0], int(each[1:])) for each in expressions})

    def sample(self) -> list[Counter[str]]:
        step = self.rows // _SAMPLED_ROWS + 1
        return [
            Counter(filter(None, self._texts(position)[::step]) if self._is_sampled(position) else ())
            for position in range(len(self.names))
        ]

    def _is_sampled(self, position: int) -> bool:
        name = self.names[position]
        return self._is_used(name) and len(self._by_name[name]) == 1 and not self.is_typed(position)

    def row_holding(self, position: int, value: str) -> int:
        return self._texts(position).index(value)

    def error(self, row: int, message: str, notes: Iterable[str] = (), column: str | None = None) -> TlflowError:
        return RowError(message, row, column, notes)

    def lack(self, name: str, message: str) -> TlflowError:
        return RowError(message, 0, name)

    def _values(self, kind: str, position: int) -> Array:
        if kind == _TEXTS:
            return np.array(self._texts(position), object)
        if (numbers := self._numbers(position)) is not None:
            return numbers
        # A number among texts has a point, whatever decimal mark those have.
        cells = zip(self.source.cells(position), self._texts(position))
        if kind == _NUMBERS:
            return np.array([text if text and is_number(cell) else "nan" for cell, text in cells], np.float64)
        others = [None if is_number(cell) else text for cell, text in cells]
        return np.ma.MaskedArray(np.array(others, object), [text is None for text in others])

    def _read_texts(self, position: int) -> list[str | None]:
        texts = (text and text.strip() for text in map(spelt, self.source.cells(position)))
        return [text if text and text not in self.config.missing else None for text in texts]
