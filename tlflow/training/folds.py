"""Cross-validation. Each fold is an ordinary run, inside the folder of the run that then trains on all rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tlflow.base.observer import Observer, Silent, Status
from tlflow.config import Config
from tlflow.data import Location
from tlflow.runs.folder import RunFolder
from tlflow.training.loop import Pruner
from tlflow.training.outcome import Outcome
from tlflow.training.timeline import Course


class _ProgressOnly(Silent):
    """The run on all rows has described the data and the model already, and has warned of them."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def update(self, status: Status) -> None:
        self._observer.update(status)


def train_folds(
    config: Config, folder: Path, train: Callable[..., Outcome], observer: Observer, pruner: Pruner | None
) -> list[Outcome]:
    """Up to the first that is cut short."""
    count, monitor = config.data.folds or 0, config.checkpoint.monitor
    outcomes = []
    for fold in range(1, count + 1):
        output = Location(str(RunFolder(folder).fold(fold).folder.absolute()))
        own = replace(config, data=replace(config.data, fold=fold), output=output)
        outcome = train(own, observer=_ProgressOnly(observer), pruner=pruner and _within_fold(pruner, fold, count))
        outcomes.append(outcome)
        if outcome.is_cut_short:
            break
        best, step = outcome.progress.best, outcome.progress.best_step
        found = f"{monitor} {best[monitor]:.4g} at step {step:,}" if best else f"`{monitor}` was never a number"
        observer.note(f"fold {fold}/{count}", found)
    return outcomes


def _within_fold(pruner: Pruner, fold: int, count: int) -> Pruner:
    """To a pruner, the folds are the parts of one run."""
    return lambda done, best: pruner((fold - 1 + done) / count, best)


def course_of_median(folds: Sequence[Outcome]) -> Course:
    """For a run that has no rows to validate on: that of the fold whose best came neither early nor late."""

    def course(fold: Outcome) -> Course:
        progress, steps = fold.progress, max(fold.planned_steps, 1)
        return Course((progress.best_step or steps) / steps, [step / steps for step in progress.rate_drops])

    return sorted(map(course, folds))[len(folds) // 2]
