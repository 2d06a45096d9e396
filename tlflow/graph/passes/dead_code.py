"""Work that no result depends on, inside loops too."""

from __future__ import annotations

from dataclasses import replace

from tlflow import graph as g
from tlflow.graph.function import Function
from tlflow.graph.node import Node
from tlflow.graph.passes.rewriting import renumber_operands


def remove_dead_code(function: Function) -> Function:
    """Drop idle updates, checks that cannot fail, and what loops carry for nobody. Unused nodes are never reached."""
    updates = {name: x for name, x in function.updates.items() if not (isinstance(x.op, g.Input) and x.op.name == name)}
    checks = [x for x in function.checks if not (isinstance(x.op, g.Check) and g.constant_value(x.inputs[0]) == -1)]
    if len(updates) + len(checks) < len(function.updates) + len(function.checks):
        function = replace(function, updates=updates, checks=checks)
    return _prune_loops(function)


def _prune_loops(function: Function) -> Function:
    if not any(type(node.op) is g.Loop for node in function.nodes):
        return function
    live = set(function.roots)
    wanted: dict[Node, set[int]] = {}
    kept: dict[Node, tuple[Function, list[int]]] = {}
    for node in reversed(function.nodes):
        if node not in live:
            continue
        if isinstance(node.op, g.Result | g.History):
            wanted.setdefault(node.inputs[0], set()).add(node.op.position)
        if isinstance(node.op, g.Loop):
            flag = {0} if node.op.may_stop else set()
            kept[node] = _needed(node.op.body, wanted.get(node, set()) | flag, len(node.inputs))
        live.update([node.inputs[k] for k in kept[node][1]] if node in kept else node.inputs)

    new: dict[Node, Node] = {}
    for node in filter(live.__contains__, function.nodes):
        op, inputs = node.op, node.inputs
        if isinstance(op, g.Loop):
            body, positions = kept[node]
            op, inputs = replace(op, body=renumber_operands(body, positions)), tuple(inputs[k] for k in positions)
        elif isinstance(op, g.Result | g.History) and inputs[0] in kept:
            op = replace(op, position=kept[inputs[0]][1].index(op.position))
        new[node] = node.rebuilt(tuple(new[x] for x in inputs), op)
    return function.mapped(new.__getitem__)


def _needed(body: Function, wanted: set[int], operands: int) -> tuple[Function, list[int]]:
    """The part of a loop's body that the wanted results rest on, and the operands that it takes."""
    names = {g.operand_name(k) for k in wanted}
    while True:
        part = _prune_loops(replace(body, updates={name: x for name, x in body.updates.items() if name in names}))
        if names >= part.inputs.keys():
            return part, [k for k in range(operands) if g.operand_name(k) in names]
        names |= part.inputs.keys()
