"""Rows of cells as people lay them out, in a delimited file or a sheet: titles, then a header, then the examples."""

from __future__ import annotations

import csv
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from tlflow.base.errors import Place, TlflowError
from tlflow.base.wording import counted
from tlflow.data.config import CsvConfig
from tlflow.data.matching import name_key

SAMPLE_LINES = 200

Record = tuple[int, list[str]]  # a row that holds anything, after the number of its line


class Grid(ABC):
    delimiter = ","

    def __init__(self, path: Path, config: CsvConfig, sample: list[Record], expected: Sequence[str]) -> None:
        """The header is sought in a `sample` of the first rows, and is expected to hold the `expected` names."""
        if not sample:
            raise TlflowError("there is no header row", Place(str(path), config.header_line or 0))
        self.path = path
        self.has_header = config.header is not False
        self.first_line, first = sample[0] if config.header_line or not self.has_header else _header(sample, expected)
        self.names = first if self.has_header else [str(number) for number in range(1, len(first) + 1)]

    @abstractmethod
    def _records(self) -> Iterator[Record]:
        """From `first_line` on."""

    def rows(self) -> Iterator[Record]:
        """Each row below the header, as wide as that."""
        width = len(self.names)
        named = max(position for position, name in enumerate(self.names, 1) if name.strip())
        for line, cells in itertools.islice(self._records(), 1 if self.has_header else 0, None):
            if len(cells) != width:
                if len(cells) < named or "".join(cells[width:]).strip():
                    raise self._ragged(line, cells, named)
                cells = (cells + [""] * width)[:width]
            yield line, cells

    def place(self, line: int, cells: list[str]) -> Place:
        return Place(str(self.path), line, text=self.delimiter.join(cells)[:200])

    def copy_regular(self, destination: Path) -> None:
        """Write a header and the rows as strict, comma-separated UTF-8."""
        with destination.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
            writer.writerow(range(len(self.names)))
            writer.writerows(cells for _, cells in self.rows())

    def _ragged(self, line: int, cells: list[str], named: int) -> TlflowError:
        first = "the header" if self.has_header else "the first row"
        return TlflowError(
            f"this row has {counted(len(cells), 'cell')}, but {first} on line {self.first_line} has {named}",
            self.place(line, cells),
            [
                f"remove any note or total, and quote a cell that holds {self.delimiter!r}",
                "if the header or the delimiter is another, set `data.csv.header_line` or `data.csv.delimiter`",
            ],
        )


def _header(records: list[Record], expected: Sequence[str]) -> Record:
    """The first record that names the most expected columns; failing any, the first that is not a title."""
    keys = {name_key(name) for name in expected}
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in records]
    least_filled = max(max(filled) - 1, min(max(filled), 2))
    merits = []
    for (_, cells), count in zip(records, filled):
        merits.append((len(keys.intersection(map(name_key, cells))), count >= least_filled))
        if merits[-1] == (len(keys), True):
            break
    return records[merits.index(max(merits))]
