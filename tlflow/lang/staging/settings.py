"""A config's arguments of `new`, as TL values. A node among them is a tensor, or a number that the step reads."""

from __future__ import annotations

from typing import Any

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.lang import scalars
from tlflow.lang.definitions import NONE, OPTION, Enum, Some
from tlflow.lang.staging.stager import Stager
from tlflow.lang.types import FLOATS, INTEGER_RANGES, Type
from tlflow.lang.values import SCALAR_CLASSES, Scalar, Tensor


def from_setting(stager: Stager, value: Any, kind: Type, title: str) -> Any:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    is_list = isinstance(value, list | tuple)
    if kind.definition is OPTION:
        return NONE if value is None else Some((from_setting(stager, value, kind.arguments[0], title),))
    if isinstance(value, g.Node) and kind.name in ("Tensor", *FLOATS):
        return Tensor(value) if kind.name == "Tensor" else Scalar(g.cast(value, g.DType[kind.name]))
    if is_number and kind.name in FLOATS and abs(value) < 1e300:
        return SCALAR_CLASSES[kind.name](value)
    if is_number and kind.name in INTEGER_RANGES and value % 1 == 0 and int(value) in INTEGER_RANGES[kind.name]:
        return scalars.integer(int(value), kind.name)
    if (kind.name, type(value)) in (("bool", bool), ("String", str)):
        return value
    if is_list and kind.name in ("Vec", "Array"):
        return [from_setting(stager, part, kind.arguments[0], f"each of {title}") for part in value]
    if is_list and kind.name == "()" and len(value) == len(kind.arguments):
        return tuple(from_setting(stager, *pair, f"a part of {title}") for pair in zip(value, kind.arguments))
    if is_list and kind.name == "Tensor":
        return stager.brackets(_as_lists(value), kind.arguments[0].name if kind.arguments else None)
    notes = []
    if isinstance(kind.definition, Enum):
        plain = {name: record for name, record in kind.definition.variants.items() if not record.fields}
        if isinstance(value, str) and value in plain:
            return plain[value].values()
        notes.append(f"it may be {', '.join(plain)}")
    raise TlflowError(f"{title} must be of type {kind}, but is {value!r}", notes=notes)


def _as_lists(value: Any) -> Any:
    return [*map(_as_lists, value)] if isinstance(value, list | tuple) else value
