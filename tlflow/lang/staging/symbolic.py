"""Arithmetic on scalars that are not all known: sizes stay sizes for as long as they can, and the rest become nodes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError
from tlflow.lang import limits
from tlflow.lang.values import NUMBER_NAMES, Char, Scalar, type_name

_RELATIONS: dict[str, Callable[[g.Dim, g.Dim], g.Condition]] = {
    "==": g.same_size,
    "!=": lambda a, b: ~g.same_size(a, b),
    "<": lambda a, b: g.at_most(a + 1, b),
    "<=": g.at_most,
    ">": lambda a, b: g.at_most(b + 1, a),
    ">=": lambda a, b: g.at_most(b, a),
}


def is_size(value: Any) -> bool:
    return type(value) is int or isinstance(value, g.Size)


def node_of(value: Any) -> g.Node:
    if isinstance(value, Scalar):
        return value.node
    if isinstance(value, g.Condition):
        return g.size_value(value.slack) >= 0
    if isinstance(value, g.Size):
        return g.size_value(value)
    if isinstance(value, Char):
        raise NotStatic("compiled code has no characters")
    if type(value) not in NUMBER_NAMES:
        raise TlflowError(f"expected a number, found {type_name(value)}")
    return g.constant(np.asarray(value).item(), (), g.DType[NUMBER_NAMES[type(value)]])


def decided(condition: g.Condition) -> bool | g.Condition:
    verdict = g.current_stage().facts.decide(condition)
    return condition if verdict is None else verdict


def on_sizes(symbol: str, a: g.Dim, b: g.Dim) -> Any:
    """An operator's result as a size or a condition, or None if it is neither."""
    if symbol in _RELATIONS:
        return decided(_RELATIONS[symbol](a, b))
    if symbol in ("/", "%"):
        quotient = _truncated_quotient(a, b)
        return quotient if symbol == "/" else a - quotient * b
    if symbol in ("<<", ">>") and isinstance(b, int) and 0 <= b < 32:
        return a * 2**b if symbol == "<<" else a // 2**b
    return a + b if symbol == "+" else a - b if symbol == "-" else a * b if symbol == "*" else None


def _truncated_quotient(a: g.Dim, b: g.Dim) -> g.Dim:
    stage = g.current_stage()
    if stage.facts.decide(g.at_most(b, -1)):
        return -_truncated_quotient(a, -b)
    stage.require(g.at_most(1, b), "division by zero" if b == 0 else f"the divisor {b} must be positive")
    return a // b if stage.facts.decide(g.at_most(0, a)) else g.largest(a, 0) // b - g.largest(-a, 0) // b


def either_size(condition: g.Condition, a: g.Dim, b: g.Dim) -> g.Dim:
    """The simplest size that is `a` where the condition holds, and `b` elsewhere."""
    facts = g.current_stage().facts

    def proves(side: g.Condition, low: g.Dim, high: g.Dim) -> bool:
        with facts.assuming(side):
            return bool(facts.decide(g.at_most(low, high)))

    a_below, a_above = proves(condition, a, b), proves(condition, b, a)
    b_below, b_above = proves(~condition, b, a), proves(~condition, a, b)
    if (a_below and a_above) or (b_below and b_above):
        return b if a_below and a_above else a
    if (a_below and b_below) or (a_above and b_above):
        return g.smallest(a, b) if a_below and b_below else g.largest(a, b)
    taken = condition.indicator
    if not all(0 <= g.bounds(size)[0] <= limits.ELEMENTS for size in (a, b)):
        return b + (a - b) * taken
    # Unlike a product with the indicator, this does not double in length with each branch around it.
    return g.largest(g.smallest(a, limits.ELEMENTS * taken), g.smallest(b, limits.ELEMENTS * (1 - taken)))


def as_condition(value: bool | g.Condition) -> g.Condition:
    return g.Condition(int(value) - 1) if isinstance(value, bool) else value


def on_conditions(symbol: str, left: bool | g.Condition, right: bool | g.Condition) -> bool | g.Condition | None:
    a, b = as_condition(left), as_condition(right)
    differ = (a & ~b) | (~a & b)
    result = {"&": a & b, "|": a | b, "^": differ, "!=": differ, "==": ~differ}.get(symbol)
    return result and decided(result)


SIZE_METHODS: dict[str, Callable[..., Any]] = {
    "Int.min": g.smallest,
    "Int.max": g.largest,
    "Int.abs": lambda x: g.largest(x, -x),
    "Int.clamp": lambda x, low, high: g.smallest(g.largest(x, low), high),
    "Int.is_positive": lambda x: decided(g.at_most(1, x)),
    "Int.is_negative": lambda x: decided(g.at_most(x, -1)),
    "Int.pow": lambda x, n: g.product([x] * n) if isinstance(n, int) and 0 <= n <= 8 else None,
    "Int.div_euclid": lambda a, b: a // b if g.is_nonnegative(b - 1) else None,
    "Int.rem_euclid": lambda a, b: a % b if g.is_nonnegative(b - 1) else None,
}


def with_structure(node: g.Node, symbol: str, a: Any, b: Any) -> Scalar:
    """An operator's result, with what is still known of it: that it is an index plus a size, or a product."""
    if symbol == "+" and is_size(a):
        a, b = b, a
    if symbol in ("+", "-") and isinstance(a, Scalar) and a.index and is_size(b):
        return Scalar(node, index=(a.index[0], a.index[1] + (b if symbol == "+" else -b)))
    if symbol == "*" and node.dtype.is_float:
        return Scalar(node, factors=(*factors_of(a), *factors_of(b)))
    if symbol == "/" and node.dtype.is_float and node_of(b).rank == 0:
        return Scalar(node, factors=(*factors_of(a), 1 / g.cast(node_of(b), node.dtype)))
    return Scalar(node)


def factors_of(value: Any) -> tuple[g.Node, ...]:
    return getattr(value, "factors", ()) or (node_of(value),)
