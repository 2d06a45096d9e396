"""From one file's cells to numbers, dates and categories. A cell that could be misread is an error at its line."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone
from typing import Generic, TypeVar

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.data.matching import canonical
from tlflow.data.tables import spelling
from tlflow.data.tables.cells import Cells, Chunk

C = TypeVar("C", bound=Cells, covariant=True)

# What a date becomes, and the seconds after which each part repeats.
DATE_PARTS = {"year": float("inf"), "month": 365 * 86400, "day": 30 * 86400, "weekday": 7 * 86400, "hour": 86400}

_PADDED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d\d0")
_LARGEST = float(np.finfo(np.float32).max) / 4  # leaves room to subtract a mean


class Values(Generic[C]):
    """The columns of one table. The way that it spells numbers and dates is its own, and is found from a sample."""

    def __init__(self, cells: C) -> None:
        self.cells = cells

    def reader(self, name: str, kind: str, usual: str = "", offsets: Sequence[int] | None = ()) -> Reader:
        """`usual` and `offsets` are training's notation and zones, which settle what this file leaves open."""
        position = self.cells.position(name)
        if kind == "number":
            return NumberReader(self.cells, position, self._decimal(position, usual))
        if kind == "date":
            return DateReader(self.cells, position, self._date_format(position, usual), offsets)
        return Reader(self.cells, position, "")

    def plain_numbers(self, names: Sequence[str]) -> dict[str, Array]:
        """Those of these columns that are at hand, and in which a `NumberReader` would find nothing to do or to say."""
        found, block = self.cells.held_numbers(names)
        is_plain = np.abs(block) <= _LARGEST
        if self.cells.config.missing:
            is_plain &= ~np.isin(block, spelling.missing_numbers(self.cells.config.missing))
        return {name: column for name, column, fits in zip(found, block, np.asarray(is_plain.all(1))) if fits}

    @functools.cached_property
    def _votes(self) -> list[Counter[str]]:
        """For each column of numbers, how many cells can be read with only one decimal mark or the other."""
        votes: list[Counter[str]] = [Counter() for _ in self.cells.names]
        for position, vote in enumerate(votes):
            if self.cells.is_typed(position):
                continue
            for text in [text for text in self.cells.sample(position) if "." in text or "," in text][:2000]:
                marks = [
                    mark for mark in ".," if spelling.parse_number(text, mark, self.cells.config.units) is not None
                ]
                vote["".join(marks)] += 1
        return votes

    @functools.cached_property
    def _settled_marks(self) -> list[str]:
        """The decimal marks that some column is sure of."""
        return [mark for mark in ".," if any(vote[mark] > vote[""] for vote in self._votes)]

    def _decimal(self, position: int, usual: str) -> str:
        if self.cells.is_typed(position):
            return "."
        if self.cells.config.decimal:
            return self.cells.config.decimal
        vote = self._votes[position]
        if vote["."] or vote[","]:
            return max(".,", key=vote.__getitem__)
        if len(self._settled_marks) == 1:
            return self._settled_marks[0]
        doubtful = [text for text in self.cells.sample(position) if self._is_doubtful(text, usual)]
        doubtful = doubtful or self._grouped_by_points(position)
        if not doubtful:
            return "," if usual == "," and any("," in text for text in self.cells.sample(position)) else "."
        raise self.cells.error(
            self.cells.row_holding(position, doubtful[0]),
            f"`{doubtful[0]}` in column `{self.cells.names[position]}` could have a decimal mark or a thousands mark",
            ["set `data.csv.decimal` to the decimal mark: '.' or ','"],
            self.cells.names[position],
        )

    def _is_doubtful(self, text: str, usual: str) -> bool:
        """Whether it reads both ways, and its mark is not the one that such a file would have for decimals."""
        trusted = usual if self.cells.delimiter == ";" else "."
        marks = {mark for mark in ".," if mark in text} - {trusted}
        return bool(marks) and all(spelling.parse_number(text, mark, self.cells.config.units) for mark in ".,")

    def _grouped_by_points(self, position: int) -> list[str]:
        """Those like `1.200` beside `950`: whatever pads decimals with zeros would have written `950.000`."""
        sample = self.cells.sample(position)
        has_whole = any(text.isdigit() and text.strip("0") and len(text) <= 3 for text in sample)
        return [text for text in sample if _PADDED_THOUSANDS.fullmatch(text)] if has_whole else []

    def _date_format(self, position: int, usual: str) -> str:
        dates = [text for text in self.cells.sample(position) if spelling.looks_like_date(text)]
        stated = self.cells.config.date_format  # one setting serves every column and every later file
        if stated and (not dates or any(spelling.parse_date(text, stated) for text in dates[:2000])):
            return stated
        if usual and all(spelling.parse_date(text, usual) for text in dates[:2000]):
            return usual
        first, *others = spelling.date_formats(dates)
        if not others:
            return first
        text = next(text for text in dates if spelling.parse_date(text, first) != spelling.parse_date(text, others[0]))
        raise self.cells.error(
            self.cells.row_holding(position, text),
            f"the order of day and month in column `{self.cells.names[position]}` is unclear: `{text}`",
            [f"set `data.csv.date_format` to '{first}' or '{others[0]}'"],
            self.cells.names[position],
        )


