"""Gives untyped YAML items the types that the schema's dataclasses declare."""

from __future__ import annotations

import math
import operator
import os
import re
from collections.abc import Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tlflow.base.errors import Place, TlflowError, did_you_mean
from tlflow.config.document import Item
from tlflow.config.keys import Argument
from tlflow.config.places import Places
from tlflow.config.schema import Config
from tlflow.data.config import Location, SettingError

BOUNDS = {
    "min": (operator.ge, "at least"),
    "max": (operator.le, "at most"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
}

_TRUE_OR_FALSE = {"true": True, "false": False}
_BOOLEANS = _TRUE_OR_FALSE | {"yes": True, "no": False, "on": True, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9](_?[0-9]){0,30}")
_NUMBER = re.compile(r"[-+]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_PERCENTAGE = re.compile(r"([0-9]{1,9}\.?[0-9]{0,9}|\.[0-9]{1,9}) ?%")
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")
_NOUNS: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Location: "a path",
}
# What other trainers call a key.
_OTHER_NAMES = {
    "learning_rate": "lr",
    "num_epochs": "epochs",
    "n_epochs": "epochs",
    "max_epochs": "epochs",
    "max_steps": "steps",
    "validation": "val",
    "validation_split": "val",
    "valid": "val",
    "label": "target",
    "random_state": "seed",
    "early_stopping": "patience",
    "scheduler": "schedule",
    "optimiser": "optimizer",
    "criterion": "loss",
    "pos_label": "positive",
}
_UNMISTAKABLE = {*_OTHER_NAMES.values(), "batch_size"}  # keys that only one section has
_LARGEST_F32, _LARGEST_I64 = 3.4e38, 2**63 - 1
_MISFIT: Any = object()


@cache
def keys_of(section: type) -> dict[str, tuple[Any, Field[Any]]]:
    """The type and the field of each key of a section. A field without a `doc` is not a key."""
    hints = get_type_hints(section)
    return {key.name: (hints[key.name], key) for key in fields(section) if "doc" in key.metadata}


def members(kind: Any) -> tuple[Any, ...]:
    """The alternatives of a type, without None."""
    alternatives = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return tuple(member for member in alternatives if member is not NoneType)


def section_of(kind: Any) -> type | None:
    return next((member for member in members(kind) if isinstance(member, type) and is_dataclass(member)), None)


def default_of(key: Field[Any]) -> Any:
    return key.default if key.default_factory is MISSING else key.default_factory()


def expand_short_form(item: Item, section: type) -> Item:
    """`loss: mse` means `loss: {name: mse}`."""
    if isinstance(item.value, str) and not item.is_null and "name" in keys_of(section):
        return item._replace(value={"name": item})
    return item


def describe(kind: Any) -> str:
    """A type in words."""
    words = []
    for member in members(kind):
        arguments = get_args(member)
        if get_origin(member) is Literal:
            words += [f"`{choice}`" for choice in arguments]
        elif get_origin(member) is tuple:
            words.append("a list" if arguments[-1] is ... else f"a list of {len(arguments)}")
        else:
            words.append(_NOUNS.get(member, "a mapping"))
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} or {last}" if others else last


