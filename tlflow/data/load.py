"""From the `data:` section, or a run folder, to splits."""

from __future__ import annotations

import dataclasses
import importlib
import json
from collections.abc import Callable
from pathlib import Path

from tlflow.base.errors import Place, TlflowError
from tlflow.data.cache import digest_of, reading
from tlflow.data.config import DataConfig, SettingError, Source
from tlflow.data.dataset import FORMAT, PREPROCESSING_FILE, Dataset, Preprocessing, Split, Task
from tlflow.data.fetch import CHECKSUM, fetch, fetch_all, suffix_of
from tlflow.data.holdout import Holdout
from tlflow.data.inheritance import Inheritance

SPLITS = ("train", "val", "test")
_FOR_ANY_KIND = (*SPLITS, "root", "checksums", "positive", "refit", "folds", "fold", "split_by", "out_of_fold")

# Each kind is imported only when data of that kind is read.
_KINDS = {
    "arrays": ("arrays", "Arrays"),
    "images": ("images", "Images"),
    "masks": ("masks", "Masks"),
    "text": ("text", "Text"),
    "chat": ("chat", "Chat"),
    "table": ("tables.table", "Table"),
    "series": ("tables.series", "Series"),
    "sentences": ("tables.sentences", "Sentences"),
}
_SUFFIXES = {
    "arrays": (".npz", ".safetensors", ".npy"),
    "table": (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".xlsx", ".ods"),
    "text": (".txt", ".md"),
}
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def load_dataset(
    config: DataConfig,
    task: Task,
    seed: int = 0,
    fitted: Preprocessing | None = None,
    inheritance: Inheritance | None = None,
    arguments: Callable[[], tuple[str, ...]] = tuple,
) -> Dataset:
    """The training and validation splits. The preprocessing is fitted on the training rows, unless it is given.

    `arguments` gives the names of the model's. Only a table asks for them.
    """
    source, holdout = _source(config, "train"), Holdout.of(config, seed)
    if fitted is None:
        settings = inheritance.settings(config) if inheritance else config
        kind = _kind(_kind_of(source, settings))
        _check_division(config, kind.kind)
        if kind.kind == "table":
            settings = dataclasses.replace(settings, arguments=arguments())
        dataset = kind.fit(source, settings, task, holdout)
        if inheritance:
            dataset = inheritance.applied(dataset, lambda inherited: inherited.divide(source, holdout))
    elif task != fitted.task and "any" not in (task, fitted.task):
        raise SettingError("loss", "needs other targets than those that this run's data was prepared with")
    else:
        dataset = fitted.configured(config).divide(source, holdout)
    warnings = (*_unused_settings(config, dataset.preprocessing), *dataset.train.warnings)
    train = dataclasses.replace(dataset.train, warnings=warnings)
    if config.validates_out_of_fold:
        return Dataset(train, train.out_of_fold(seed))
    if dataset.val is None and config.val:
        return Dataset(train, dataset.preprocessing.read(_source(config, "val")))
    return Dataset(train, dataset.val)


def load_split(config: DataConfig, name: str, seed: int, fitted: Preprocessing) -> Split:
    """One split of a run, as its training saw it. No other split's file is needed, unless it is a part of that."""
    fitted, holdout = fitted.configured(config), Holdout.of(config, seed)
    if name == "val" and config.validates_out_of_fold:
        return fitted.divide(_source(config, "train"), holdout).train.out_of_fold(seed)
    if name == "test" or holdout is None or not holdout.holds_rows:
        return fitted.read(_source(config, name))
    return fitted.divide(_source(config, "train"), holdout).splits[name].without_folds()


def load_preprocessing(folder: Path) -> Preprocessing:
    """What `Preprocessing.save` wrote into a folder."""
    path = folder / PREPROCESSING_FILE
    with reading(path, what="the run's preprocessing"):
        return parse_preprocessing(path.read_bytes(), path)


