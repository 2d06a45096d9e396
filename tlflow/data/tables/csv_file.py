"""A delimited file as people save it: its encoding, its delimiter, and the line that each row is on."""

from __future__ import annotations

import codecs
import contextlib
import csv
import itertools
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from tlflow.base.errors import Place, TlflowError
from tlflow.data.cache import reading
from tlflow.data.config import CsvConfig, SettingError
from tlflow.data.fetch import open_unzipped
from tlflow.data.tables.grid import SAMPLE_LINES, Grid, Record

MOST_LINE_CHARACTERS = 1 << 24

_DELIMITERS = ("\t", ";", "|", ",")  # a tie goes to the first: commas are the likeliest to be part of a cell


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


class CsvFile(Grid):
    def __init__(self, path: Path, config: CsvConfig, expected: Sequence[str]) -> None:
        csv.field_size_limit(MOST_LINE_CHARACTERS)
        self.path = path
        self._config = config
        skipped = (config.header_line or 1) - 1
        with open_text(path, config.encoding) as file:
            sample = list(itertools.islice(self._lines(file), skipped, skipped + SAMPLE_LINES))
        self.delimiter = self._given_delimiter() or max(_DELIMITERS, key=lambda mark: _fit(sample, mark))
        super().__init__(path, config, list(self._parse(sample, skipped + 1, strict=False)), expected)
        # DuckDB reads a regular file in place; any other is first copied as one.
        self.is_regular = (
            self.first_line == 1
            and self.has_header
            and is_utf8(config.encoding)
            and not any(f'{self.delimiter} "' in line for line in sample)
            and not any("\n" in name or "\r" in name for name in self.names)
        )

    def _records(self) -> Iterator[Record]:
        with open_text(self.path, self._config.encoding) as file:
            lines = itertools.islice(self._lines(file), self.first_line - 1, None)
            yield from self._parse(lines, self.first_line, strict=True)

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

    def _parse(self, lines: Iterable[str], first_line: int, strict: bool) -> Iterator[Record]:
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


def _fit(lines: list[str], delimiter: str) -> int:
    """How many lines this delimiter cuts into the same number of cells, two or more."""
    with contextlib.suppress(csv.Error):
        widths = Counter(len(cells) for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        most = max((count for width, count in widths.items() if width > 1), default=0)
        if 2 * most >= min(widths.total() - widths[0], 4):
            return most or -(delimiter != ",")
    return -(delimiter != ",")
