"""Runs side by side."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.config import as_plain, flatten
from tlflow.config.schema import CLASS_METRICS, TOP_K, VALUE_METRICS
from tlflow.model.metrics import is_better
from tlflow.runs.folder import RunFolder
from tlflow.runs.log import Record, read_log


@dataclass(frozen=True)
class RunSummary:
    run: str
    status: str
    steps: int
    best_step: int | None
    figures: dict[str, float | None]  # of the best evaluation; without any, the last training loss
    settings: dict[str, Any]
    spread: dict[str, float] = field(default_factory=dict)  # of a cross-validation, whose figures are its folds' means


def mean_and_spread(folds: Sequence[Mapping[str, float | None]]) -> tuple[dict[str, float], dict[str, float]]:
    """Of each figure, over the folds in which it is defined. The spread is their standard deviation."""
    means, spreads = {}, {}
    for name in dict.fromkeys(name for fold in folds for name in fold):
        values = np.array([fold.get(name) for fold in folds], np.float64)
        values = values[~np.isnan(values)]
        means[name] = float(values.mean()) if len(values) else math.nan
        spreads[name] = float(values.std(ddof=1)) if len(values) > 1 and np.isfinite(values).all() else math.nan
    return means, spreads


def ranked(runs: Sequence[RunSummary], figure: str) -> tuple[str, list[RunSummary]]:
    """The figure's full name, and the runs from best to worst. Those without the figure come last."""
    known = list(dict.fromkeys(name for run in runs for name in run.figures))
    name = next((name for name in (figure, f"val_{figure}") if name in known), None)
    if name is None:
        hint = did_you_mean(figure, known) or f"; they have {', '.join(known)}"
        raise TlflowError(f"none of these runs has the figure `{figure}`{hint}")
    return name, sorted(runs, key=lambda run: badness(name, run.figures.get(name)))


def badness(figure: str, value: float | None) -> float:
    """A key to sort by, which puts the best first. A figure that is no metric is taken for a loss."""
    if value is None or math.isnan(value):
        return math.inf
    name = figure.removeprefix("val_")
    is_metric = name in (*CLASS_METRICS, *VALUE_METRICS) or TOP_K.fullmatch(name)
    return -value if is_metric and is_better(name, 1, 0) else value


def compare_runs(folder: Path) -> tuple[list[RunSummary], list[str]]:
    """Each run with only the settings in which the runs differ, and a line for each run that cannot be read."""
    runs, problems = [], []
    for run in [RunFolder(folder)] if RunFolder(folder).exists else RunFolder.all_under(folder):
        try:
            runs.append(summarise(run, read_log(run.log_path)))
        except TlflowError as error:
            problems.append(f"{run.folder}: {error.message}")
    return with_differing_settings(runs), problems


def with_differing_settings(runs: Sequence[RunSummary]) -> list[RunSummary]:
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    differing = [key for key in keys if any(run.settings.get(key) != runs[0].settings.get(key) for run in runs)]
    return [replace(run, settings={key: run.settings.get(key) for key in differing}) for run in runs]


def summarise(run: RunFolder, log: list[Record]) -> RunSummary:
    status, monitor = run.status, run.config.checkpoint.monitor
    best: Record = {}
    for record in (each for each in log if each["step"] > run.record["compared_after"]):
        if record.get(monitor) is not None and (not best or is_better(monitor, record[monitor], best[monitor])):
            best = record
    last = log[-1] if log else {"step": 0}
    figures = {name: value for name, value in best.items() if name.startswith("val_")}
    settings = flatten(as_plain(run.config)) | {"model.source": run.manifest.sources[0]}
    settings.pop("output", None)
    figures = figures or {"train_loss": last.get("train_loss")}
    steps = max([last["step"], *run.checkpoints.steps()])
    summary = RunSummary(str(run.folder), status, steps, best.get("step"), figures, settings)
    if not run.folds:
        return summary
    if not all(fold.exists and fold.status in ("finished", "stopped early") for fold in run.folds):
        return replace(summary, figures={})  # the mean of some folds compares with nothing
    means, spread = mean_and_spread([summarise(fold, read_log(fold.log_path)).figures for fold in run.folds])
    return replace(summary, figures={**means}, spread=spread)
