"""Columns that give the target away, as one does that was filled in after the outcome.

Sorted by such a column, neighbouring rows have the same target. That test, which is Chatterjee's rank correlation for
numbers, needs no model and no bins, and an id cannot fool it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.data.order import row_order

_LEAST_ROWS, _MOST_ROWS = 50, 4000
_LEAST_CONTRAST = 10  # between a random order and a perfect one; with less, luck could do it
_MOST_UNEXPLAINED = 0.05  # of the difference between the targets of two random rows


def leak_warnings(names: Sequence[str], x: Array, y: Array, has_classes: bool) -> Iterator[str]:
    """`x` has a raw column for each name, and `y` one target."""
    if len(x) < _LEAST_ROWS or y.size != len(x):
        return
    rows = row_order(len(x), 0, 0, min(len(x), _MOST_ROWS))  # shuffled, since a file may be sorted by its target
    x, y = x[rows], y[rows].ravel()
    if has_classes:
        counts = np.unique(y, return_counts=True)[1]
        by_chance = len(y) - np.square(counts).sum() / len(y)
        least = len(counts) - 1  # even a copy of the target changes between two classes
    else:
        y = np.searchsorted(np.sort(y), y)
        by_chance, least = abs(np.diff(y)).sum(), y.max()
    if by_chance < _LEAST_CONTRAST * max(least, 1):
        return
    for name, column in zip(names, x.T):
        steps = np.diff(y[np.argsort(column, kind="stable")])
        if np.sum(steps != 0 if has_classes else abs(steps)) - least < _MOST_UNEXPLAINED * (by_chance - least):
            yield (
                f"`{name}` alone gives the target away; if it is not known at the time of a prediction, "
                "set it to `ignore` in `data.columns`"
            )
