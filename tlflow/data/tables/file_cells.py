"""A file's cells, held by DuckDB, which spills them to disk past a fixed amount of memory. It guesses nothing."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np

from tlflow.base.errors import Place, TlflowError
from tlflow.base.wording import first_few
from tlflow.data.cache import reading
from tlflow.data.config import CsvConfig
from tlflow.data.fetch import suffix_of
from tlflow.data.tables import arrow_zones, workbook
from tlflow.data.tables.cells import Cells, Chunk
from tlflow.data.tables.csv_file import MOST_LINE_CHARACTERS, CsvFile, open_text
from tlflow.data.tables.database import Database, file_literal, literal, open_database
from tlflow.data.tables.grid import Grid

MOST_COLUMNS = 20_000

_CHUNK_CELLS = 1 << 19
_CHUNK_BYTES = 1 << 25
_EXPRESSIONS_IN_A_QUERY = 256  # DuckDB takes time quadratic in their number
_FRACTIONAL_TYPES = ("FLOAT", "DOUBLE", "DECIMAL")
_UNREADABLE = {
    "this spreadsheet cannot be read as it is: save it as xlsx or CSV": (".numbers",),
    "this archive cannot be read as it is: unpack it": (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"),
    "this format cannot be read: save the table as Parquet or CSV": (".feather", ".arrow", ".pkl", ".db", ".sqlite"),
}


class Request(NamedTuple):
    path: Path
    config: CsvConfig
    expected: Sequence[str] = ()  # names of columns, which help to tell a header from a title
    sheet: str | None = None
    is_used: Callable[[str], bool] = bool  # by a column's name; any other may be left empty
    is_later: bool = False  # than the training file


@contextlib.contextmanager
def open_cells(request: Request) -> Iterator[FileCells]:
    with reading(request.path, duckdb.Error, what="this table"), open_database() as database:
        yield FileCells(database, request)


class FileCells(Cells):
    """The rows that hold anything. Expressions are SQL, in which an empty cell is NULL."""

    def __init__(self, database: Database, request: Request) -> None:
        self.path, self.config = path, config = request.path, request.config
        self._database = database
        self.typed_numbers: set[int] = set()
        self.grid: Grid | None = None
        self._is_json = suffix_of(path) in (".jsonl", ".ndjson", ".json")
        for message, suffixes in _UNREADABLE.items():
            if suffix_of(path) in suffixes:
                raise TlflowError(message, Place(str(path)))
        if suffix_of(path) in (".parquet", ".pq"):
            names = self._load_parquet(request.is_used)
        elif self._is_json:
            names = self._load_json()
        elif suffix_of(path) in workbook.SUFFIXES:
            self.grid = sheet = workbook.Sheet(path, config, request.expected, request.sheet, request.is_later)
            names, self.typed_numbers = self._load_grid(sheet), sheet.typed_numbers
        else:
            self.grid = CsvFile(path, config, request.expected)
            names = self._load_grid(self.grid)
        super().__init__(names, database.value("SELECT count(*) FROM cells"), config)
        self._bytes: int = database.value("SELECT sum(strlen(concat(*COLUMNS(*)))) FROM cells")
        if not self.rows:
            raise TlflowError("the table has a header, but no rows", self.header_place)
        self._refuse_second_header()
        self._refuse_swallowed_rows()

    @property
    def delimiter(self) -> str | None:
        return self.grid.delimiter if isinstance(self.grid, CsvFile) else None

    @property
    def header_place(self) -> Place:
        return Place(str(self.path), self.grid.first_line if self.grid else 0)

    def lack(self, name: str, message: str) -> TlflowError:
        notes = [f"its columns: {first_few(self.names, 12)}"]
        if self.grid and self.grid.has_header:
            notes.append(
                "if those are not the names, set `data.csv.header_line` or `data.csv.delimiter`; "
                "if the file has no header, set `data.csv.header: false`"
            )
        return TlflowError(message, self.header_place, notes)

    def is_typed(self, position: int) -> bool:
        return position in self.typed_numbers

    def number_expressions(self, position: int, decimal: str) -> list[str]:
        cell = f"c{position}"
        plain = cell if decimal == "." else f"replace(replace({cell}, '.', 'x'), ',', '.')"
        return [f"try_cast({plain} AS DOUBLE)", f"CASE WHEN try_cast({plain} AS DOUBLE) IS NULL THEN {cell} END"]

    @property
    def sampled_share(self) -> float:
        """Of the rows, that `sample` takes."""
        return min(self._rows_at_once(len(self.names), least=1000) / self.rows, 1.0)

    def sample(self, position: int) -> Counter[str]:
        return self.samples[position]

    @functools.cached_property
    def samples(self) -> list[Counter[str]]:
        share = self.sampled_share
        # Multiples of the golden ratio fall evenly, whatever period the rows have.
        query = f"SELECT * FROM cells WHERE rowid * 0.6180339887498949::DOUBLE % 1 < {share}::DOUBLE"
        return [Counter(np.ma.compressed(column).tolist()) for column in self._database.columns(query)]

    def distinct(self, position: int, most: int) -> list[str]:
        query = f"SELECT DISTINCT c{position} FROM cells WHERE c{position} IS NOT NULL LIMIT {most}"
        return [value for (value,) in self._database.rows(query)]

    def chunks(self, expressions: Iterable[str]) -> Iterator[Chunk]:
        wanted = list(dict.fromkeys(expressions))
        step = self._rows_at_once(max(len(wanted), 4), least=2048)
        for first in range(0, self.rows, step):
            values = []
            for start in range(0, len(wanted), _EXPRESSIONS_IN_A_QUERY):
                some = wanted[start : start + _EXPRESSIONS_IN_A_QUERY]
                selected = ", ".join(f"{expression} AS v{number}" for number, expression in enumerate(some))
                query = f"SELECT {selected} FROM cells WHERE rowid >= {first} AND rowid < {first + step}"
                values += self._database.columns(query)
            yield Chunk(first, min(step, self.rows - first), dict(zip(wanted, values)))

    def row(self, number: int) -> tuple[str | None, ...]:
        return self._database.rows(f"SELECT * FROM cells WHERE rowid = {number}")[0]

    def last_rows(self, count: int) -> list[tuple[str | None, ...]]:
        return self._database.rows(f"SELECT * FROM cells WHERE rowid >= {self.rows - count}")

    def row_holding(self, position: int, value: str) -> int:
        return int(self._database.value(f"SELECT min(rowid) FROM cells WHERE c{position} = ?", value))

    def error(self, row: int, message: str, notes: Iterable[str] = (), column: str | None = None) -> TlflowError:
        place = self.place(row)
        return TlflowError(message if place.line else f"row {row + 1:,}: {message}", place, notes)

    def place(self, row: int) -> Place:
        """The line that a row came from. Finding it reads the file again."""
        if self.grid:
            return self.grid.place(*next(itertools.islice(self.grid.rows(), row, None)))
        if not self._is_json:
            return Place(str(self.path))
        with open_text(self.path, self.config.encoding) as file:
            filled = (number for number, line in enumerate(file, 1) if line.strip())
            return Place(str(self.path), next(itertools.islice(filled, row, None)))

    def _rows_at_once(self, columns: int, least: int) -> int:
        """Fewer than `least` only where the rows are very long, and then no fewer than a tenth of it."""
        by_bytes = _CHUNK_BYTES * self.rows // max(self._bytes, 1)
        return min(max(_CHUNK_CELLS // columns, least), max(by_bytes, least // 10))

    def _create(self, width: int, row: str, source: str, keep_empty_rows: bool = True) -> None:
        """`row` is SQL for a list of texts. One expression then serves all columns, however many there are."""
        if not width:
            raise TlflowError("the table is empty", self.header_place)
        if width > MOST_COLUMNS:
            raise TlflowError(f"the table has {width:,} columns; the limit is {MOST_COLUMNS:,}", self.header_place)
        missing = ", ".join(map(literal, ("", *self.config.missing)))
        trimmed = f"SELECT [trim(cell) FOR cell IN {row}] AS texts FROM {source}"
        marked = f"SELECT [CASE WHEN cell NOT IN ({missing}) THEN cell END FOR cell IN texts] AS texts FROM ({trimmed})"
        marked += "" if keep_empty_rows else " WHERE list_max(texts) <> ''"
        columns = ", ".join(f"texts[{position + 1}] AS c{position}" for position in range(width))
        self._database.create("cells", width, f"SELECT {columns} FROM ({marked})")

    def _load_grid(self, grid: Grid) -> list[str]:
        def load(path: Path, delimiter: str, longest_line: int) -> None:
            names = [f"f{n}" for n in range(len(grid.names))]
            columns = ", ".join(f"{name}: 'VARCHAR'" for name in names)
            source = (
                f"read_csv({file_literal(path)}, auto_detect = false, header = true, delim = {literal(delimiter)}, "
                f"quote = '\"', escape = '\"', strict_mode = true, max_line_size = {longest_line}, "
                f"buffer_size = {2 * longest_line}, columns = {{{columns}}}, hive_partitioning = false)"
            )
            self._create(len(names), f"[{', '.join(names)}]", source, keep_empty_rows=False)

        if isinstance(grid, CsvFile) and grid.is_regular:
            with contextlib.suppress(duckdb.InvalidInputException):  # the copy mends the fault, or names its line
                load(grid.path, grid.delimiter, 1 << 21)
                return grid.names
        grid.copy_regular(copy := self._database.scratch / "regular.csv")
        load(copy, ",", MOST_LINE_CHARACTERS)
        return grid.names

    def _load_parquet(self, is_used: Callable[[str], bool]) -> list[str]:
        source = f"read_parquet({file_literal(self.path)}, hive_partitioning = false)"
        described = self._database.rows(f"DESCRIBE FROM {source}")
        names = [name for name, *_ in described]
        self.typed_numbers = {n for n, (_, kind, *_) in enumerate(described) if kind.startswith(_FRACTIONAL_TYPES)}
        cells = (f"#{n}::VARCHAR" if is_used(name) else "NULL::VARCHAR" for n, name in enumerate(names, 1))
        self._create(len(names), f"[{', '.join(cells)}]", source)
        if any(kind.endswith("WITH TIME ZONE") and is_used(name) for name, kind, *_ in described):
            metadata = f"parquet_kv_metadata({file_literal(self.path)})"
            query = f"SELECT first(value) FROM {metadata} WHERE key = 'ARROW:schema'"
            with reading(self.path, *arrow_zones.FAULTS, what="this table's time zones"):
                zones = arrow_zones.zones_in(schema) if (schema := self._database.value(query)) else {}
            self.zones = {position: zones[name] for position, name in enumerate(names) if name in zones}
        return names

    def _load_json(self) -> list[str]:
        lines = self._database.scratch / "rows"
        with open_text(self.path, self.config.encoding) as file, lines.open("w", encoding="utf-8") as copy:
            copy.writelines(line.strip() + "\n" for line in file if line.strip())
        source = f"read_ndjson_objects({file_literal(lines)}, ignore_errors = true, hive_partitioning = false)"
        self._database.create("objects", 1, f"SELECT json FROM {source}")
        query = "SELECT min(rowid) FROM objects WHERE json_type(json) IS DISTINCT FROM 'OBJECT'"
        if (row := self._database.value(query)) is not None:
            raise self.error(row, "each line of JSON Lines must be one whole JSON object, and this one is not")
        query = (
            "SELECT key FROM (SELECT rowid AS row, unnest(keys) AS key, generate_subscripts(keys, 1) AS place "
            "FROM (SELECT rowid, json_keys(json) AS keys FROM objects)) GROUP BY key ORDER BY min((row, place))"
        )
        names = [name for (name,) in self._database.rows(query)]
        pointers = ", ".join(literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
        in_order = f"json_keys(json) = [{', '.join(map(literal, names))}]"

        def each(function: str) -> str:
            """A search for each key takes time quadratic in the keys, and most rows have them all in order."""
            return f"CASE WHEN {in_order} THEN {function}(json, '$.*') ELSE {function}(json, [{pointers}]) END"

        self._create(len(names), each("json_extract_string"), "objects")
        query = (
            f"SELECT DISTINCT place - 1 FROM (SELECT unnest(kinds) AS kind, generate_subscripts(kinds, 1) AS place "
            f"FROM (SELECT {each('json_type')} AS kinds FROM objects)) WHERE kind = 'DOUBLE'"
        )
        self.typed_numbers = {position for (position,) in self._database.rows(query)}
        self._database.rows("DROP TABLE objects")
        return names

    def _refuse_second_header(self) -> None:
        """As files that were joined end to end have. Names such as `0, 1` could be a true row too."""
        named = [(position, name) for position, name in enumerate(self.names) if name][:8]
        if self.grid and len(named) > 1 and not any(name[0].isdigit() for _, name in named):
            same = " AND ".join(f"ltrim(c{position}, chr(65279)) = {literal(name)}" for position, name in named)
            if (row := self._database.value(f"SELECT min(rowid) FROM cells WHERE {same}")) is not None:
                raise self.error(row, "this row repeats the header; remove it")

    def _refuse_swallowed_rows(self) -> None:
        """Many programs write tabs between cells and quote nothing, so two stray quotes can enclose whole rows."""
        if self.delimiter == "\t":
            query = (
                "SELECT min(row) FROM (SELECT rowid AS row, unnest([*COLUMNS(*)]) AS cell FROM cells) "
                f"WHERE contains(cell, chr(10)) AND len(split(cell, chr(9))) >= {len(self.names)}"
            )
            if (row := self._database.value(query)) is not None:
                message = "a quote in this row opens a cell that takes in the next rows"
                raise self.error(row, message, ['quote the whole cell, and double the quote inside it: """5 pipe"'])
