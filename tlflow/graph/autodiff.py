"""Reverse-mode differentiation, from graph to graph. Every gradient in tlflow comes from here."""

from __future__ import annotations

from collections.abc import Sequence

from tlflow import graph as g
from tlflow.graph import masks
from tlflow.graph.context import current_stage, staging
from tlflow.graph.masks import Masked
from tlflow.graph.node import Gradients, Node, Primitive, older_than, replay, topological
from tlflow.graph.primitives.composites import Choice, Composite, Recomputed
from tlflow.graph.primitives.effects import MultiOutput, Result


def gradients(
    outputs: Sequence[Node], seeds: Sequence[Node], wrt: Sequence[Node], are_leaves: bool = True
) -> list[Node | None]:
    """For each node of `wrt`, the outputs' gradient weighted by the seeds; None where there is none.

    Leaves are taken to be independent. Otherwise one that was computed from another passes its gradient on.
    """
    with staging(current_stage()):
        spread = [Masked(g.broadcast(seed, y.shape)) for y, seed in zip(outputs, seeds, strict=True)]
        return [None if x is None else x.cleaned() for x in masked_gradients(outputs, spread, wrt, are_leaves)]


def total_gradients(outputs: Sequence[Node], seeds: Sequence[Node], wrt: Sequence[Node]) -> list[Node]:
    """As TL's `grad` means them: along every path, and zeros where there is none."""
    found = gradients(outputs, seeds, wrt, are_leaves=False)
    return [g.zeros_like(x) if gradient is None else gradient for x, gradient in zip(wrt, found)]


def masked_gradients(
    outputs: Sequence[Node], seeds: Sequence[Masked], wrt: Sequence[Node], are_leaves: bool = True
) -> list[Masked | None]:
    """As `gradients`, for a part of a larger graph: the masks come in with the seeds, and go on with the results."""
    wanted = set(wrt)
    is_end = wanted.__contains__ if are_leaves else older_than(1 + min(node.serial for node in wrt))
    order = topological(outputs, is_end)
    active = {node for node in wanted if node.dtype.is_float}
    for node in order:
        if node.dtype.is_float and not active.isdisjoint(_differentiated(node)):
            active.add(node)
    sums: dict[Node, Masked] = {}
    by_result: dict[Node, dict[Primitive, Masked]] = {}

    def accumulate(node: Node, gradient: Masked | None) -> None:
        if gradient is not None and node in active and not gradient.is_nowhere:
            gradient = gradient.fitted(node)
            sums[node] = sums[node] + gradient if node in sums else gradient

    stage = current_stage()
    outer = stage.place, stage.origin
    for output, seed in zip(outputs, seeds, strict=True):
        accumulate(output, seed)
    for node in reversed(order):
        if is_end(node) or active.isdisjoint(node.inputs) or (node not in sums and node not in by_result):
            continue
        stage.place, stage.origin = node.place, node.origin._replace(role="gradient")
        if isinstance(node.op, Result | g.History):
            parts = by_result.setdefault(node.inputs[0], {})
            parts[node.op] = parts[node.op] + sums[node] if node.op in parts else sums[node]
            continue
        found: Sequence[Masked | None]
        if isinstance(node.op, g.Loop):
            found = g.loop_gradients(node, by_result[node], [x in active for x in node.inputs])
        else:
            assert not isinstance(node.op, MultiOutput), f"a result of {node} is differentiated without a rule"
            found = _pull_back(node, sums[node] if node in wanted else sums.pop(node))
        for source, gradient in zip(node.inputs, found, strict=True):
            accumulate(source, gradient)
    stage.place, stage.origin = outer
    return [sums.get(node) for node in wrt]


def _differentiated(node: Node) -> Sequence[Node]:
    """The inputs that a gradient may go to. A rule gives none to the value that it marks, so `detach` has none."""
    return node.inputs[1:] if isinstance(node.op, Composite) and node.op.rule else node.inputs


def _pull_back(node: Node, gradient: Masked) -> Sequence[Masked | None]:
    if isinstance(node.op, Choice):
        condition = masks.fit(node.inputs[1], node.shape)
        return None, None, gradient.only_where(condition), gradient.only_where(~condition)
    if isinstance(node.op, Recomputed):
        value, *operands = node.inputs
        late = [g.After()(x, gradient.grad) for x in operands]
        return None, *masked_gradients(replay([value], dict(zip(operands, late))), [gradient], late)
    if (mask := gradient.mask) is None:
        return [None if grad is None else Masked(grad) for grad in _vjp(gradient.grad, node)]
    if not masks.can_stay_dirty(node, mask):
        gradient = Masked(gradient.cleaned(), mask)
    found = _vjp(gradient.grad, masks.without_unused(node, mask))
    reached = {x for x, grad in zip(node.inputs, found) if grad is not None}
    is_clean = gradient.is_clean and masks.stays_clean(node)
    pairs = zip(found, masks.of_inputs(node, mask, reached))
    return [None if grad is None else Masked(grad, own, is_clean) for grad, own in pairs]


def _vjp(grad: Node, node: Node) -> Gradients:
    return g.complex_vjp(grad, node) if node.dtype.is_complex else node.op.vjp(grad, node)
