"""Several runs, or the trials of a sweep, side by side."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tlflow.report.charts import BLUE, Axis, Trace, by_step, chart
from tlflow.report.markup import Markup, tag
from tlflow.report.parts import note, number, row, table
from tlflow.runs.comparison import RunSummary, badness, summarise, with_differing_settings
from tlflow.runs.folder import RunFolder
from tlflow.runs.log import curves_of, read_log

_MOST_CURVES = 8
_LONGEST_SETTING = 40


def comparison_sections(runs: Sequence[RunFolder]) -> Iterator[Markup]:
    """They are ranked by the figure that the first one monitors."""
    logs, monitor = {run.name: read_log(run.log_path) for run in runs}, runs[0].config.checkpoint.monitor
    summaries = with_differing_settings([summarise(run, logs[run.name]) for run in runs])
    figure = monitor if any(monitor in each.figures for each in summaries) else "train_loss"
    summaries.sort(key=lambda each: badness(figure, each.figures.get(figure)))
    shared = os.path.commonpath([os.path.dirname(os.path.abspath(run.name)) for run in runs])
    titles = {run.name: os.path.relpath(run.name, shared) for run in runs}

    yield note(f"{len(runs):,} runs, from the best {figure} to the worst, with the settings in which they differ")
    yield _ranking(summaries, titles)
    yield tag("h2", "Curves of the runs" if len(runs) <= _MOST_CURVES else f"Curves of the best {_MOST_CURVES}")
    curves = {titles[each.run]: curves_of(logs[each.run]) for each in summaries[:_MOST_CURVES]}
    charts = {key: {title: own.get(key, []) for title, own in curves.items()} for key in (figure, "train_loss")}
    yield row(*(by_step(key, each, None, key.endswith("loss")) for key, each in charts.items()))
    if effects := [*_effects(summaries, figure)]:
        yield tag("h2", "Settings")
        yield row(*effects)


def _ranking(runs: Sequence[RunSummary], titles: dict[str, str]) -> Markup:
    names = list(dict.fromkeys(name for run in runs for name in run.figures))
    rows = [
        [
            titles[run.run],
            run.status,
            f"{run.steps:,}",
            *(number(run.figures.get(name)) for name in names),
            *map(_shown, run.settings.values()),
        ]
        for run in runs
    ]
    return table(["run", "status", "steps", *names, *runs[0].settings], rows)


def _shown(setting: Any) -> str:
    if setting is None or isinstance(setting, float):
        return number(setting)
    return (os.path.basename(setting) if isinstance(setting, str) else json.dumps(setting))[:_LONGEST_SETTING]


def _effects(runs: Sequence[RunSummary], figure: str) -> Iterator[Markup]:
    """For each numeric setting, a dot for each run. Two runs show no trend."""
    results = np.array([run.figures.get(figure) for run in runs], np.float64)
    for key in runs[0].settings if len(runs) > 2 else ():
        values = [run.settings[key] for run in runs]
        if all(type(value) in (int, float) for value in values):
            dots = Trace("", np.array(values), results, "dots", BLUE)
            yield chart(f"{figure} by {key}", [dots], Axis(key, may_be_logarithmic=True), Axis(may_be_logarithmic=True))
