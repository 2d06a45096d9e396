"""Activations. Each keeps one tensor for its gradient: its output where that is enough, else its slope."""

from __future__ import annotations

import math

from tlflow import graph as g
from tlflow.graph import Node, Operand
from tlflow.ops.arithmetic import multiply
from tlflow.ops.common import in_full_precision

_GELU_SCALE = 2 * math.sqrt(2 / math.pi)  # doubled, since (1 + tanh(u)) / 2 is sigmoid(2 u)
_GELU_CUBIC = 0.044715


def _with_slope(name: str, value: Node, x: Node, slope: Node) -> Node:
    return g.composite(name, value, [x, slope], lambda grad, value, x, slope: [grad * g.conjugate(slope), None])


def relu(x: Node) -> Node:
    return g.composite("relu", g.maximum(x, 0), [x], lambda grad, value, x: [g.select(value > 0, grad, 0)])


def leaky_relu(x: Node, slope: Operand = 0.01) -> Node:
    return g.select(x > 0, x, multiply(x, slope))


@in_full_precision
def elu(x: Node, alpha: Operand = 1.0) -> Node:
    # The branch that is not taken must stay finite, or its zero gradient would become NaN.
    return g.select(x > 0, x, multiply(g.expm1(g.select(x > 0, 0, x)), alpha))


@in_full_precision
def sigmoid(x: Node) -> Node:
    value = 1 / (1 + g.exp(-x))
    return g.composite("sigmoid", value, [x], lambda grad, value, x: [grad * g.conjugate(value * (1 - value))])


@in_full_precision
def softplus(x: Node) -> Node:
    value = g.maximum(x, 0) + g.log1p(g.exp(-g.absolute(x)))
    return _with_slope("softplus", value, x, sigmoid(x))


@in_full_precision
def silu(x: Node) -> Node:
    gate = sigmoid(x)
    value = x * gate
    return _with_slope("silu", value, x, gate + value * (1 - gate))


@in_full_precision
def gelu(x: Node) -> Node:
    """The tanh form."""
    square = x * x
    gate = sigmoid(x * (_GELU_SCALE + _GELU_SCALE * _GELU_CUBIC * square))
    value = x * gate
    slope = gate + value * (1 - gate) * (_GELU_SCALE + 3 * _GELU_SCALE * _GELU_CUBIC * square)
    return _with_slope("gelu", value, x, slope)


@in_full_precision
def gelu_erf(x: Node) -> Node:
    cumulative = 0.5 + 0.5 * g.erf(x * math.sqrt(0.5))
    density = g.exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    return _with_slope("gelu_erf", x * cumulative, x, cumulative + x * density)


@in_full_precision
def mish(x: Node) -> Node:
    gate = g.tanh(softplus(x))
    return _with_slope("mish", x * gate, x, gate + x * sigmoid(x) * (1 - gate * gate))


@in_full_precision
def hardsigmoid(x: Node) -> Node:
    return g.select(x <= -3, 0, g.select(x >= 3, 1, (x + 3) / 6))


@in_full_precision
def hardswish(x: Node) -> Node:
    return x * hardsigmoid(x)
