"""Weights that never change are stored as their contractions read them, so that no call has to pack them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tlflow import graph as g
from tlflow.graph import rules
from tlflow.graph.rewriting import rewrite, transform
from tlflow.schedule.target import Target

Order = tuple[int, ...]


def relaid(
    functions: Sequence[g.Function], weights: Mapping[str, g.Array], target: Target
) -> tuple[list[g.Function], dict[str, g.Array]]:
    """The functions, and the weights that they read. A weight whose readers disagree stays as it is."""
    functions = [rewrite(function, (rules.unmark, *rules.TRANSPOSE_FOLDING)) for function in functions]
    wishes: dict[str, set[Order | None]] = {}
    for function in functions:
        for name, order in _wishes(function):
            wishes.setdefault(name, set()).add(order)
    stored = {name: array for name, array in weights.items() if name in wishes}
    orders = {
        name: order
        for name, array in stored.items()
        if len(wishes[name]) == 1 and (order := wishes[name].pop()) and array.shape[order[-1]] >= target.lanes
    }
    stored |= {name: stored[name].transpose(order) for name, order in orders.items()}
    return [_reading(function, orders) for function in functions], stored


def _wishes(function: g.Function) -> Iterator[tuple[str, Order | None]]:
    """For each use of an input, the order of axes that suits it, or None for the order that it has."""
    yield from ((root.op.name, None) for root in function.roots if isinstance(root.op, g.Input))
    for node in function.nodes:
        op = node.op
        names = {k: x.op.name for k, x in enumerate(node.inputs) if isinstance(x.op, g.Input)}
        if isinstance(op, g.Loop):
            read = {g.operand_name(k): name for k, name in names.items() if k >= len(op.body.updates)}
            yield from ((read[operand], order) for operand, order in _wishes(op.body) if operand in read)
            yield from ((name, None) for k, name in names.items() if k < len(op.body.updates))
        else:
            yield from (
                (name, _summed_first(op, k) if isinstance(op, g.Contract) else None) for k, name in names.items()
            )


def _summed_first(op: g.Contract, operand: int) -> Order:
    """A vector then holds neighbouring results, and is multiplied by one element of the other operand."""
    own, other = (op.right, op.left) if operand else (op.left, op.right)
    return tuple(sorted(range(len(own)), key=lambda axis: (own[axis] not in other, own[axis] in op.out)))


def _reading(function: g.Function, orders: Mapping[str, Order]) -> g.Function:
    """The function with these inputs stored in these orders."""
    stored: dict[g.Node, tuple[g.Node, Order]] = {}

    def visit(node: g.Node, _: g.Node) -> g.Node:
        op = node.op
        if isinstance(op, g.Input) and (order := orders.get(op.name)):
            source = g.input(op.name, [op.shape[axis] for axis in order], op.dtype)
            node = g.Transpose(g.Transpose(order).inverse)(source)
            stored[node] = source, order
        elif isinstance(op, g.Loop):
            inner = {g.operand_name(k): stored[x][1] for k, x in enumerate(node.inputs) if x in stored}
            inputs = tuple(stored[x][0] if x in stored else x for x in node.inputs)
            return node.rebuilt(inputs, replace(op, body=_reading(op.body, inner)))
        return node

    return transform(function, visit, lambda body: body)
