"""Rewrites that leave a graph with only what ONNX has an operator for, and with its layers whole."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tlflow import graph as g
from tlflow.compiler.pipeline import graph_passes
from tlflow.graph import DType, Node, Shape
from tlflow.graph.passes import rules
from tlflow.graph.passes.rewriting import merge_equal, rewrite, rule
from tlflow.graph.passes.rules import Users
from tlflow.ops.shapes import flatten

_FOR_OUR_KERNELS = {"sort-contractions", "multiply-adds"}  # passes that would gain another runtime nothing


@dataclass(frozen=True)
class Operator(g.Primitive):
    """One of ONNX's own."""

    kind: str
    settings: tuple[tuple[str, Any], ...]
    shape: Shape
    dtype: DType

    def infer(self, *inputs: Node) -> tuple[Shape, DType]:
        return self.shape, self.dtype


def _operator(kind: str, shape: Sequence[g.Dim], *inputs: Node, **settings: Any) -> Node:
    return Operator(kind, tuple(settings.items()), tuple(shape), inputs[0].dtype)(*inputs)


def lower(function: g.Function) -> g.Function:
    """The outputs alone: ONNX has no assertions."""
    function = g.Function(function.outputs, requirements=function.requirements)
    for _, run in graph_passes(None, {}, _FOR_OUR_KERNELS, composite_rule=layer):
        function = run(function)
    indexing = [batched_take, batched_scatter, half_scatter, empty_source]
    substitutes = [matrix_product, bias, *indexing, missing_function, boolean, narrow_reduction]
    return merge_equal(rewrite(function, [*substitutes, rules.idle_view, rules.compose_views]))


_UNARY_LAYERS = {"relu": "Relu", "sigmoid": "Sigmoid", "softplus": "Softplus", "mish": "Mish", "determinant": "Det"}


@rule(g.Composite)
def layer(node: Node, op: g.Composite, users: Users) -> Node:
    value, *operands = node.inputs
    call: tuple[Any, ...] = op.name, *op.settings
    match call:
        case "checked_index", size:
            # Gather counts a negative index from the end, but refuses one past it.
            return _operator("Gather", node.shape, g.iota([size]), g.select(value < 0, size, value))
        case "order", descending if operands[0].dtype is DType.f32:
            # TopK keeps equal elements in order, but has no place for NaN. In f64 there is one above infinity's.
            x = g.cast(operands[0], DType.f64)
            keys = g.select(g.equal(x, x), g.minimum(x, sys.float_info.max), math.inf)
            count = g.reshape(g.size_value(node.shape[-1]), [1])
            return Operator("TopK", (("largest", descending),), node.shape, node.dtype)(keys, count)
        case _ if not operands or node.dtype is not DType.f32 or operands[0].dtype is not DType.f32:
            return value  # runtimes have their layers for f32 only
        case (name,) if name in _UNARY_LAYERS:
            return _operator(_UNARY_LAYERS[name], node.shape, operands[0])
        case ("gelu" | "gelu_erf",):
            return _operator("Gelu", node.shape, operands[0], approximate="tanh" if op.name == "gelu" else "none")
        case "softmax" | "log_softmax", axis:
            return _operator("Softmax" if op.name == "softmax" else "LogSoftmax", node.shape, operands[0], axis=axis)
        case "layer_norm" | "batch_norm", eps:
            kind = "LayerNormalization" if op.name == "layer_norm" else "BatchNormalization"
            return _operator(kind, node.shape, *(g.cast(x, DType.f32) for x in operands), epsilon=float(eps))
        case "convolution", kernel, stride, padding, dilation, groups:
            window = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2, "dilations": dilation}
            return _operator("Conv", node.shape, operands[0], g.cast(operands[1], DType.f32), **window, group=groups)
        case "transposed_convolution", kernel, stride, padding, dilation, groups, extras:
            if any(extra >= step for extra, step in zip(extras, stride)):
                return value  # ONNX Runtime refuses an output padding that only the dilation allows
            window = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2, "dilations": dilation}
            return _operator("ConvTranspose", node.shape, *operands, **window, group=groups, output_padding=extras)
        case "max_pool", kernel, stride, padding, _:
            return _pool("MaxPool", operands[0], node.shape, kernel, strides=stride, pads=padding * 2)
        case "average_pool", kernel, stride, padding, _:
            window = {"strides": stride, "pads": padding * 2, "count_include_pad": 1}
            return _pool("AveragePool", operands[0], node.shape, kernel, **window)
    return value


