"""Weights that never change are transformed for Winograd's convolutions once, as the library is made."""

from __future__ import annotations

from tlflow import graph as g
from tlflow.compiler import Options, compile_function
from tlflow.graph.passes.rewriting import transform
from tlflow.graph.passes.winograd import Winograd

_READING_COST = 8  # of a transformed weight, in multiplications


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
            or not (plan := Winograd.best(node.shape, x.shape[1], _READING_COST))
        ):
            return node
        with g.staging() as stage:
            stage.place = node.place
            if (name := f"winograd{plan.side}/{weight.op.name}") not in weights:
                program = compile_function(g.Function({name: plan.weights(weight)}), Options("native"))
                weights[name] = program({weight.op.name: weights[weight.op.name]})[name]
            for axis, margin in enumerate(padding, 2):
                x = g.pad(x, axis, margin, margin)
            return plan.convolve(x, g.input(name, weights[name].shape))

    return transform(function, visit, lambda body: body)