def parse_preprocessing(text: str | bytes, path: Path) -> Preprocessing:
    """The inverse of `Preprocessing.to_text`, for a text from this file."""
    with reading(path, ValueError, TypeError, LookupError, AttributeError, what="the run's preprocessing"):
        fields = json.loads(text)
        if (version := fields["format"]) > FORMAT:
            raise TlflowError(f"this has format {version}, from a newer tlflow; upgrade to read it", Place(str(path)))
        if (version > 1 or "checksum" in fields) and fields.pop("checksum", None) != digest_of(fields):
            raise TlflowError("the preprocessing is damaged or edited: its checksum does not match", Place(str(path)))
        del fields["format"]
        return _kind(fields.pop("kind")).from_fields(fields, path.parent)


def _kind(name: str) -> type[Preprocessing]:
    module, attribute = _KINDS[name]
    kind: type[Preprocessing] = getattr(importlib.import_module(f"tlflow.data.{module}"), attribute)
    return kind


def kind_by_name(path: Path) -> str | None:
    return next((kind for kind, suffixes in _SUFFIXES.items() if suffix_of(path) in suffixes), None)


def kind_of_folder(path: Path) -> str:
    from tlflow.data.image_files import mask_folders

    return "masks" if mask_folders(path) else "images"


def _kind_of(source: Source, config: DataConfig) -> str:
    if not isinstance(source, str):
        return "masks" if all(path.is_dir() for path in fetch_all(source).values()) else "arrays"
    path = fetch(source)
    if path.is_dir() and not (config.target and any(path.rglob("*.parquet"))):
        return kind_of_folder(path)
    kind = kind_by_name(path)
    if kind == "arrays":
        return kind
    if (
        suffix_of(path) in _JSON_SUFFIXES
        and (config.tokenizer or config.context)
        and not (config.target or config.time)
    ):
        return "chat"
    if config.target and config.tokenizer not in (None, "chars", "bytes"):
        return "sentences"
    if config.tokenizer:
        return "text"
    if kind == "table" or config.target:
        return "series" if config.time else "table"
    if kind is None:
        endings = ", ".join(suffix for suffixes in _SUFFIXES.values() for suffix in suffixes)
        notes = [
            f"known endings: {endings}",
            "otherwise set `data.target` for a table or `data.tokenizer` for text, or give {x: FILE, y: FILE} for IDX",
        ]
        raise TlflowError("the file's name does not tell what kind of data it holds", Place(str(path)), notes)
    return kind


def _source(config: DataConfig, split: str) -> Source:
    source: Source | None = getattr(config, split)
    if not source:
        raise SettingError(f"data.{split}", "is not set")

    def checked(location: str) -> str:
        """A copy on this machine is not held to `checksums`, since it may have been compressed again."""
        checksum = config.checksums.get(location.rpartition("/")[2])
        return f"{location}{CHECKSUM}{checksum}" if checksum and "://" in location else location

    return checked(source) if isinstance(source, str) else {name: checked(file) for name, file in source.items()}


def _check_division(config: DataConfig, kind: str) -> None:
    if config.out_of_fold and kind not in ("table", "sentences"):
        raise SettingError("data.out_of_fold", f"needs a table with one example in each row, not this data ({kind})")
    if config.split_by and kind in ("images", "masks", "text"):
        raise SettingError("data.split_by", f"names a column, and this data ({kind}) has none; list it in a table")
    if config.split_by and kind == "series" and config.split_by != config.group:
        raise SettingError("data.split_by", "keeps whole series apart, so it must name the column of `data.group`")


def _unused_settings(config: DataConfig, fitted: Preprocessing) -> list[str]:
    default = DataConfig(config.train)
    return [
        f"`data.{field.name}` has no effect on this kind of data ({fitted.kind})"
        for field in dataclasses.fields(config)
        if field.name not in (*_FOR_ANY_KIND, *fitted.used_settings())
        and getattr(config, field.name) != getattr(default, field.name)
    ]
