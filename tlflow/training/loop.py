"""The training loop: step, log, evaluate, save."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.observer import Observer, Status
from tlflow.base.signals import catching_stops
from tlflow.base.wording import without_nan
from tlflow.config import Config
from tlflow.model.metrics import is_better
from tlflow.runs.checkpoints import NotFinite
from tlflow.runs.log import Record
from tlflow.runs.progress import Progress
from tlflow.training.checkpoint_manager import CheckpointManager
from tlflow.training.evaluator import Evaluator
from tlflow.training.outcome import Ending
from tlflow.training.ranks import Ranks
from tlflow.training.state import State
from tlflow.training.stepper import Stepper
from tlflow.training.timeline import Timeline, next_multiple
from tlflow.training.watch import watched_step

# Hears the best figure after each evaluation, with the share of the run that is done, and says whether to give up.
Pruner: TypeAlias = Callable[[float, float], bool]

_CALL_SECONDS = 0.1  # between two looks at signals and the clock
_RECENT_STEPS = 100  # the most that the reported training loss is a mean of


@dataclass
class TrainingLoop:
    """Where the native calls are cut depends on the clock. Nothing that is computed or logged depends on that."""

    config: Config
    timeline: Timeline
    progress: Progress
    state: State
    stepper: Stepper
    evaluator: Evaluator | None  # unless there is no validation split
    manager: CheckpointManager | None  # only the leader has one
    ranks: Ranks
    observer: Observer
    pruner: Pruner | None = None

    def __post_init__(self) -> None:
        self.stop_signal: int | None = None  # as all ranks have agreed on it
        self._is_pruned = False
        self._evaluations: list[tuple[int, float]] = []  # that the observer has yet to hear of
        self._caught_signal: int | None = None
        self._unsaved: tuple[str, int] | None = None  # why a checkpoint was refused, and its step
        self._is_saved = bool(self.manager and self.manager.checkpoint)  # whether a checkpoint holds the present state

    def run(self) -> None:
        """Train to the end, to an early stop or to a signal, and leave a checkpoint of that moment."""
        with catching_stops(self._request_stop):
            self._train()
            self._save()
            self._raise_refusal(self.ranks.from_leader(self._unsaved))
            if self.manager:
                self.manager.end(self.status)
            self.ranks.from_leader(None)  # a launcher may end the job as soon as one rank has gone

    @property
    def status(self) -> Ending:
        if self.progress.step >= self.timeline.steps and self.progress.settled:
            return "finished"
        if self._is_pruned:
            return "pruned"
        return "stopped early" if self._is_out_of_patience else "interrupted"

    @property
    def _is_out_of_patience(self) -> bool:
        return self.progress.stale_evaluations >= (self.config.train.patience or math.inf)

    def _train(self) -> None:
        progress, timeline, checkpoint = self.progress, self.timeline, self.config.checkpoint
        began = saved_at = time.monotonic()
        first_step, earlier_seconds = progress.step, progress.seconds
        self._evaluate_and_log()
        call_steps = self._agree(1)
        while progress.step < timeline.steps and not (self._is_out_of_patience or self._is_pruned or self.stop_signal):
            start, called_at = progress.step, time.monotonic()
            if self._next_watched() == start + 1:
                history, progress.watched = watched_step(self.config, self.stepper, self.ranks, start)
            else:
                history = self.stepper.run(start, self._next_pause(start + call_steps))
            self._advance(history)
            step_seconds = (time.monotonic() - called_at) / (progress.step - start)
            self._evaluate_and_log()
            call_steps = self._agree(max(1, int(_CALL_SECONDS / max(step_seconds, 1e-7))))
            now = time.monotonic()
            progress.seconds = earlier_seconds + now - began
            if isinstance(checkpoint.every, int):
                is_due = progress.step % checkpoint.every == 0
            else:
                is_due = now - saved_at >= checkpoint.seconds
            if is_due:
                self._save()
                saved_at = time.monotonic()
            elif self.manager:
                self._save_best(self.manager)
            if not self.stop_signal:
                self._report(first_step, now - began)

    def _agree(self, call_steps: int) -> int:
        """A signal to any rank stops them all, and the leader's clock decides how many steps the next call has.

        All learn here of a state that the leader could not save, so that they look for its cause together.
        """
        signals, wishes, faults = zip(*self.ranks.from_all((self._caught_signal, call_steps, self._unsaved)))
        self._raise_refusal(faults[0])
        self.stop_signal = next(filter(None, signals), None)
        return int(wishes[0])

    def _next_pause(self, latest: int) -> int:
        step, every = self.progress.step, self.config.checkpoint.every
        return min(
            latest,
            (self._next_watched() or latest + 1) - 1,
            self.timeline.next_evaluation(step) if self.evaluator else self.timeline.steps,
            next_multiple(step, every) if isinstance(every, int) else latest,
        )

    def _next_watched(self) -> int | None:
        """The next step that has a regular line in the log, counted from 1."""
        timeline, watches = self.timeline, self.config.train.watch
        return min(next_multiple(self.progress.step, timeline.log_every), timeline.steps) if watches else None

    def _advance(self, history: Mapping[str, Array]) -> None:
        """Take in the sums of some steps, and log all that are due but the last, which an evaluation may join."""
        progress, timeline = self.progress, self.timeline
        finite = np.isfinite(history["train_loss"])
        steps = len(finite) if finite.all() else int(finite.argmin())
        start, stop = progress.step, progress.step + steps
        last_logged = stop - 1 if steps == len(finite) else stop
        logged = np.arange(next_multiple(start, timeline.log_every), last_logged + 1, timeline.log_every)
        windows = {}
        for name, values in history.items():
            padded = np.concatenate([[progress.unlogged.get(name, 0.0)], values[:steps], [0.0]])
            *windows[name], progress.unlogged[name] = np.add.reduceat(padded, np.append(0, logged - start + 1)).tolist()
        self._log(self._records(logged, windows))
        if steps < len(finite):
            raise NotFinite(f"the loss is {history['train_loss'][steps]} at step {stop + 1}", stop + 1)
        keep = min(_RECENT_STEPS, timeline.epoch_steps)
        newest = np.stack([history["train_loss"][-keep:], history["count"][-keep:]], axis=1)
        progress.recent = (progress.recent + newest.tolist())[-keep:]
        progress.step, progress.settled, self._is_saved = stop, False, False
        progress.epoch, progress.row = divmod(timeline.position(stop), timeline.rows)

    def _records(self, steps: Array, sums: Mapping[str, list[float]]) -> list[Record]:
        """The log's lines at these steps, from the sums over the steps since the line before."""
        if not len(steps):
            return []
        epochs = self.timeline.epoch(steps - 1) + 1
        rates = self.config.peak_rate * self.timeline.rate_factors(steps - 1)
        records: list[Record] = [
            {"step": step, "epoch": epoch, "lr": _rounded(rate)}
            for step, epoch, rate in zip(steps.tolist(), epochs.tolist(), rates.tolist())
        ]
        for name in [name for name in sums if name != "count"]:
            for record, total, count in zip(records, sums[name], sums["count"]):
                record[name] = _rounded(total / count) if count else None
        return records

    def _evaluate_and_log(self) -> None:
        """Evaluate and log, if either is due. A signal during the evaluation leaves both to the resume."""
        progress, timeline, step = self.progress, self.timeline, self.progress.step
        if progress.settled:
            return
        figures: dict[str, float] = {}
        is_last = step == timeline.steps
        if self.evaluator and (is_last or (step > 0 and timeline.next_evaluation(step - 1) == step)):
            evaluation = self.evaluator.run(lambda: self._caught_signal is not None)
            if evaluation is None:
                return
            figures = {f"val_{name}": value for name, value in evaluation.figures.items()}
            self._update_best(figures)
            if self.config.schedule.name == "plateau":
                self._update_plateau(figures)
            if self.pruner and not is_last and not self._is_out_of_patience:
                best = progress.best.get(self.config.checkpoint.monitor, math.nan)
                self._is_pruned = self.pruner(step / timeline.steps, best)
        if step > 0 and (figures or is_last or step % timeline.log_every == 0):
            [record] = self._records(np.array([step]), {name: [total] for name, total in progress.unlogged.items()})
            watched = {name: _rounded(value) for name, value in progress.watched.items() if name not in record}
            self._log([record | without_nan(figures) | watched])
            progress.unlogged, progress.watched = {}, {}
        progress.settled, self._is_saved = True, False

    def _update_best(self, figures: dict[str, float]) -> None:
        progress, monitor = self.progress, self.config.checkpoint.monitor
        value = figures[monitor]
        if not math.isfinite(value) and math.isfinite(progress.latest.get(monitor, 0)):
            self.observer.warn(f"`{monitor}` is {value} at step {progress.step}, so this cannot be the best checkpoint")
        progress.latest = figures
        self._evaluations.append((progress.step, value))
        if math.isfinite(value) and (progress.best_step is None or is_better(monitor, value, progress.best[monitor])):
            progress.best_step, progress.best, progress.stale_evaluations = progress.step, figures, 0
        else:
            progress.stale_evaluations += 1

    def _update_plateau(self, figures: dict[str, float]) -> None:
        """As PyTorch's `ReduceLROnPlateau`, which starts to count afresh after each drop."""
        progress, schedule, monitor = self.progress, self.config.schedule, self.config.checkpoint.monitor
        value, level = figures[monitor], progress.plateau
        is_progress = level is None or (
            is_better(monitor, value, level) and abs(value - level) > schedule.threshold * abs(level)
        )
        if is_progress and math.isfinite(value):
            progress.plateau, progress.evaluations_on_plateau = value, 0
        elif progress.evaluations_on_plateau < schedule.patience:
            progress.evaluations_on_plateau += 1
        else:
            progress.rate_drops.append(progress.step)
            progress.evaluations_on_plateau = 0

    def _log(self, records: list[Record]) -> None:
        if self.manager and records:
            self.manager.log(records)

    def _save(self) -> None:
        if self.manager and not self._is_saved:
            self.stepper.residency.fetch()
            with self._noting_refusal():
                self.manager.save(self.state, self.progress)
            self._is_saved = True

    def _save_best(self, manager: CheckpointManager) -> None:
        if self.progress.best_step != self.progress.step:
            with self._noting_refusal():
                manager.write_deferred()
        elif manager.should_defer(self.state):
            self.stepper.residency.fetch()
            manager.defer_best(self.state, self.progress)
        else:
            self._save()

    @contextmanager
    def _noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except NotFinite as error:
            if self.ranks.count == 1:
                raise
            self._unsaved = self._unsaved or (error.message, error.step)

    def _raise_refusal(self, unsaved: tuple[str, int] | None) -> None:
        if unsaved:
            raise NotFinite(*unsaved)

    def _report(self, first_step: int, seconds: float) -> None:
        timeline, step = self.timeline, self.progress.step
        pace = (timeline.position(step) - timeline.position(first_step)) / seconds
        seconds_left = (timeline.steps - step) * seconds / (step - first_step)
        epoch, figures = timeline.epoch(step - 1) + 1, self.progress.figures
        course = self.config.checkpoint.monitor, self.progress.best, self.progress.best_step, self._evaluations
        self._evaluations = []
        self.observer.update(Status(step, timeline.steps, epoch, timeline.epochs, figures, pace, seconds_left, *course))

    def _request_stop(self, number: int) -> None:
        self._caught_signal = number


def _rounded(value: float) -> float | None:
    """To the digits that an f32 has."""
    return float(f"{value:.7g}") if math.isfinite(value) else None
