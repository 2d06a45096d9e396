"""A table as rows of cells that stay as they were spelt until `values` reads them. A file or memory holds them."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError, did_you_mean
from tlflow.data.config import CsvConfig
from tlflow.data.matching import name_key


class Chunk(NamedTuple):
    first: int  # the number of its first row
    rows: int
    values: dict[str, Array]  # by expression; an empty cell is masked, or None


class Cells(ABC):
    """The rows are numbered from 0. The expression for the texts of the column at position 3 is `c3`."""

    zones: Mapping[int, tzinfo] = {}  # of the columns whose times are held in UTC

    def __init__(self, names: Iterable[str], rows: int, config: CsvConfig) -> None:
        self.names, self.rows, self.config = [" ".join(name.split()) for name in names], rows, config
        self._by_name = _positions(self.names)

    @functools.cached_property
    def _by_key(self) -> dict[str, list[int]]:
        return _positions(map(name_key, self.names))

    @property
    def delimiter(self) -> str | None:
        return None

    @property
    def header_place(self) -> Place | None:
        return None

    def find(self, name: str) -> int | None:
        """A column's position: by its exact name, else whatever its letter case, spaces, dashes and underscores."""
        positions = self._by_name.get(name) or self._by_key.get(name_key(name), [])
        if len(positions) > 1:
            raise TlflowError(f"{len(positions)} columns are called `{name}`; rename one", self.header_place)
        return positions[0] if positions else None

    def position(self, name: str, why: str = "") -> int:
        if (position := self.find(name)) is None:
            raise self.lack(name, f"there is no column `{name}`{why}{did_you_mean(name, self.names)}")
        return position

    def held_numbers(self, names: Sequence[str]) -> tuple[Sequence[str], Array]:
        """Some of these columns that lie in memory as numbers, and their values as [columns, rows]."""
        return [], np.empty((0, 0))

    @abstractmethod
    def is_typed(self, position: int) -> bool:
        """Whether a column is held as numbers, so that its decimal mark is a point."""

    @abstractmethod
    def number_expressions(self, position: int, decimal: str) -> list[str]:
        """For a column's plain numbers; and unless all are plain, for the texts of its other cells."""

    @abstractmethod
    def chunks(self, expressions: Iterable[str]) -> Iterator[Chunk]:
        """Their values, for all rows in order."""

    @abstractmethod
    def sample(self, position: int) -> Counter[str]:
        """The filled cells of a column, in rows spread through the table; in a small table, all of them."""

    @abstractmethod
    def row_holding(self, position: int, value: str) -> int: ...

    @abstractmethod
    def error(self, row: int, message: str, notes: Iterable[str] = (), column: str | None = None) -> TlflowError:
        """About a row. The message names the `column` too."""

    @abstractmethod
    def lack(self, name: str, message: str) -> TlflowError:
        """The error for a column that is not there."""


def _positions(names: Iterable[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        found.setdefault(name, []).append(position)
    return found
