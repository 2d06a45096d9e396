"""A target column that lists each row's labels, such as `cat;dog`. Each label becomes a binary target of its own."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.base.wording import first_few
from tlflow.data.matching import canonical

if TYPE_CHECKING:
    from tlflow.data.tables.cells import Chunk
    from tlflow.data.tables.file_cells import FileCells
    from tlflow.data.tables.values import Reader

_MOST_LABELS = 1000
_MOST_LISTS = 1 << 20  # that differ, from which the labels are learnt
_SEPARATORS = ";|,"  # the first that the training cells have is taken
_LIST = re.compile(r"\[(.*)\]", re.DOTALL)  # as Parquet, JSON and pandas write one


@dataclass(frozen=True)
class LabelList:
    name: str
    separator: str
    labels: list[str]

    @classmethod
    def found_in(cls, cells: FileCells, position: int) -> LabelList | None:
        """None if the cells are no lists. Two values are two classes, however they are spelt."""
        lists, name = cells.distinct(position, _MOST_LISTS), cells.names[position]
        if len({*map(canonical, lists)}) <= 2 or (separator := _separator_of(lists)) is None:
            return None
        labels = sorted({label for cell in lists for label in _labels_in(cell, separator)})
        if not 2 <= len(labels) <= _MOST_LABELS:
            message = f"column `{name}` lists {len(labels):,} different labels, but must have 2 to {_MOST_LABELS:,}"
            raise TlflowError(message, cells.header_place)
        return cls(name, separator, labels)

    def describe(self) -> str:
        return f"any of {len(self.labels):,} labels: {first_few(self.labels, 6)}"

    def read(self, reader: Reader, chunk: Chunk) -> Array:
        """Whether each row has each label. An empty cell has none."""
        texts, indices = reader.distinct(chunk)
        slots = {label: slot for slot, label in enumerate(self.labels)}
        flags = np.zeros((len(texts), len(slots)), np.float32)
        for index, text in enumerate(texts):
            for label in _labels_in(text, self.separator):
                if label not in slots:
                    message = f"`{label[:60]}` in column `{self.name}` is not a label of the training data"
                    row = chunk.first + int(np.argmax(indices == index))
                    raise reader.cells.error(row, message + did_you_mean(label, self.labels))
                flags[index, slots[label]] = 1
        return np.asarray(flags[indices])


def _separator_of(cells: Iterable[str]) -> str | None:
    """A space is no proof of one, unless some word also stands alone."""
    cells = set(cells)
    if all(map(_LIST.fullmatch, cells)):
        return ","
    if mark := next((mark for mark in _SEPARATORS if any(mark in cell for cell in cells)), None):
        return mark
    return " " if any(word in cells for cell in cells if " " in cell for word in cell.split()) else None


def _labels_in(cell: str, separator: str) -> list[str]:
    if listed := _LIST.fullmatch(cell):
        parts = [part.strip().strip("'\"") for part in listed[1].split(",")]
    else:
        parts = cell.split(separator)
    return [label for label in map(canonical, parts) if label]
