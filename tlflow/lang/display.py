"""Values as `print` shows them."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from tlflow import graph as g
from tlflow.base.printing import show_number
from tlflow.lang.definitions import StructValue, Variant
from tlflow.lang.values import Char, Scalar, Span, Tensor


def show(value: Any, own_text: Callable[[Any], str | None], quoted: bool = False) -> str:
    def inner(part: Any) -> str:
        return show(part, own_text, quoted=True)

    match value:
        case Char():
            return f"'{value}'" if quoted else str(value)
        case str():
            return json.dumps(value, ensure_ascii=False) if quoted else value
        case Tensor() | StructValue() | Variant() if (text := own_text(value)) is not None:
            return text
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
