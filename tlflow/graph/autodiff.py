"""Reverse-mode differentiation, from graph to graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tlflow import graph as g
from tlflow.graph.context import current_stage, staging
from tlflow.graph.dtypes import Array
from tlflow.graph.effects import Result, Several
from tlflow.graph.node import Gradients, Node, Primitive, Type, next_serial, older_than, replay, topological

Rule = Callable[..., Gradients]


def gradients(outputs: Sequence[Node], seeds: Sequence[Node], wrt: Sequence[Node]) -> list[Node | None]:
    """For each node of `wrt`, taken as independent leaves, the outputs' gradient weighted by the seeds; else None."""
    leaves = set(wrt)
    order = topological(outputs, leaves.__contains__)
    active = {node for node in leaves if node.dtype.is_float}
    for node in order:
        if node.dtype.is_float and not active.isdisjoint(node.inputs):
            active.add(node)
    sums: dict[Node, Node] = {}
    by_result: dict[Node, dict[Primitive, Node]] = {}

    def accumulate(node: Node, grad: Node | None) -> None:
        if grad is not None and node in active:
            assert grad.rank == node.rank, f"{node} got the gradient {grad}"
            grad = g.resize(g.cast(grad, node.dtype), node.shape)
            sums[node] = sums[node] + grad if node in sums else grad

    with staging(current_stage()) as stage:
        outer_place = stage.place
        for output, seed in zip(outputs, seeds, strict=True):
            accumulate(output, g.broadcast(seed, output.shape))
        for node in reversed(order):
            if node in leaves or (node not in sums and node not in by_result):
                continue
            stage.place = node.place
            if isinstance(node.op, Result | g.History):
                parts = by_result.setdefault(node.inputs[0], {})
                parts[node.op] = parts[node.op] + sums[node] if node.op in parts else sums[node]
                continue
            if isinstance(node.op, Several):
                found = node.op.vjp_all(by_result[node], node, [x in active for x in node.inputs])
            elif node.dtype.is_complex:
                found = g.complex_vjp(sums.pop(node), node)
            else:
                found = node.op.vjp(sums.pop(node), node)
            for source, grad in zip(node.inputs, found, strict=True):
                accumulate(source, grad)
        stage.place = outer_place
    return [sums.get(node) for node in wrt]


@dataclass(frozen=True)
class Composite(Primitive):
    """Its first input, marked as a named function of the others. Simplification removes the mark."""

    name: str
    settings: tuple[Any, ...]
    rule: Rule | None = field(compare=False)

    def infer(self, *inputs: Node) -> Type:
        return inputs[0].shape, inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        return inputs[0]

    def vjp(self, grad: Node, out: Node) -> Gradients:
        operands = out.inputs[1:]
        return [None, *self.rule(grad, out, *operands)] if self.rule else [grad, *[None] * len(operands)]


def composite(
    name: str, value: Node, operands: Sequence[Node], rule: Rule | None = None, settings: Sequence[Any] = ()
) -> Node:
    """Name a composition for exporters, and maybe give it its own gradient.

    `rule(grad, value, *operands)` returns the operands' gradients. It must use the nodes that it is given and none
    from its closure, since loops copy graphs. What it builds again merges with the forward pass's equal nodes.
    Its `value` carries the mark, so a gradient of the gradient comes back to the rule.
    """
    return Composite(name, tuple(settings), rule)(value, *operands)


def stop_gradient(x: Node) -> Node:
    return composite("stop_gradient", x, [], lambda grad, value: [])


def recompute(function: Callable[[], Node]) -> Node:
    """The function's value. The backward pass computes its intermediate tensors again, and so none is kept."""
    since = next_serial()
    value = function()
    reached = topological([value], older_than(since))
    outside = [node for node in reached if node.serial < since and not isinstance(node.op, g.Constant)]
    counters = list(current_stage().counters)

    def rule(grad: Node, _: Node, *operands: Node) -> Gradients:
        late = [g.After()(x, grad) for x in operands]
        return gradients(replay([value], dict(zip(outside, late))), [grad], late)

    # A loop's gradient already computes its body again.
    return value if counters else composite("recompute", value, outside, rule)
