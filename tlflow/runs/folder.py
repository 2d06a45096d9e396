"""Run folders: finding one, reading one, and being its only writer. docs/runs.md describes the files."""

from __future__ import annotations

import itertools
import json
import os
import re
import time
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from pathlib import Path
from typing import IO, Any, cast

from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import explained, write_atomically
from tlflow.base.locks import lock
from tlflow.config import Config, as_plain, dump_config, load_config, parse_config
from tlflow.data import Preprocessing, load_preprocessing
from tlflow.model.manifest import Manifest
from tlflow.runs.checkpoints import Checkpoints

FORMAT = 1
RUNS = Path("runs")

RECORD = "run.json"
CONFIG = "config.yaml"
LOG = "metrics.jsonl"
SOURCES = "sources"
CHECKPOINTS = "checkpoints"
SWEEP = "sweep.json"  # in a folder of trials
FOLDS = "folds"
LOCK = ".lock"
_RECORD_TYPES = {"name": str, "status": str, "steps": int, "updated": float, "data": dict, "compared_after": int}


class RunFolder:
    """A run folder. It needs no file outside itself, except the data and the frozen part of `model.pretrained`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, str(folder)
        self.checkpoints = Checkpoints(folder / CHECKPOINTS)
        self.log_path = folder / LOG

    @classmethod
    def open(cls, folder: Path | None = None) -> RunFolder:
        """The run in this folder. By default, the one under ./runs that was trained last.

        A sweep stands for its best trial.
        """
        if folder is None:
            if not (runs := cls.all_under(RUNS)):
                raise TlflowError(f"no run under ./{RUNS}; name a run folder, or make one with `tlflow train CONFIG`")
            folder = runs[-1].folder
            folder = folder.parent if (folder.parent / SWEEP).is_file() else folder
        if os.path.isfile(folder / SWEEP):
            folder = _best_trial(folder)
        if not (run := cls(folder)).exists:
            near = [cls(RUNS / folder.stem), cls(folder.parent.parent), *cls.all_under(folder)[-3:]]
            notes = [f"did you mean {other.folder}?" for other in near if other.exists]
            raise TlflowError(f"{folder} is not a run folder: it has no {RECORD}", notes=notes)
        run.check_format()
        return run

    @classmethod
    def all_under(cls, folder: Path) -> list[RunFolder]:
        """The runs up to two levels down, in the order in which they were last trained."""
        records = [*folder.glob(f"*/{RECORD}"), *folder.glob(f"*/*/{RECORD}")]
        return sorted((cls(record.parent) for record in records), key=lambda run: run._updated)

    @property
    def exists(self) -> bool:
        return os.path.isfile(self.folder / RECORD)

    def fold(self, number: int) -> RunFolder:
        return RunFolder(self.folder / FOLDS / str(number))

    @property
    def folds(self) -> list[RunFolder]:
        """Of a cross-validation, whether or not they have been trained yet."""
        data = self.config.data
        return [self.fold(number + 1) for number in range(data.folds or 0)] if data.cross_validates else []

    def check_format(self) -> None:
        """Before anything else in the folder is read, and perhaps misread."""
        self.record  # noqa: B018

    @cached_property
    def record(self) -> dict[str, Any]:
        path = self.folder / RECORD
        with explained(f"cannot read {path}"):
            text = path.read_bytes()
        try:
            record: dict[str, Any] = json.loads(text)
            is_newer = record["format"] > FORMAT
            if not is_newer:
                record.setdefault("compared_after", -1)
                Manifest.from_json(record["model"])
                if not all(isinstance(record[key], kind) for key, kind in _RECORD_TYPES.items()):
                    raise TypeError
                written = record.setdefault("written", {"config": "", "checksums": {}})
                if not (isinstance(written["config"], str) and isinstance(written["checksums"], dict)):
                    raise TypeError
        except (ValueError, TypeError, KeyError, AttributeError):
            raise TlflowError("this is not a whole record of a tlflow run", Place(str(path))) from None
        if is_newer:
            raise TlflowError(f"this run has format {record['format']}; upgrade tlflow to read it", Place(str(path)))
        return record

    @property
    def _updated(self) -> float:
        try:
            return float(self.record["updated"])
        except TlflowError:
            return (self.folder / RECORD).stat().st_mtime

    @cached_property
    def config(self) -> Config:
        return load_config(self.folder / CONFIG)

    @property
    def trained_config(self) -> Config:
        """As training last saw it, since a person may have edited the file."""
        text = self.record["written"]["config"]
        return parse_config(text, self.folder / CONFIG) if text else self.config

    def is_edited(self, copy: Path) -> bool:
        """Whether one of the copied files differs from the one that training read."""
        found = zlib.crc32(copy.read_bytes())
        return bool(self.record["written"]["checksums"].get(copy.relative_to(self.folder).as_posix(), found) != found)

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.from_json(self.record["model"])

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return load_preprocessing(self.folder)

    @property
    def status(self) -> str:
        """`running`, `finished`, `stopped early`, `pruned`, `interrupted`, `failed` or `killed`."""
        status: str = self.record["status"]
        if status != "running":
            return status
        try:
            with (self.folder / LOCK).open("rb") as file:
                return "killed" if lock(file, shared=True) == "taken" else "running"
        except OSError:
            return "killed"


class RunWriter:
    """Holds a run folder's lock. A new run's folder is made only by `begin`, once nothing is left to refuse."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._lock: IO[bytes] | None = None
        self._record: dict[str, Any] = {}
        self._folder: Path | None = None
        self.previous: RunFolder | None = None
        self.is_unprotected = False  # its file system has no locks

    def claim(self, resume: bool) -> RunFolder | None:
        """The run to resume, if there is one."""
        config = self._config
        folder = Path(config.output) if config.output else _latest_of(config.name) if resume else None
        if folder is None:
            return None
        self._folder = folder = relative(folder)
        if (run := RunFolder(folder)).exists:
            self._lock_folder(folder)
            if not resume:
                notes = ["go on with it by adding --resume, or choose another `output`"]
                raise TlflowError(f"{folder} already holds a run", config.place("output"), notes)
            run.check_format()
            self.previous = run
        elif not os.path.exists(folder / LOCK) or run.checkpoints.steps():  # else a start that was killed at once
            for name in (CONFIG, LOG, SOURCES, CHECKPOINTS):
                if os.path.exists(folder / name):
                    message = f"{folder} is not a run, and a run there would overwrite its `{name}`"
                    raise TlflowError(message, config.place("output"))
        return self.previous

    def begin(self, manifest: Manifest, preprocessing: Preprocessing | None, facts: Mapping[str, Any]) -> RunFolder:
        """Write all that the run needs beside its checkpoints. A resumed run keeps its preprocessing."""
        with explained(f"cannot write the run folder {self._folder or RUNS}"):
            folder = self._folder = self._folder or new_folder(self._config.name)
            folder.mkdir(parents=True, exist_ok=True)
            if self._lock is None:
                self._lock_folder(folder)
                if RunFolder(folder).exists:
                    raise TlflowError(f"{folder} already holds a run", self._config.place("output"))
            for name in (SOURCES, CHECKPOINTS):
                (folder / name).mkdir(exist_ok=True)
            checksums = {}
            for original, copy in copied_files(folder, self._config, manifest):
                copy.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(copy, [content := original.read_bytes()])
                checksums[copy.relative_to(folder).as_posix()] = zlib.crc32(content)
            if preprocessing is not None:
                preprocessing.save(folder)
        plain = as_plain(self._config) | {"output": "."}
        plain["model"]["source"] = f"{SOURCES}/{Path(manifest.sources[0]).name}"
        for key, (first, *_) in manifest.optimizer_sources.items():
            section = reduce(
                lambda part, name: part[int(name) if name.isdecimal() else name], key.split("."), cast(Any, plain)
            )
            section["source"] = f"{SOURCES}/{key}/{first}"
        text = dump_config(plain)
        written = {"config": text, "checksums": checksums}
        write_atomically(folder / CONFIG, [text.encode(errors="surrogateescape")])
        model = manifest.to_json() | {"sources": [Path(source).name for source in manifest.sources]}
        name = self.previous.record["name"] if self.previous else self._config.name
        self._record = {"format": FORMAT, "name": name, **facts, "model": model, "written": written}
        self.set_status("running")
        return RunFolder(folder)

    def reopen(self) -> None:
        """Mark the run that is resumed as running, and leave all else as it is."""
        assert self.previous is not None
        self._record = self.previous.record.copy()
        self.set_status("running")

    def set_status(self, status: str) -> None:
        assert self._folder is not None
        self._record |= {"status": status, "updated": time.time()}
        write_atomically(self._folder / RECORD, [json.dumps(self._record).encode()])

    def _lock_folder(self, folder: Path) -> None:
        with explained(f"cannot write the run folder {folder}"):
            self._lock = (folder / LOCK).open("ab")
            for _ in range(5):  # `tlflow list` holds the lock for an instant
                if (outcome := lock(self._lock)) != "busy":
                    self.is_unprotected = outcome == "unsupported"
                    return
                time.sleep(0.01)
        raise TlflowError(f"another process is training in {folder}; a run has one writer at a time")

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()


