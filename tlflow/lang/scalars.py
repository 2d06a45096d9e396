"""Arithmetic and conversions on scalars that are known, with Rust's meanings. Integer arithmetic and `as` wrap."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tlflow.base.dtypes import DType
from tlflow.base.errors import TlflowError
from tlflow.lang.definitions import StructValue
from tlflow.lang.types import FLOATS, INTEGER_RANGES, promote
from tlflow.lang.values import NUMBER_NAMES, SCALAR_CLASSES, Char, Tensor, type_name

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Multiplying by one of these converts a number several times faster than calling its class does.
ONES: dict[str, Any] = {"f32": np.float32(1), "f64": np.float64(1)}


def wrap(number: int) -> int:
    return ((number + 0x8000000000000000) & 0xFFFFFFFFFFFFFFFF) - 0x8000000000000000


def quotient(a: int, b: int) -> int:
    if b == 0:
        raise TlflowError("division by zero")
    return wrap(a // b if (a < 0) == (b < 0) else -(-a // b))


def remainder(a: int, b: int) -> int:
    if b == 0:
        raise TlflowError("division by zero")
    return a % abs(b) if a >= 0 else -(-a % abs(b))


def truncate(number: Any, name: str = "i64") -> int:
    """A float as an integer: toward zero, saturating, and 0 for NaN."""
    span, number = INTEGER_RANGES[name], float(number)
    return 0 if number != number else int(max(span.start, min(number, span.stop - 1)))


def integer(number: int, name: str) -> Any:
    span = INTEGER_RANGES[name]
    return SCALAR_CLASSES[name]((number - span.start) % (span.stop - span.start) + span.start)


def cast(value: Any, name: str) -> Any:
    """`value as name`."""
    if name == "i64" and isinstance(value, np.floating) and -9e18 < value < 9e18:
        return int(value)
    if isinstance(value, Char):
        value = ord(value)
    if type(value) not in NUMBER_NAMES:
        raise TlflowError(f"`as` cannot turn {type_name(value)} into {name}")
    if name in FLOATS or name == "bool":
        return SCALAR_CLASSES[name](value)
    if name == "Char":
        if not 0 <= (code := truncate(value)) < 0x110000 or 0xD800 <= code < 0xE000:
            raise TlflowError(f"{code} is not the code of a character")
        return Char(chr(code))
    return integer(truncate(value, name) if NUMBER_NAMES[type(value)] in FLOATS else int(value), name)


def convert(value: Any, name: str) -> Any:
    """A value where a number of some type is expected. An integer must fit, and a float for one be whole."""
    if type(value) is SCALAR_CLASSES[name]:
        return value
    found = NUMBER_NAMES.get(type(value))
    if found is None:
        raise TlflowError(f"expected {name}, found {type_name(value)}")
    if found in FLOATS and name not in FLOATS and not float(value).is_integer():
        raise TlflowError(f"expected {name}, found the {found} {value!s}", notes=[f"`as {name}` truncates toward zero"])
    if name in INTEGER_RANGES and int(value) not in INTEGER_RANGES[name]:
        raise TlflowError(DType[name].misfit(value))
    return cast(value, name)


_FLOAT_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": np.fmod,
}
_BIT_OPERATIONS = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_INTEGER_OPERATIONS = _FLOAT_OPERATIONS | _BIT_OPERATIONS | {"/": quotient, "%": remainder}


def operate(symbol: str, a: Any, b: Any) -> Any:
    """A binary operator on values that are not tensors."""
    if type(a) is np.float32 is type(b) and symbol in _FLOAT_OPERATIONS:
        return _FLOAT_OPERATIONS[symbol](a, b)
    if type(a) is int is type(b) and symbol in _INTEGER_OPERATIONS:
        return wrap(_INTEGER_OPERATIONS[symbol](a, b))
    if type(a) is type(b) and symbol in COMPARISONS and type(a) in NUMBER_NAMES:
        return bool(COMPARISONS[symbol](a, b))
    left, right = NUMBER_NAMES.get(type(a)), NUMBER_NAMES.get(type(b))
    if left is None or right is None:
        return _operate_on_others(symbol, a, b)
    if left == right == "bool" and symbol in _BIT_OPERATIONS:
        return _BIT_OPERATIONS[symbol](a, b)
    name = left if left == right != "bool" else promote(left.replace("bool", "i64"), right.replace("bool", "i64"))
    if name in FLOATS:
        a, b = SCALAR_CLASSES[name](a), SCALAR_CLASSES[name](b)
    else:
        a, b = int(a), int(b)
    if symbol in COMPARISONS:
        return bool(COMPARISONS[symbol](a, b))
    if name in FLOATS:
        return _FLOAT_OPERATIONS[symbol](a, b) if symbol in _FLOAT_OPERATIONS else _refuse(symbol, a, b)
    if symbol in _INTEGER_OPERATIONS:
        result = _INTEGER_OPERATIONS[symbol](a, b)
        return wrap(result) if name == "i64" else integer(result, name)
    bits = {"u8": 8, "u32": 32, "i32": 32}.get(left, 64)
    if not 0 <= b < bits:
        raise TlflowError(f"cannot shift a value of {bits} bits by {b}")
    return integer(a << b if symbol == "<<" else a >> b, left.replace("bool", "i64"))


def _operate_on_others(symbol: str, a: Any, b: Any) -> Any:
    if isinstance(a, str) and isinstance(b, str) and (symbol == "+" or symbol in COMPARISONS):
        return a + b if symbol == "+" else COMPARISONS[symbol](a, b)
    return equal(a, b) == (symbol == "==") if symbol in ("==", "!=") else _refuse(symbol, a, b)


def _refuse(symbol: str, a: Any, b: Any) -> Any:
    raise TlflowError(f"`{symbol}` does not apply to {type_name(a)} and {type_name(b)}")


def equal(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        raise TlflowError("values that hold tensors cannot be compared as a whole")
    if isinstance(a, list | tuple | StructValue) and isinstance(b, list | tuple | StructValue):
        return type(a) is type(b) and len(a) == len(b) and all(map(equal, a, b))
    return bool(a == b)


def operate_on_one(symbol: str, value: Any) -> Any:
    name = NUMBER_NAMES.get(type(value))
    if name == "bool" and symbol == "!":
        return not value
    if name in FLOATS and symbol == "-":
        return -value
    if name not in INTEGER_RANGES:
        raise TlflowError(f"`{symbol}` does not apply to {type_name(value)}")
    return integer(-int(value) if symbol == "-" else ~int(value), name)
