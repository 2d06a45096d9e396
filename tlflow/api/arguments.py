"""Checks of what a caller passes, where a wrong type would otherwise fail deep inside."""

from __future__ import annotations

import os

from tlflow.base.errors import ArgumentError
from tlflow.base.observer import Observer


def path_of(name: str, given: object) -> str:
    if not isinstance(given, str | os.PathLike):
        raise ArgumentError(f"`{name}` is a path, not {type(given).__name__}")
    return os.fsdecode(given)


def checked_observer(observer: Observer | None) -> Observer | None:
    is_usable = all(hasattr(observer, name) for name in ("note", "warn")) and not isinstance(observer, type)
    if observer is not None and not is_usable:
        raise ArgumentError(f"`observer` is an instance of `tlflow.Observer`, not {observer!r}")
    return observer
