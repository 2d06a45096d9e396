"""Any table as rows of text cells, held by DuckDB, which spills them to disk past a fixed amount of memory.

DuckDB guesses nothing: every cell stays as it was spelt until `values` reads it.
"""

from __future__ import annotations

import contextlib
import glob
import itertools
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError, did_you_mean
from tlflow.base.wording import first_few
from tlflow.compiler import cache_folder
from tlflow.data.cache import reading
from tlflow.data.config import CsvConfig
from tlflow.data.fetch import suffix_of
from tlflow.data.matching import name_key
from tlflow.data.tables.csv_file import MOST_LINE_CHARACTERS, CsvFile, open_text

MOST_COLUMNS = 20_000

_CHUNK_CELLS = 1 << 19
_MEMORY_MB = 192
_MEMORY_MB_PER_COLUMN = 3
_FRACTIONAL_TYPES = ("FLOAT", "DOUBLE", "DECIMAL")
_UNREADABLE = {
    "a spreadsheet cannot be read as it is: save it as CSV": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"),
    "this archive cannot be read as it is: unpack it": (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"),
    "this format cannot be read: save the table as Parquet or CSV": (".feather", ".arrow", ".pkl", ".db", ".sqlite"),
}


class Chunk(NamedTuple):
    first: int  # the number of its first row
    rows: int
    values: dict[str, Array]  # by SQL expression; masked where NULL


@contextlib.contextmanager
def open_cells(path: Path, config: CsvConfig, expected: Sequence[str]) -> Iterator[Cells]:
    """The table in a file. The `expected` column names help to tell a CSV's header from a title."""
    with reading(path, duckdb.Error, what="this table"):
        (cache_folder() / "data").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder() / "data") as scratch:
            settings: dict[str, str | bool | int | float | list[str]] = {
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "temp_directory": scratch,
                "threads": 1,  # each further thread buffers rows of its own, and gains little
            }
            with duckdb.connect(config=settings) as database:
                try:
                    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
                    yield Cells(database, path, config, expected, Path(scratch))
                except RuntimeError as error:
                    if str(error) == "Query interrupted":  # DuckDB's only sign of a Ctrl-C in a query
                        raise KeyboardInterrupt from None
                    raise


