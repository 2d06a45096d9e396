"""A series' forecasts by horizon and by series, beside the seasonal naive forecast."""

from __future__ import annotations

import json
from collections.abc import Mapping

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.data import Split
from tlflow.data.tables.series import Series
from tlflow.model.metrics import Forecast, ForecastFigures

_DAY = 86400
_SEASONS_BY_DAYS = {1: 7, 7: 52, **dict.fromkeys(range(28, 32), 12), **dict.fromkeys(range(89, 93), 4)}
_FIRST_MONDAY = 4  # the day, counted from 1 January 1970


class History:
    """A split's rows in the order of group and time. A window is known by its origin, the last row that it has seen."""

    def __init__(self, series: Series, split: Split) -> None:
        self.series, self._split = series, split
        self.times, self.groups = split.aside["times"], split.aside["groups"]
        self.names: list[str] = json.loads(split.aside["names"].tobytes())
        self.origins = split.arrays["index"] + (series.context - 1)

    def targets(self, positions: Array) -> Array:
        """With a last axis for the target columns."""
        return np.asarray(self._split.arrays["x"][self._split.arrays["order"][positions], : len(self.series.targets)])

    def usual_season(self) -> int:
        """The rows in a day, a week or a year, whichever is the next longer than a step. A count of time has none."""
        if self.series.time.kind != "date":
            return 1
        step = float(np.median(np.diff(self.times)[np.diff(self.groups) == 0]))
        if step < 0.9 * _DAY:
            return round(_DAY / step)
        weekdays = np.unique((np.round(self.times / _DAY) - _FIRST_MONDAY) % 7)
        return len(weekdays) if round(step / _DAY) == 1 else _SEASONS_BY_DAYS.get(round(step / _DAY), 1)

    def naive(self, origins: Array, season: int) -> Array:
        """As [windows, horizon, targets]. Where no value lies a season back, the origin's own stands in."""
        steps, origins = np.arange(1, self.series.horizon + 1), origins[:, None]
        earlier = origins + steps - season * -(-steps // season)
        earlier = np.where((earlier >= 0) & (self.groups[earlier.clip(0)] == self.groups[origins]), earlier, origins)
        seasonal = self.targets(earlier)
        return np.where(np.isnan(seasonal), self.targets(origins), seasonal)


class ForecastTally:
    """Takes an evaluation's batches in order."""

    def __init__(self, history: History, season: int | None) -> None:
        self._history, self._season, self._seen = history, season or history.usual_season(), 0
        self._sums: dict[str, Array] = {}  # by series and by step of the horizon

    def add(self, outputs: Mapping[str, Array]) -> None:
        history = self._history
        origins = history.origins[self._seen : self._seen + len(outputs["target"])]
        self._seen += len(origins)
        naive = history.naive(origins, self._season)
        target, prediction = (outputs[name].reshape(naive.shape) for name in ("target", "prediction"))
        terms = {"count": np.ones(naive.shape), "naive_count": ~np.isnan(naive)}
        for prefix, error in (("", prediction - target), ("naive_", np.nan_to_num(naive - target))):
            terms |= {f"{prefix}mae": np.abs(error), f"{prefix}rmse": np.square(error)}
        if "covered" in outputs:
            terms["coverage"] = outputs["covered"].reshape(naive.shape)
        for name, values in terms.items():
            if name not in self._sums:
                self._sums[name] = np.zeros((max(len(history.names), 1), history.series.horizon))
            np.add.at(self._sums[name], history.groups[origins], values.sum(2, dtype=np.float64))

    def forecast(self) -> Forecast:
        steps = range(self._history.series.horizon)
        by_series = [self._figures(name, np.s_[group]) for group, name in enumerate(self._history.names)]
        return Forecast(
            self._season,
            self._figures("all", np.s_[:]),
            [self._figures(f"+{step + 1}", np.s_[:, step]) for step in steps],
            sorted((each for each in by_series if each.count), key=lambda each: each.name),
        )

    def _figures(self, title: str, part: int | slice | tuple[slice, int]) -> ForecastFigures:
        sums = {name: totals[part].sum() for name, totals in self._sums.items()}
        count, naive_count = sums.pop("count"), sums.pop("naive_count")
        with np.errstate(invalid="ignore"):
            means = {
                name: total / (naive_count if name.startswith("naive_") else count) for name, total in sums.items()
            }
        figures = {name: float(np.sqrt(mean) if name.endswith("rmse") else mean) for name, mean in means.items()}
        return ForecastFigures(title, int(count), figures)
