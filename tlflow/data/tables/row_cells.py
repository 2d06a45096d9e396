"""Rows in memory as a table's cells. They are read by the code that reads a file's, but need no database."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.data.config import CsvConfig
from tlflow.data.rows import PLAIN_NUMBERS, RowError, Rows, is_number, spelt
from tlflow.data.tables.cells import Cells, Chunk

_SAMPLED_ROWS = 2000
_TEXTS, _NUMBERS, _OTHERS = "c", "n", "o"  # an expression is one of these and a position


class RowCells(Cells):
    def __init__(self, source: Rows, config: CsvConfig) -> None:
        super().__init__(source.names, source.count, config)
        self.source = source
        self._known_numbers: dict[int, Array | None] = {}
        self._known_texts: dict[int, list[str | None]] = {}

    def held_numbers(self, names: Sequence[str]) -> tuple[Sequence[str], Array]:
        columns = {name: self.source.column(self.position(name)) for name in names}
        found = {name: x for name, x in columns.items() if type(x) is list and PLAIN_NUMBERS.issuperset(map(type, x))}
        with contextlib.suppress(OverflowError):
            return [*found], np.array([*found.values()], np.float64).reshape(-1, self.rows)
        return super().held_numbers(names)

    def _numbers(self, position: int) -> Array | None:
        if position not in self._known_numbers:
            self._known_numbers[position] = self.source.numbers(position)
        return self._known_numbers[position]

    def is_typed(self, position: int) -> bool:
        return self._numbers(position) is not None

    def number_expressions(self, position: int, decimal: str) -> list[str]:
        return [f"{_NUMBERS}{position}"] + ([] if self.is_typed(position) else [f"{_OTHERS}{position}"])

    def chunks(self, expressions: Iterable[str]) -> Iterator[Chunk]:
        yield Chunk(0, self.rows, {each: self._values(each[0], int(each[1:])) for each in expressions})

    def sample(self, position: int) -> Counter[str]:
        is_alone = len(self._by_name[self.names[position]]) == 1  # a frame cannot hand over one of several
        return Counter(filter(None, self._texts(position)[:: self.rows // _SAMPLED_ROWS + 1] if is_alone else ()))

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

    def _texts(self, position: int) -> list[str | None]:
        if position not in self._known_texts:
            texts = (text and text.strip() for text in map(spelt, self.source.cells(position)))
            self._known_texts[position] = [x if x and x not in self.config.missing else None for x in texts]
        return self._known_texts[position]
