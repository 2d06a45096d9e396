"""Layers a config's bases, the file itself and the overrides into one `Config`, and writes one back."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, cast

import yaml

from tlflow.base.errors import Place, TlflowError
from tlflow.config.convert import Converter, expand_short_form, keys_of, section_of
from tlflow.config.document import MOST_DEPTH, Item, parse_document, read_document, read_override
from tlflow.config.optimization import OptimizerConfig
from tlflow.config.schema import Config

MOST_BASES = 16

_SAFE_UNQUOTED = re.compile(r"(?!(?i:true|false|null)$)[A-Za-z_/$][\w./$-]*")


def load_config_file(path: Path, overrides: Iterable[str] = ()) -> Config:
    """Read a config, and apply `KEY=VALUE` overrides in order. A run folder stands for its own config."""
    path = path / "config.yaml" if os.path.isdir(path) else path
    if not os.path.exists(path) and not path.suffix:
        meant = [each for each in (f"{path}.yaml", f"configs/{path}.yaml", f"runs/{path}") if os.path.exists(each)]
        raise TlflowError(f"there is no config {path}" + "".join(f"; did you mean `{each}`?" for each in meant[:1]))
    if path.suffix == ".tl":
        raise TlflowError(f"{path} is a model; this needs a YAML config whose `model.source` names it")
    return _converted(_read_with_bases(path, ()), path, overrides)


def parse_config(text: str, path: Path, overrides: Iterable[str] = ()) -> Config:
    """What `dump_config` gave, as if the file at `path` held it."""
    return _converted(parse_document(text, path), path, overrides)


def _converted(merged: Item, path: Path, overrides: Iterable[str]) -> Config:
    for override in overrides:
        merged = _merge(merged, _parse_override(override), Config)
    converter = Converter()
    merged = _with_phases_completed(merged)
    root = merged._replace(place=Place(str(path)))
    converter.places[""] = root.place
    config: Config = converter.section(root, Config, "", name=path.stem, places=converter.places)
    return config


def _with_phases_completed(config: Item) -> Item:
    """A phase's `optimizer` that names none is a layer over the top-level one."""
    keys = config.value if isinstance(config.value, dict) else {}

    def completed(phase: Item) -> Item:
        entries = phase.value if isinstance(phase.value, dict) else {}
        own = entries.get("optimizer")
        if own is None or not isinstance(own.value, dict) or own.value.keys() & {"name", "source"}:
            return phase
        return phase._replace(value=entries | {"optimizer": _merge(keys["optimizer"], own, OptimizerConfig)})

    if "optimizer" not in keys or "phases" not in keys or not isinstance(phases := keys["phases"].value, list):
        return config
    return config._replace(value=keys | {"phases": keys["phases"]._replace(value=[*map(completed, phases)])})


def _read_with_bases(path: Path, children: tuple[Path, ...]) -> Item:
    document = read_document(path)
    if not isinstance(document.value, dict):
        raise TlflowError("a config is a YAML mapping with keys such as `model:` and `data:`", document.place)
    extends = document.value.pop("extends", None)
    if extends is None or extends.is_null:
        return document
    if not isinstance(extends.value, str) or "\0" in extends.value:
        raise TlflowError("`extends` must be the path of one config", extends.place)
    base, children = path.parent / extends.value, (*children, path.absolute().resolve())
    if base.absolute().resolve() in children:
        raise TlflowError(f"`extends` leads in a circle back to {base}", extends.place)
    if len(children) > MOST_BASES:
        raise TlflowError(f"`extends` goes at most {MOST_BASES} files deep", extends.place)
    try:
        return _merge(_read_with_bases(base, children), document, Config)
    except TlflowError as error:
        error.place = error.place or extends.place
        raise


def _parse_override(override: str) -> Item:
    key, equals, text = override.partition("=")
    place = Place(f"override `{override[:200]}`")
    names = key.strip().split(".")
    if not equals or not all(names) or len(names) > MOST_DEPTH:
        raise TlflowError("an override is KEY=VALUE, such as `optimizer.lr=3e-4`", place)
    item = read_override(text, place)
    for name in reversed(names):
        item = item._replace(value={name: item}, quoted=False)
    return item


def _merge(below: Item, above: Item, section: type | None, depth: int = 0) -> Item:
    """Mappings merge key by key, and a numbered key reaches into a list. Anything else is replaced."""
    if section is not None:
        below, above = expand_short_form(below, section), expand_short_form(above, section)
    if not isinstance(above.value, dict) or depth > MOST_DEPTH:
        return above
    if isinstance(below.value, list) and above.is_override and all(map(str.isdecimal, above.value)):
        elements = {str(index): element for index, element in enumerate(below.value)}
        for index, item in above.value.items():
            if index not in elements:
                raise TlflowError(f"this list has {len(elements)} entries, counted from 0", item.place)
            elements[index] = _merge(elements[index], item, None, depth + 1)
        return below._replace(value=list(elements.values()))
    if not isinstance(below.value, dict):
        return above
    keys = keys_of(section) if section else {}
    entries = {
        name: item
        for name, item in below.value.items()
        if name not in keys or not _is_displaced(keys[name][1].metadata, above.value)
    }
    for name, item in above.value.items():
        inner = section_of(keys[name][0]) if name in keys else None
        entries[name] = _merge(entries[name], item, inner, depth + 1) if name in entries else item
    return below._replace(value=entries)


def _is_displaced(rules: Mapping[str, Any], above: dict[str, Item]) -> bool:
    """`steps` drops the `epochs` of a lower layer, and `name: sgd` drops its `betas`."""
    if (rival := above.get(rules.get("excludes", ""))) and not rival.is_null:
        return True
    return "only" in rules and ("source" in above or ("name" in above and above["name"].value not in rules["only"]))


def as_plain(value: Any) -> Any:
    """A config or a part of one as JSON values, without the keys that are unset or do not apply."""
    if is_dataclass(value):
        plain, section = {}, cast(type, type(value))
        for name, (_, key) in keys_of(section).items():
            entry = getattr(value, name)
            applies = "only" not in key.metadata or vars(value)["name"] in (None, *key.metadata["only"])
            if applies and entry is not None and not (entry in ((), {}) and key.default is not None):
                plain[name] = as_plain(entry)
        return plain
    if isinstance(value, dict):
        return {name: as_plain(entry) for name, entry in value.items()}
    return [as_plain(entry) for entry in value] if isinstance(value, tuple) else value


def flatten(plain: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in plain.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


class _Dumper(yaml.SafeDumper):
    """Quotes all text that `load_config` could take for something else, such as the argument "1e-3"."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _SAFE_UNQUOTED.fullmatch(text) else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def dump_config(plain: Mapping[str, Any]) -> str:
    """YAML that `load_config` reads back to the same values."""
    return yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


def as_override(key: str, plain: Any) -> str:
    """The `KEY=VALUE` that sets a key to a JSON value."""
    try:
        text = yaml.dump([plain], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=1 << 20)
    except yaml.YAMLError:
        raise TlflowError(f"`{key}` takes text, numbers, lists and mappings, not {plain!r}") from None
    return f"{key}={text.strip()[1:-1]}"
