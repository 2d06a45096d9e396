"""Floats that have a history: a running program's `t[i]` of a tracked tensor, and what is computed from it.

Translated code uses Python's own operators on floats. So these are NumPy's scalars in every way, except that their
arithmetic tells a `Follower`. Code that never reads such an element pays nothing.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np


class Follower(Protocol):
    def operate(self, symbol: str, a: Any, b: Any) -> Any: ...


_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}


def _subclass(base: type) -> type:
    """It has no other base, as NumPy finds a scalar's element type by the first one."""
    members: dict[str, Any] = {
        "__slots__": ("plain", "history", "follower"),  # `plain` is the same number, in the base class
        "__array_priority__": 1,  # NumPy's scalars of other types defer to these operators
        "__neg__": lambda x: x.follower.operate("*", x, -1),
    }
    for name, symbol in _OPERATORS.items():
        members[f"__{name}__"] = lambda a, b, symbol=symbol: a.follower.operate(symbol, a, b)
        members[f"__r{name}__"] = lambda b, a, symbol=symbol: b.follower.operate(symbol, a, b)
    return type(f"followed_{base.__name__}", (base,), members)


_CLASSES = {base: _subclass(base) for base in (np.float32, np.float64)}
FOLLOWED_NAMES = {_CLASSES[np.float32]: "f32", _CLASSES[np.float64]: "f64"}


def followed(number: Any, history: Any, follower: Follower) -> Any:
    result = _CLASSES[type(number)](number)
    result.plain, result.history, result.follower = number, history, follower
    return result


def plain(value: Any) -> Any:
    return value.plain if type(value) in FOLLOWED_NAMES else value
