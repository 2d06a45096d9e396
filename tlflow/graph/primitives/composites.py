"""Marks on a composition: they name it for exporters, or tell autodiff how to pass through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tlflow import graph as g
from tlflow.base.dtypes import Array, DType
from tlflow.graph.context import current_stage
from tlflow.graph.node import Gradients, Node, Operand, Primitive, Type, next_serial, older_than, topological

Rule = Callable[..., Gradients]


@dataclass(frozen=True)
class Composite(Primitive):
    """Its first input, marked as a named function of the others. Simplification removes the mark."""

    name: str
    settings: tuple[Any, ...] = ()
    rule: Rule | None = field(default=None, compare=False)

    def infer(self, *inputs: Node) -> Type:
        return inputs[0].shape, inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        return inputs[0]

    def vjp(self, grad: Node, out: Node) -> Gradients:
        operands = out.inputs[1:]
        return [None, *self.rule(grad, out, *operands)] if self.rule else [grad, *[None] * len(operands)]


class Choice(Composite):
    """A select of its three operands. Autodiff gives each side a gradient that is masked by the condition."""


class Recomputed(Composite):
    """Autodiff builds the value again from the operands, and differentiates that copy."""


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


def choose(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    """As `select`, but what is not chosen adds nothing to any gradient, even if it was computed from a NaN."""
    value = g.select(condition, if_true, if_false)
    if not value.dtype.is_float:
        return value
    return Choice("choice")(value, g.cast(condition, DType.bool), *value.inputs[1:])


def shortcut(value: Node, definition: Callable[..., Node], operands: Sequence[Node]) -> Node:
    """`value`, which is a better way to compute `definition(*operands)`, with the gradients of that definition."""

    def rule(grad: Node, _: Node, *operands: Node) -> Gradients:
        leaves = [g.Reshape(x.shape)(x) for x in operands]  # fresh nodes, in case one tensor came in twice
        return g.gradients([definition(*leaves)], [grad], leaves)

    return composite("shortcut", value, operands, rule)


def recompute(function: Callable[[], Node]) -> Node:
    """The function's value. The backward pass computes its intermediate tensors again, and so none is kept."""
    since = next_serial()
    value = function()
    if current_stage().counters:  # a loop's gradient already computes its body again
        return value
    reached = topological([value], older_than(since))
    outside = [node for node in reached if node.serial < since and not isinstance(node.op, g.Constant)]
    return Recomputed("recompute")(value, *outside)