class Reader:
    """Reads one column of each chunk that holds its `expressions`."""

    def __init__(self, cells: Cells, position: int, notation: str) -> None:
        self.cells, self.position = cells, position
        self.name = cells.names[position]
        self.offsets: set[int] = set()  # of the times so far that have a zone, in minutes from UTC
        self.notation = notation  # the decimal mark, or the date format
        self.cell = f"c{position}"
        self._missing_numbers = spelling.missing_numbers(cells.config.missing)

    @property
    def expressions(self) -> list[str]:
        return [self.cell]

    def distinct(self, chunk: Chunk, expression: str = "") -> tuple[list[str], Array]:
        """The distinct texts, where an empty cell's is empty, and each row's index among them."""
        texts = chunk.values[expression or self.cell].tolist()
        numbering = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        indices = np.fromiter(map(numbering.__getitem__, texts), np.int32, len(texts))
        spelt = [canonical(text or "") for text in numbering]
        if self._missing_numbers:
            spelt = ["" if self.is_missing_number(text) else text for text in spelt]
        return spelt, indices

    def is_missing_number(self, text: str) -> bool:
        """Whether `data.csv.missing` lists it in another spelling."""
        marks = self.notation if self.notation in (".", ",") else ".,"
        return any(
            spelling.parse_number(text, mark, self.cells.config.units) in self._missing_numbers for mark in marks
        )

    def measures(self, chunk: Chunk) -> dict[str, Array]:
        """The f64 values of each part of the column, NaN where missing. A category has none."""
        return {}

    def _unreadable(self, chunk: Chunk, rows: Array, text: str, what: str, hint: str) -> TlflowError:
        notes = [
            f"if it means that the value is missing, list it in `data.csv.missing`; {hint}",
            f"if the column is not {what}s, say so: `data.columns: {{{self.name}: category}}`, or `ignore`",
        ]
        message = f"`{text[:60]}` in column `{self.name}` is not a {what}"
        return self.cells.error(chunk.first + int(np.argmax(rows)), message, notes, self.name)


class NumberReader(Reader):
    """The cells give their plain numbers, and hand the others over as text."""

    @property
    def expressions(self) -> list[str]:
        return self.cells.number_expressions(self.position, self.notation)

    def measures(self, chunk: Chunk) -> dict[str, Array]:
        plain, *other = self.expressions
        numbers = np.ma.filled(chunk.values[plain], np.nan)
        if other and np.ma.count(chunk.values[other[0]]):
            texts, indices = self.distinct(chunk, other[0])
            parsed = np.full(len(texts), np.nan)
            for index, text in enumerate(texts):
                if (number := spelling.parse_number(text, self.notation, self.cells.config.units)) is not None:
                    parsed[index] = number
                elif not spelling.is_missing(text):
                    hint = f"list a unit in `data.csv.units`; `data.csv.decimal` is taken to be '{self.notation}'"
                    raise self._unreadable(chunk, indices == index, text, "number", hint)
            numbers = np.where(np.isnan(numbers), parsed[indices], numbers)
        if self._missing_numbers:
            numbers = np.where(np.isin(numbers, self._missing_numbers), np.nan, numbers)
        if np.count_nonzero(too_large := np.abs(numbers) > _LARGEST):
            text = str(numbers[too_large][0])
            raise self._unreadable(chunk, too_large, text, "number", f"the limit is {_LARGEST:.1e}")
        return {"": numbers}


class DateReader(Reader):
    """The calendar parts are those of the local time; `instant`, which orders a series, heeds its time zone.

    A time in a zone that training never saw is moved to the nearest one that it did see.
    """

    def __init__(self, cells: Cells, position: int, notation: str, trained_offsets: Sequence[int] | None) -> None:
        super().__init__(cells, position, notation)
        self._trained_offsets = trained_offsets or ()
        self._zone = None if trained_offsets is None else cells.zones.get(position)

    def measures(self, chunk: Chunk) -> dict[str, Array]:
        texts, indices = self.distinct(chunk)
        parts = np.full((len(texts), len(DATE_PARTS) + 1), np.nan)
        for index, text in enumerate(texts):
            if date := spelling.parse_date(text, self.notation):
                parts[index] = _parts(self._local(date) if date.tzinfo else date)
            elif not spelling.is_missing(text):
                hint = f"`data.csv.date_format` is taken to be '{self.notation or '%Y-%m-%d'}'"
                raise self._unreadable(chunk, indices == index, text, "date", hint)
        return dict(zip((*DATE_PARTS, "instant"), parts[indices].T))

    def _local(self, date: datetime) -> datetime:
        if date.year in (datetime.min.year, datetime.max.year):  # a mark for "never", which no zone can move
            return date
        date = date.astimezone(self._zone) if self._zone else date
        offset = (date.utcoffset() or timedelta()) // timedelta(minutes=1)
        self.offsets.add(offset)
        nearest = min(self._trained_offsets, key=lambda trained: abs(trained - offset), default=offset)
        is_summer_time = abs(nearest - offset) == 60 and 0 not in (nearest, offset)  # UTC has none
        return date if is_summer_time else date.astimezone(timezone(timedelta(minutes=nearest)))


def _parts(date: datetime) -> tuple[float, ...]:
    instant = (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()
    return date.year, date.month, date.day, date.weekday(), date.hour + date.minute / 60, instant
