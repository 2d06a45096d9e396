"""Training's dealings with its run folder: where to resume, what may have changed, the log and the checkpoints."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import NamedTuple, Self

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.base.observer import Observer
from tlflow.config import Config
from tlflow.data import Dataset, Preprocessing
from tlflow.model.manifest import Manifest
from tlflow.runs.checkpoints import Checkpoint
from tlflow.runs.folder import RunFolder, RunWriter
from tlflow.runs.log import Log, Record
from tlflow.runs.progress import Progress
from tlflow.runs.resume import changes
from tlflow.runs.trackers import Tracker, open_trackers, require_trackers
from tlflow.training.state import State
from tlflow.training.timeline import Timeline

# Where epochs last milliseconds, writing each new best would take longer than training. Past this much time spent on
# saving, a best waits in memory, where a better one usually replaces it.
_SAVING_SECONDS, _SAVING_SHARE = 0.25, 0.05
_MOST_WAITING_BYTES = 4 << 20


class _Snapshot(NamedTuple):
    changing: Mapping[str, Array]
    frozen: Mapping[str, Array]
    progress: Progress


class CheckpointManager:
    """Of several ranks, only the leader has one. Nothing is written before `begin`."""

    def __init__(self, config: Config, observer: Observer) -> None:
        require_trackers(config)
        self._config, self._observer = config, observer
        self._writer = RunWriter(config)
        self._damaged: list[Path] = []
        self._run: RunFolder | None = None
        self._log: Log | None = None
        self._trackers: list[Tracker] = []
        self._status = "failed"  # until `end` says otherwise
        self._compared_after = -1  # the evaluations up to this step were of other data, or by another measure
        self._waiting_best: _Snapshot | None = None
        self._began, self._seconds_saving = time.monotonic(), 0.0
        self.checkpoint: Checkpoint | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if self._waiting_best:
                with suppress(TlflowError):
                    self._write(self._waiting_best)
            if self._run and isinstance(error, Exception):
                if isinstance(error, TlflowError) and (steps := self._run.checkpoints.steps()):
                    error.notes.append(f"the newest whole checkpoint is {self._run.checkpoints.path(steps[-1])}")
                with suppress(TlflowError):
                    self._writer.set_status("failed")
            if self._log:
                self._log.close()
            for tracker in self._trackers:
                tracker.close(self._status)
        finally:
            self._writer.close()

    def claim(self, resume: bool) -> Preprocessing | None:
        """Take the folder, and find the checkpoint to resume from. Returns the preprocessing that goes with that."""
        run, observer = self._writer.claim(resume), self._observer
        if run:
            self.checkpoint, self._damaged = run.checkpoints.newest_whole()
        if self._damaged and not self.checkpoint:
            raise TlflowError(f"every checkpoint is damaged: {', '.join(map(str, self._damaged))}")
        for path in self._damaged:
            observer.warn(f"{path} is damaged, so the checkpoint before it is taken")
        if run and self.checkpoint:
            observer.note("resume", f"from {self.checkpoint.path}, at step {self.checkpoint.progress.step:,}")
            return run.preprocessing
        if run and self._config.data.cross_validates:
            observer.note("resume", f"the folds of {run.folder}")
        elif resume:
            observer.note("resume", "there is no checkpoint yet, so training starts at step 0")
        return None

    def starting_point(self, dataset: Dataset, accept_changes: bool) -> Progress:
        if not (self.checkpoint and (run := self._writer.previous)):
            return Progress()
        progress, self._compared_after = self.checkpoint.progress, run.record["compared_after"]
        steps = Timeline(self._config, dataset.train.rows, progress).steps
        found = changes(run, self._config, dataset.fingerprints, steps)
        if fitted := [change.text for change in found if change.is_fitted]:
            message = (
                f"{run.folder} keeps the preprocessing and the weights that it began with, so these need a new run"
            )
            raise TlflowError(message, notes=fitted)
        if found and not accept_changes:
            notes = [*(change.text for change in found), "add --accept-changes to go on with these changes"]
            raise TlflowError(f"{run.folder} was trained with other settings", notes=notes)
        for change in found:
            self._observer.note("accepted", change.text)
        if progress.best and any(change.alters_validation for change in found):
            self._observer.note("resume", "earlier evaluations no longer compare, so the best starts afresh")
            self._compared_after = progress.step if progress.settled else progress.step - 1
            return replace(progress, best_step=None, best={}, stale_evaluations=0, plateau=None)
        return progress

    def reserve(self, manifest: Manifest, dataset: Dataset, steps: int) -> Path:
        """Be a run already while the folds train inside its folder, so that it is listed and can resume."""
        if previous := self._writer.previous:
            self._run = previous
            self._writer.reopen()
        else:
            self._run = self._writer.begin(manifest, dataset.preprocessing, self._facts(dataset, steps))
        return self._run.folder

    def _facts(self, dataset: Dataset, steps: int) -> dict[str, object]:
        return {"data": dataset.fingerprints, "steps": steps, "compared_after": self._compared_after}

    def begin(self, manifest: Manifest, dataset: Dataset, progress: Progress, steps: int) -> Path:
        facts = self._facts(dataset, steps)
        run = self._writer.begin(manifest, None if self.checkpoint else dataset.preprocessing, facts)
        run.checkpoints.set_aside(self._damaged)
        self._run, self._began = run, time.monotonic()
        last_logged = progress.step if progress.settled else progress.step - 1
        self._log = Log(run.log_path, last_logged)
        self._trackers = open_trackers(self._config, run.folder, last_logged, self._observer.warn)
        if damaged := self._log.damaged_lines:
            message = f"dropping the damaged lines of {run.log_path} ({damaged:,}), and keeping the rest"
            self._observer.warn(f"{message}; {self._log.damaged_copy.name} has the log as it was")
        if self._writer.is_unprotected:
            self._observer.warn(f"this file system has no locks, so nothing keeps a second writer out of {run.folder}")
        self._observer.note("run", str(run.folder))
        return run.folder

    def log(self, records: Sequence[Record]) -> None:
        assert self._log is not None
        self._log.write(records)
        for tracker, record in itertools.product(self._trackers, records):
            tracker.add(record["step"], {name: x for name, x in record.items() if name != "step" and x is not None})

    def save(self, state: State, progress: Progress) -> None:
        """A checkpoint names its best, so that is on the disk first."""
        if self._waiting_best and progress.best_step != progress.step:
            self._write(self._waiting_best)
        self._write(_Snapshot(state.changing, state.saved_once, progress))

    def should_defer(self, state: State) -> bool:
        return not self._has_time_to_save and sum(x.nbytes for x in state.changing.values()) <= _MOST_WAITING_BYTES

    def defer_best(self, state: State, progress: Progress) -> None:
        """Copy a new best, to write it later. After a kill, the resume finds the same one again."""
        copies = {name: x.copy() for name, x in state.changing.items()}
        self._waiting_best = _Snapshot(copies, state.saved_once, deepcopy(progress))

    def write_deferred(self) -> None:
        if self._waiting_best and self._has_time_to_save:
            self._write(self._waiting_best)

    @property
    def _has_time_to_save(self) -> bool:
        return self._seconds_saving < _SAVING_SECONDS + _SAVING_SHARE * (time.monotonic() - self._began)

    def _write(self, snapshot: _Snapshot) -> None:
        assert self._log is not None and self._run is not None
        self._waiting_best, began = None, time.monotonic()
        self._log.flush()
        for tracker in self._trackers:
            tracker.flush()
        self._run.checkpoints.save(*snapshot, self._config.checkpoint.keep)
        self._seconds_saving += time.monotonic() - began

    def newest(self) -> Checkpoint | None:
        assert self._run is not None
        if self._waiting_best:
            with suppress(TlflowError):
                self._write(self._waiting_best)
        return self._run.checkpoints.newest_whole()[0]

    def end(self, status: str) -> None:
        self._status = status
        self._writer.set_status(status)