def _pool(kind: str, x: Node, shape: Shape, kernel: Shape, **settings: Any) -> Node:
    """ONNX wants just two axes before those of space."""
    leading = x.rank - len(kernel)
    channels = x.shape[:2] if leading == 2 else (g.product(x.shape[:leading]), 1)
    images = g.reshape(x, (*channels, *x.shape[leading:]))
    return g.reshape(_operator(kind, (*channels, *shape[leading:]), images, kernel_shape=kernel, **settings), shape)


@rule(g.Contract)
def matrix_product(node: Node, op: g.Contract, users: Users) -> Node:
    a, b = node.inputs
    if op.semiring is not g.ARITHMETIC:
        return g.reduce(op.semiring.plus, op.terms(a, b), op.reduction.axes)
    extents = op.extents(a, b)
    batch = [c for c in op.out if c in op.left and c in op.right]
    rows, columns = ("".join(c for c in op.out if c not in other) for other in (op.right, op.left))
    leading = [*batch, rows] if batch or not rows else [*rows]  # MatMul broadcasts a lone matrix over them

    def merged(groups: Sequence[str]) -> list[g.Dim]:
        return [g.product(extents[c] for c in group) for group in groups]

    def arranged(x: Node, letters: str, groups: Sequence[str]) -> Node:
        return g.reshape(g.transpose(x, [letters.index(c) for c in "".join(groups)]), merged(groups))

    factors = arranged(a, op.left, [*leading, op.summed]), arranged(b, op.right, [*batch, op.summed, columns])
    letters = "".join(leading) + columns
    product = g.reshape(_operator("MatMul", merged([*leading, columns]), *factors), merged(letters))
    return g.transpose(product, [letters.index(c) for c in op.out])


@rule(g.add)
def bias(node: Node, op: g.Elementwise, users: Users) -> Node | None:
    """A vector that is added along the channels becomes an operand of the convolution or matrix product."""
    product, spread = node.inputs
    if not (isinstance(product.op, Operator) and isinstance(spread.op, g.Broadcast)) or users[product] > 1:
        return None
    source = spread.inputs[0]
    channels = dict(zip(spread.op.axes, source.shape)).get(1)
    if node.shape[1:2] != (channels,) or source.count != channels or len(product.inputs) != 2:
        return None
    vector = flatten(source)
    if product.op.kind in ("Conv", "ConvTranspose"):
        return product.op(*product.inputs, vector)
    if product.op.kind != "MatMul" or node.rank != 2 or not node.dtype.is_float:
        return None
    x, weight = product.inputs
    is_transposed = isinstance(weight.op, g.Transpose)
    return _operator("Gemm", node.shape, x, weight.inputs[0] if is_transposed else weight, vector, transB=is_transposed)


def _as_rows(op: g.Take | g.Scatter, table: Node, index: Node) -> tuple[Node, Node, list[int], list[int]]:
    """The table with its batch axes and indexed axis merged into the first, and the index into that axis.

    The two lists are the orders that bring those axes to the front, of the table and of the selected elements.
    """
    batch, size = table.shape[: op.batch], table.shape[op.axis]
    of_table, of_selected = (
        [*range(op.batch), *range(op.axis, end), *range(op.batch, op.axis), *range(end, end + table.rank - op.axis - 1)]
        for end in (op.axis + 1, op.axis + index.rank - op.batch)
    )
    moved = g.transpose(table, of_table)
    if batch:
        index = g.minimum(g.maximum(index, 0), size - 1)
        index = index + g.broadcast(g.positions(batch) * size, index.shape, range(op.batch))
    return g.reshape(moved, (g.product(batch) * size, *moved.shape[op.batch + 1 :])), index, of_table, of_selected


