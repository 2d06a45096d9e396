"""The words, pairs of words and character n-grams of texts, as hashes. runtime/library/words.h does the same in C.

A word is a run of letters and digits. Any other character that is no space is a word by itself, so the pairs of a
script without spaces are its bigrams. Letters and capitals are told by fixed ranges, and not by Python's Unicode
tables, so that a stored run means the same under any version and in any language.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tlflow.base.dtypes import Array

MOST_CHARACTERS = 10_000  # of a text; the rest is not read
GRAM = 4  # characters

# Words, pairs and n-grams each have a range of hashes, in that order.
_BITS = 21
HASHES = 3 << _BITS

_BASE, _PAIR_BASE, _SCATTER = np.uint32(0x01000193), np.uint32(0x85EBCA6B), np.uint32(0x9E3779B1)
_POWERS = np.cumprod([1] + [int(_BASE)] * MOST_CHARACTERS, dtype=np.uint32)
_SPACE, _NO_BREAK_SPACE = 0x20, 0xA0
_LETTERS = ((0x30, 0x39), (0x61, 0x7A), (0xC0, 0x1FFF))
_CAPITALS = ((0x41, 0x5A), (0xC0, 0xDE), (0x391, 0x3A9), (0x410, 0x42F))  # each is 32 before its small letter


def hashed(texts: Sequence[str], salt: int) -> tuple[Array, Array]:
    """For each occurrence, the number of its text and its hash. Another `salt` gives the same words other hashes."""
    spaced = [f" {text[:MOST_CHARACTERS]} " for text in texts]
    owners = np.repeat(np.arange(len(texts)), [len(text) for text in spaced])
    codes = np.frombuffer("".join(spaced).encode("utf-32-le", "surrogatepass"), np.uint32)
    codes = np.where(_within(codes, _CAPITALS), codes + np.uint32(32), codes)
    codes[(codes < _SPACE) | (codes == _NO_BREAK_SPACE)] = _SPACE

    starts, words = _words(codes)
    found = [(owners[starts], words), _runs(owners[starts], words, 2, _PAIR_BASE), _runs(owners, codes, GRAM, _BASE)]
    hashes = [
        ((sums + np.uint32(salt)) * _SCATTER >> (32 - _BITS)) + np.uint32(kind << _BITS)
        for kind, (_, sums) in enumerate(found)
    ]
    return np.concatenate([rows for rows, _ in found]), np.concatenate(hashes)


def _within(codes: Array, ranges: Sequence[tuple[int, int]]) -> Array:
    return np.asarray(np.logical_or.reduce([(low <= codes) & (codes <= high) for low, high in ranges]))


def _words(codes: Array) -> tuple[Array, Array]:
    """Where each word starts, and the polynomial of its characters."""
    is_letter = _within(codes, _LETTERS)
    places = np.flatnonzero(codes != _SPACE)
    firsts = np.flatnonzero(~(is_letter[places] & is_letter[places - 1]))
    if not len(firsts):
        return places, codes[:0]
    lengths = np.diff(firsts, append=len(places))
    following = np.repeat(firsts + lengths - 1, lengths) - np.arange(len(places))
    return places[firsts], np.add.reduceat(codes[places] * _POWERS[following], firsts, dtype=np.uint32)


def _runs(owners: Array, values: Array, length: int, base: np.uint32) -> tuple[Array, Array]:
    """The text and the polynomial of every `length` consecutive values that lie in one text."""
    count = max(len(values) - length + 1, 0)
    sums = np.zeros(count, np.uint32)
    for offset in range(length):
        sums = sums * base + values[offset : offset + count]
    is_whole = owners[:count] == owners[length - 1 :]
    return owners[:count][is_whole], sums[is_whole]
