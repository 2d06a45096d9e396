"""Fused multiply-adds, where no other node could tell.

Fusing a product with a sum changes the rounding. If a second copy of the expression were not fused, as in a loop's
gradient or a recomputed block, the two would differ, and a term would not equal its own maximum. So only *final* nodes
are fused: arithmetic that flows into nothing but the function's updates, as an optimiser's does.
"""

from __future__ import annotations

from tlflow import graph as g
from tlflow.graph.function import Function
from tlflow.graph.node import Node
from tlflow.graph.passes.rewriting import transform

MULTIPLY_ADD = g.Elementwise("multiply_add", lambda a, b, c: a * b + c, domain="float")


def fuse_multiply_adds(function: Function) -> Function:
    observed = {*function.checks, *function.outputs.values()}
    for node in reversed(function.nodes):
        if node in observed or not (isinstance(node.op, g.Elementwise | g.Cast) and node.dtype.is_float):
            observed.update(node.inputs)
    users = function.user_counts()

    def visit(node: Node, original: Node) -> Node:
        if original in observed or node.op not in (g.add, g.subtract) or not node.dtype.is_float:
            return node
        left, right = node.inputs
        is_left_product, is_right_product = (x.op is g.multiply and users[x] == 1 for x in original.inputs)
        if is_right_product:
            factor, other = right.inputs
            return node.rebuilt((factor if node.op is g.add else _negated(factor), other, left), MULTIPLY_ADD)
        if is_left_product:
            return node.rebuilt((*left.inputs, right if node.op is g.add else _negated(right)), MULTIPLY_ADD)
        return node

    return transform(function, visit, lambda body: body)


def _negated(x: Node) -> Node:
    return x.rebuilt((x,), g.negate)
