"""A checkpoint's JSON files, read with a type for each value."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from tlflow.base.errors import Place, TlflowError
from tlflow.data.cache import reading

T = TypeVar("T", bool, int, float, str)

_NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def read_json(path: Path) -> Any:
    with reading(path, ValueError, RecursionError):
        return json.loads(path.read_bytes())


class Settings:
    """A JSON object. A key that is null counts as absent, and a key without a default is required."""

    def __init__(self, values: Any, path: Path, prefix: str = "") -> None:
        self.path, self._prefix = path, prefix
        if not isinstance(values, dict):
            what = f"`{prefix.rstrip('.')}`" if prefix else "this file"
            raise TlflowError(f"{what} must hold a JSON object", Place(str(path)))
        self.values: Mapping[str, Any] = {key: value for key, value in values.items() if value is not None}
        self.nulls = values.keys() - self.values.keys()

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        if key not in self and default is None:
            raise self.error(key, "is missing")
        return self._typed(key, self.values.get(key, default), kind)

    def size(self, key: str, default: int | None = None) -> int:
        if (value := self.get(key, int, default)) < 1:
            raise self.error(key, f"must be at least 1, not {value}")
        return value

    def divisor(self, key: str, of: str) -> int:
        """A size that divides the size at another key, as the heads do the width."""
        if self.size(of) % (value := self.size(key)):
            raise self.error(key, f"must divide `{of}`, which is {self.size(of)}")
        return value

    def several(self, key: str, kind: type[T]) -> list[T]:
        """A list, which may be absent, or be written as its only element."""
        found = self.values.get(key, [])
        return [self._typed(key, value, kind) for value in (found if isinstance(found, list) else [found])]

    def section(self, key: str) -> Settings:
        return Settings(self.values.get(key, {}), self.path, f"{self._prefix}{key}.")

    def require(self, key: str, *implemented: Any) -> None:
        """Refuse a setting that changes the mathematics, unless it is absent or has one of these values."""
        if key in self and self.values[key] not in implemented:
            raise self.unsupported(key, self.values[key], *implemented)

    def unsupported(self, key: str, value: Any, *implemented: Any) -> TlflowError:
        others = f"; it has {', '.join(map(_shown, implemented))}" if implemented else ""
        return self.error(key, f"is {_shown(value)}, which tlflow does not implement{others}")

    def error(self, key: str, message: str) -> TlflowError:
        return TlflowError(f"`{self._prefix}{key}` {message}", Place(str(self.path)))

    def _typed(self, key: str, value: Any, kind: type[T]) -> T:
        if kind is float and type(value) is int and abs(value) < 1e300:
            value = float(value)
        if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
            raise self.error(key, f"must be {_NOUNS[kind]}, not {_shown(value)}")
        return value


def _shown(value: Any) -> str:
    return json.dumps(value)[:80]
