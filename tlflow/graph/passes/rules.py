"""The rewrite rules. None changes a result beyond rounding and the sign of a zero; NaN is always kept."""

from __future__ import annotations

import math
import string
from collections import Counter
from dataclasses import replace

import numpy as np

from tlflow import graph as g
from tlflow.graph.node import Node, Primitive
from tlflow.graph.passes.rewriting import rule

Users = Counter[Node]


@rule(g.Composite)
def unmark(node: Node, op: g.Composite, users: Users) -> Node:
    return node.inputs[0]


@rule(g.Elementwise, g.Cast)
def fold_scalars(node: Node, op: Primitive, users: Users) -> Node | None:
    if not all(type(x.op) is g.Constant for x in node.inputs):
        return None
    with np.errstate(all="ignore"):
        value = op.reference(*(x.dtype.convert([g.constant_value(x)]) for x in node.inputs))
    return g.constant(node.dtype.convert(value).item(), node.shape, node.dtype)


@rule(g.View, g.Take)
def move_constant(node: Node, op: Primitive, users: Users) -> Node | None:
    source, *others = (x.op for x in node.inputs)
    if not isinstance(source, g.Constant):
        return None
    if isinstance(op, g.Pad | g.Unwindow) and others[0] != replace(source, shape=()):
        return None
    return replace(source, shape=node.shape)()


@rule(g.Iota)
def fold_size(node: Node, op: g.Iota, users: Users) -> Node | None:
    if isinstance(op.start, int) and all(step == 0 or size == 1 for step, size in zip(op.steps, op.shape)):
        return g.constant(op.start, op.shape, op.dtype)
    return None


CONSTANT_FOLDING = (fold_scalars, move_constant, fold_size)


@rule(g.add, g.multiply, g.subtract, g.divide)
def drop_neutral(node: Node, op: g.Elementwise, users: Users) -> Node | None:
    a, b = node.inputs
    neutral = 0 if op in (g.add, g.subtract) else 1
    if g.constant_value(b) == neutral:
        return a
    return b if op.is_commutative and g.constant_value(a) == neutral else None


@rule(g.divide)
def divide_by_power_of_two(node: Node, op: Primitive, users: Users) -> Node | None:
    divisor = g.constant_value(node.inputs[1])
    exact = divisor is not None and 1e-30 < abs(divisor) < 1e30 and abs(math.frexp(divisor)[0]) == 0.5
    return node.inputs[0] * (1 / divisor) if divisor and exact else None


@rule(g.power)
def small_power(node: Node, op: Primitive, users: Users) -> Node | None:
    x, exponent = node.inputs[0], g.constant_value(node.inputs[1])
    if exponent in (0.5, -0.5):
        return g.sqrt(x) if exponent == 0.5 else 1 / g.sqrt(x)
    if exponent is None or exponent not in range(-4, 5):
        return None
    if exponent == 0:
        return g.constant(1, x.shape, x.dtype)
    return x ** (exponent - 1) * x if exponent > 0 else 1 / x**-exponent


@rule(g.negate)
def double_negation(node: Node, op: Primitive, users: Users) -> Node | None:
    return node.inputs[0].inputs[0] if node.inputs[0].op is g.negate else None


@rule(g.SELECT)
def decided_select(node: Node, op: Primitive, users: Users) -> Node | None:
    condition = g.constant_value(node.inputs[0])
    return None if condition is None else node.inputs[1 if condition else 2]


@rule(g.Reshape, g.Broadcast, g.Slice, g.Pad, g.Transpose)
def idle_view(node: Node, op: Primitive, users: Users) -> Node | None:
    source = node.inputs[0]
    if isinstance(op, g.Slice | g.Pad) and (set(op.starts) - {0} or set(op.steps) - {1}):
        return None
    if isinstance(op, g.Transpose) and list(op.order) != sorted(op.order):
        return None
    return source if source.shape == node.shape else None


@rule(g.Reshape, g.Transpose, g.Broadcast)
def compose_views(node: Node, op: Primitive, users: Users) -> Node | None:
    inner = node.inputs[0]
    if isinstance(op, g.Transpose) and isinstance(inner.op, g.Transpose):
        return g.Transpose(tuple(inner.op.order[axis] for axis in op.order))(*inner.inputs)
    if isinstance(op, g.Broadcast) and isinstance(inner.op, g.Broadcast):
        return g.Broadcast(op.shape, tuple(op.axes[axis] for axis in inner.op.axes))(*inner.inputs)
    return op(*inner.inputs) if isinstance(op, g.Reshape) and isinstance(inner.op, g.Reshape) else None


