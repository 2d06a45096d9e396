"""The layout of a delimited file as people save it: its delimiter, its header, and the line that each row is on."""

from __future__ import annotations

import codecs
import contextlib
import csv
import itertools
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from tlflow.base.errors import Place, TlflowError
from tlflow.base.wording import counted
from tlflow.data.cache import reading
from tlflow.data.config import CsvConfig, SettingError
from tlflow.data.fetch import open_unzipped
from tlflow.data.matching import name_key

MOST_LINE_CHARACTERS = 1 << 24

_DELIMITERS = ("\t", ";", "|", ",")  # a tie goes to the first: commas are the likeliest to be part of a cell
_SAMPLE_LINES = 200


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    try:
        codec = "utf-8-sig" if is_utf8(encoding) else encoding
        with reading(path, EOFError, zlib.error), open_unzipped(path, "rt", encoding=codec, newline="") as file:
            yield file
    except UnicodeError as error:
        hint = "save it as UTF-8, or set `data.csv.encoding` (often cp1252 or utf-16)"
        raise TlflowError(f"this is not {encoding} text: {hint}", Place(str(path))) from error


def is_utf8(encoding: str) -> bool:
    try:
        "".encode(encoding)
    except LookupError:
        raise SettingError("data.csv.encoding", f"names no known encoding: `{encoding}`") from None
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


class CsvFile:
    """A delimited file, whose header is expected to hold the `expected` names."""

    def __init__(self, path: Path, config: CsvConfig, expected: Sequence[str]) -> None:
        csv.field_size_limit(MOST_LINE_CHARACTERS)
        self.path = path
        self._config = config
        with open_text(path, config.encoding) as file:
            sample = list(itertools.islice(self._lines(file), _SAMPLE_LINES + (config.header_line or 0)))
        skipped = (config.header_line or 1) - 1
        self.delimiter = self._given_delimiter() or max(_DELIMITERS, key=lambda mark: _fit(sample[skipped:], mark))
        records = list(self._parse(sample[skipped:], first_line=skipped + 1, strict=False))
        if not records:
            raise TlflowError("there is no header row", Place(str(path), config.header_line or 0))
        self.header_line, self.header = records[0] if config.header_line else _header(records, expected)
        # DuckDB reads a regular file in place; any other is first copied as one.
        self.is_regular = (
            self.header_line == 1
            and is_utf8(config.encoding)
            and not any(f'{self.delimiter} "' in line for line in sample)
            and not any("\n" in name or "\r" in name for name in self.header)
        )

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header that holds anything, with its line, and as wide as the header."""
        width = len(self.header)
        named = max(position for position, name in enumerate(self.header, 1) if name.strip())
        with open_text(self.path, self._config.encoding) as file:
            lines = itertools.islice(self._lines(file), self.header_line - 1, None)
            for line, cells in itertools.islice(self._parse(lines, self.header_line, strict=True), 1, None):
                if len(cells) != width:
                    if len(cells) < named or "".join(cells[width:]).strip():
                        raise self._ragged(line, cells, named)
                    cells = (cells + [""] * width)[:width]
                yield line, cells

    def copy_regular(self, destination: Path) -> None:
        """Write the header and rows as strict, comma-separated UTF-8."""
        with destination.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
            writer.writerow(range(len(self.header)))
            writer.writerows(cells for _, cells in self.rows())

    def _given_delimiter(self) -> str | None:
        delimiter = "\t" if self._config.delimiter in ("\\t", "tab") else self._config.delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise SettingError("data.csv.delimiter", f"must be one character or `tab`, not `{delimiter}`")
        return delimiter

    def _lines(self, file: IO[str]) -> Iterator[str]:
        for number in itertools.count(1):
            if not (line := file.readline(MOST_LINE_CHARACTERS)):
                return
            if "\0" in line:
                message = "this line holds a NUL character; if the file is UTF-16, set `data.csv.encoding`"
                raise TlflowError(message, Place(str(self.path), number))
            if len(line) == MOST_LINE_CHARACTERS:
                message = f"this line is past the limit of {MOST_LINE_CHARACTERS:,} characters"
                raise TlflowError(message, Place(str(self.path), number))
            yield line

    def _parse(
        self, lines: Iterator[str] | list[str], first_line: int, strict: bool
    ) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        line = first_line
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            notes = ['a quoted cell ends with a quote, and a quote inside it is doubled: "5"" pipe"']
            raise TlflowError(
                f"the quotes in this row are broken: {error}", Place(str(self.path), line), notes
            ) from None

    def _ragged(self, line: int, cells: list[str], named: int) -> TlflowError:
        return TlflowError(
            f"this row has {counted(len(cells), 'cell')}, but the header on line {self.header_line} has {named}",
            Place(str(self.path), line, text=self.delimiter.join(cells)[:200]),
            [
                f"remove any note or total, and quote a cell that holds {self.delimiter!r}",
                "if the header or the delimiter is another, set `data.csv.header_line` or `data.csv.delimiter`",
            ],
        )


def _fit(lines: list[str], delimiter: str) -> int:
    """How many lines this delimiter cuts into the same number of cells, two or more."""
    with contextlib.suppress(csv.Error):
        widths = Counter(len(cells) for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        most = max((count for width, count in widths.items() if width > 1), default=0)
        if 2 * most >= min(widths.total() - widths[0], 4):
            return most or -(delimiter != ",")
    return -(delimiter != ",")


def _header(records: list[tuple[int, list[str]]], expected: Sequence[str]) -> tuple[int, list[str]]:
    """The first record that names the most expected columns; failing any, the first that is not a title."""
    keys = {name_key(name) for name in expected}
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in records]
    widest = max(filled)

    def merit(number: int) -> tuple[int, bool]:
        named = len(keys.intersection(map(name_key, records[number][1])))
        return named, filled[number] >= max(widest - 1, min(widest, 2))

    return records[max(range(len(records)), key=merit)]
