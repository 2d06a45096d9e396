"""A regression's predictions against the truth, and a series' forecasts with their bands."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.wording import counted
from tlflow.infer.forecasts import History
from tlflow.model.metrics import Forecast, ForecastFigures
from tlflow.report.charts import BLUE, GREY, ORANGE, Axis, Trace, chart
from tlflow.report.markup import Markup
from tlflow.report.parts import note, number, row, table

_MOST_TARGETS = 4
_MOST_SERIES_DRAWN, _MOST_SERIES_LISTED = 6, 20
_ROWS_DRAWN = 48  # about as many of a series' last rows show their forecasts
_DAY = 86400


def scatter_charts(kept: Mapping[str, Array], names: Sequence[str]) -> Iterator[Markup]:
    """A chart for each of the first named targets, or one for all that have no names."""
    columns = len(names) or 1
    true, predicted = (kept[name].reshape(-1, columns) for name in ("target", "prediction"))
    for column, name in enumerate(names[:_MOST_TARGETS] or [""]):
        ends = np.array([np.nanmin(true[:, column]), np.nanmax(true[:, column])])
        traces = [Trace("", ends, ends, "guide", GREY), Trace("", true[:, column], predicted[:, column], "dots", BLUE)]
        yield chart(f"{name}: predicted against true".removeprefix(": "), traces, Axis("true"), Axis("predicted"))


def forecast_section(
    forecast: Forecast, history: History, kept: Mapping[str, Array], quantiles: Sequence[float]
) -> Iterator[Markup]:
    horizon, worst = history.series.horizon, forecast.worst_series(_MOST_SERIES_LISTED)
    groups = [history.names.index(each.name) for each in forecast.worst_series(_MOST_SERIES_DRAWN)] or [0]
    yield note(f"Each forecast is made at the end of the one before it, {counted(horizon, 'row')} ahead.")
    yield row(*(_forecasts(history, group, kept, quantiles) for group in groups), _by_horizon(forecast))
    yield note(f"The naive forecast repeats the value of {counted(forecast.season, 'row')} before.")
    yield row(_listed("horizon", [*forecast.by_horizon, forecast.overall]))
    if worst:
        is_all = len(worst) == len(forecast.by_series)
        yield row(_listed("series" if is_all else f"the worst of {len(forecast.by_series):,} series", worst))


def _listed(title: str, parts: Sequence[ForecastFigures]) -> Markup:
    rows = [[each.name, f"{each.count:,}", *map(number, each.figures.values())] for each in parts]
    return table([title, "count", *(name.replace("_", " ") for name in parts[0].figures)], rows)


def _by_horizon(forecast: Forecast) -> Markup:
    if len(forecast.by_horizon) == 1:
        return Markup("")
    steps = np.arange(len(forecast.by_horizon)) + 1
    traces = [
        Trace(title, steps, np.array([each.figures[name] for each in forecast.by_horizon]), colour=colour)
        for title, name, colour in (("model", "mae", ORANGE), ("seasonal naive", "naive_mae", GREY))
    ]
    return chart("MAE by horizon", traces, Axis("rows ahead", is_whole=True), Axis())


def _forecasts(history: History, group: int, kept: Mapping[str, Array], quantiles: Sequence[float]) -> Markup:
    """Of the first target, over the last rows of one series."""
    series, origins = history.series, history.origins[: len(kept["target"])]
    windows = np.flatnonzero(history.groups[origins] == group)
    if not len(windows):
        return Markup("")
    windows = windows[(origins[windows[-1]] - origins[windows]) % series.horizon == 0]
    windows = windows[-max(_ROWS_DRAWN // series.horizon, 1) :]
    ahead = (origins[windows, None] + np.arange(1, series.horizon + 1)).ravel()
    shown = np.arange(ahead[0] - min(series.context, _ROWS_DRAWN // 2), ahead[-1] + 1)

    def of(name: str) -> Array:
        return np.asarray(kept[name][windows].reshape(len(ahead), -1)[:, 0])

    traces = [Trace("true", shown, history.targets(shown)[:, 0], colour=BLUE)]
    traces.append(Trace("forecast", ahead, of("prediction"), colour=ORANGE))
    if len(quantiles) > 1:
        band = np.array([of("low"), of("high")])
        traces.append(Trace(f"q{quantiles[0]:g} to q{quantiles[-1]:g}", ahead, band, "band", ORANGE))
    times = Axis(series.time.name, is_whole=True, fits_tightly=True, spell=lambda at: spelt_time(history, int(at)))
    target = series.targets[0].name
    return chart(f"{target} of {history.names[group]}" if history.names else target, traces, times, Axis())


def spelt_time(history: History, position: int) -> str:
    time = float(history.times[position])
    if history.series.time.kind != "date":
        return f"{time:.10g}"
    is_daily = abs(time - history.times[max(position - 1, 0)]) >= 0.9 * _DAY or not time % _DAY
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d" if is_daily else "%m-%d %H:%M")