@rule(g.Elementwise, g.Cast)
def compute_before_broadcast(node: Node, op: Primitive, users: Users) -> Node | None:
    if any(type(x.op) not in (g.Broadcast, g.Constant) for x in node.inputs):
        return None
    spread = [x for x in node.inputs if type(x.op) is g.Broadcast]
    if len({(x.op, x.inputs[0].shape) for x in spread}) != 1:
        return None
    shape = spread[0].inputs[0].shape
    small = [replace(x.op, shape=shape)() if isinstance(x.op, g.Constant) else x.inputs[0] for x in node.inputs]
    return spread[0].op(Node(op, tuple(small)))


@rule(g.add)
def scatter_onto_sum(node: Node, op: Primitive, users: Users) -> Node | None:
    """`x + scatter(zeros)` touches only the scattered elements."""
    for x, other in (node.inputs, node.inputs[::-1]):
        if isinstance(x.op, g.Scatter) and x.op.adds and g.constant_value(x.inputs[0]) == 0 and users[x] <= 1:
            return x.op(other, *x.inputs[1:])
    return None


def _one_condition(select: Node) -> Node | None:
    condition = select.inputs[0]
    return condition.inputs[0] if isinstance(condition.op, g.Broadcast) and not condition.inputs[0].rank else None


@rule(g.SELECT)
def conditional_additions(node: Node, op: Primitive, users: Users) -> Node | None:
    """`select(one condition, table with elements added, table)` touches only those elements."""
    _, written, table = node.inputs
    additions = []
    while written is not table and isinstance(written.op, g.Scatter) and written.op.adds and users[written] <= 1:
        additions.append(written)
        written = written.inputs[0]
    if written is not table or not table.dtype.is_float or (condition := _one_condition(node)) is None:
        return None
    for addition in reversed(additions):
        _, index, values = addition.inputs
        table = addition.op(table, index, g.select(condition, values, -0.0))  # which leaves even a zero's sign
    return table


@rule(g.SELECT)
def conditional_overwrite(node: Node, op: Primitive, users: Users) -> Node | None:
    """Likewise for elements that are replaced."""
    _, written, table = node.inputs
    if not isinstance(written.op, g.Scatter) or written.op.adds or written.inputs[0] is not table:
        return None
    if users[written] > 1 or (condition := _one_condition(node)) is None:
        return None
    _, index, values = written.inputs
    old = g.Take(written.op.axis, written.op.batch)(table, index)
    return written.op(table, index, g.stored(g.select(condition, values, old)))


ALGEBRA = (
    drop_neutral,
    divide_by_power_of_two,
    small_power,
    double_negation,
    decided_select,
    idle_view,
    compose_views,
    compute_before_broadcast,
    scatter_onto_sum,
    conditional_additions,
    conditional_overwrite,
)


@rule(g.Contract)
def transposed_operand(node: Node, op: g.Contract, users: Users) -> Node | None:
    operands, letters = list(node.inputs), [op.left, op.right]
    for k, x in enumerate(node.inputs):
        if isinstance(x.op, g.Transpose):
            operands[k], letters[k] = x.inputs[0], "".join(letters[k][axis] for axis in x.op.inverse)
    return replace(op, left=letters[0], right=letters[1])(*operands) if tuple(operands) != node.inputs else None


@rule(g.Transpose)
def transposed_result(node: Node, op: g.Transpose, users: Users) -> Node | None:
    source = node.inputs[0]
    if not isinstance(source.op, g.Contract) or users[source] > 1:
        return None
    return source.rebuilt(source.inputs, replace(source.op, out="".join(source.op.out[axis] for axis in op.order)))


TRANSPOSE_FOLDING = (transposed_operand, transposed_result)


@rule(g.Contract)
def sort_contraction(node: Node, op: g.Contract, users: Users) -> Node | None:
    """Name the result's axes in order and then the summed ones, so that equal contractions look equal."""
    names = str.maketrans(dict(zip(op.out + op.summed, string.ascii_letters)))
    sorted_op = g.Contract(op.left.translate(names), op.right.translate(names), op.out.translate(names), op.semiring)
    return sorted_op(*node.inputs) if sorted_op != op else None
