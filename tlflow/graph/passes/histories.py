"""A loop whose gradient needs the values of each iteration records them as it runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tlflow import graph as g
from tlflow.graph.function import Function
from tlflow.graph.node import Node
from tlflow.graph.passes.rewriting import renumber_operands, transform


def record_histories(function: Function) -> Function:
    """Each history that is used becomes one more carried value, to which every iteration writes a row.

    The gradient reads all rows, so such a loop never stops early.
    """
    recorded: dict[Node, list[g.History]] = {}
    for node in function.nodes:
        if type(node.op) is g.History and node.op not in recorded.setdefault(node.inputs[0], []):
            recorded[node.inputs[0]].append(node.op)

    def visit(node: Node, original: Node) -> Node:
        if isinstance(node.op, g.History):
            loop, histories = node.inputs[0].op, recorded[original.inputs[0]]
            assert isinstance(loop, g.Loop)
            position = len(loop.body.updates) - len(histories) + histories.index(node.op)
            return node.rebuilt(node.inputs, g.Result(position))
        if original not in recorded:
            return node
        values = []
        for history in recorded[original]:
            start = node.inputs[history.position]
            values.append((g.input(g.operand_name(history.position), start.shape, start.dtype), history.length))
        recorder = recording(node, values)
        return recorder.rebuilt(recorder.inputs, replace(recorder.op, may_stop=False))  # type: ignore[type-var]

    return transform(function, visit, record_histories)


def recording(node: Node, values: Sequence[tuple[Node, g.Dim]]) -> Node:
    """The loop with a further result for each of these nodes of its body: a stack of that length, by iteration."""
    op = node.op
    assert isinstance(op, g.Loop)
    carried, operands = len(op.body.updates), len(node.inputs)
    updates, stacks = dict(op.body.updates), []
    with g.staging() as stage:
        stage.place = node.place
        for k, (value, length) in enumerate(values, operands):
            stacks.append(g.constant(0, (length, *value.shape), value.dtype))
            stack = g.input(g.operand_name(k), stacks[-1].shape, value.dtype)
            updates[g.operand_name(k)] = g.Scatter(0, 0, False)(stack, g.size_value(op.counter), value)
    order = [*range(carried), *range(operands, operands + len(stacks)), *range(carried, operands)]
    inputs = (*node.inputs[:carried], *stacks, *node.inputs[carried:])
    return node.rebuilt(inputs, replace(op, body=renumber_operands(replace(op.body, updates=updates), order)))
