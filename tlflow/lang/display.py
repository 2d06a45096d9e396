"""Values as `print` shows them."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from tlflow import graph as g
from tlflow.lang.definitions import StructValue, Variant
from tlflow.lang.values import Char, Scalar, Span, Tensor

_MOST_ELEMENTS = 1000
_KEPT_AT_EACH_END = 3


def show_number(number: Any, point: bool = False) -> str:
    if isinstance(number, bool | np.bool_):
        return "true" if number else "false"
    if isinstance(number, np.complexfloating):
        imaginary = show_number(number.imag, point)
        return f"{show_number(number.real, point)}{'' if imaginary[0] == '-' else '+'}{imaginary}i"
    if isinstance(number, float | np.floating):
        return "NaN" if number != number else np.format_float_positional(number, trim="0" if point else "-")
    return str(number)


def show_array(array: g.Array) -> str:
    def nested(part: Any) -> str:
        if part.ndim == 0:
            return show_number(part[()], point=True)
        if array.size > _MOST_ELEMENTS and len(part) > 2 * _KEPT_AT_EACH_END:
            shown = [*map(nested, part[:_KEPT_AT_EACH_END]), "...", *map(nested, part[-_KEPT_AT_EACH_END:])]
            return f"[{', '.join(shown)}]"
        return f"[{', '.join(map(nested, part))}]"

    return nested(array) if array.size else "[]"


def show(value: Any, show_tensor: Callable[[Tensor], str], quoted: bool = False) -> str:
    def inner(part: Any) -> str:
        return show(part, show_tensor, quoted=True)

    match value:
        case Char():
            return f"'{value}'" if quoted else str(value)
        case str():
            return json.dumps(value, ensure_ascii=False) if quoted else value
        case Tensor():
            return show_tensor(value)
        case StructValue() | Variant():
            record, title = value.record, value.record.title
            if not record.fields or "0" in record.fields:
                return f"{title}({', '.join(map(inner, value))})" if value else title
            return f"{title} {{ {', '.join(f'{name}: {inner(part)}' for name, part in zip(record.fields, value))} }}"
        case range() | Span():
            return f"{value.start}..{value.stop}"
        case list():
            return f"[{', '.join(map(inner, value))}]"
        case tuple() | None:
            return f"({', '.join(map(inner, value or ()))})"
        case dict():
            return f"{{{', '.join(f'{inner(key)}: {inner(part)}' for key, part in value.items())}}}"
        case Scalar():
            return f"<{value.node.dtype}>"
        case g.Condition():
            return "<bool>"
    return "<function>" if callable(value) else show_number(value)