def copied_files(folder: Path, config: Config, manifest: Manifest) -> list[tuple[Path, Path]]:
    """Each TL source and each file that the model reads, with the place of its copy in a run folder."""

    def with_modules(source: str | None, names: Sequence[str], copies: Path) -> list[tuple[Path, Path]]:
        first, names = Path(source or ""), [Path(name).name for name in names]
        return [*zip([first, *map(first.with_name, names[1:])], map(copies.joinpath, names))] if source else []

    pairs = with_modules(config.model.source, manifest.sources, folder / SOURCES)
    if manifest.inputs:
        from tlflow.lang import inputs

        source, copy = pairs[0]
        pairs += [(inputs.locate(name, source), inputs.copy_of(name, copy)) for name in manifest.inputs]
    for key, (rule, _) in config.rules.items():
        pairs += with_modules(rule.source, manifest.optimizer_sources.get(key, ()), folder / SOURCES / key)
    return pairs


def _best_trial(sweep: Path) -> Path:
    try:
        best = json.loads((sweep / SWEEP).read_bytes())["best"]
        if best is None:
            raise TlflowError(f"no trial of {sweep} has finished yet; name the folder of one")
        return sweep / Path(best).name
    except (ValueError, TypeError, KeyError):
        raise TlflowError("this is not a whole record of a sweep", Place(str(sweep / SWEEP))) from None


def numbered(name: str) -> dict[int, Path]:
    pattern = re.compile(re.escape(name) + r"(?:-([0-9]+))?")
    return {int(found[1] or 1): path for path in RUNS.glob("*") if (found := pattern.fullmatch(path.name))}


def new_folder(name: str) -> Path:
    RUNS.mkdir(exist_ok=True)
    for number in itertools.count(max(numbered(name), default=0) + 1):
        folder = RUNS / (name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _latest_of(name: str) -> Path | None:
    """The record tells the second run of `gpt.yaml` from the first of `gpt-2.yaml`."""
    runs = (RunFolder(folder) for _, folder in sorted(numbered(name).items(), reverse=True))
    return next((run.folder for run in runs if run.exists and run.record["name"] == name), None)


def relative(folder: Path) -> Path:
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
