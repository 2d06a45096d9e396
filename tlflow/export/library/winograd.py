"""3×3 convolutions by Winograd's F(2×2, 3×3), which takes 16 multiplications for a square of four results, not 36.

It suits weights that never change, since their transform is then made once. Images pass through it channels last.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tlflow import graph as g
from tlflow.compiler import Options, compile_function
from tlflow.graph.passes.rewriting import transform

Matrix = Sequence[Sequence[float]]

_OF_INPUTS: Matrix = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_OF_WEIGHTS: Matrix = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_OF_PRODUCTS: Matrix = ((1, 1, 1, 0), (0, 1, -1, -1))

_LEAST_CHANNELS = 32  # with fewer, the transforms cost what they save
_LEAST_SQUARES = 32  # with fewer, the time goes to reading the weights, which grow by 16/9


def with_fast_convolutions(function: g.Function, weights: dict[str, g.Array]) -> g.Function:
    """Adds the transformed weights that the new function reads to `weights`."""

    def visit(node: g.Node, _: g.Node) -> g.Node:
        if not (isinstance(node.op, g.Composite) and node.op.name == "convolution"):
            return node
        _, x, weight = node.inputs
        *window, padding, dilation, groups = node.op.settings
        if (
            (*window, dilation, groups) != ((3, 3), (1, 1), (1, 1), 1)
            or not (isinstance(weight.op, g.Input) and weight.op.name in weights)
            or {x.dtype, weight.dtype} != {g.DType.f32}
            or min(g.concrete(weight.shape[:2])) < _LEAST_CHANNELS
            or not isinstance(pixels := g.product(node.shape[2:]), int)
            or pixels < 4 * _LEAST_SQUARES
        ):
            return node
        if (name := f"winograd/{weight.op.name}") not in weights:
            weights[name] = _transformed(weights[weight.op.name])
        with g.staging() as stage:
            stage.place = node.place
            return _convolve(x, g.input(name, weights[name].shape), padding, node.shape)

    return transform(function, visit, lambda body: body)


def _transformed(weight: g.Array) -> g.Array:
    """From `[outputs, inputs, 3, 3]` to `[4, 4, inputs, outputs]`."""
    matrix = g.literal(_OF_WEIGHTS, g.DType.f32)
    half = g.contract("iu,ocuv->ivco", matrix, g.input("weight", weight.shape))
    program = compile_function(g.Function({"whole": g.contract("jv,ivco->ijco", matrix, half)}), Options("native"))
    return program({"weight": weight})["whole"]


def _convolve(x: g.Node, weight: g.Node, padding: Sequence[int], shape: g.Shape) -> g.Node:
    batch, outputs, height, width = shape
    down, across = (height + 1) // 2, (width + 1) // 2
    x = g.transpose(x, (0, 2, 3, 1))
    for axis, margin, size in zip((1, 2), padding, (height, width)):
        x = g.pad(x, axis, margin, margin + size % 2)
    x = _mixed(_OF_INPUTS, [g.narrow(x, 1, k, down, step=2) for k in range(4)], 0)
    x = _mixed(_OF_INPUTS, [g.narrow(x, 3, k, across, step=2) for k in range(4)], 1)
    y = g.contract("ijnxyc,ijco->ijnxyo", x, weight)
    y = _mixed(_OF_PRODUCTS, _parts(y, 1), 4)
    y = _mixed(_OF_PRODUCTS, _parts(y, 0), 2)
    y = g.reshape(y, (batch, 2 * down, 2 * across, outputs))
    return g.transpose(g.narrow(g.narrow(y, 1, 0, height), 2, 0, width), (0, 3, 1, 2))


def _parts(x: g.Node, axis: int) -> list[g.Node]:
    return [g.reshape(g.narrow(x, axis, k, 1), x.shape[:axis] + x.shape[axis + 1 :]) for k in range(4)]


def _mixed(matrix: Matrix, parts: Sequence[g.Node], axis: int) -> g.Node:
    """Each row's combination of the parts, along a new axis."""
    shape = parts[0].shape
    rows = [reduce(g.add, [factor * part for factor, part in zip(row, parts) if factor]) for row in matrix]
    return g.concat([g.reshape(row, (*shape[:axis], 1, *shape[axis:])) for row in rows], axis)
