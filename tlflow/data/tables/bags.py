"""Columns of free text as a bag of words: for each row, the ids of those of its hashes that training saw often."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.data.dataset import RawInput
from tlflow.data.tables.hashing import HASHES, MOST_CHARACTERS, hashed

if TYPE_CHECKING:
    from tlflow.data.tables.cells import Chunk
    from tlflow.data.tables.values import Reader

_MOST_WORDS = 1 << 15
_LEAST_ROWS = 2  # that hold a word; one row can teach nothing about others
_LONGEST = 512
_LENGTH_STEP = 16
_WHOLE_SHARE = 0.9  # of the training rows, which the length is chosen to hold whole
_BLOCK_CHARACTERS = 1 << 19  # hashed at once


@dataclass(frozen=True)
class Bag:
    """A hash's id is its place among the sorted `hashes`, counted from 1.

    A row holds each of its ids once, in rising order, and then zeros. So a long text loses n-grams before words.
    """

    columns: list[str]
    length: int = 0
    hashes: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # of the training rows that hold each hash
    rows: int = 0

    @property
    def size(self) -> int:
        return len(self.hashes) + 1

    @property
    def raw(self) -> RawInput:
        return RawInput((self.length,), "int64", texts=tuple(self.columns), hashes=tuple(self.hashes))

    def idf(self) -> list[float]:
        """Each id's inverse document frequency, as scikit-learn smooths it. The padding's is 0."""
        return [0.0, *(np.log((1 + self.rows) / (1 + np.array(self.counts))) + 1).round(4).tolist()]

    def describe(self) -> str:
        return f"text, as up to {self.length} of {len(self.hashes):,} words, pairs and n-grams"

    def encode(self, chunk: Chunk, readers: Mapping[str, Reader]) -> Array:
        encoded = np.zeros((chunk.rows, self.length), np.int32)
        for rows, hashes in _occurrences(self.columns, chunk, readers, np.arange(chunk.rows)):
            ids = self._ids[hashes]
            rows, ids = _distinct(rows[ids > 0], ids[ids > 0])
            places = np.arange(len(rows)) - np.searchsorted(rows, rows)
            fits = places < self.length
            encoded[rows[fits], places[fits]] = ids[fits]
        return encoded

    @functools.cached_property
    def _ids(self) -> Array:
        """By hash, or 0."""
        ids = np.zeros(HASHES, np.int32)
        ids[self.hashes] = np.arange(1, self.size)
        return ids


class BagTally:
    """Counts the training rows that hold each hash, in bounded memory."""

    def __init__(self, bag: Bag, readers: Mapping[str, Reader]) -> None:
        self._bag, self._readers = bag, readers
        self._counts = np.zeros(HASHES, np.int32)
        self._lengths = np.zeros(_LONGEST + 1, np.int64)  # how many rows have each
        self._rows = 0

    def add(self, chunk: Chunk, training: Array) -> None:
        self._rows += int(np.count_nonzero(training))
        for found in _occurrences(self._bag.columns, chunk, self._readers, np.flatnonzero(training)):
            rows, hashes = _distinct(*found)
            np.add.at(self._counts, hashes, np.int32(1))
            np.add.at(self._lengths, np.minimum(np.unique(rows, return_counts=True)[1], _LONGEST), 1)

    def fitted(self) -> Bag:
        repeated = np.flatnonzero(self._counts >= _LEAST_ROWS)
        hashes = np.sort(repeated[np.argsort(-self._counts[repeated], kind="stable")[:_MOST_WORDS]])
        usual = int(np.searchsorted(np.cumsum(self._lengths), _WHOLE_SHARE * self._lengths.sum()))
        length = max(-(-usual // _LENGTH_STEP), 1) * _LENGTH_STEP
        counts = self._counts[hashes].tolist()
        return replace(self._bag, length=length, hashes=hashes.tolist(), counts=counts, rows=self._rows)


def _occurrences(
    columns: Sequence[str], chunk: Chunk, readers: Mapping[str, Reader], rows: Array
) -> Iterator[tuple[Array, Array]]:
    """The row and the hash of all that some rows hold, a block of rows at a time. A column's salt is its number."""
    texts = [[cell or "" for cell in chunk.values[readers[name].cell][rows].tolist()] for name in columns]
    characters = np.cumsum([sum(min(len(text), MOST_CHARACTERS) + 2 for text in row) for row in zip(*texts)])
    firsts = np.unique(characters // _BLOCK_CHARACTERS, return_index=True)[1].tolist()
    for first, stop in zip(firsts, [*firsts[1:], len(rows)]):
        owners, hashes = zip(*(hashed(cells[first:stop], salt) for salt, cells in enumerate(texts)))
        yield rows[first + np.concatenate(owners)], np.concatenate(hashes)


def _distinct(rows: Array, values: Array) -> tuple[Array, Array]:
    """Each pair once, sorted by row and then by value."""
    pairs = np.sort(rows * HASHES + values)
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], HASHES)
