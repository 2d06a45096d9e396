"""The methods of scalars, with Rust's meanings."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.lang import scalars
from tlflow.lang.builtins.table import BuiltinGroup
from tlflow.lang.values import NUMBER_NAMES
from tlflow.ops import arithmetic

floats = BuiltinGroup("Floats", raw=True)
integers = BuiltinGroup("Integers", raw=True)

ON_NODES: dict[str, Callable[..., g.Node]] = {}  # each method, for scalars that only the compiled code will know
IN_C: dict[str, str] = {}  # the C library's name for each method that it computes

_ONES = {type(one): one for one in scalars.ONES.values()}
_Known = Callable[..., Any] | str  # a method on known numbers, or that name


def _declare(group: BuiltinGroup, declaration: str, doc: str, known: _Known, on_nodes: Callable[..., Any]) -> None:
    name = declaration.partition("(")[0]
    if isinstance(known, str):
        IN_C[name], known = known, _from_c(known)
    group(declaration, doc)(known)
    ON_NODES[name] = on_nodes


def _in_f64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Rounded once, at the end."""
    return lambda x, *others: type(x)(function(np.float64(x), *others))


def _from_c(name: str) -> Callable[..., Any]:
    """The C library's function in f64, as native code calls it. NumPy's own are less exact, and differ between CPUs."""
    # NumPy's `hypot` is the library's, and Python's is not.
    in_python: Callable[..., Any] = np.hypot if name == "hypot" else getattr(math, name)
    in_numpy = getattr(np, name)

    def call(x: Any, *others: Any) -> Any:
        try:
            result = in_python(float(x), *map(float, others)) if others else in_python(x)
            return _ONES.get(type(x), 1) * float(result)
        except (ValueError, OverflowError):  # where C gives NaN or an infinity
            return type(x)(in_numpy(np.float64(x), *map(np.float64, others)))

    return call


def _logarithm(x: Any, base: Any) -> Any:
    return type(x)(_from_c("log")(np.float64(x)) / _from_c("log")(np.float64(base)))


def _round(x: Any) -> Any:
    whole = np.trunc(x)
    return whole + np.sign(x) if abs(x - whole) >= 0.5 else whole


def _with_sign(x: g.Operand, sign: g.Node) -> g.Node:
    magnitude = g.absolute(g.as_node(x, sign.dtype))
    return g.select((sign < 0) | (1 / sign < 0), -magnitude, magnitude)


def _cosine_of_arcsine(x: g.Node) -> g.Node:
    return g.sqrt((1 - x) * (1 + x))


def _asinh(x: g.Node) -> g.Node:
    sign = g.cast(g.select(x < 0, -1, 1), x.dtype)
    return sign * g.log1p(sign * x + x * x / (1 + g.sqrt(x * x + 1)))


def _ignoring_nan(extreme: Callable[..., g.Node]) -> Callable[..., g.Node]:
    return lambda a, b: g.choose(g.not_equal(a, a), b, g.choose(g.not_equal(b, b), a, extreme(a, b)))


def _clamp(x: Any, low: Any, high: Any) -> Any:
    if not low <= high:
        raise TlflowError(f"`clamp` needs its bounds in order, but they are {low} and {high}")
    return low if x < low else high if x > high else x


