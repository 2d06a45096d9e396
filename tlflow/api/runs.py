"""`tlflow.train`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tlflow.api.arguments import checked_observer
from tlflow.api.configs import config_of
from tlflow.base.observer import Observer, Silent
from tlflow.runs.comparison import mean_and_spread
from tlflow.runs.folder import LOG
from tlflow.runs.log import read_log
from tlflow.training import trainer
from tlflow.training.outcome import Ending, Outcome
from tlflow.training.ranks import joined


@dataclass(frozen=True)
class Run:
    """How a training ended. Wherever a path is wanted, it stands for its folder."""

    folder: Path
    status: Ending
    steps: int
    seconds: float
    last: dict[str, float]  # `train_loss`, and the figures of the last evaluation
    best: dict[str, float]  # the figures of the best evaluation, if there was one
    best_step: int | None
    library: Path  # the compiled step
    rank: int  # of this process under MPI, else 0
    folds: tuple[Run, ...] = ()  # of a cross-validation; `last` and `best` are then their means
    last_spread: dict[str, float] = field(default_factory=dict)  # the standard deviations over the folds
    best_spread: dict[str, float] = field(default_factory=dict)

    def __fspath__(self) -> str:
        return str(self.folder)

    def log(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`."""
        return read_log(self.folder / LOG)


class Interrupted(KeyboardInterrupt):
    """A signal has stopped training, and a checkpoint of that moment is saved."""

    def __init__(self, run: Run, signal: int) -> None:
        super().__init__(f"{run.folder} is saved at step {run.steps:,}")
        self.run, self.signal = run, signal

    def __reduce__(self) -> tuple[object, ...]:
        return Interrupted, (self.run, self.signal)


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, object] | Iterable[str] = (),
    *,
    resume: bool = False,
    accept_changes: bool = False,
    observer: Observer | None = None,
) -> Run:
    """Train as `tlflow train` does, from a file or a dict. Overrides are values by dotted key, or `KEY=VALUE` strings.

    A frame may stand for `data.train`, `data.val` or `data.test`.
    """
    with joined() as ranks, _observing(checked_observer(observer), ranks.is_leader) as observer:
        settings = config_of(config, overrides)
        outcome = trainer.train(settings, ranks, observer, resume, accept_changes)
    run = _run_of(outcome, ranks.rank)
    if outcome.stop_signal:
        raise Interrupted(run, outcome.stop_signal)
    return run


def _run_of(outcome: Outcome, rank: int) -> Run:
    progress = outcome.progress
    figures = progress.figures, progress.best, progress.best_step
    run = Run(outcome.folder, outcome.status, progress.step, progress.seconds, *figures, outcome.library, rank)
    if not outcome.folds or outcome.folds[-1].is_cut_short:
        return run
    folds = tuple(_run_of(fold, rank) for fold in outcome.folds)
    last, last_spread = mean_and_spread([fold.last for fold in folds])
    best, best_spread = mean_and_spread([fold.best for fold in folds])
    return replace(
        run,
        seconds=run.seconds + sum(fold.seconds for fold in folds),
        last=last,
        best=best,
        best_step=run.steps if run.best_step is None else run.best_step,
        folds=folds,
        last_spread=last_spread,
        best_spread=best_spread,
    )


def _observing(observer: Observer | None, is_leader: bool) -> AbstractContextManager[Observer]:
    if not is_leader:
        return nullcontext(Silent())
    if observer is None and "ipykernel" in sys.modules:
        from tlflow.api.notebook import NotebookView

        return closing(NotebookView())
    return nullcontext(observer or Observer())
