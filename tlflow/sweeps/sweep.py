"""A sweep from start to end: check it, and keep each worker busy with a trial until there have been enough."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing.connection import wait
from pathlib import Path
from typing import Protocol

from tlflow.base.errors import TlflowError, install_advice
from tlflow.base.signals import catching_stops
from tlflow.base.wording import counted
from tlflow.config import Config, load_config
from tlflow.data import Location
from tlflow.model.pretrained.families import completed
from tlflow.runs.comparison import summarise
from tlflow.runs.log import read_log
from tlflow.runs.resume import changes
from tlflow.sweeps.folder import SweepFolder, Trial
from tlflow.sweeps.space import Space
from tlflow.sweeps.workers import Ended, Reached, Warned, Worker
from tlflow.training.launchers import launch
from tlflow.training.trainer import read_dataset

_SAMPLED_TRIALS = 20  # by default
_MOST_TRIALS = 10_000
_CHECKED_COMBINATIONS = 100
_POLL_SECONDS = 0.1


class SweepObserver(Protocol):
    def note(self, subject: str, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def ended(self, folder: SweepFolder, trial: Trial) -> None: ...

    def changed(self, folder: SweepFolder, trials: int) -> None: ...


class Sweep:
    """Making one refuses what no trial could train, and writes nothing."""

    def __init__(
        self, path: Path, arguments: Sequence[str], trials: int | None, prunes: bool, observer: SweepObserver
    ) -> None:
        if find_spec("optuna") is None:
            raise TlflowError("a sweep needs Optuna", notes=[install_advice("sweep")])
        if launched := launch():
            raise TlflowError(f"a launcher has set {launched.evidence}, but a sweep is one process; use --jobs")
        self._path, self._arguments, self._prunes, self._observer = path, [*arguments], prunes, observer
        self._space = space = Space(arguments)
        self._config = self._any_config()
        if not self._config.is_evaluated:
            notes = ["set `data.val`, such as `data.val=0.2`, or `data.folds`"]
            raise TlflowError("a sweep compares validation figures, and this config has none", notes=notes)
        self._count = trials or _SAMPLED_TRIALS
        if space.is_grid:
            self._count = min(trials or space.combinations, space.combinations)
        if self._count > _MOST_TRIALS:
            raise TlflowError(f"that is {self._count:,} trials, and the limit is {_MOST_TRIALS:,}; set --trials")
        self._warned: set[str] = set()
        self._busy: dict[Worker, Trial] = {}
        self.stop_signal: int | None = None

    def _any_config(self) -> Config:
        """A value that is wrong fails only its own trials. A mistake that all would meet is raised here."""
        errors = []
        for point in self._space.grid(_CHECKED_COMBINATIONS, 0):
            try:
                return load_config(self._path, self._space.overrides(point))
            except TlflowError as error:
                errors.append(error)
        raise errors[0]

    def _config_of(self, trial: Trial) -> Config:
        config = load_config(self._path, self._space.overrides(trial.point))
        return replace(config, output=Location(str(self._folder.run(trial).folder.absolute())))

    def run(self, jobs: int, resume: bool) -> SweepFolder:
        kept = [x for x in self._arguments if x.partition("=")[0] not in ("output", "threads", "device")]
        with SweepFolder(self._config, kept, resume) as self._folder:
            self._refuse_changes()
            self._describe()
            unfinished = [trial for trial in self._folder.trials if not trial.is_over]
            jobs = min(jobs, len(unfinished) + max(0, self._count - len(self._folder.trials)))
            workers = [Worker(number, jobs) for number in range(jobs)]  # they start up while Optuna is imported
            try:
                with catching_stops(self._stop):
                    self._run_trials(workers, unfinished)
            finally:
                for worker in workers:
                    worker.close()
        return self._folder

    def _refuse_changes(self) -> None:
        """Trials compare only if the config, the sources and the data are those of the earlier ones."""
        trial = next((trial for trial in self._folder.trials if self._folder.run(trial).exists), None)
        if trial is None:
            return
        run, config = self._folder.run(trial), completed(self._config_of(trial))
        fingerprints = read_dataset(config, run.preprocessing).fingerprints
        found = [change.text for change in changes(run, config, fingerprints, run.record["steps"])]
        before, now = run.trained_config.train, config.train
        if (before.epochs, before.steps) != (now.epochs, now.steps):
            found.append("the length of training has changed")
        if found:
            notes = [*found, "leave out --resume to start another sweep"]
            raise TlflowError(f"the trials in {self._folder.path} were trained with other settings", notes=notes)

    def _describe(self) -> None:
        folder, space = self._folder, self._space
        how = f"of a grid of {space.combinations:,}" if space.is_grid else "sampled"
        self._observer.note("sweep", f"{folder.path}: {counted(self._count, 'trial')} {how}, by {folder.monitor}")
        if over := sum(trial.is_over for trial in folder.trials):
            self._observer.note("resume", f"after {counted(over, 'trial')}")
        if folder.monitor == "val_loss" and any(key.partition(".")[0] == "loss" for key in space.varied):
            self._observer.warn("the trials differ in their loss, so rank them by a metric: set `checkpoint.monitor`")

    def _run_trials(self, workers: list[Worker], unfinished: list[Trial]) -> None:
        from tlflow.sweeps.study import Study

        folder = self._folder
        self._study = Study(self._space, folder.monitor, self._config.train.seed, folder.trials)
        waiting = self._trials(unfinished)
        while True:
            for worker in workers:
                while worker not in self._busy and not self.stop_signal and (trial := next(waiting, None)):
                    if not worker.is_alive:
                        worker.close()
                        worker = workers[worker.number] = Worker(worker.number, len(workers))
                    self._begin(trial, worker)
            if not self._busy:
                return
            self._observer.changed(folder, self._count)
            ready = wait([worker.connection for worker in self._busy], _POLL_SECONDS)
            for worker in [worker for worker in self._busy if worker.connection in ready]:
                self._listen(worker)

    def _trials(self, unfinished: list[Trial]) -> Iterator[Trial]:
        yield from unfinished
        tried = [trial.point for trial in self._folder.trials]
        grid = (point for point in self._space.grid(self._count, self._config.train.seed) if point not in tried)
        while len(self._folder.trials) < self._count:
            yield self._folder.add(next(grid) if self._space.is_grid else {})

    def _begin(self, trial: Trial, worker: Worker) -> None:
        self._study.begin(trial)
        trial.status = "running"
        self._folder.save()
        try:
            config = self._config_of(trial)
        except TlflowError as error:
            return self._end(trial, Ended("failed", str(error)))
        self._busy[worker] = trial
        worker.send(config)

    def _listen(self, worker: Worker) -> None:
        trial = self._busy[worker]
        match worker.receive():
            case Reached(stage, value):
                trial.figures = {self._folder.monitor: value}
                worker.send(self._study.should_prune(trial, stage, value) and self._prunes)
            case Warned(message) if message not in self._warned:
                self._warned.add(message)
                self._observer.warn(message)
            case Ended() as ended:
                self._end(self._busy.pop(worker), ended)

    def _end(self, trial: Trial, ended: Ended) -> None:
        folder = self._folder
        if self.stop_signal and ended.status == "failed":  # the signal found it still compiling
            ended = Ended("interrupted")
        trial.status, trial.error = ended
        if ended.status == "failed":
            trial.figures = {}
        elif trial.is_over:
            summary = summarise(run := folder.run(trial), read_log(run.log_path))
            trial.steps, trial.best_step = summary.steps, summary.best_step
            trial.figures, trial.spread = summary.figures or trial.figures, summary.spread
            if trial.is_complete and trial.figures.get(folder.monitor) is None:
                trial.status, trial.error = "failed", f"`{folder.monitor}` was never a number"
        if trial.is_over:
            self._study.end(trial)
        else:  # whoever has stopped one trial, as a cluster's scheduler does, means the sweep
            self._stop(signal.SIGTERM)
        folder.save()
        self._observer.ended(folder, trial)

    def _stop(self, number: int) -> None:
        if not self.stop_signal:
            self.stop_signal = number
            for worker in self._busy:
                worker.interrupt()
