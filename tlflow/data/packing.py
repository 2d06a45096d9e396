"""Examples of many lengths, laid into rows of one length with little room to spare."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Mapping


def pack(lengths: Mapping[int, int], width: int) -> list[list[int]]:
    """The examples in each row, from each one's length. The longest go first, each into the fullest row that fits."""
    rows: list[list[int]] = []
    by_room: dict[int, list[list[int]]] = defaultdict(list)
    rooms: list[int] = []  # sorted: those that some row has left
    for example in sorted(lengths, key=lambda example: -lengths[example]):
        place = bisect_left(rooms, lengths[example])
        if place == len(rooms):
            room = width
            rows.append(row := [])
        else:
            room = rooms[place]
            row = by_room[room].pop()
            if not by_room[room]:
                del rooms[place]
        row.append(example)
        room -= lengths[example]
        if not by_room[room]:
            insort(rooms, room)
        by_room[room].append(row)
    return rows