class Cells:
    """The rows that hold anything, numbered from 0. In SQL, the column at position 3 is `c3`; an empty cell is NULL."""

    def __init__(
        self, database: duckdb.DuckDBPyConnection, path: Path, config: CsvConfig, expected: Sequence[str], scratch: Path
    ) -> None:
        self.path = path
        self.config = config
        self._database = database
        self.typed_numbers: set[int] = set()  # the columns that the file itself holds as numbers, so with a point
        self._csv: CsvFile | None = None
        self._is_json = suffix_of(path) in (".jsonl", ".ndjson", ".json")
        for message, suffixes in _UNREADABLE.items():
            if suffix_of(path) in suffixes:
                raise TlflowError(message, Place(str(path)))
        if suffix_of(path) in (".parquet", ".pq"):
            names = self._load_parquet()
        elif self._is_json:
            names = self._load_json(scratch)
        else:
            self._csv = CsvFile(path, config, expected)
            names = self._load_csv(self._csv, scratch)
        self.names = [" ".join(name.split()) for name in names]
        self.rows: int = self._value("SELECT count(*) FROM cells")
        self._keys = [name_key(name) for name in self.names]
        if not self.rows:
            raise TlflowError("the table has a header, but no rows", self.header_place)
        self._refuse_second_header()
        self._refuse_swallowed_rows()

    @property
    def delimiter(self) -> str | None:
        return self._csv.delimiter if self._csv else None

    @property
    def header_place(self) -> Place:
        return Place(str(self.path), self._csv.header_line if self._csv else 0)

    def find(self, name: str) -> int | None:
        """A column's position: by its exact name, else whatever its letter case, spaces, dashes and underscores."""
        for names, wanted in ((self.names, name), (self._keys, name_key(name))):
            if names.count(wanted) > 1:
                raise TlflowError(f"{names.count(wanted)} columns are called `{name}`; rename one", self.header_place)
            if wanted in names:
                return names.index(wanted)
        return None

    def position(self, name: str, why: str = "") -> int:
        if (position := self.find(name)) is not None:
            return position
        notes = [f"its columns: {first_few(self.names, 12)}"]
        if self._csv:
            notes.append(
                "if those are not the names, add a header, or set `data.csv.header_line` or `data.csv.delimiter`"
            )
        raise TlflowError(f"there is no column `{name}`{why}{did_you_mean(name, self.names)}", self.header_place, notes)

    def sample(self) -> list[Counter[str]]:
        """The filled cells of each column, in rows spread through the table; in a small table, all of them."""
        share = max(1000, _CHUNK_CELLS // len(self.names)) / self.rows
        # Multiples of the golden ratio fall evenly, whatever period the rows have.
        query = "SELECT * FROM cells WHERE rowid * 0.6180339887498949::DOUBLE % 1 < ?"
        columns = self._database.execute(query, [share]).fetchnumpy().values()
        return [Counter(np.ma.compressed(column).tolist()) for column in columns]

    def distinct(self, position: int, most: int) -> list[str]:
        query = f"SELECT DISTINCT c{position} FROM cells WHERE c{position} IS NOT NULL LIMIT {most}"
        return [value for (value,) in self._database.execute(query).fetchall()]

    def chunks(self, expressions: Iterable[str]) -> Iterator[Chunk]:
        """The values of SQL expressions, for all rows in order."""
        wanted = list(dict.fromkeys(expressions))
        selected = ", ".join([*(f"{expression} AS v{number}" for number, expression in enumerate(wanted)), "NULL"])
        step = max(2048, _CHUNK_CELLS // max(len(wanted), 4))
        for first in range(0, self.rows, step):
            query = f"SELECT {selected} FROM cells WHERE rowid >= {first} AND rowid < {first + step}"
            values = self._database.execute(query).fetchnumpy().values()
            yield Chunk(first, min(step, self.rows - first), dict(zip(wanted, map(np.asanyarray, values))))

    def last_rows(self, count: int) -> list[tuple[str | None, ...]]:
        return self._database.execute(f"SELECT * FROM cells WHERE rowid >= {self.rows - count}").fetchall()

    def row_holding(self, position: int, value: str) -> int:
        return int(self._value(f"SELECT min(rowid) FROM cells WHERE c{position} = ?", value))

    def error(self, row: int, message: str, notes: Iterable[str] = ()) -> TlflowError:
        """An error at the line that a row came from. Finding the line reads the file again."""
        if self._csv:
            line, cells = next(itertools.islice(self._csv.rows(), row, None))
            return TlflowError(message, Place(str(self.path), line, text=self._csv.delimiter.join(cells)[:200]), notes)
        if self._is_json:
            with open_text(self.path, self.config.encoding) as file:
                filled = (number for number, line in enumerate(file, 1) if line.strip())
                return TlflowError(message, Place(str(self.path), next(itertools.islice(filled, row, None))), notes)
        return TlflowError(f"row {row + 1:,}: {message}", Place(str(self.path)), notes)

    def _value(self, query: str, *parameters: str) -> Any:
        return self._database.execute(query, parameters).fetchall()[0][0]

    def _create(self, cells: list[str], source: str, keep_empty_rows: bool = True) -> None:
        if not cells:
            raise TlflowError("the table is empty", self.header_place)
        if len(cells) > MOST_COLUMNS:
            raise TlflowError(f"the table has {len(cells):,} columns; the limit is {MOST_COLUMNS:,}", self.header_place)
        self._database.execute(f"SET memory_limit = '{_MEMORY_MB + _MEMORY_MB_PER_COLUMN * len(cells)}MB'")
        missing = ", ".join(map(_literal, ("", *self.config.missing)))
        columns = (f"CASE WHEN t{n} NOT IN ({missing}) THEN t{n} END AS c{n}" for n in range(len(cells)))
        trimmed = ", ".join(f"trim({cell}) AS t{n}" for n, cell in enumerate(cells))
        filled = "true" if keep_empty_rows else f"concat({', '.join(f't{n}' for n in range(len(cells)))}) <> ''"
        self._database.execute(
            f"CREATE TABLE cells AS SELECT {', '.join(columns)} FROM (SELECT {trimmed} FROM {source}) WHERE {filled}"
        )

    def _load_csv(self, file: CsvFile, scratch: Path) -> list[str]:
        def load(path: Path, delimiter: str, longest_line: int) -> None:
            names = [f"f{n}" for n in range(len(file.header))]
            columns = ", ".join(f"{name}: 'VARCHAR'" for name in names)
            source = (
                f"read_csv({_file(path)}, auto_detect = false, header = true, delim = {_literal(delimiter)}, "
                f"quote = '\"', escape = '\"', strict_mode = true, max_line_size = {longest_line}, "
                f"buffer_size = {2 * longest_line}, columns = {{{columns}}}, hive_partitioning = false)"
            )
            self._create(names, source, keep_empty_rows=False)

        if file.is_regular:
            with contextlib.suppress(duckdb.InvalidInputException):  # the copy mends the fault, or names its line
                load(file.path, file.delimiter, 1 << 21)
                return file.header
        file.copy_regular(scratch / "regular.csv")
        load(scratch / "regular.csv", ",", MOST_LINE_CHARACTERS)
        return file.header

    def _load_parquet(self) -> list[str]:
        source = f"read_parquet({_file(self.path)}, hive_partitioning = false)"
        described = self._database.execute(f"DESCRIBE FROM {source}").fetchall()
        names = [name for name, *_ in described]
        self.typed_numbers = {n for n, (_, kind, *_) in enumerate(described) if kind.startswith(_FRACTIONAL_TYPES)}
        self._create([f"#{n}::VARCHAR" for n in range(1, len(names) + 1)], source)
        return names

    def _load_json(self, scratch: Path) -> list[str]:
        with open_text(self.path, self.config.encoding) as file, (scratch / "rows").open("w", encoding="utf-8") as copy:
            copy.writelines(line.strip() + "\n" for line in file if line.strip())
        source = f"read_ndjson_objects({_file(scratch / 'rows')}, ignore_errors = true, hive_partitioning = false)"
        self._database.execute(f"SET memory_limit = '{_MEMORY_MB}MB'")
        self._database.execute(f"CREATE TABLE objects AS SELECT json FROM {source}")
        query = "SELECT min(rowid) FROM objects WHERE json_type(json) IS DISTINCT FROM 'OBJECT'"
        if (row := self._value(query)) is not None:
            raise self.error(row, "each line of JSON Lines must be one whole JSON object, and this one is not")
        query = (
            "SELECT key FROM (SELECT rowid AS row, unnest(keys) AS key, generate_subscripts(keys, 1) AS place "
            "FROM (SELECT rowid, json_keys(json) AS keys FROM objects)) GROUP BY key ORDER BY min((row, place))"
        )
        names = [name for (name,) in self._database.execute(query).fetchall()]
        pointers = ", ".join(_literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
        source = f"(SELECT json_extract_string(json, [{pointers}]) AS cells FROM objects)"
        self._create([f"cells[{n}]" for n in range(1, len(names) + 1)], source)
        query = (
            f"SELECT DISTINCT place - 1 FROM (SELECT unnest(kinds) AS kind, generate_subscripts(kinds, 1) AS place "
            f"FROM (SELECT json_type(json, [{pointers}]) AS kinds FROM objects)) WHERE kind = 'DOUBLE'"
        )
        self.typed_numbers = {position for (position,) in self._database.execute(query).fetchall()}
        self._database.execute("DROP TABLE objects")
        return names

    def _refuse_second_header(self) -> None:
        """As files that were joined end to end have. Names such as `0, 1` could be a true row too."""
        named = [(position, name) for position, name in enumerate(self.names) if name][:8]
        if self._csv and len(named) > 1 and not any(name[0].isdigit() for _, name in named):
            same = " AND ".join(f"ltrim(c{position}, chr(65279)) = {_literal(name)}" for position, name in named)
            if (row := self._value(f"SELECT min(rowid) FROM cells WHERE {same}")) is not None:
                raise self.error(row, "this row repeats the header; remove it")

    def _refuse_swallowed_rows(self) -> None:
        """Many programs write tabs between cells and quote nothing, so two stray quotes can enclose whole rows."""
        if self.delimiter == "\t":
            query = (
                "SELECT min(row) FROM (SELECT rowid AS row, unnest([*COLUMNS(*)]) AS cell FROM cells) "
                f"WHERE contains(cell, chr(10)) AND len(split(cell, chr(9))) >= {len(self.names)}"
            )
            if (row := self._value(query)) is not None:
                message = "a quote in this row opens a cell that takes in the next rows"
                raise self.error(row, message, ['quote the whole cell, and double the quote inside it: """5 pipe"'])


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _file(path: Path) -> str:
    """SQL for exactly this file; DuckDB would read `[`, `*` and `?` in its name as a pattern."""
    return _literal(glob.escape(str(path.absolute())))