_UNARY: dict[str, tuple[str, _Known, Callable[..., g.Node]]] = {
    "abs": ("The magnitude.", abs, g.absolute),
    "acos": ("The arccosine.", "acos", lambda x: g.atan2(_cosine_of_arcsine(x), x)),
    "acosh": ("The inverse of `cosh`.", "acosh", lambda x: g.log(x + g.sqrt(x - 1) * g.sqrt(x + 1))),
    "asin": ("The arcsine.", "asin", lambda x: g.atan2(x, _cosine_of_arcsine(x))),
    "asinh": ("The inverse of `sinh`.", "asinh", _asinh),
    "atan": ("The arctangent.", "atan", lambda x: g.atan2(x, 1)),
    "atanh": ("The inverse of `tanh`.", "atanh", lambda x: 0.5 * (g.log1p(x) - g.log1p(-x))),
    "cbrt": ("The cube root.", "cbrt", lambda x: _with_sign(g.absolute(x) ** (1 / 3), x)),
    "ceil": ("Rounds up.", np.ceil, arithmetic.ceil),
    "cos": ("The cosine.", "cos", g.cos),
    "cosh": ("The hyperbolic cosine.", "cosh", lambda x: 0.5 * (g.exp(x) + g.exp(-x))),
    "exp": ("The exponential.", "exp", g.exp),
    "exp2": ("2 to this power.", "exp2", lambda x: g.power(2, x)),
    "exp_m1": ("`exp(x) - 1`, accurate near 0.", "expm1", g.expm1),
    "floor": ("Rounds down.", np.floor, g.floor),
    "fract": ("`x - x.trunc()`.", lambda x: x - np.trunc(x), lambda x: x - arithmetic.trunc(x)),
    "ln": ("The natural logarithm.", "log", g.log),
    "ln_1p": ("`ln(1 + x)`, accurate near 0.", "log1p", g.log1p),
    "log10": ("The logarithm to base 10.", "log10", lambda x: g.log(x) / math.log(10)),
    "log2": ("The logarithm to base 2.", "log2", lambda x: g.log(x) / math.log(2)),
    "recip": ("`1 / x`.", np.reciprocal, lambda x: 1 / x),
    "round": ("The nearest whole number; halves go away from zero.", _round, arithmetic.round_half_away),
    "signum": (
        "1 or -1 by the sign, even of a zero.",
        lambda x: x if x != x else np.copysign(1, x),
        lambda x: g.select(g.equal(x, x), _with_sign(1, x), x),
    ),
    "sin": ("The sine.", "sin", g.sin),
    "sinh": ("The hyperbolic sine.", "sinh", lambda x: 0.5 * (g.expm1(x) - g.expm1(-x))),
    "sqrt": ("The square root.", _from_c("sqrt"), g.sqrt),
    "tan": ("The tangent.", "tan", arithmetic.tan),
    "tanh": ("The hyperbolic tangent.", "tanh", g.tanh),
    "to_degrees": ("From radians.", _in_f64(math.degrees), lambda x: x * (180 / math.pi)),
    "to_radians": ("From degrees.", _in_f64(math.radians), lambda x: x * (math.pi / 180)),
    "trunc": ("Rounds toward zero.", np.trunc, arithmetic.trunc),
}
for name, (doc, known, on_nodes) in _UNARY.items():
    _declare(floats, f"Float.{name}() -> Self", doc, known, on_nodes)

_BINARY: dict[str, tuple[str, _Known, Callable[..., g.Node]]] = {
    "atan2(other: Self)": ("The angle of the point (`other`, `x`).", "atan2", g.atan2),
    "copysign(sign: Self)": ("The magnitude, with another number's sign.", np.copysign, _with_sign),
    "hypot(other: Self)": ("The length of the vector (`x`, `other`).", "hypot", lambda a, b: g.sqrt(a * a + b * b)),
    "log(base: Self)": (
        "The logarithm to a base.",
        _logarithm,
        lambda x, b: g.log(x) / g.log(b),
    ),
    "pow(n: Self)": ("To a power.", "pow", arithmetic.power),
    "powf(n: Self)": ("As `pow`.", "pow", arithmetic.power),
    "powi(n: i64)": ("To a whole power.", "pow", arithmetic.power),
    "min(other: Self)": ("The smaller; NaN loses.", lambda a, b: a if a < b or b != b else b, _ignoring_nan(g.minimum)),
    "max(other: Self)": ("The larger; NaN loses.", lambda a, b: a if a > b or b != b else b, _ignoring_nan(g.maximum)),
    "clamp(lo: Self, hi: Self)": ("Held between two bounds.", _clamp, arithmetic.clamp),
}
for head, (doc, known, on_nodes) in _BINARY.items():
    _declare(floats, f"Float.{head} -> Self", doc, known, on_nodes)
