"""Reverse-mode differentiation, from graph to graph. Every gradient in tlflow comes from here."""

from __future__ import annotations

from collections.abc import Sequence

from tlflow import graph as g
from tlflow.graph import masks
from tlflow.graph.context import current_stage, staging
from tlflow.graph.masks import Masked
from tlflow.graph.node import Gradients, Node, Primitive, replay, topological
from tlflow.graph.primitives.composites import Choice, Recomputed
from tlflow.graph.primitives.effects import MultiOutput, Result


def gradients(outputs: Sequence[Node], seeds: Sequence[Node], wrt: Sequence[Node]) -> list[Node | None]:
    """For each node of `wrt`, taken as independent leaves, the outputs' gradient weighted by the seeds; else None."""
    with staging(current_stage()):
        spread = [Masked(g.broadcast(seed, y.shape)) for y, seed in zip(outputs, seeds, strict=True)]
        return [None if found is None else found.cleaned() for found in masked_gradients(outputs, spread, wrt)]


def masked_gradients(outputs: Sequence[Node], seeds: Sequence[Masked], wrt: Sequence[Node]) -> list[Masked | None]:
    """As `gradients`, for a part of a larger graph: the masks come in with the seeds, and go on with the results."""
    leaves = set(wrt)
    order = topological(outputs, leaves.__contains__)
    active = {node for node in leaves if node.dtype.is_float}
    for node in order:
        if node.dtype.is_float and not active.isdisjoint(node.inputs):
            active.add(node)
    sums: dict[Node, Masked] = {}
    by_result: dict[Node, dict[Primitive, Masked]] = {}

    def accumulate(node: Node, gradient: Masked | None) -> None:
        if gradient is not None and node in active and not gradient.is_nowhere:
            gradient = gradient.fitted(node)
            sums[node] = sums[node] + gradient if node in sums else gradient

    stage = current_stage()
    outer_place = stage.place
    for output, seed in zip(outputs, seeds, strict=True):
        accumulate(output, seed)
    for node in reversed(order):
        if node in leaves or (node not in sums and node not in by_result):
            continue
        stage.place = node.place
        if isinstance(node.op, Result | g.History):
            parts = by_result.setdefault(node.inputs[0], {})
            parts[node.op] = parts[node.op] + sums[node] if node.op in parts else sums[node]
            continue
        found: Sequence[Masked | None]
        if isinstance(node.op, g.Loop):
            found = g.loop_gradients(node, by_result[node], [x in active for x in node.inputs])
        else:
            assert not isinstance(node.op, MultiOutput), f"a result of {node} is differentiated without a rule"
            found = _pull_back(node, sums.pop(node))
        for source, gradient in zip(node.inputs, found, strict=True):
            accumulate(source, gradient)
    stage.place = outer_place
    return [sums.get(node) for node in wrt]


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
