"""A scratch DuckDB database, which spills to disk past a limit on its memory."""

from __future__ import annotations

import contextlib
import glob
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import numpy as np

from tlflow.backends.machine import available_bytes
from tlflow.base.dtypes import Array
from tlflow.compiler import cache_folder

T = TypeVar("T")

_MEMORY_BYTES = 192 * 10**6
_MEMORY_BYTES_PER_COLUMN = 3 * 10**6


@contextlib.contextmanager
def open_database() -> Iterator[Database]:
    (cache_folder() / "data").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder() / "data") as scratch:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": scratch,
            "threads": 1,  # each further thread buffers rows of its own, and gains little
        }
        with duckdb.connect(config=settings) as connection:
            try:
                yield Database(connection, Path(scratch))
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # DuckDB's only sign of a Ctrl-C in a query
                    raise KeyboardInterrupt from None
                raise


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self.scratch = scratch
        self._connection = connection
        self._memory = 0
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        self._allow(_MEMORY_BYTES)

    def create(self, table: str, columns: int, query: str) -> None:
        self._allow(_MEMORY_BYTES + _MEMORY_BYTES_PER_COLUMN * columns)
        self._connection.execute("PRAGMA disable_optimizer")  # which takes time quadratic in the columns
        self.rows(f"CREATE TABLE {table} AS {query}")
        self._connection.execute("PRAGMA enable_optimizer")

    def rows(self, query: str, *parameters: str) -> list[tuple[Any, ...]]:
        return self._fetched(query, parameters, duckdb.DuckDBPyConnection.fetchall)

    def value(self, query: str, *parameters: str) -> Any:
        return self.rows(query, *parameters)[0][0]

    def columns(self, query: str) -> list[Array]:
        """Masked where NULL."""
        return list(map(np.asanyarray, self._fetched(query, (), duckdb.DuckDBPyConnection.fetchnumpy).values()))

    def parquet(self, columns: dict[str, Array]) -> Path:
        """A file of these, in the scratch folder. NaN becomes NULL."""
        self._connection.register("frame", columns)
        self._connection.table("frame").write_parquet(str(path := self.scratch / "frame.parquet"))
        return path

    def _fetched(self, query: str, parameters: Sequence[str], fetch: Callable[[duckdb.DuckDBPyConnection], T]) -> T:
        """A page of Parquet, or 2,048 rows of long texts, cannot be spilt in parts, so the limit rises to hold one."""
        while True:
            try:
                return fetch(self._connection.execute(query, parameters))
            except duckdb.OutOfMemoryException:
                if self._memory > available_bytes() / 2:
                    raise
                self._allow(2 * self._memory)

    def _allow(self, memory: int) -> None:
        self._memory = max(self._memory, memory)
        self._connection.execute(f"SET memory_limit = '{self._memory}B'")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """SQL for exactly this file; DuckDB would read `[`, `*` and `?` in its name as a pattern."""
    return literal(glob.escape(str(path.absolute())))
