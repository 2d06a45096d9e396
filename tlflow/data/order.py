"""Seeded orders. Each is a pure function of a row's position, so a run can resume anywhere."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

PADDED_LENGTH = "T"  # the run-time size of a batch whose rows differ in length: that of its longest

_ROUNDS = 6
_BLOCK = 1 << 15  # positions shuffled at once, so that the temporaries stay in the processor's cache
_RANKED_AT_ONCE = 1 << 18
_SHORT_BITS = 12  # an epoch whose row numbers fit in these bits is sorted whole
_ORDER, _SPLIT = 1, 2  # keep the two uses of one seed unrelated
_MOST_POOLED_STEPS = 50  # sorted together by length, as in transformers' `group_by_length`
_LEAST_POOLS = 4  # in an epoch, so that a row meets other rows in the next one


def row_order(rows: int, seed: int, start: int, stop: int, shuffle: bool = True) -> NDArray[np.int32]:
    """The rows at positions `start` to `stop` of training, where epoch `e` has positions `e * rows` onwards."""
    if not shuffle:
        return (np.arange(start, stop) % rows).astype(np.int32)
    first = start // rows
    keys = _keys(seed, _ORDER, np.arange(first, -(-stop // rows)))
    start, stop = start - first * rows, stop - first * rows
    if rows <= 1 << _SHORT_BITS:
        return _short_epochs(rows, keys).ravel()[start:stop]
    order = np.empty(stop - start, np.int32)
    position = start
    while position < stop:
        epoch, place = divmod(position, rows)
        count = min(_BLOCK, rows - place, stop - position)
        order[position - start :][:count] = _permute(
            np.arange(place, place + count, dtype=np.uint32), rows, keys[epoch]
        )
        position += count
    return order


def bucketed_order(lengths: NDArray[np.integer], step_rows: int, seed: int, start: int, stop: int) -> NDArray[np.int32]:
    """As a shuffled `row_order`, but the rows of a step are of nearly one length, so that little of it is padding.

    Pools of random rows are sorted by length and cut into steps, and then the epoch's whole steps are shuffled.
    """
    rows = len(lengths)
    steps = rows // step_rows
    pool_rows = step_rows * min(_MOST_POOLED_STEPS, -(-steps // _LEAST_POOLS))
    pools = np.arange(steps * step_rows) // pool_rows
    first, last = start // rows, -(-stop // rows)
    epochs = row_order(rows, seed, first * rows, last * rows).reshape(-1, rows)
    for epoch, order in enumerate(epochs[:, : len(pools)], first):
        buckets = order[np.lexsort((lengths[order], pools))].reshape(steps, step_rows)
        order[:] = buckets[row_order(steps, seed + 1, epoch * steps, (epoch + 1) * steps)].ravel()
    return epochs.ravel()[start - first * rows : stop - first * rows]


def _short_epochs(rows: int, keys: NDArray[np.uint32]) -> NDArray[np.int32]:
    """Many whole epochs at once: each row's number rides in the low bits of a random word, and the words are sorted."""
    numbers = np.arange(rows, dtype=np.uint32)
    low = np.uint32((1 << _SHORT_BITS) - 1)
    epochs = np.empty((len(keys), rows), np.uint32)
    for first in range(0, len(keys), _BLOCK // rows):
        block = slice(first, first + _BLOCK // rows)
        words = _mix(_mix(numbers) ^ keys[block, None])
        words &= ~low
        words |= numbers
        words.sort()
        np.bitwise_and(words, low, out=epochs[block])
    return epochs.view(np.int32)


def shuffled_ranks(classes: NDArray[np.integer], seed: int) -> NDArray[np.int32]:
    """Each row's place in a random order of the rows of its class."""
    counts = np.bincount(classes)
    keys, seen = _keys(seed, _SPLIT, np.arange(len(counts))), np.zeros_like(counts)
    ranks = np.empty(len(classes), np.int32)
    for first in range(0, len(classes), _RANKED_AT_ONCE):
        block = classes[first : first + _RANKED_AT_ONCE]
        by_class = np.argsort(block, kind="stable")
        present, starts = np.unique(block[by_class], return_index=True)
        for label, members in zip(present, np.split(by_class, starts[1:])):
            places = (seen[label] + np.arange(len(members))).astype(np.uint32)
            ranks[first + members] = _permute(places, int(counts[label]), keys[label])
            seen[label] += len(members)
    return ranks


def _keys(seed: int, use: int, streams: NDArray[np.int64]) -> NDArray[np.uint32]:
    keys = np.full(len(streams), use, np.uint32)
    for word in (np.uint32(seed & 0xFFFFFFFF), np.uint32(seed >> 32 & 0xFFFFFFFF), streams.astype(np.uint32)):
        keys = _mix(_mix(keys) + word)
    return keys


def _mix(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    words = words * np.uint32(0x9E3779B1)
    words ^= words >> 15
    words *= np.uint32(0x85EBCA6B)
    words ^= words >> 13
    return words


def _permute(places: NDArray[np.uint32], size: int, key: np.uint32) -> NDArray[np.uint32]:
    """Where a keyed permutation of `range(size)` sends each place.

    A Feistel network permutes the smallest square that holds the range; whatever lands outside goes round again.
    """
    side = np.uint32(math.isqrt(size - 1) + 1)
    left = places // side
    right = places - left * side
    for round_key in _mix(np.arange(_ROUNDS, dtype=np.uint32) + key):
        left += (_mix(right ^ round_key) >> 16) * side >> 16
        left, right = right, np.minimum(left, left - side)  # the unsigned difference wraps unless left >= side
    landed = left * side + right
    outside = np.flatnonzero(landed >= size)
    if len(outside):
        landed[outside] = _permute(landed[outside], size, key)
    return landed
