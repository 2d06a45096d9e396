"""The builtins. Each module declares its own in the one table."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from tlflow.lang.builtins.table import BUILTINS, Builtin
from tlflow.lang.types import FLOATS, INTEGERS, Type, TypeParameter

# In the order of the reference page.
_MODULES = ("tensors", "handles", "parameters", "numbers", "text", "containers", "system", "files")


@functools.cache
def builtin_table() -> dict[str, list[Builtin]]:
    for name in _MODULES:
        importlib.import_module(f"{__name__}.{name}")
    return BUILTINS


def receiver_families(receiver: Type) -> list[str]:
    """The names before the dot under which this type's builtin methods are declared."""
    if receiver.name == "Number" or isinstance(receiver.definition, TypeParameter):
        return ["Float", "Int", "Any"]
    if receiver.name in FLOATS or receiver.name in INTEGERS:
        return ["Float" if receiver.name in FLOATS else "Int", "Any"]
    return ["Vec" if receiver.name == "Array" else receiver.name, "Any"]


@functools.cache
def builtin_methods(key: Any, name: str) -> list[Builtin]:
    """The overloads of a method, for the type with this key."""
    families = receiver_families(Type(key) if isinstance(key, str) else key.type)
    return next(filter(None, (builtin_table().get(f"{family}.{name}") for family in families)), [])
