"""A config from Python's values. Frames become files beside the runs, so that a run can read its data again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tlflow.base.errors import ArgumentError, TlflowError
from tlflow.config import Config, load_config
from tlflow.config.load import as_override
from tlflow.config.starters import config_from_values
from tlflow.data.load import SPLITS
from tlflow.data.rows import is_frame, rows_of
from tlflow.runs.folder import RUNS

FRAMES = ".frames"  # in the folder that holds the run

_SPLIT_KEYS = [f"data.{split}" for split in SPLITS]


def config_of(config: object, overrides: Mapping[str, object] | Iterable[str]) -> Config:
    outputs = (each.get("output") for each in (overrides, config) if isinstance(each, Mapping))
    runs = next((Path(output).absolute().parent for output in outputs if isinstance(output, str | os.PathLike)), RUNS)
    stated = _as_overrides(overrides, runs / FRAMES)
    if isinstance(config, Mapping):
        return config_from_values(_plain(config, "", runs / FRAMES), stated)
    if not isinstance(config, str | os.PathLike):
        raise ArgumentError(f"`config` is a path or a dict, not {type(config).__name__}; a frame goes in `data.train`")
    return load_config(Path(config), stated)


def _as_overrides(overrides: object, frames: Path) -> list[str]:
    if isinstance(overrides, Mapping):
        return [as_override(str(key), _plain(value, str(key), frames)) for key, value in overrides.items()]
    listed = list(overrides) if isinstance(overrides, Iterable) and not isinstance(overrides, str) else [overrides]
    if not all(isinstance(each, str) for each in listed):
        raise ArgumentError("`overrides` is a dict of values by dotted key, or a list of `KEY=VALUE` strings")
    return [*map(str, listed)]


def _plain(value: object, key: str, frames: Path) -> Any:
    if key in _SPLIT_KEYS and (is_frame(value) or isinstance(value, list)):
        from tlflow.data.tables.frame_file import stored_as_parquet

        return str(stored_as_parquet(rows_of(value), frames).absolute())
    if isinstance(value, Mapping):
        return {str(name): _plain(entry, f"{key}.{name}".lstrip("."), frames) for name, entry in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(entry, f"{key}.{index}", frames) for index, entry in enumerate(value)]
    if not isinstance(value, str | int | float | os.PathLike | None):
        raise TlflowError(f"`{key}` takes text, numbers, lists and mappings, not {type(value).__name__}")
    return os.fspath(value) if isinstance(value, os.PathLike) else value
