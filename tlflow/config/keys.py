"""How a section of the config declares a key.

Beside `doc` and the bounds (`min`, `max`, `above`, `below`), a key may have `only`, the names of its section's `name`
that it applies to, and `excludes`, a sibling that cannot be set together with it.
"""

from dataclasses import field
from typing import Any

MOST_STEPS = 10**12

Argument = bool | int | float | str
"""An argument of `new`. TL declares its type, not the schema, so its spelling decides."""


def about(doc: str, **rules: Any) -> dict[str, Any]:
    return {"doc": doc, **rules}


def key(default: Any, doc: str, **rules: Any) -> Any:
    return field(default=default, metadata=about(doc, **rules))
