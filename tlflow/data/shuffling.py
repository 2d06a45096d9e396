"""A split with one of its original columns shuffled among the rows, however that column is stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.data.arrays import Arrays
from tlflow.data.dataset import FILE_ROW, Split
from tlflow.data.order import row_order
from tlflow.data.tables.cells import Chunk
from tlflow.data.tables.feeds import stored_name
from tlflow.data.tables.sentences import Sentences
from tlflow.data.tables.series import Series
from tlflow.data.tables.table import Table

_MOST_ROWS = 10_000
_MOST_BYTES = 256 << 20

Shuffle: TypeAlias = Callable[[Array], dict[str, Array]]  # from an order of the rows to the arrays that change


class Shuffler(NamedTuple):
    intact: Split
    rows: int  # that an order ranges over
    columns: dict[str, Shuffle]

    def shuffled(self, column: str, order: Array) -> Split:
        return replace(self.intact, arrays=self.intact.arrays | self.columns[column](order))


def shuffler_of(split: Split, seed: int) -> Shuffler:
    """For a sample of a large split."""
    fitted = split.preprocessing
    if isinstance(fitted, Series):  # its windows read their targets from the rows too, so those columns must stay
        sample = _with_index(split, _sample(split, _MOST_ROWS, seed))
        targets = {column.name for column in fitted.targets}
        columns = {name: each for name, each in _raw_columns(fitted, split.arrays["x"]).items() if name not in targets}
        if not columns:
            raise TlflowError("this series has no columns to rank, apart from its targets", Place(split.source))
        return Shuffler(sample, len(split.arrays["x"]), columns)
    if isinstance(fitted, Sentences):
        sample = _compacted(split, seed, shared={"tokens"})
        return Shuffler(sample, sample.rows, {fitted.text or "text": partial(_whole, sample.arrays, ["x", "lengths"])})
    if isinstance(fitted, Table):
        return _of_table(fitted, split, seed)
    if isinstance(fitted, Arrays) and fitted.kind == "arrays":
        sample = _compacted(split, seed, shared=set())
        return Shuffler(sample, sample.rows, _array_columns(fitted, sample.arrays))
    raise TlflowError(f"importance ranks columns, and this data ({fitted.kind}) has none", Place(split.source))


def _of_table(table: Table, split: Split, seed: int) -> Shuffler:
    images = {image.name: stored_name(argument) for argument, image in table.feeds.images.items()}
    sample = _compacted(split, seed, shared={*images.values()})
    arrays = sample.arrays
    columns = _raw_columns(table, arrays["x"]) | _text_columns(table, sample)
    if images:  # they lie by their rows in the file
        arrays = arrays | {name: arrays[name][arrays[FILE_ROW]] for name in images.values()}
        arrays[FILE_ROW] = np.arange(sample.rows, dtype=np.int32)
        columns |= {column: partial(_whole, arrays, [name]) for column, name in images.items()}
    return Shuffler(replace(sample, arrays=arrays), sample.rows, columns)


def _text_columns(table: Table, sample: Split) -> dict[str, Shuffle]:
    """Several texts may have been mixed into one bag of words, so their cells are read and encoded again."""
    if not (names := table.feeds.text_columns):
        return {}
    wanted = sample.arrays[FILE_ROW]
    with table.open(Path(sample.source), names) as values:
        readers = {name: values.reader(name, "text") for name in names}
        parts = []
        for chunk in values.cells.chunks(reader.cell for reader in readers.values()):
            rows = wanted[(wanted >= chunk.first) & (wanted < chunk.first + chunk.rows)] - chunk.first
            parts.append({cell: texts[rows] for cell, texts in chunk.values.items()})
    cells = {cell: np.ma.concatenate([part[cell] for part in parts]) for cell in parts[0]}  # type: ignore[no-untyped-call]

    def shuffle(argument: str, cell: str, order: Array) -> dict[str, Array]:
        chunk = Chunk(0, sample.rows, cells | {cell: cells[cell][order]})
        return {stored_name(argument): table.feeds.bags[argument].encode(chunk, readers)}

    bags = table.feeds.bags.items()
    return {name: partial(shuffle, argument, readers[name].cell) for argument, bag in bags for name in bag.columns}


def _sample(split: Split, most: int, seed: int) -> Array:
    """Positions in the arrays."""
    rows = np.sort(row_order(split.rows, seed, 0, min(split.rows, most)))
    return np.asarray(split.arrays["index"][rows]) if "index" in split.arrays else rows


def _with_index(split: Split, index: Array) -> Split:
    return replace(split, arrays=split.arrays | {"index": index}, rows=len(index))


def _compacted(split: Split, seed: int, shared: set[str]) -> Split:
    """A sample whose arrays have just its rows, in order, apart from the `shared` ones."""
    arrays = {name: array for name, array in split.arrays.items() if name != "index"}
    row_bytes = sum(array[:1].nbytes for array in arrays.values())
    positions = _sample(split, min(_MOST_ROWS, max(2, _MOST_BYTES // row_bytes)), seed)
    arrays |= {name: array[positions] for name, array in arrays.items() if name not in shared}
    return replace(split, arrays=arrays, rows=len(positions))


def _raw_columns(table: Table, x: Array) -> dict[str, Shuffle]:
    """A date's parts move together."""
    columns: dict[str, Shuffle] = {}
    first = 0
    for column in table.columns:
        columns[column.name] = partial(_part, "x", x, slice(first, first := first + len(column.raw_names)))
    return columns


def _array_columns(fitted: Arrays, arrays: dict[str, Array]) -> dict[str, Shuffle]:
    """Each position of a vector of floats is a column, and so is each other array."""
    columns: dict[str, Shuffle] = {}
    for name, field in fitted.inputs.items():
        key = f"x.{name}"
        if field.role == "floats" and len(field.shape) == 1:
            columns |= {f"{name}[{k}]": partial(_part, key, arrays[key], slice(k, k + 1)) for k in range(*field.shape)}
        else:
            columns[name] = partial(_whole, arrays, [key])
    return columns


def _whole(arrays: dict[str, Array], names: list[str], order: Array) -> dict[str, Array]:
    return {name: arrays[name][order] for name in names}


def _part(name: str, array: Array, part: slice, order: Array) -> dict[str, Array]:
    shuffled = np.array(array)
    shuffled[:, part] = array[order, part]
    return {name: shuffled}
