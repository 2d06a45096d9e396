"""Elementwise arithmetic with TL's rules for mixed types and for integers."""

from __future__ import annotations

from collections.abc import Callable

from tlflow import graph as g
from tlflow.graph import DType, Gradients, Node, Operand
from tlflow.graph.passes.split_complex import hypotenuse
from tlflow.ops.common import in_full_precision

Binary = Callable[[Operand, Operand], Node]

_MOST_MULTIPLIED_POWER = 16


def adapted(x: Operand, other: Operand) -> Operand:
    """A scalar tensor acts like a plain number: beside a tensor of floats, it takes that tensor's type."""
    if isinstance(x, Node) and isinstance(other, Node) and x.rank == 0 < other.rank and other.dtype.is_float:
        return g.cast(x, other.dtype.complex if x.dtype.is_complex else other.dtype)
    return x


def _mixing(function: Binary) -> Binary:
    return lambda a, b: function(adapted(a, b), adapted(b, a))


def _quotient(a: Operand, b: Operand) -> Node:
    if g.common_type([a, b]).is_float:
        return g.divide(a, b)
    if not isinstance(b, int) or b == 0:
        divisor = g.as_node(b)
        g.check(g.not_equal(divisor, 0), divisor, "integer division by zero")
    return g.quotient(a, b)


def _remainder(a: Operand, b: Operand) -> Node:
    return g.remainder(a, b) if g.common_type([a, b]).is_float else a - _quotient(a, b) * b


def _truth(x: Operand) -> Node:
    return g.cast(g.as_node(x), DType.bool)


add = _mixing(g.add)
subtract = _mixing(g.subtract)
multiply = _mixing(g.multiply)
divide = _mixing(_quotient)
remainder = _mixing(_remainder)
maximum = _mixing(g.maximum)
minimum = _mixing(g.minimum)
atan2 = _mixing(g.atan2)
equal = _mixing(g.equal)
not_equal = _mixing(g.not_equal)
less = _mixing(g.less)
less_equal = _mixing(g.less_equal)
greater = _mixing(lambda a, b: g.less(b, a))
greater_equal = _mixing(lambda a, b: g.less_equal(b, a))


def logical_and(a: Operand, b: Operand) -> Node:
    return _truth(a) & _truth(b)


def logical_or(a: Operand, b: Operand) -> Node:
    return _truth(a) | _truth(b)


def logical_xor(a: Operand, b: Operand) -> Node:
    return _truth(a) ^ _truth(b)


def logical_not(x: Node) -> Node:
    return ~_truth(x)


def is_nan(x: Node) -> Node:
    return g.not_equal(x, x)


def where(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    return g.select(condition, adapted(if_true, if_false), adapted(if_false, if_true))


def masked_fill(x: Node, mask: Node, value: Operand) -> Node:
    return where(g.broadcast(mask, x.shape), value, x)


def clamp(x: Node, low: Operand, high: Operand) -> Node:
    """The gradient passes at the bounds themselves."""
    raised = where(less(x, low), low, x)
    return where(greater(raised, high), high, raised)


def power(x: Node, exponent: Operand) -> Node:
    """Small whole powers are products, which are exact and quick."""
    if isinstance(exponent, int | float):
        if exponent == 0.5:
            return g.sqrt(x)
        if abs(exponent) <= _MOST_MULTIPLIED_POWER and exponent == int(exponent):
            base = g.cast(x, g.common_type([x, exponent]))
            times = int(exponent)
            return _negative_power(base, times) if times < 0 else _repeated_product(base, times)
    return g.power(x, adapted(exponent, x))


def _negative_power(x: Node, exponent: int) -> Node:
    def rule(grad: Node, value: Node, x: Node) -> Gradients:
        # The quotient's own rule would square the product, which overflows long before the gradient does.
        return [grad * g.conjugate(exponent * (value / x))]

    return g.composite("negative_power", 1 / _repeated_product(x, -exponent), [x], rule, [exponent])


def _repeated_product(x: Node, times: int) -> Node:
    if times < 2:
        return x if times else g.constant(1, x.shape, x.dtype)
    half = _repeated_product(x, times // 2)
    return half * half * x if times % 2 else half * half


def absolute(x: Node) -> Node:
    if not x.dtype.is_complex:
        return g.absolute(x)
    return g.composite("magnitude", hypotenuse(g.real(x), g.imaginary(x)), [x], lambda grad, value, x: [grad * sign(x)])


def squared_magnitude(x: Node) -> Node:
    return g.real(x * g.conjugate(x))


def angle(x: Node) -> Node:
    """0 at the origin, where it has no gradient."""
    nonzero = g.select(g.equal(x, 0), 1, x)
    return g.atan2(g.imaginary(nonzero), g.real(nonzero))


def sign(x: Node) -> Node:
    """-1, 0 or 1, or a complex number's direction. NaN stays NaN."""
    if x.dtype.is_complex:
        nonzero = g.select(g.equal(x, 0), 1, x)
        return g.select(g.equal(x, 0), 0, nonzero / absolute(nonzero))
    is_unsigned = x.dtype.lowest == 0
    return g.stop_gradient(g.select(x > 0, 1, x if is_unsigned else g.select(x < 0, -1, x)))


def floor(x: Node) -> Node:
    return g.floor(x) if x.dtype.is_float else x


def ceil(x: Node) -> Node:
    return -g.floor(-x) if x.dtype.is_float else x


def trunc(x: Node) -> Node:
    return g.select(x < 0, ceil(x), floor(x)) if x.dtype.is_float else x


def round_half_away(x: Node) -> Node:
    whole = trunc(x)
    return g.select(g.absolute(x - whole) >= 0.5, whole + sign(x), whole)


@in_full_precision
def rsqrt(x: Node) -> Node:
    return 1 / g.sqrt(x)


@in_full_precision
def tan(x: Node) -> Node:
    return g.sin(x) / g.cos(x)
