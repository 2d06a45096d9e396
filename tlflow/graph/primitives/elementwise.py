"""Elementwise primitives. Calling one broadcasts and promotes its operands, as NumPy does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array, DType, dtype_of, promote
from tlflow.graph.context import current_stage
from tlflow.graph.node import Gradients, Node, Operand, Primitive, Type
from tlflow.graph.sizes import Size

Domain = Literal["any", "number", "float", "bits"]


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Primitive):
    """Its nodes' operands have one shape and one type, which is never a 16-bit float."""

    name: str
    meaning: Callable[..., Any] = field(compare=False)
    gradient: Callable[..., Gradients] | None = field(default=None, compare=False)  # (grad, out, *inputs)
    domain: Domain = field(default="number", compare=False)
    cost: int = field(default=1, compare=False)  # in additions, roughly
    is_comparison: bool = field(default=False, compare=False)
    is_commutative: bool = field(default=False, compare=False)

    @property
    def label(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return self.name

    def attributes(self) -> dict[str, Any]:
        return {}

    def sizes(self) -> list[Size]:
        return []

    def infer(self, *inputs: Node) -> Type:
        return inputs[-1].shape, DType.bool if self.is_comparison else inputs[-1].dtype

    def reference(self, *inputs: Array) -> Any:
        return self.meaning(*inputs)

    def vjp(self, grad: Node, out: Node) -> Gradients:
        return self.gradient(grad, out, *out.inputs) if self.gradient else super().vjp(grad, out)

    def __call__(self, *operands: Operand) -> Node:
        dtype = common_type(operands)
        if self.domain == "float" and not dtype.is_float:
            dtype = DType.f32
        elif self.domain == "number" and dtype is DType.bool:
            dtype = DType.i64
        elif self.domain == "bits" and dtype.is_float:
            raise current_stage().error(f"`{self.name}` needs integers or booleans, not {dtype}")
        working = DType.f32 if dtype.is_half else dtype
        out = Node(self, tuple(g.broadcast_together([as_node(x, working) for x in operands])))
        return cast(out, dtype) if dtype.is_half and not self.is_comparison else out


@dataclass(frozen=True)
class Cast(Primitive):
    """Floats truncate and saturate to integers, and NaN gives 0."""

    dtype: DType

    def infer(self, *inputs: Node) -> Type:
        return inputs[0].shape, self.dtype

    def reference(self, *inputs: Array) -> Array:
        return self.dtype.convert(inputs[0])

    def vjp(self, grad: Node, out: Node) -> Gradients:
        return [cast(grad, out.inputs[0].dtype)]


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else Cast(dtype)(x)


def as_node(x: Operand, dtype: DType | None = None) -> Node:
    if isinstance(x, Node):
        return cast(x, dtype or x.dtype)
    return g.size_value(x, dtype or DType.i64) if isinstance(x, Size) else g.constant(x, (), dtype)


def common_type(operands: Sequence[Operand]) -> DType:
    """Plain numbers take the tensors' type, unless that would lose their value."""
    tensors = [x.dtype for x in operands if isinstance(x, Node)]
    dtype = reduce(promote, tensors) if tensors else DType.bool
    for x in operands:
        if not isinstance(x, Node) and not dtype.is_float:
            own = DType.i64 if isinstance(x, Size) else dtype_of(x)
            fits = isinstance(x, int) and dtype is not DType.bool and dtype.holds(x)
            dtype = dtype if fits else promote(dtype, own)
    return dtype


def select(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    dtype = common_type([if_true, if_false])
    operands = [cast(condition, DType.bool), as_node(if_true, dtype), as_node(if_false, dtype)]
    return Node(SELECT, tuple(g.broadcast_together(operands)))


def _truncating_quotient(a: Array, b: Array) -> Array:
    return np.where(b == 0, b, (a - np.fmod(a, b)) // b)


def _share(wins: Node, tied: Node, grad: Node) -> Node:
    return select(wins, grad, select(tied, 0.5 * grad, 0))


# A select sends zeros back into the side that it drops, and zero times infinity is NaN. So the rules below replace an
# operand at a singular point before they use it, which keeps the gradients of their gradients finite too.


def _power_gradient(grad: Node, out: Node, x: Node, y: Node) -> Gradients:
    is_zero = equal(x, 0)
    base = select(equal(y, 0), select(is_zero | not_equal(x, x), 1, x), x)
    return grad * y * base ** (y - 1), select(is_zero, 0, grad * out * log(select(is_zero, 1, x)))


def _atan2_gradient(grad: Node, out: Node, y: Node, x: Node) -> Gradients:
    """It is 0 at the origin and at infinity. The point is scaled first, so that its squares stay in range."""
    scale = g.stop_gradient(maximum(absolute(y), absolute(x)))
    is_singular = equal(scale, 0) | equal(scale, math.inf)
    y, x, scale = (select(is_singular, 1, part) for part in (y, x, scale))
    y, x = y / scale, x / scale
    slope = select(is_singular, 0, grad / (scale * (x * x + y * y)))
    return slope * x, -(slope * y)


def _remainder_gradient(grad: Node, out: Node, x: Node, y: Node) -> Gradients:
    # The quotient is found from the remainder, since `x / y` may round up to the next whole number.
    return grad, -(grad * floor((x - out) / y + 0.5))


def softmax_share(grad: Node, log_total: Node, term: Node) -> Node:
    """A term's share of the gradient of a log-sum-exp. A term of -inf gets none, even if all are."""
    shift = select(equal(log_total, -math.inf), 0, log_total)
    return select(equal(term, -math.inf), 0, grad * exp(term - shift))


def _float(name: str, meaning: Callable[..., Any], gradient: Callable[..., Gradients] | None, cost: int) -> Elementwise:
    return Elementwise(name, meaning, gradient, "float", cost)


negate = Elementwise("negate", np.negative, lambda grad, out, x: [-grad])
absolute = Elementwise("absolute", np.abs, lambda grad, out, x: [select(x > 0, grad, select(x < 0, -grad, 0))])
add = Elementwise("add", np.add, lambda grad, out, a, b: (grad, grad), is_commutative=True)
subtract = Elementwise("subtract", np.subtract, lambda grad, out, a, b: (grad, -grad))
multiply = Elementwise("multiply", np.multiply, lambda grad, out, a, b: (grad * b, grad * a), is_commutative=True)
divide = _float("divide", np.divide, lambda grad, out, a, b: (grad / b, -(grad * out / b)), 4)
remainder = _float("remainder", np.fmod, _remainder_gradient, 24)  # exact, with the sign of the dividend
power = _float("power", np.power, _power_gradient, 50)
sqrt = _float("sqrt", np.sqrt, lambda grad, out, x: [0.5 * grad / out], 6)
exp = _float("exp", np.exp, lambda grad, out, x: [grad * out], 12)
expm1 = _float("expm1", np.expm1, lambda grad, out, x: [grad * (out + 1)], 16)
log = _float("log", np.log, lambda grad, out, x: [grad / x], 20)
log1p = _float("log1p", np.log1p, lambda grad, out, x: [grad / (x + 1)], 26)
sin = _float("sin", np.sin, lambda grad, out, x: [grad * cos(x)], 50)
cos: Elementwise = _float("cos", np.cos, lambda grad, out, x: [-(grad * sin(x))], 50)
tanh = _float("tanh", np.tanh, lambda grad, out, x: [grad * (1 - out * out)], 20)
erf = _float(
    "erf",
    np.vectorize(math.erf, otypes=[float]),
    lambda grad, out, x: [grad * (2 / math.sqrt(math.pi)) * exp(-(x * x))],
    20,
)
atan2 = _float("atan2", np.arctan2, _atan2_gradient, 28)
floor = _float("floor", np.floor, None, 1)
log_add_exp = _float("log_add_exp", np.logaddexp, lambda grad, out, *xs: [softmax_share(grad, out, x) for x in xs], 40)

# NaN wins, and a tie shares the gradient.
maximum = Elementwise(
    "maximum", np.maximum, lambda grad, out, a, b: [_share(w, equal(a, b), grad) for w in (a > b, b > a)], "any"
)
minimum = Elementwise(
    "minimum", np.minimum, lambda grad, out, a, b: [_share(w, equal(a, b), grad) for w in (a < b, b < a)], "any"
)

equal: Elementwise = Elementwise("equal", np.equal, domain="any", is_comparison=True, is_commutative=True)
not_equal = Elementwise("not_equal", np.not_equal, domain="any", is_comparison=True, is_commutative=True)
less = Elementwise("less", np.less, domain="any", is_comparison=True)
less_equal = Elementwise("less_equal", np.less_equal, domain="any", is_comparison=True)

# Integer arithmetic wraps. A quotient truncates, and is 0 for a divisor of 0. Shifts count modulo the width.
quotient = Elementwise("quotient", _truncating_quotient, domain="bits", cost=20)
bit_and = Elementwise("bit_and", np.bitwise_and, domain="bits", is_commutative=True)
bit_or = Elementwise("bit_or", np.bitwise_or, domain="bits", is_commutative=True)
bit_xor = Elementwise("bit_xor", np.bitwise_xor, domain="bits", is_commutative=True)
shift_left = Elementwise("shift_left", lambda a, b: a << (b & (8 * a.itemsize - 1)), domain="bits")
shift_right = Elementwise("shift_right", lambda a, b: a >> (b & (8 * a.itemsize - 1)), domain="bits")

SELECT = Elementwise("select", np.where, lambda grad, out, c, a, b: (None, select(c, grad, 0), select(c, 0, grad)))

ELEMENTWISE = {op.name: op for op in list(globals().values()) if isinstance(op, Elementwise)}
