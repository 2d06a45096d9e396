"""The numbers that have names, such as `f32::INFINITY`. Each is also a function, such as `F32::infinity()`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tlflow.lang.definitions import Constant
from tlflow.lang.types import FLOATS, INTEGER_RANGES, NUMBERS, Type
from tlflow.lang.values import SCALAR_CLASSES


class NamedNumber(NamedTuple):
    name: str
    function: str
    doc: str


NAMED_NUMBERS = [
    NamedNumber("MAX", "max_value", "The largest finite number of any type, as in `i64::MAX` or `I64::max_value()`."),
    NamedNumber("MIN", "min_value", "The lowest finite number of any type."),
    NamedNumber("INFINITY", "infinity", "Of `f32` and `f64`, as are the rest."),
    NamedNumber("NEG_INFINITY", "neg_infinity", "Minus infinity."),
    NamedNumber("NAN", "nan", "Not a number."),
    NamedNumber("EPSILON", "epsilon", "The gap between 1 and the next larger number."),
]


def constants_of(owner: str) -> dict[str, Constant]:
    """By both of their names. The owner is a type of numbers, which may be written in capitals."""
    kind = owner.lower()
    if kind not in NUMBERS:
        return {}
    values: list[Any]
    if kind in FLOATS:
        limits = np.finfo(SCALAR_CLASSES[kind])
        values = [limits.max, limits.min, math.inf, -math.inf, math.nan, limits.eps]
    else:
        values = [INTEGER_RANGES[kind][-1], INTEGER_RANGES[kind][0]]
    return {
        name: Constant(SCALAR_CLASSES[kind](value), Type(kind))
        for number, value in zip(NAMED_NUMBERS, values)
        for name in (number.name, number.function)
    }
