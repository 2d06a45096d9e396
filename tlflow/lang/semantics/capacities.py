"""The capacities that Vecs were made with. A Python list has no place for one, and cannot be weakly referred to."""

from __future__ import annotations

import sys
from typing import Any

_LEAST_CAPACITY = 4  # of a Vec that holds anything, as in Rust


class Capacities:
    def __init__(self) -> None:
        self._reserved: dict[int, tuple[list[Any], int]] = {}
        self._sweep_at = 1

    def new_vec(self, capacity: int) -> list[Any]:
        if len(self._reserved) >= self._sweep_at:
            # The two references are the entry's and the argument's.
            self._reserved = {key: entry for key, entry in self._reserved.items() if sys.getrefcount(entry[0]) > 2}
            self._sweep_at = 2 * len(self._reserved) + 1
        items: list[Any] = []
        self._reserved[id(items)] = items, capacity
        return items

    def of(self, items: list[Any]) -> int:
        capacity = self._reserved.get(id(items), (items, 0))[1]
        while capacity < len(items):
            capacity = max(2 * capacity, _LEAST_CAPACITY)
        return capacity
