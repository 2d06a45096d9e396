"""A table ordered by time, as windows: `context` rows go in, and the targets of the next `horizon` rows come out."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.base.wording import counted
from tlflow.data.cache import Appender
from tlflow.data.config import DataConfig, SettingError
from tlflow.data.dataset import Batch, CellKind, RawInput, Split, Task
from tlflow.data.holdout import Holdout
from tlflow.data.matching import name_key
from tlflow.data.tables.columns import Column, Feature, Tally
from tlflow.data.tables.encoder import ColumnEncoder
from tlflow.data.tables.feeds import FEATURES
from tlflow.data.tables.opening import readers_of
from tlflow.data.tables.table import PLAIN_SETTINGS, Table

if TYPE_CHECKING:
    from tlflow.data.tables.cells import Cells, Chunk
    from tlflow.data.tables.file_cells import FileCells
    from tlflow.data.tables.values import Reader, Values
    from tlflow.graph import Node


class _Timeline(NamedTuple):
    """The rows sorted by group and then time. Every array is in that order.

    Rows after a group's last known target are the future. They are kept only where some column is known ahead.
    """

    order: Array  # each row's number in the file
    times: Array
    groups: Array
    names: list[str]  # of the groups
    place: Array  # how many rows of its group come before it
    remaining: Array  # how many come after it
    is_past: Array
    has_targets: Array
    is_training: Array
    is_held: Array
    uneven_steps: int


@dataclass(frozen=True, kw_only=True)
class Series(Table):
    """The targets' own past is part of the input. The stored rows keep the file's order, and `order` sorts them.

    Each position of a window also gets the `future` columns of the `horizon` rows after it, so any model can use them.
    """

    kind = "series"
    settings = (*PLAIN_SETTINGS, "time", "group", "context", "horizon", "future", "season")

    time: Column
    group: str | None
    context: int
    horizon: int
    future: list[str] = field(default_factory=list)  # the columns that are known over the horizon

    @classmethod
    def _draft(cls, values: Values[FileCells], config: DataConfig, task: Task) -> tuple[Self, list[str]]:
        from tlflow.data.tables.inference import infer_schema

        if config.context is None:
            raise SettingError("data.context", "must give the number of rows that a forecast looks back on")
        if task not in ("numbers", "any"):
            raise SettingError(
                "loss", "must be `mse`, `mae`, `huber`, `quantile` or `model` for a series, which forecasts numbers"
            )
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
        future = [cells.names[cells.position(name, " (`data.future`)")] for name in config.future]
        if unusable := [name for name in future if name not in [column.name for column in inputs]]:
            raise SettingError("data.future", f"names `{unusable[0]}`, which is a target, or no input of the model")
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
            future=future,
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
        return replace(super().with_inputs_of(earlier, warnings), targets=earlier.targets, future=earlier.future)

    def with_targets_of(self, earlier: Self, warnings: list[str]) -> Self:
        return self

    def _scan(
        self, values: Values[Cells], readers: dict[str, Reader], holdout: Holdout | None, labelled: bool
    ) -> Iterator[tuple[Chunk, Array, Array, Array]]:
        timeline = self._timeline(values, holdout)
        training, held = np.zeros((2, values.cells.rows), np.bool_)
        training[timeline.order], held[timeline.order] = timeline.is_training, timeline.is_held
        for chunk in values.cells.chunks(
            expression for reader in readers.values() for expression in reader.expressions
        ):
            rows = slice(chunk.first, chunk.first + chunk.rows)
            yield chunk, np.empty((chunk.rows, 0)), training[rows], held[rows]

    def _convert(self, values: Values[Cells], writer: Appender, holdout: Holdout | None, labelled: bool) -> list[str]:
        encoder = ColumnEncoder(self.columns, values)
        timeline = self._timeline(values, holdout)
        is_past, is_kept = np.zeros((2, values.cells.rows), np.bool_)
        is_past[timeline.order], is_kept[timeline.order] = timeline.is_past, True
        for chunk in values.cells.chunks(part for reader in encoder.readers.values() for part in reader.expressions):
            rows = slice(chunk.first, chunk.first + chunk.rows)
            writer.append("x", encoder.encode(chunk, is_past[rows], dict.fromkeys(self.future, is_kept[rows])))
        writer.append("order", timeline.order.astype(np.int32))
        writer.append("aside.times", timeline.times)
        writer.append("aside.groups", timeline.groups)
        writer.append("aside.names", np.frombuffer(json.dumps(timeline.names).encode(), np.uint8))
        for name, ends in zip(["train", "val"] if holdout else ["train"], self._window_ends(timeline, labelled)):
            if not len(ends):
                part = "the series"
                if holdout and (name == "val" or holdout.fold):
                    part = holdout.held_part if name == "val" else f"the part before {holdout.held_part}"
                need = f"{self.context} rows of `data.context`"
                if labelled or self.future:
                    need += f" and {self.horizon} of `data.horizon`"
                notes = [] if is_past.all() or self.future else ["rows after the last known target do not count"]
                raise TlflowError(f"{part} is too short for one window of {need}", values.cells.header_place, notes)
            writer.append(f"{name}.index", (ends - (self.context - 1)).astype(np.int32))
        return encoder.warnings() + self._timeline_warnings(timeline, len(is_past), labelled)

    def _timeline_warnings(self, timeline: _Timeline, rows: int, labelled: bool) -> list[str]:
        warnings = []
        if future := rows - len(timeline.order):
            warnings.append(
                f"leaving out {counted(future, 'row')} after the last known target, whose row holds the forecast"
            )
        if self.future and not labelled and (timeline.is_past & (timeline.remaining < self.horizon)).any():
            listed = ", ".join(f"`{name}`" for name in self.future)
            warnings.append(
                f"to forecast from the last known target, add {counted(self.horizon, 'row')} after it, with {listed}"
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
            sees_ahead = timeline.remaining >= (self.horizon if self.future else 0)
            return [np.flatnonzero((timeline.place >= self.context - 1) & timeline.is_past & sees_ahead)]
        ends = np.flatnonzero((timeline.place >= self.context - 1) & (timeline.remaining >= self.horizon))
        known = np.cumsum(timeline.has_targets)
        ends = ends[known[ends + self.horizon] - known[ends] == self.horizon]
        first, last = ends + 1, ends + self.horizon
        return [ends[timeline.is_training[last]], ends[timeline.is_held[first] & timeline.is_held[last]]]

    def _timeline(self, values: Values[Cells], holdout: Holdout | None) -> _Timeline:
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
            raise cells.error(
                int(np.argmax(np.isnan(times))), f"this row has no `{self.time.name}`", (), self.time.name
            )

        present = np.full(groups.max() + 1, -np.inf)
        np.maximum.at(present, groups[known > 0], times[known > 0])
        order = np.lexsort((times, groups))
        is_past = times <= present[groups]
        order = order if self.future else order[is_past[order]]
        lengths = np.bincount(groups[order])
        remaining = np.repeat(np.cumsum(lengths), lengths) - 1 - np.arange(len(order))
        place = np.repeat(lengths, lengths) - 1 - remaining
        steps = np.diff(times[order])[place[1:] > 0]
        if (steps == 0).any():
            notes = ["if the table holds several series, name the column that tells them apart in `data.group`"]
            row = int(order[place > 0][np.argmax(steps == 0)])
            raise cells.error(row, f"an earlier row has the same `{self.time.name}`", notes, self.time.name)
        uneven = int(np.count_nonzero(np.abs(steps / np.median(steps) - 1) > 0.25)) if len(steps) else 0
        is_past, (is_training, is_held) = is_past[order], np.zeros((2, len(order)), np.bool_)
        is_training[is_past], is_held[is_past] = _parts(
            holdout or Holdout(0.0, 0), np.bincount(groups[order[is_past]]), place[is_past]
        )
        about_rows = place, remaining, is_past, known[order] == len(targets), is_training, is_held
        return _Timeline(order, times[order], groups[order], list(numbers), *about_rows, uneven)

    @property
    def standardised_targets(self) -> list[Feature]:
        """For each step of the horizon, each target."""
        once = super().standardised_targets
        return [target._replace(source=source) for source, target in enumerate(once * self.horizon)]

    def _features_ahead(self) -> list[Feature]:
        placed = self.feeds.placed(self.columns, FEATURES)
        return [feature for first, x in placed if x.name in self.future for feature in x.features(first)]

    def variables(self) -> dict[str, int]:
        features = len(self.features()) + self.horizon * len(self._features_ahead())
        return {"features": features, "context": self.context, "outputs": self.horizon * len(self.targets)}

    def summary(self) -> list[tuple[str, str]]:
        apart = f", for each `{self.group}`" if self.group else ""
        windows = f"{self.context} rows by `{self.time.name}` predict the next {self.horizon}{apart}"
        ahead = [("known ahead", ", ".join(self.future))] if self.future else []
        return [("windows", windows), *ahead, *super().summary()]

    @property
    def _raw_rows(self) -> int:
        """Of the rows after the context, only the `future` columns are read."""
        return self.context + (self.horizon if self.future else 0)

    def raw_inputs(self) -> dict[str, RawInput]:
        return {name: raw._replace(shape=(self._raw_rows, *raw.shape)) for name, raw in super().raw_inputs().items()}

    def cell_kinds(self) -> dict[str, CellKind]:
        return {self.time.name: self.time.kind} | super().cell_kinds()

    def scale(self, raw: Mapping[str, Node]) -> dict[str, Node]:
        from tlflow import graph as g
        from tlflow.data.tables import scaling

        if not self.future:
            return super().scale(raw)
        past = super().scale({"x": g.narrow(raw["x"], 1, 0, self.context)})["x"]
        later = g.iota([self.context, self.horizon], 0) + g.iota([self.context, self.horizon], 1) + 1
        ahead = g.take(scaling.table_features(raw["x"], self._features_ahead()), later, axis=1)
        return {"x": g.concat([past, g.reshape(ahead, (*past.shape[:2], self.horizon * ahead.shape[3]))], 2)}

    def gather(self, arrays: Mapping[str, Node], rows: Node, key: Node | None) -> Batch:
        from tlflow import graph as g
        from tlflow.data import graphs

        past = g.take(arrays["x"], graphs.windows(arrays["order"], rows, self._raw_rows))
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
