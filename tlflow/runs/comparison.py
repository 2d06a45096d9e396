"""Runs side by side."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tlflow.base.errors import TlflowError
from tlflow.config import as_plain, flatten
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


def compare_runs(folder: Path) -> tuple[list[RunSummary], list[str]]:
    """Each run with only the settings in which the runs differ, and a line for each run that cannot be read."""
    runs, problems = [], []
    for run in [RunFolder(folder)] if RunFolder(folder).exists else RunFolder.all_under(folder):
        try:
            runs.append(summarise(run, read_log(run.log_path)))
        except TlflowError as error:
            problems.append(f"{run.folder}: {error.message}")
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    differing = [key for key in keys if any(run.settings.get(key) != runs[0].settings.get(key) for run in runs)]
    return [replace(run, settings={key: run.settings.get(key) for key in differing}) for run in runs], problems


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
    return RunSummary(str(run.folder), status, steps, best.get("step"), figures, settings)
