"""Passes that change what a function or a loop takes and gives: sizes, dead code and histories."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tlflow import graph as g
from tlflow.graph.function import Function
from tlflow.graph.node import Node
from tlflow.graph.rewriting import transform
from tlflow.graph.sizes import Dim, Size


def infer_shapes(function: Function, known: Mapping[Size, Dim]) -> Function:
    """Give known sizes their values and equal sizes one name, and derive every shape and type again."""
    facts = g.Facts()
    for requirement in function.requirements:
        facts.learn(g.Condition(g.substitute(requirement.condition.slack, known)))
    values = {**known, **facts.equalities}
    if not values:
        return function
    new = dict(zip(function.roots, g.replay(function.roots, {}, values)))
    return function.mapped(new.__getitem__)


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
            kept[node] = _needed(node.op.body, wanted.get(node, set()), len(node.inputs))
        live.update([node.inputs[k] for k in kept[node][1]] if node in kept else node.inputs)

    new: dict[Node, Node] = {}
    for node in filter(live.__contains__, function.nodes):
        op, inputs = node.op, node.inputs
        if isinstance(op, g.Loop):
            body, positions = kept[node]
            op, inputs = replace(op, body=_renumbered(body, positions)), tuple(inputs[k] for k in positions)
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


def _renumbered(body: Function, positions: Sequence[int]) -> Function:
    """The body with the operands in `positions` as its operands 0, 1, ..."""
    names = {g.operand_name(old): g.operand_name(new) for new, old in enumerate(positions)}

    def visit(node: Node, _: Node) -> Node:
        return node.rebuilt((), replace(node.op, name=names[node.op.name])) if isinstance(node.op, g.Input) else node

    body = transform(body, visit, lambda inner: inner)
    return replace(body, updates={new: body.updates[old] for old, new in names.items() if old in body.updates})


def record_histories(function: Function) -> Function:
    """Each history that is used becomes one more carried value, to which every turn writes a row."""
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
        return _recording(node, recorded[original]) if original in recorded else node

    return transform(function, visit, record_histories)


def _recording(node: Node, histories: Sequence[g.History]) -> Node:
    op = node.op
    assert isinstance(op, g.Loop)
    carried, operands = len(op.body.updates), len(node.inputs)
    updates, stacks = dict(op.body.updates), []
    with g.staging() as stage:
        stage.place = node.place
        for k, history in enumerate(histories, operands):
            x = node.inputs[history.position]
            stacks.append(g.constant(0, (history.length, *x.shape), x.dtype))
            stack = g.input(g.operand_name(k), stacks[-1].shape, x.dtype)
            value = g.input(g.operand_name(history.position), x.shape, x.dtype)
            updates[g.operand_name(k)] = g.Scatter(0, 0, False)(stack, g.size_value(op.counter), value)
    order = [*range(carried), *range(operands, operands + len(stacks)), *range(carried, operands)]
    inputs = (*node.inputs[:carried], *stacks, *node.inputs[carried:])
    return node.rebuilt(inputs, replace(op, body=_renumbered(replace(op.body, updates=updates), order)))
