"""The pass that splits each complex tensor into a real and an imaginary plane, so that back ends see only reals.

Where a complex tensor lies in memory (an input, an output, a loop's or a routine's operand), it becomes a real one
with a last axis of 2. That is the layout of NumPy, C and LAPACK.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tlflow import graph as g
from tlflow.graph.function import Function
from tlflow.graph.node import Node, Primitive


class Planes(NamedTuple):
    re: Node
    im: Node


def split_complex(function: Function) -> Function:
    """Complex inputs and outputs keep their names and their bytes."""
    if not _has_complex(function):
        return function
    reals: dict[Node, Node] = {}  # what each real node becomes, and the stored form of some complex ones
    planes: dict[Node, Planes] = {}

    def stored(node: Node) -> Node:
        if node not in reals:
            reals[node] = g.concat([g.reshape(part, (*part.shape, 1)) for part in planes[node]], -1)
        return reals[node]

    with g.staging() as stage:
        for node in function.nodes:
            op, stage.place = node.op, node.place
            if isinstance(op, g.MultiOutput | g.Result | g.History):
                op = replace(op, body=split_complex(op.body)) if isinstance(op, g.Loop) else op
                reals[node] = node.rebuilt(tuple(map(stored, node.inputs)), op)
            elif isinstance(op, g.Input) and node.dtype.is_complex:
                reals[node] = g.input(op.name, (*node.shape, 2), node.dtype.real)
            elif node.dtype.is_complex:
                planes[node] = _complex_result(node, [planes.get(x) or reals[x] for x in node.inputs])
            elif any(x.dtype.is_complex for x in node.inputs):
                reals[node] = _real_result(node, [planes.get(x) or reals[x] for x in node.inputs])
            else:
                reals[node] = node.rebuilt(tuple(reals[x] for x in node.inputs))
            if node.dtype.is_complex and node not in planes:
                planes[node] = Planes(*(g.reshape(g.narrow(reals[node], -1, k, 1), node.shape) for k in range(2)))
        return function.mapped(stored)


def _has_complex(function: Function) -> bool:
    return any(x.dtype.is_complex or (type(x.op) is g.Loop and _has_complex(x.op.body)) for x in function.nodes)


def _undefined(op: Primitive) -> Exception:
    name = op.monoid.name if isinstance(op, g.Reduce) else op.semiring.name if isinstance(op, g.Contract) else op.label
    return g.current_stage().error(f"`{name}` is not defined for complex numbers; take `abs()` or `real()` first")


def _plane(inputs: Sequence[Planes | Node], k: int) -> list[Node]:
    return [x if isinstance(x, Node) else x[k] for x in inputs]


def _real_result(node: Node, inputs: Sequence[Planes | Node]) -> Node:
    op, re, im = node.op, _plane(inputs, 0), _plane(inputs, 1)
    if isinstance(op, g.Imaginary):
        return im[0]
    if isinstance(op, g.Cast):
        return op(*re) | op(*im) if node.dtype is g.DType.bool else g.cast(re[0], node.dtype)
    if op is g.equal:
        return op(*re) & op(*im)
    if op is g.not_equal:
        return op(*re) | op(*im)
    if isinstance(op, g.Composite | g.After):  # their other inputs give no value
        return op(*re)
    raise _undefined(op)


def _complex_result(node: Node, inputs: Sequence[Planes | Node]) -> Planes:
    op, part = node.op, node.dtype.real
    if isinstance(op, g.Constant):
        return Planes(*(g.constant(value, node.shape, part) for value in (op.value.real, op.value.imag)))
    if isinstance(op, g.Literal):
        return Planes(g.literal(np.real(op.array)), g.literal(np.imag(op.array)))
    if isinstance(op, g.Iota):
        return _from_real(replace(op, dtype=part)())
    if isinstance(op, g.Complex):
        return Planes(*_plane(inputs, 0))
    if isinstance(op, g.Cast | g.Composite):
        source = _from_real(inputs[0]) if isinstance(inputs[0], Node) else inputs[0]
        return Planes(g.cast(source.re, part), g.cast(source.im, part))
    if _is_linear(op):
        return Planes(*(Node(op, tuple(_plane(inputs, k))) for k in range(2)))
    operands = [x for x in inputs if isinstance(x, Planes)]
    if isinstance(op, g.Contract) and op.semiring is g.ARITHMETIC:
        return _multiply(operands[0], operands[1], op)
    if isinstance(op, g.Reduce) and op.monoid is g.PRODUCT:
        (z,) = operands
        return _polar(op(hypotenuse(*z)), g.reduce(g.SUM, g.atan2(z.im, z.re), op.axes))
    if isinstance(op, g.Elementwise) and op.name in _FORMULAS:
        return _FORMULAS[op.name](*operands)
    raise _undefined(op)


def _is_linear(op: Primitive) -> bool:
    """Whether it acts on each plane alone."""
    if isinstance(op, g.Reduce):
        return op.monoid is g.SUM
    moves = isinstance(op, g.View | g.Concat | g.Take | g.Scatter | g.CumulativeSum)
    return moves or op in (g.add, g.subtract, g.negate, g.SELECT)


def _from_real(x: Node) -> Planes:
    return Planes(x, g.zeros_like(x))


def _is_real(z: Planes) -> bool:
    source = z.im
    while isinstance(source.op, g.Broadcast | g.Reshape | g.Transpose | g.Slice):
        source = source.inputs[0]
    return g.constant_value(source) == 0


def hypotenuse(a: Node, b: Node) -> Node:
    """Without overflow or underflow in the squares."""
    long, short = g.maximum(g.absolute(a), g.absolute(b)), g.minimum(g.absolute(a), g.absolute(b))
    ratio = g.select(short < long, short / long, 1)
    return long * g.sqrt(1 + ratio * ratio)


def _polar(radius: Node, angle: Node) -> Planes:
    return Planes(radius * g.cos(angle), g.select(g.equal(angle, 0), angle, radius * g.sin(angle)))


def _multiply(z: Planes, w: Planes, times: Callable[[Node, Node], Node] = g.multiply) -> Planes:
    if _is_real(w):
        return Planes(times(z.re, w.re), times(z.im, w.re))
    if _is_real(z):
        return Planes(times(z.re, w.re), times(z.re, w.im))
    return Planes(times(z.re, w.re) - times(z.im, w.im), times(z.re, w.im) + times(z.im, w.re))


def _divide(z: Planes, w: Planes) -> Planes:
    if _is_real(w):
        return Planes(z.re / w.re, z.im / w.re)
    scale = g.maximum(g.absolute(w.re), g.absolute(w.im))
    mirrored = Planes(w.re / scale, -w.im / scale)
    denominator = w.re * mirrored.re - w.im * mirrored.im
    return Planes(*(part / denominator for part in _multiply(z, mirrored)))


def _exp(z: Planes) -> Planes:
    return _polar(g.exp(z.re), z.im)


def _expm1(z: Planes) -> Planes:
    half_sine = g.sin(0.5 * z.im)
    return Planes(g.expm1(z.re) * g.cos(z.im) - 2 * half_sine * half_sine, _exp(z).im)


def _log(z: Planes) -> Planes:
    return Planes(g.log(hypotenuse(*z)), g.atan2(z.im, z.re))


def _log1p(z: Planes) -> Planes:
    plain = _log(Planes(1 + z.re, z.im))
    return Planes(g.select(hypotenuse(*z) < 0.5, 0.5 * g.log1p(z.re * (2 + z.re) + z.im * z.im), plain.re), plain.im)


def _sqrt(z: Planes) -> Planes:
    long = g.sqrt(0.5 * hypotenuse(*z) + 0.5 * g.absolute(z.re))
    short = g.select(g.equal(long, 0), 0, 0.5 * g.absolute(z.im) / long)
    height = g.select(z.re < 0, long, short)
    is_below = (z.im < 0) | g.equal(1 / z.im, -math.inf)  # -0.0 lies under the branch cut
    return Planes(g.select(z.re < 0, short, long), g.select(is_below, -height, height))


def _cosh_and_sinh(x: Node) -> tuple[Node, Node]:
    up, down = g.expm1(x), g.expm1(-x)
    return 1 + 0.5 * (up + down), 0.5 * (up - down)


def _sin(z: Planes) -> Planes:
    cosh, sinh = _cosh_and_sinh(z.im)
    return Planes(g.sin(z.re) * cosh, g.cos(z.re) * sinh)


def _cos(z: Planes) -> Planes:
    cosh, sinh = _cosh_and_sinh(z.im)
    return Planes(g.cos(z.re) * cosh, -g.sin(z.re) * sinh)


def _tanh(z: Planes) -> Planes:
    tanh, cosine, sine = g.tanh(z.re), g.cos(z.im), g.sin(z.im)
    return _divide(Planes(tanh * cosine, sine), Planes(cosine, tanh * sine))


def _power(z: Planes, w: Planes) -> Planes:
    re, im = _exp(_multiply(w, _log(z)))
    is_one = g.equal(w.re, 0) & g.equal(w.im, 0)
    is_zero = g.equal(z.re, 0) & g.equal(z.im, 0) & (w.re > 0)
    return Planes(g.select(is_one, 1, g.select(is_zero, 0, re)), g.select(is_one | is_zero, 0, im))


_FORMULAS: dict[str, Callable[..., Planes]] = {
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
    "sqrt": _sqrt,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sin": _sin,
    "cos": _cos,
    "tanh": _tanh,
}
