"""A table ordered by time, as windows: `context` rows go in, and the targets of the next `horizon` rows come out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.base.wording import counted
from tlflow.data.cache import ArrayWriter
from tlflow.data.config import DataConfig, SettingError
from tlflow.data.dataset import Batch, RawInput, Split, Task
from tlflow.data.holdout import Holdout
from tlflow.data.matching import name_key
from tlflow.data.tables.columns import Column, Feature, Tally
from tlflow.data.tables.opening import readers_of
from tlflow.data.tables.table import PLAIN_SETTINGS, Table

if TYPE_CHECKING:
    from tlflow.data.tables.cells import Chunk
    from tlflow.data.tables.values import Reader, Values
    from tlflow.graph import Node


class _Timeline(NamedTuple):
    """The rows sorted by group and then time. Every array is in that order.

    Rows after a group's last known target are the future, and are not among them.
    """

    order: Array  # each row's number in the file
    place: Array  # how many rows of its group come before it
    remaining: Array  # how many come after it
    has_targets: Array
    is_training: Array
    is_held: Array
    uneven_steps: int


@dataclass(frozen=True, kw_only=True)
class Series(Table):
    """The targets' own past is part of the input. The stored rows keep the file's order, and `order` sorts them."""

    kind = "series"
    settings = (*PLAIN_SETTINGS, "time", "group", "context", "horizon")

    time: Column
    group: str | None
    context: int
    horizon: int

    @classmethod
    def _draft(cls, values: Values, config: DataConfig, task: Task) -> tuple[Self, list[str]]:
        from tlflow.data.tables.inference import infer_schema

        if config.context is None:
            raise SettingError("data.context", "must give the number of rows that a forecast looks back on")
        if task not in ("numbers", "any"):
            raise SettingError("loss", "must be `mse`, `mae`, `huber` or `model` for a series, which forecasts numbers")
        cells = values.cells
        time = cells.names[cells.position(config.time or "", " (`data.time`)")]
        group = config.group and cells.names[cells.position(config.group, " (`data.group`)")]
        schema = infer_schema(values, replace(config, time=time, group=group, inputs={}), "numbers")
        clock = next((column for column in schema.inputs if column.name == time), None)
        if clock is None or clock.kind == "category":
            message = "must name a column of dates or numbers that is no target; dates may need `data.csv.date_format`"
            raise SettingError("data.time", message)
        clock = replace(clock, notation=values.reader(time, clock.kind).notation)
        # A count of time would leave the range that training saw, so only a date's repeating parts are inputs.
        inputs = [column for column in schema.inputs if column.name != time or clock.kind == "date"]
        inputs = [Column(column.name, "category") if column.name == group else column for column in inputs]
        draft = cls(
            task=task,
            csv=config.csv,
            columns=[*schema.targets, *inputs],
            targets=schema.targets,
            ids=schema.ids,
            time=clock,
            group=group,
            context=config.context,
            horizon=config.horizon,
        )
        return draft, schema.warnings

    def _finish(self, name: str, tally: Tally, config: DataConfig) -> Column:
        from tlflow.data.tables.values import DATE_PARTS

        column = super()._finish(name, tally, config)
        if name != self.time.name:
            return column
        seen_twice = {part: scale for part, scale in column.scales.items() if tally.span() >= 2 * DATE_PARTS[part]}
        return replace(column, scales=seen_twice)

    def with_inputs_of(self, earlier: Self, warnings: list[str]) -> Self:
        """The targets are the first inputs, so they cannot change apart from those."""
        if {name_key(x.name) for x in self.targets} != {name_key(x.name) for x in earlier.targets}:
            raise SettingError("data.target", "must name the columns that `model.init_from` forecasts")
        return replace(super().with_inputs_of(earlier, warnings), targets=earlier.targets)

    def with_targets_of(self, earlier: Self, warnings: list[str]) -> Self:
        return self

    def _scan(
        self, values: Values, readers: dict[str, Reader], holdout: Holdout | None, labelled: bool
    ) -> Iterator[tuple[Chunk, Array, Array, Array]]:
        timeline = self._timeline(values, holdout)
        training, held = np.zeros((2, values.cells.rows), np.bool_)
        training[timeline.order], held[timeline.order] = timeline.is_training, timeline.is_held
        for chunk in values.cells.chunks(
            expression for reader in readers.values() for expression in reader.expressions
        ):
            rows = slice(chunk.first, chunk.first + chunk.rows)
            yield chunk, np.empty((chunk.rows, 0)), training[rows], held[rows]

    def _convert(self, values: Values, writer: ArrayWriter, holdout: Holdout | None, labelled: bool) -> list[str]:
        readers = readers_of(values, self.columns)
        unseen: Counter[str] = Counter()
        timeline = self._timeline(values, holdout)
        is_past = np.zeros(values.cells.rows, np.bool_)
        is_past[timeline.order] = True
        for chunk in values.cells.chunks(part for reader in readers.values() for part in reader.expressions):
            writer.append("x", self._encode(chunk, readers, unseen, is_past[chunk.first : chunk.first + chunk.rows]))
        writer.append("order", timeline.order.astype(np.int32))
        for name, ends in zip(["train", "val"] if holdout else ["train"], self._window_ends(timeline, labelled)):
            if not len(ends):
                part = "the series"
                if holdout and (name == "val" or holdout.fold):
                    part = holdout.held_part if name == "val" else f"the part before {holdout.held_part}"
                need = f"{self.context} rows of `data.context`"
                if labelled:
                    need += f" and {self.horizon} of `data.horizon`"
                notes = [] if is_past.all() else ["rows after the last known target do not count"]
                raise TlflowError(f"{part} is too short for one window of {need}", Place(str(values.cells.path)), notes)
            writer.append(f"{name}.index", (ends - (self.context - 1)).astype(np.int32))
        warnings = self._input_warnings(readers, unseen)
        if future := values.cells.rows - len(timeline.order):
            warnings.append(
                f"leaving out {counted(future, 'row')} after the last known target, whose row holds the forecast"
            )
        if uneven := timeline.uneven_steps:
            warnings.append(f"`{self.time.name}` has {counted(uneven, 'uneven step')}; windows count rows, not time")
        lengths = timeline.remaining[timeline.place == 0] + 1
        if short := int(np.count_nonzero(lengths < self.context + (self.horizon if labelled else 0))):
            warnings.append(f"leaving out {counted(short, 'group')} of `{self.group}` with too few rows for one window")
        return warnings

    def _window_ends(self, timeline: _Timeline, labelled: bool) -> list[Array]:
        """The last context row of each training window, and of each validation window.

        A window belongs to the part that holds all of its targets; its context may reach back into training rows.
        """
        if not labelled:
            return [np.flatnonzero(timeline.place >= self.context - 1)]
        ends = np.flatnonzero((timeline.place >= self.context - 1) & (timeline.remaining >= self.horizon))
        known = np.cumsum(timeline.has_targets)
        ends = ends[known[ends + self.horizon] - known[ends] == self.horizon]
        first, last = ends + 1, ends + self.horizon
        return [ends[timeline.is_training[last]], ends[timeline.is_held[first] & timeline.is_held[last]]]

    def _timeline(self, values: Values, holdout: Holdout | None) -> _Timeline:
        cells = values.cells
        clock, *targets = readers_of(values, [self.time, *self.targets]).values()
        grouping = [values.reader(self.group, "category")] if self.group else []
        times, (groups, known) = np.empty(cells.rows), np.zeros((2, cells.rows), np.int32)
        numbers: dict[str, int] = {}
        for chunk in cells.chunks(part for reader in (clock, *targets, *grouping) for part in reader.expressions):
            rows = slice(chunk.first, chunk.first + chunk.rows)
            times[rows] = clock.measures(chunk)["instant" if self.time.kind == "date" else ""]
            for reader in targets:
                known[rows] += ~np.isnan(reader.measures(chunk)[""])
            for texts, indices in (reader.distinct(chunk) for reader in grouping):
                groups[rows] = np.array([numbers.setdefault(text, len(numbers)) for text in texts])[indices]
        if np.isnan(times).any():
            raise cells.error(int(np.argmax(np.isnan(times))), f"this row has no `{self.time.name}`")

        present = np.full(groups.max() + 1, -np.inf)
        np.maximum.at(present, groups[known > 0], times[known > 0])
        order = np.lexsort((times, groups))
        order = order[times[order] <= present[groups[order]]]
        lengths = np.bincount(groups[order])
        remaining = np.repeat(np.cumsum(lengths), lengths) - 1 - np.arange(len(order))
        place = np.repeat(lengths, lengths) - 1 - remaining
        steps = np.diff(times[order])[place[1:] > 0]
        if (steps == 0).any():
            notes = ["if the table holds several series, name the column that tells them apart in `data.group`"]
            row = int(order[place > 0][np.argmax(steps == 0)])
            raise cells.error(row, f"an earlier row has the same `{self.time.name}`", notes)
        uneven = int(np.count_nonzero(np.abs(steps / np.median(steps) - 1) > 0.25)) if len(steps) else 0
        parts = _parts(holdout or Holdout(0.0, 0), lengths, place)
        return _Timeline(order, place, remaining, known[order] == len(targets), *parts, uneven)

    @property
    def standardised_targets(self) -> list[Feature]:
        """For each step of the horizon, each target."""
        once = super().standardised_targets
        return [target._replace(source=source) for source, target in enumerate(once * self.horizon)]

    def variables(self) -> dict[str, int]:
        return {"features": len(self.features()), "context": self.context, "outputs": self.horizon * len(self.targets)}

    def summary(self) -> list[tuple[str, str]]:
        apart = f", for each `{self.group}`" if self.group else ""
        windows = f"{self.context} rows by `{self.time.name}` predict the next {self.horizon}{apart}"
        return [("windows", windows), *super().summary()]

    def raw_inputs(self) -> dict[str, RawInput]:
        return {name: raw._replace(shape=(self.context, *raw.shape)) for name, raw in super().raw_inputs().items()}

    def gather(self, arrays: Mapping[str, Node], rows: Node, key: Node | None) -> Batch:
        from tlflow import graph as g
        from tlflow.data import graphs

        past = g.take(arrays["x"], graphs.windows(arrays["order"], rows, self.context))
        future = g.take(arrays["x"], graphs.windows(arrays["order"], rows, self.horizon, offset=self.context))
        targets = g.reshape(
            g.narrow(future, 2, 0, len(self.targets)), [rows.shape[0], self.horizon * len(self.targets)]
        )
        return Batch(self.scale({"x": past}), self.scale_target(targets))

    def origins(self, split: Split) -> Array:
        """The last row that each forecast has seen."""
        return np.asarray(split.arrays["order"][split.arrays["index"] + (self.context - 1)])

    def output_names(self) -> list[str]:
        if self.horizon == 1:
            return super().output_names()
        return [f"{column.name}+{step}" for step in range(1, self.horizon + 1) for column in self.targets]

    def _column_names(self) -> list[str]:
        return [*super()._column_names(), self.time.name, *([self.group] if self.group else [])]

    def _identifying(self) -> list[str]:
        return [*self.ids, *([self.group] if self.group else []), self.time.name]

    @classmethod
    def from_fields(cls, fields: dict[str, Any], folder: Path) -> Self:
        return super().from_fields(fields | {"time": Column.from_json(fields["time"])}, folder)


def _parts(holdout: Holdout, lengths: Array, place: Array) -> tuple[Array, Array]:
    """Which of the ordered rows are for training, and which for validation."""
    lengths = lengths[lengths > 0]
    if holdout.split_by:
        groups = np.repeat(np.arange(len(lengths)), lengths)
        is_held = holdout.held(np.zeros_like(groups), groups)
        return ~is_held, is_held
    start, stop = (np.repeat(bound, lengths) for bound in holdout.span_in_time(lengths))
    return place < start, (start <= place) & (place < stop)