class Converter:
    """Converts one config, and remembers where each dotted key was set."""

    def __init__(self) -> None:
        self.places = Places()

    def section(self, item: Item, section: type, path: str, **extra: Any) -> Any:
        entries = expand_short_form(item, section).value
        assert isinstance(entries, dict)
        keys = keys_of(section)
        for name, entry in entries.items():
            if name not in keys:
                raise TlflowError(f"unknown key `{_join(path, name)}`{_suggestion(name, section)}", entry.place)
        entries = {name: entry for name, entry in entries.items() if not entry.is_null}
        values: dict[str, Any] = {}
        for name, (kind, key) in sorted(keys.items(), key=lambda pair: "under" in pair[1][1].metadata):
            if name in entries:
                root = values.get(key.metadata.get("under", ""))
                values[name] = self.value(entries[name], kind, _join(path, name), {**key.metadata, "root": root})
            elif default_of(key) is MISSING:
                raise TlflowError(f"`{_join(path, name)}` is missing", item.place, [key.metadata["doc"]])
        for name, entry in entries.items():
            rules = keys[name][1].metadata
            if rules.get("excludes") in entries:
                raise TlflowError(
                    f"set `{_join(path, name)}` or `{_join(path, rules['excludes'])}`, not both", entry.place
                )
            if "only" in rules and (chosen := values.get("name", keys["name"][1].default)) not in (
                None,
                *rules["only"],
            ):
                only = ", ".join(f"`{choice}`" for choice in rules["only"])
                raise TlflowError(f"`{_join(path, name)}` applies to {only}, not to `{chosen}`", entry.place)
        try:
            return section(**values, **extra)
        except TlflowError as error:
            key_at_fault = error.key if isinstance(error, SettingError) else path
            error.place = error.place or self.places.get(key_at_fault, item.place)
            raise

    def value(self, item: Item, kind: Any, path: str, rules: Mapping[str, Any]) -> Any:
        self.places[path] = item.place
        alternatives = members(kind)
        spelling_decides = set(alternatives) >= set(get_args(Argument))
        for member in alternatives:
            if member in (bool, int, float):
                value = _MISFIT if item.quoted and spelling_decides else _scalar(item, member, alternatives)
            else:
                value = self._other(item, member, path, rules)
            if value is not _MISFIT:
                if member in (int, float):
                    _check_bounds(value, rules, path, item.place)
                return value
        found = "a mapping" if isinstance(item.value, dict) else f"a list of {len(item.value)}"
        hint = ""
        if isinstance(item.value, str):
            choices = [
                choice for member in alternatives if get_origin(member) is Literal for choice in get_args(member)
            ]
            found, hint = f"`{item.value[:80]}`", did_you_mean(item.value[:80].lower(), choices)
        raise TlflowError(f"`{path}` must be {describe(kind)}, not {found}{hint}", item.place)

    def _other(self, item: Item, kind: Any, path: str, rules: Mapping[str, Any]) -> Any:
        value, origin, arguments = item.value, get_origin(kind), get_args(kind)
        if is_dataclass(kind) and isinstance(kind, type):
            return self.section(item, kind, path) if isinstance(expand_short_form(item, kind).value, dict) else _MISFIT
        if origin is dict and isinstance(value, dict):
            entries = {name: entry for name, entry in value.items() if not entry.is_null}
            return {name: self.value(entry, arguments[1], _join(path, name), rules) for name, entry in entries.items()}
        if origin is tuple:
            if isinstance(value, str) and arguments == (str, ...):
                value = [item]
            if not isinstance(value, list) or (arguments[-1] is not ... and len(value) != len(arguments)):
                return _MISFIT
            return tuple(self.value(entry, arguments[0], f"{path}.{i}", rules) for i, entry in enumerate(value))
        if not isinstance(value, str):
            return _MISFIT
        if kind is Location:
            return _locate(item, value, rules.get("root"))
        return value if kind is str or (origin is Literal and value in arguments) else _MISFIT


def _scalar(item: Item, kind: type, alternatives: tuple[Any, ...]) -> Any:
    text = item.value
    if not isinstance(text, str):
        return _MISFIT
    if kind is bool:
        return (_TRUE_OR_FALSE if str in alternatives else _BOOLEANS).get(text.lower(), _MISFIT)
    if kind is int and _INTEGER.fullmatch(text):
        return int(text)
    if kind is float and str not in alternatives and _PERCENTAGE.fullmatch(text):
        return float(f"{text[:-1].strip()}e-2")
    if len(text) > 64 or not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
        return _MISFIT
    if kind is float:
        return number
    return int(number) if number.is_integer() and float not in alternatives else _MISFIT


def _check_bounds(value: float, rules: Mapping[str, Any], path: str, place: Place) -> None:
    for rule, (holds, words) in BOUNDS.items():
        if rule in rules and not holds(value, rules[rule]):
            raise TlflowError(f"`{path}` must be {words} {rules[rule]:,}, not {value}", place)
        if rule in rules and value > _LARGEST_F32:
            raise TlflowError(f"`{path}` must be at most {_LARGEST_F32}, as an f32 is, not {value}", place)
    if isinstance(value, int) and value > _LARGEST_I64 and not rules.keys().isdisjoint(BOUNDS):
        raise TlflowError(f"`{path}` must be at most {_LARGEST_I64:,}, as an i64 is, not {value}", place)


def _locate(item: Item, text: str, root: str | None) -> str:
    """An absolute path or a URL. A path in an override is relative to the working folder, whatever the root."""
    if "\0" in text:
        raise TlflowError("a path cannot hold a NUL character", item.place)
    if re.search("[\ud800-\udfff]", f"{item.folder}{text}"):  # the run's YAML could not hold it
        raise TlflowError("this path, or the folder that it starts from, has a name that is not UTF-8", item.place)
    text = os.path.expanduser(text)
    if _URL.match(text):
        return text
    if root is None or item.is_override or os.path.isabs(text):
        root = str(item.folder)
    return f"{root.rstrip('/')}/{text}" if _URL.match(root) else os.path.normpath(os.path.join(root, text))


def _suggestion(name: str, section: type) -> str:
    """The same key under another name or in another section, or else a close one, or else all the keys."""
    keys, meant = keys_of(section), _OTHER_NAMES.get(name, name)
    if meant in keys:
        return f"; did you mean `{meant}`?"
    for parent, (kind, _) in (*keys.items(), *keys_of(Config).items()):
        if (child := section_of(kind)) and meant in keys_of(child) and (parent in keys or meant in _UNMISTAKABLE):
            return f"; did you mean `{parent}.{meant}`?"
    if "." in name:
        return "; in a file, nest the keys instead of joining them with dots"
    return did_you_mean(name[:80].lower(), keys) or f"; the keys here are {', '.join(keys)}"


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
