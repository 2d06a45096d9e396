"""What differs between a run and the config that is about to resume it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tlflow.config import Config, as_plain, flatten
from tlflow.data.config import FITTED_SETTINGS
from tlflow.data.fetch import CHECKSUM
from tlflow.runs.folder import RunFolder, copied_files

# These decide neither the weights nor which checkpoint is the best. The length is judged by its steps.
_FREE = (
    "output",
    "threads",
    "device",
    "tensorboard",
    "mlflow",
    "metrics",
    "checkpoint.every",
    "checkpoint.keep",
    "train.log_every",
    "train.watch",
    "train.epochs",
    "train.steps",
    "data.test",
    "data.root",
    "data.checksums",
    "model.source",
)
_FILES = ("data.train", "data.val", "data.tokenizer", "model.init_from")


class Change(NamedTuple):
    key: str
    text: str

    @property
    def is_fitted(self) -> bool:
        """The stored preprocessing has settled this, or the checkpoints rest on it."""
        return _is_under(self.key, (*FITTED_SETTINGS, "model.pretrained", "model.init_rename"))

    @property
    def alters_validation(self) -> bool:
        """The seed is among these because it draws the split."""
        return _is_under(self.key, ("data", "loss", "phases", "threshold", "train.seed", "checkpoint.monitor"))


def changes(run: RunFolder, config: Config, fingerprints: Mapping[str, str], steps: int) -> list[Change]:
    """Each change that would make the resumed run differ from an unbroken one. Moving files is none."""
    found = [*_settings(run.trained_config, config), *_sources(run, config)]
    for split, fingerprint in fingerprints.items():
        if run.record["data"].get(split, fingerprint) != fingerprint:
            found.append(Change(f"data.{split}", f"data.{split}: its content has changed"))
    if steps < run.record["steps"]:
        found.append(Change("train.steps", f"the run is shorter: {run.record['steps']:,} steps -> {steps:,}"))
    return found


def _settings(before: Config, after: Config) -> Iterator[Change]:
    old, new = (flatten(as_plain(config)) for config in (before, after))
    for key in old | new:
        if not _is_under(key, _FREE) and _comparable(key, old.get(key)) != _comparable(key, new.get(key)):
            yield Change(key, f"{key}: {_shown(old.get(key))} -> {_shown(new.get(key))}")


def _is_under(key: str, parents: tuple[str, ...]) -> bool:
    return any(key == parent or key.startswith(f"{parent}.") for parent in parents)


def _comparable(key: str, value: Any) -> Any:
    """Data files are compared by their fingerprints, a checkpoint by its checksum, and other files by their names."""
    if key == "model.pretrained" and value:
        return value.partition(CHECKSUM)[2]
    if isinstance(value, list):  # of groups or phases, which may name a source
        return [{k: _comparable(k, v) for k, v in flatten(x).items()} if isinstance(x, dict) else x for x in value]
    if key.rpartition(".")[2] == "source" and not key.startswith("model."):
        return value is not None
    if not isinstance(value, str) or not _is_under(key, _FILES):
        return value
    return "a file" if _is_under(key, ("data.train", "data.val")) else Path(value).name


def _shown(value: Any) -> str:
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


def _sources(run: RunFolder, config: Config) -> Iterator[Change]:
    for current, copy in copied_files(run.folder, config, run.manifest):
        key = f"{copy.parent.name if copy.parent.name in run.manifest.optimizer_sources else 'model'}.source"
        if not (current.is_file() and copy.is_file() and current.read_bytes() == copy.read_bytes()):
            yield Change(key, f"{key}: {current} differs from {copy}")
        elif run.is_edited(copy):
            yield Change(key, f"{key}: {copy} has been edited")
