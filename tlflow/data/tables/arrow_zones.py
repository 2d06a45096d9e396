"""The time zones of a Parquet file's columns.

Parquet holds a time in UTC. pandas, Polars and Arrow note its zone in the file's `ARROW:schema`, which DuckDB does not
read. That is a FlatBuffer, laid out by Message.fbs and Schema.fbs of the Arrow format.
"""

from __future__ import annotations

import base64
import struct
from collections.abc import Iterator
from datetime import datetime, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

_CONTINUATION = b"\xff\xff\xff\xff"
_TIMESTAMP = 10  # in the union `Type`
_MESSAGE_HEADER, _SCHEMA_FIELDS, _FIELD_NAME, _FIELD_TYPE_TAG, _FIELD_TYPE, _TIMESTAMP_ZONE = 2, 1, 0, 2, 3, 1

FAULTS = (ValueError, LookupError, struct.error)


def zones_in(encoded_schema: bytes) -> dict[str, tzinfo]:
    """By the column's name."""
    buffer = base64.b64decode(encoded_schema).removeprefix(_CONTINUATION)[4:]  # which are its length
    zones = {}
    for field in _Position(buffer, 0).followed().child(_MESSAGE_HEADER).child(_SCHEMA_FIELDS).elements():
        tag = field.slot(_FIELD_TYPE_TAG)
        if tag and tag.number("B") == _TIMESTAMP and (zone := field.child(_FIELD_TYPE).text(_TIMESTAMP_ZONE)):
            zones[field.text(_FIELD_NAME)] = _zone(zone)
    return zones


def _zone(name: str) -> tzinfo:
    offset = datetime.strptime(name, "%z").tzinfo if name.startswith(("+", "-")) else None
    return offset or ZoneInfo(name)


class _Position(NamedTuple):
    buffer: bytes
    at: int

    def moved(self, distance: int) -> _Position:
        return _Position(self.buffer, self.at + distance)

    def number(self, code: str) -> int:
        return int(struct.unpack_from(f"<{code}", self.buffer, self.at)[0])

    def followed(self) -> _Position:
        return self.moved(self.number("I"))

    def slot(self, index: int) -> _Position | None:
        """A table starts with the distance back to its vtable: two sizes, and then the offset of each field."""
        vtable, entry = self.moved(-self.number("i")), 4 + 2 * index
        offset = vtable.moved(entry).number("H") if entry < vtable.number("H") else 0
        return self.moved(offset) if offset else None

    def child(self, index: int) -> _Position:
        if (slot := self.slot(index)) is None:
            raise ValueError("its Arrow schema lacks a field")
        return slot.followed()

    def text(self, index: int) -> str:
        if (slot := self.slot(index)) is None:
            return ""
        string = slot.followed()
        return self.buffer[string.at + 4 : string.at + 4 + string.number("I")].decode()

    def elements(self) -> Iterator[_Position]:
        return (self.moved(4 + 4 * index).followed() for index in range(self.number("I")))