_declare(floats, "Float.is_nan() -> bool", "Whether it is NaN.", math.isnan, lambda x: g.not_equal(x, x))
for name, doc in (("is_inf", "Whether it is infinite, with either sign."), ("is_infinite", "As `is_inf`.")):
    _declare(floats, f"Float.{name}() -> bool", doc, math.isinf, lambda x: g.equal(g.absolute(x), math.inf))
_declare(floats, "Float.is_finite() -> bool", "Neither infinite nor NaN.", math.isfinite, lambda x: g.equal(x - x, 0))


def _like(model: Any, number: int) -> Any:
    """The number, wrapped into the type of another."""
    return scalars.wrap(number) if type(model) is int else scalars.integer(number, NUMBER_NAMES[type(model)])


def _integer_power(x: Any, exponent: int) -> Any:
    if exponent < 0:
        raise TlflowError(f"an integer cannot be raised to the negative power {exponent}")
    return _like(x, pow(int(x), exponent, 2**64))


def _integer_power_of_node(x: g.Node, exponent: g.Node) -> g.Node:
    g.check(exponent >= 0, exponent, "an integer cannot be raised to the negative power {value}")
    known = g.constant_value(exponent)
    result = g.constant(1, (), x.dtype)
    for bit in range(63 if known is None else int(known).bit_length()):
        result, x = g.select(g.equal((exponent >> bit) & 1, 1), result * x, result), x * x
    return result


def _rem_euclid(a: Any, b: Any) -> Any:
    if b == 0:
        raise TlflowError("division by zero")
    return _like(a, int(a) % abs(int(b)))


def _div_euclid(a: Any, b: Any) -> Any:
    return _like(a, (int(a) - int(_rem_euclid(a, b))) // int(b))


def _rem_euclid_of_nodes(a: g.Node, b: g.Node) -> g.Node:
    rest = arithmetic.remainder(a, b)
    return g.select(rest < 0, rest + g.absolute(b), rest)


def _div_euclid_of_nodes(a: g.Node, b: g.Node) -> g.Node:
    truncated = g.quotient(a, b)
    return g.select(arithmetic.remainder(a, b) < 0, truncated - arithmetic.sign(b), truncated)


_INTEGER: dict[str, tuple[str, _Known, Callable[..., g.Node]]] = {
    "abs() -> Self": ("The magnitude.", lambda x: _like(x, abs(int(x))), g.absolute),
    "signum() -> Self": ("-1, 0 or 1.", lambda x: _like(x, max(-1, min(int(x), 1))), arithmetic.sign),
    "pow(n: i64) -> Self": ("To a power that is not negative.", _integer_power, _integer_power_of_node),
    "div_euclid(other: Self) -> Self": (
        "The quotient that goes with `rem_euclid`.",
        _div_euclid,
        _div_euclid_of_nodes,
    ),
    "rem_euclid(other: Self) -> Self": ("The remainder that is not negative.", _rem_euclid, _rem_euclid_of_nodes),
    "is_positive() -> bool": ("`x > 0`.", lambda x: bool(x > 0), lambda x: x > 0),
    "is_negative() -> bool": ("`x < 0`.", lambda x: bool(x < 0), lambda x: x < 0),
    "min(other: Self) -> Self": ("The smaller.", min, g.minimum),
    "max(other: Self) -> Self": ("The larger.", max, g.maximum),
    "clamp(lo: Self, hi: Self) -> Self": ("Held between two bounds.", _clamp, arithmetic.clamp),
}
for head, (doc, known, on_nodes) in _INTEGER.items():
    _declare(integers, f"Int.{head}", doc, known, on_nodes)
