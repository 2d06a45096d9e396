"""Predictions as the bytes of a CSV, JSON Lines, Parquet or npy file."""

from __future__ import annotations

import base64
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.base.wording import without_nan
from tlflow.infer.columns import Heading
from tlflow.infer.predict import Predictions
from tlflow.model.signature import PREDICTION

_ROWS_IN_A_PIECE = 4096
_BYTES_IN_A_PIECE = 1 << 22
_LONGEST_LINE = 1 << 25  # DuckDB's own limit would refuse a wide output
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_SEPARATOR = re.compile(r'[",;|\x00-\x1f\x85\u2028\u2029]')
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_SQL_TYPES = {"text": "VARCHAR", "integer": "BIGINT", "float32": "FLOAT", "float64": "DOUBLE"}


def as_csv(predictions: Predictions) -> Iterator[bytes]:
    headings, rows = predictions.table()
    texts = [at for at, heading in enumerate(headings) if heading.type == "text"]

    def made_inert(row: list[str]) -> list[str]:
        for at in texts:
            row[at] = _inert(row[at])
        return row

    return _csv_pieces(itertools.chain([[_inert(x.name) for x in headings]], map(made_inert, rows)))


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; after an apostrophe it shows it as text."""
    return "'" + text if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def _csv_pieces(rows: Iterator[list[str]]) -> Iterator[bytes]:
    while piece := list(itertools.islice(rows, _ROWS_IN_A_PIECE)):
        lines = (",".join(map(_quoted, row)) or '""' for row in piece)
        yield "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")


def _quoted(cell: str) -> str:
    """Python's `csv` would quote only the delimiter and the line end that it writes, and readers split at others."""
    return '"' + cell.replace('"', '""') + '"' if _SEPARATOR.search(cell) else cell


def as_json_lines(predictions: Predictions) -> Iterator[bytes]:
    headings, rows = predictions.table()
    _refuse_repeats(x.name for x in headings)
    for row in rows:
        yield json.dumps({x.name: _json_value(x, cell) for x, cell in zip(headings, row)}).encode() + b"\n"


def _json_value(heading: Heading, cell: str) -> Any:
    """An empty cell is null."""
    if not cell or heading.type == "text":
        return cell or None
    return without_nan(int(cell) if heading.type == "integer" else float(cell))


def as_records(predictions: Predictions) -> list[dict[str, Any]]:
    """`Predictions.columns` row by row, as JSON holds them. A mask is a PNG file in base64."""
    if predictions.has_masks:
        return [{PREDICTION: base64.b64encode(png).decode()} for _, png in predictions.mask_files()]
    columns = predictions.columns()
    return [dict(zip(columns, row)) for row in zip(*map(_json_values, columns.values()))]


def _json_values(column: Array) -> list[Any]:
    if column.dtype.kind in "Uc":
        return [text or None for text in column.astype(str).tolist()]
    if column.dtype.kind == "f":  # with the digits that a file of predictions has
        return list(without_nan(column.astype(str).astype(np.float64).tolist()))
    return list(column.astype(np.int64).tolist())


def as_parquet(predictions: Predictions) -> Iterator[bytes]:
    """DuckDB converts a CSV file, so the rows never have to fit in memory."""
    import tempfile

    import duckdb

    headings, rows = predictions.table()
    _refuse_repeats(x.name.lower() for x in headings)  # DuckDB ignores case in names
    with tempfile.TemporaryDirectory() as scratch, duckdb.connect() as database:
        source, result = Path(scratch, "rows.csv"), Path(scratch, "rows.parquet")
        with source.open("wb") as file:
            # DuckDB takes the first line end that it meets for the file's, even within quotes, so a plain line leads.
            file.writelines(_csv_pieces(itertools.chain([["_"] * len(headings)], rows)))
        columns = {x.name: _SQL_TYPES[x.type] for x in headings}
        table = database.read_csv(
            str(source), columns=columns, auto_detect=False, header=True, escapechar='"', max_line_size=_LONGEST_LINE
        )
        table.write_parquet(str(result))
        with result.open("rb") as parquet:
            yield from iter(lambda: parquet.read(_BYTES_IN_A_PIECE), b"")


def _refuse_repeats(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise TlflowError(f"two columns would be called `{name}`", notes=["rename one, or write a CSV file"])


def as_npy(predictions: Predictions) -> Iterator[bytes]:
    """Several outputs are the fields of a structured array."""
    arrays = predictions.arrays()
    array, *others = arrays.values()
    if others:
        array = np.empty(len(array), [(name, x.dtype, x.shape[1:]) for name, x in arrays.items()])
        for name, values in arrays.items():
            array[name] = values
    np.save(file := io.BytesIO(), array)
    yield file.getvalue()


WRITERS: dict[str, Callable[[Predictions], Iterator[bytes]]] = {
    ".jsonl": as_json_lines,
    ".parquet": as_parquet,
    ".npy": as_npy,
}
