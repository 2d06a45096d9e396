"""The training loop: step, log, evaluate, save."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tlflow.errors import TlflowError
from tlflow.training.checkpoints import Checkpoints, NotFinite
from tlflow.training.config import Config
from tlflow.training.evaluator import Evaluator
from tlflow.training.log import Log, Record, finite_or_none
from tlflow.training.metrics import is_better
from tlflow.training.observer import Observer, Status
from tlflow.training.progress import Progress
from tlflow.training.state import State
from tlflow.training.stepper import Stepper
from tlflow.training.tensorfile import Array
from tlflow.training.timeline import Timeline, next_multiple

_CALL_SECONDS = 0.1  # between two looks at signals and the clock
_RECENT_STEPS = 100  # the most that the reported training loss is a mean of


@dataclass
class Loop:
    """Where the native calls are cut depends on the clock. Nothing that is computed or logged depends on that."""

    config: Config
    timeline: Timeline
    progress: Progress
    state: State
    stepper: Stepper
    evaluator: Evaluator | None
    checkpoints: Checkpoints
    log: Log
    observer: Observer
    is_saved: bool  # whether a checkpoint holds the present state
    stop_signal: int | None = None

    def run(self) -> None:
        """Train to the end, to an early stop or to a signal, and leave a checkpoint of that moment."""
        try:
            with self._catching_signals():
                self._train()
                self._save()
        except TlflowError as error:
            if steps := self.checkpoints.steps():
                error.notes.append(f"the newest whole checkpoint is {self.checkpoints.path(steps[-1])}")
            raise

    @property
    def status(self) -> str:
        if self.progress.step >= self.timeline.steps and self.progress.settled:
            return "finished"
        return "stopped early" if self._is_out_of_patience else "interrupted"

    @property
    def _is_out_of_patience(self) -> bool:
        return self.progress.stale_evaluations >= (self.config.train.patience or math.inf)

    def _train(self) -> None:
        progress, timeline, every = self.progress, self.timeline, self.config.checkpoint
        began = saved_at = time.monotonic()
        first_step, earlier_seconds, call_steps = progress.step, progress.seconds, 1
        self._settle()
        while progress.step < timeline.steps and not self._is_out_of_patience and not self.stop_signal:
            start, called_at = progress.step, time.monotonic()
            self._account(self.stepper.run(start, self._next_pause(start + call_steps)))
            step_seconds = (time.monotonic() - called_at) / (progress.step - start)
            call_steps = max(1, int(_CALL_SECONDS / max(step_seconds, 1e-7)))
            self._settle()
            now = time.monotonic()
            progress.seconds = earlier_seconds + now - began
            is_due = (
                progress.step % every.every == 0 if isinstance(every.every, int) else now - saved_at >= every.seconds
            )
            if is_due or progress.best_step == progress.step:
                self._save()
                saved_at = time.monotonic()
            if not self.stop_signal:
                self._report(first_step, now - began)

    def _next_pause(self, latest: int) -> int:
        step, every = self.progress.step, self.config.checkpoint.every
        return min(
            latest,
            self.timeline.next_evaluation(step) if self.evaluator else self.timeline.steps,
            next_multiple(step, every) if isinstance(every, int) else latest,
        )

    def _account(self, history: Mapping[str, Array]) -> None:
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
        self.log.write(self._records(logged, windows))
        if steps < len(finite):
            notes = ["lower `optimizer.lr`, set `optimizer.clip_norm`, or look for an overflow in the model"]
            raise NotFinite(f"the loss is {history['train_loss'][steps]} at step {stop + 1}", notes=notes)
        keep = min(_RECENT_STEPS, timeline.epoch_steps)
        newest = np.stack([history["train_loss"][-keep:], history["count"][-keep:]], axis=1)
        progress.recent = (progress.recent + newest.tolist())[-keep:]
        progress.step, progress.settled, self.is_saved = stop, False, False
        progress.epoch, progress.row = divmod(timeline.position(stop), timeline.rows)

    def _records(self, steps: Array, sums: Mapping[str, list[float]]) -> list[Record]:
        """The log's lines at these steps, from the sums over the steps since the line before."""
        if not len(steps):
            return []
        epochs = self.timeline.epoch(steps - 1) + 1
        rates = self.config.optimizer.lr * self.timeline.rate_factors(steps - 1)
        records: list[Record] = [
            {"step": step, "epoch": epoch, "lr": _rounded(rate)}
            for step, epoch, rate in zip(steps.tolist(), epochs.tolist(), rates.tolist())
        ]
        for name in [name for name in sums if name != "count"]:
            for record, total, count in zip(records, sums[name], sums["count"]):
                record[name] = _rounded(total / count) if count else None
        return records

    def _settle(self) -> None:
        """Evaluate and log, if either is due. A signal during the evaluation leaves both to the resume."""
        progress, timeline, step = self.progress, self.timeline, self.progress.step
        if progress.settled:
            return
        figures: dict[str, float] = {}
        is_last = step == timeline.steps
        if self.evaluator and (is_last or (step > 0 and timeline.next_evaluation(step - 1) == step)):
            evaluation = self.evaluator.run(lambda: self.stop_signal is not None)
            if evaluation is None:
                return
            figures = {f"val_{name}": value for name, value in evaluation.figures.items()}
            self._judge(figures)
        if step > 0 and (figures or is_last or step % timeline.log_every == 0):
            [record] = self._records(np.array([step]), {name: [total] for name, total in progress.unlogged.items()})
            self.log.write([record | finite_or_none(figures)])
            progress.unlogged = {}
        progress.settled, self.is_saved = True, False

    def _judge(self, figures: dict[str, float]) -> None:
        progress, monitor = self.progress, self.config.checkpoint.monitor
        value = figures[monitor]
        if not math.isfinite(value) and math.isfinite(progress.latest.get(monitor, 0)):
            self.observer.warn(f"`{monitor}` is {value} at step {progress.step}, so this cannot be the best checkpoint")
        progress.latest = figures
        if math.isfinite(value) and (progress.best_step is None or is_better(monitor, value, progress.best[monitor])):
            progress.best_step, progress.best, progress.stale_evaluations = progress.step, figures, 0
        else:
            progress.stale_evaluations += 1

    def _save(self) -> None:
        if not self.is_saved:
            self.log.flush()
            self.checkpoints.save(self.state.changing, self.state.frozen, self.progress, self.config.checkpoint.keep)
            self.is_saved = True

    def _report(self, first_step: int, seconds: float) -> None:
        timeline, step = self.timeline, self.progress.step
        rows_per_second = (timeline.position(step) - timeline.position(first_step)) / seconds
        seconds_left = (timeline.steps - step) * seconds / (step - first_step)
        self.observer.update(Status(self.progress, timeline.steps, timeline.epochs, rows_per_second, seconds_left))

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        def request_stop(number: int, _frame: object) -> None:
            self.stop_signal = number

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
            numbers.append(signal.SIGHUP)
        in_main_thread = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, request_stop) for number in numbers if in_main_thread}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _rounded(value: float) -> float | None:
    """To the digits that an f32 has."""
    return float(f"{value:.7g}") if math.isfinite(value) else None