def _undone(x: Node, order: list[int]) -> Node:
    return g.transpose(x, [order.index(axis) for axis in range(x.rank)])


@rule(g.Take)
def batched_take(node: Node, op: g.Take, users: Users) -> Node | None:
    if not op.batch:
        return None
    rows, index, _, order = _as_rows(op, *node.inputs)
    return _undone(g.Take(0, 0)(rows, index), order)


@rule(g.Scatter)
def batched_scatter(node: Node, op: g.Scatter, users: Users) -> Node | None:
    if not op.axis:
        return None
    table, index, values = node.inputs
    rows, index, order, of_values = _as_rows(op, table, index)
    written = replace(op, axis=0, batch=0)(rows, index, g.transpose(values, of_values))
    return _undone(g.reshape(written, [table.shape[axis] for axis in order]), order)


@rule(g.Scatter)
def half_scatter(node: Node, op: g.Scatter, users: Users) -> Node | None:
    """ONNX Runtime loads a scatter that adds 16-bit floats, and then fails to run it."""
    if not (op.adds and node.dtype.is_half):
        return None
    table, index, values = node.inputs
    return g.cast(op(g.cast(table, DType.f32), index, g.cast(values, DType.f32)), node.dtype)


@rule(g.Pad, g.Unwindow)
def empty_source(node: Node, op: g.Primitive, users: Users) -> Node | None:
    """Gather refuses an empty table, even for elements that the filling replaces."""
    source, filling = node.inputs
    return g.broadcast(filling, node.shape) if source.count == 0 else None


@rule(g.expm1, g.log1p, g.log_add_exp, g.atan2, g.not_equal, g.negate, g.quotient)
def missing_function(node: Node, op: g.Elementwise, users: Users) -> Node | None:
    x, y = node.inputs[0], node.inputs[-1]
    match op.name:
        case "expm1":
            return g.tanh(0.5 * x) * (g.exp(x) + 1)
        case "log1p":
            rounded = (1 + x) - 1  # the ratio to it makes up for the digits that the sum loses
            return g.select(g.equal(rounded, 0), x, g.log(1 + x) * g.select(g.equal(rounded, x), 1, x / rounded))
        case "log_add_exp":
            return g.maximum(x, y) + g.log1p(g.exp(g.select(g.equal(x, y), 0, -g.absolute(x - y))))
        case "atan2":
            angle = _operator("Atan", node.shape, g.select(g.equal(x, 0), x, x / y))
            is_left, is_below = ((z < 0) | (1 / z < 0) for z in (y, x))  # -0.0 counts as negative
            return g.select(is_left, g.select(is_below, angle - math.pi, angle + math.pi), angle)
        case "not_equal":
            return _operator("Not", node.shape, g.equal(x, y))
        case "negate" if not (node.dtype.is_float or node.dtype.is_signed):
            return 0 - x
        case "quotient" if not g.constant_value(y):
            return g.select(g.equal(y, 0), 0, _operator("Div", node.shape, x, g.select(g.equal(y, 0), 1, y)))
    return None


@rule(g.maximum, g.minimum, g.less, g.less_equal, g.SELECT)
def boolean(node: Node, op: g.Elementwise, users: Users) -> Node | None:
    """ONNX neither orders booleans nor, in every runtime, selects among them."""
    *condition, x, y = node.inputs
    if x.dtype is not DType.bool:
        return None
    return g.cast(Node(op, (*condition, g.cast(x, DType.i32), g.cast(y, DType.i32))), node.dtype)


@rule(g.Reduce, g.CumulativeSum)
def narrow_reduction(node: Node, op: g.Primitive, users: Users) -> Node | None:
    if node.dtype.is_float or node.dtype.is_signed:
        return None
    return g.cast(op(g.cast(node.inputs[0], DType.i64)), node.dtype)
