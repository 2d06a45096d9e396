"""A data file in place of a config. It picks a template, and the settings that follow from what it holds."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tlflow.base.errors import TlflowError
from tlflow.config.load import as_override, as_plain, dump_config, flatten, load_config_file, parse_config
from tlflow.config.schema import Config
from tlflow.config.templates import templates, with_modules, write_new_files
from tlflow.data.load import kind_by_name, kind_of_folder

_TEMPLATES = {"table": "table", "text": "gpt", "images": "images", "masks": "unet"}
_NAME_OF_VALUES = "run"  # of a config that has no file
_EVALUATIONS = 40
_LEAST_STEPS = 600  # a small, wide table is first learnt by heart, and takes this long to close its gates
_USUAL_ROWS = 3750  # the table size at which the decay is 0.1


def load_config(path: Path, overrides: Iterable[str] = ()) -> Config:
    """Read a config, and apply `KEY=VALUE` overrides in order. A run folder or a data file stands for a config."""
    overrides = list(overrides)
    kind = _kind_of_data(path, overrides)
    if kind is None:
        return load_config_file(path, overrides)
    is_for_encoder = kind == "table" and _sets("model.pretrained", overrides)
    template = templates()["text" if is_for_encoder else _TEMPLATES[kind]]
    fitted: dict[str, Any] = {"data.train": str(path.absolute())}
    if is_for_encoder:
        fitted["data.target"] = None
    elif kind == "table":
        fitted |= {"data.target": None, "data.columns": None, "train.steps": None}
        settings = _table_settings(load_config_file(template, [*_as_overrides(fitted), *overrides]))
        overrides = [*_as_overrides(settings), *overrides]
    name = path.absolute().name.removesuffix(".gz")
    return replace(load_config_file(template, [*_as_overrides(fitted), *overrides]), name=Path(name).stem)


def config_from_values(values: Mapping[str, Any], overrides: Sequence[str]) -> Config:
    """Paths start from the working folder. Without a model, the values are overrides of what their data stands for."""
    flat = flatten(values)
    stated = [*_as_overrides({key: value for key, value in values.items() if key != "extends"}), *overrides]
    if isinstance(base := flat.get("extends"), str):
        return replace(load_config(Path(base), stated), name=_NAME_OF_VALUES)
    if isinstance(data := flat.get("data.train"), str) and not flat.keys() & {"model.source", "model.pretrained"}:
        return replace(load_config(Path(data), stated), name=_NAME_OF_VALUES)
    return parse_config(dump_config(values), Path(_NAME_OF_VALUES), overrides)


def write_starter(data: Path, overrides: Sequence[str], folder: Path) -> list[Path]:
    """The config that a data file stands for, and a copy of its model. Returns the files, the config first."""
    config = load_config(data, overrides)
    plain = _stated(as_plain(config), "", config)
    sources = [*with_modules(Path(config.model.source))] if config.model.source else []
    if sources:
        plain["model"]["source"] = sources[0].name
    plain["data"]["train"] = os.path.relpath(data, folder)
    contents = {folder / f"{config.name}.yaml": dump_config(plain).encode()}
    return write_new_files(contents | {folder / path.name: path.read_bytes() for path in sources}, folder)


def _kind_of_data(path: Path, overrides: Sequence[str]) -> str | None:
    if os.path.isdir(path):
        is_run = any(os.path.exists(path / name) for name in ("config.yaml", "run.json"))
        return kind_of_folder(path) if not is_run and _has_images(path) else None
    kind = kind_by_name(path)
    if kind == "arrays":
        raise TlflowError(f"{path} holds arrays, which need a config; `tlflow init --list` has some to start from")
    may_be_config = path.suffix in (".yaml", ".yml", ".json", ".tl", "")
    return "table" if _sets("data.target", overrides) and not may_be_config else kind


def _sets(key: str, overrides: Sequence[str]) -> bool:
    return any(override.startswith(f"{key}=") for override in overrides)


def _has_images(folder: Path) -> bool:
    from tlflow.data.image_files import SUFFIXES

    return any(path.suffix.lower() in SUFFIXES for path in folder.glob("*/*"))


def _table_settings(config: Config) -> dict[str, Any]:
    """More rows want more steps and less regularising. How noisy they are, the model finds out as it trains."""
    from tlflow.data.tables.survey import survey

    with config.blame("data.train"):
        rows, classes, columns = survey(config.data)
    steps = config.train.steps or int(round(min(max(45 * math.sqrt(rows), _LEAST_STEPS), 5000 + rows / 50), -2))
    period = max(1, steps // _EVALUATIONS)
    return {
        "data.columns": columns,
        "metrics": ["accuracy", "auc"] if classes == 2 else ["accuracy"] if classes else ["rmse", "mae", "r2"],
        "model.args.classifies": classes > 0,
        "model.args.penalty": _rounded(0.06 / math.sqrt(rows)),
        "model.args.ridge": _rounded(2 / rows),
        "optimizer.weight_decay": _rounded(0.1 * min(3, (_USUAL_ROWS / rows) ** 0.75)),
        "schedule.warmup_steps": steps // 5,
        "train.steps": steps,
        "train.batch_size": min(rows // 4, 128 if rows < 20_000 else 256 if rows < 200_000 else 512),
        "train.eval_every": period,
        "train.log_every": period,
        "train.patience": max(8, _LEAST_STEPS // period),
    }


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _as_overrides(settings: dict[str, Any]) -> list[str]:
    return [as_override(key, value) for key, value in settings.items()]


def _stated(plain: Any, key: str, config: Config) -> Any:
    """Without the keys that only hold their defaults."""
    if isinstance(plain, list):
        return [_stated(entry, f"{key}{index}.", config) for index, entry in enumerate(plain)]
    if not isinstance(plain, dict) or key in ("model.args.", "data.columns.", "data.inputs."):
        return plain
    kept = [name for name in plain if key + name in config.places or name == "name"]
    return {name: _stated(plain[name], f"{key}{name}.", config) for name in kept}
