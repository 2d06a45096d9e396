"""A sweep's folder: the trials' runs, and `sweep.json`, which is all that a resume needs beside them."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Self

from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import explained, write_atomically
from tlflow.base.locks import lock
from tlflow.config import Config
from tlflow.runs.comparison import RunSummary, badness
from tlflow.runs.folder import FORMAT, LOCK, SWEEP, RunFolder, new_folder, numbered, relative
from tlflow.sweeps.space import Point, as_settings


@dataclass
class Trial:
    name: str  # of its folder
    point: Point
    status: str = "running"  # as that of a run
    steps: int = 0
    best_step: int | None = None
    figures: dict[str, float | None] = field(default_factory=dict)  # of its best evaluation
    spread: dict[str, float] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)  # its best figure so far, at stages of its training
    error: str | None = None

    @property
    def is_complete(self) -> bool:
        return self.status in ("finished", "stopped early")

    @property
    def is_over(self) -> bool:
        return self.is_complete or self.status in ("pruned", "failed")


class SweepFolder:
    """Holds the folder's lock until it is closed."""

    def __init__(self, config: Config, arguments: list[str], resume: bool) -> None:
        name = f"{config.name}-sweep"
        earlier = [path for _, path in sorted(numbered(name).items()) if resume and (path / SWEEP).is_file()]
        self.monitor, self._arguments = config.checkpoint.monitor, arguments
        self.trials: list[Trial] = []
        with explained("cannot write the sweep's folder"):
            self.path = relative(Path(config.output)) if config.output else earlier[-1] if earlier else new_folder(name)
            if RunFolder(self.path).exists:
                raise TlflowError(f"{self.path} holds a run, and a sweep needs a folder", config.place("output"))
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock: IO[bytes] = (self.path / LOCK).open("ab")
        try:
            self._claim(resume)
        except BaseException:
            self._lock.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def _claim(self, resume: bool) -> None:
        if lock(self._lock) == "busy":
            raise TlflowError(f"another process is sweeping in {self.path}; for more trials at once, use --jobs")
        if not (path := self.path / SWEEP).exists():
            return self.save()
        if not resume:
            notes = ["go on with it by adding --resume, or choose another `output`"]
            raise TlflowError(f"{self.path} already holds a sweep", notes=notes)
        try:
            record = json.loads(path.read_bytes())
            if record["format"] > FORMAT:
                raise TlflowError("this sweep has a newer format; upgrade tlflow to read it", Place(str(path)))
            self.trials, earlier = [Trial(**trial) for trial in record["trials"]], " ".join(record["arguments"])
        except (ValueError, TypeError, KeyError):
            raise TlflowError("this is not a whole record of a sweep", Place(str(path))) from None
        if sorted(record["arguments"]) != sorted(self._arguments):
            notes = [f"it has {earlier}", "give those again, or leave out --resume to start another sweep"]
            raise TlflowError(f"{self.path} sweeps other settings", notes=notes)

    def add(self, point: Point) -> Trial:
        self.trials.append(Trial(f"trial-{len(self.trials) + 1:03}", point))
        return self.trials[-1]

    def run(self, trial: Trial) -> RunFolder:
        return RunFolder(self.path / trial.name)

    @property
    def ranked(self) -> list[Trial]:
        """Those that were trained to their end come first."""
        return sorted(
            self.trials, key=lambda x: (not x.is_complete, badness(self.monitor, x.figures.get(self.monitor)))
        )

    @property
    def best(self) -> Trial | None:
        return next((trial for trial in self.ranked if trial.is_complete), None)

    def summary(self, trial: Trial) -> RunSummary:
        facts = trial.status, trial.steps, trial.best_step, trial.figures
        return RunSummary(str(self.run(trial).folder), *facts, as_settings(trial.point), trial.spread)

    def save(self) -> None:
        best, trials = self.best and self.best.name, [*map(asdict, self.trials)]
        record = {"format": FORMAT, "arguments": self._arguments, "best": best, "trials": trials}
        write_atomically(self.path / SWEEP, [json.dumps(record).encode()])
