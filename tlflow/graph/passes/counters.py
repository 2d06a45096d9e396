"""Each loop's counter is named by its depth, so that the loops of equal layers give equal nests."""

from __future__ import annotations

from dataclasses import replace

from tlflow import graph as g
from tlflow.graph.function import Function
from tlflow.graph.node import Node
from tlflow.graph.passes.rewriting import transform


def name_counters(function: Function, depth: int = 0) -> Function:
    def visit(node: Node, _: Node) -> Node:
        if not isinstance(op := node.op, g.Loop):
            return node
        counter, roots = g.variable(f"_iteration{depth}", 0, op.count - 1), op.body.roots
        body = op.body.mapped(dict(zip(roots, g.replay(roots, {}, {op.counter: counter}))).__getitem__)
        return node.rebuilt(node.inputs, replace(op, counter=counter, body=name_counters(body, depth + 1)))

    return transform(function, visit, lambda body: body)
