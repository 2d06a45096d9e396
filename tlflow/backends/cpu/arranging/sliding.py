"""Axes that make poor last axes, found before any layout is chosen, since a kernel sees only its own cost.

Vectors along an axis that windows slide over are unaligned, ragged and often strided. So wherever that axis runs
through the graph, another should go last, which for images means channels last.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from tlflow import graph as g
from tlflow.graph import Node, Shape
from tlflow.graph.sizes import REMEMBERED_SIZES
from tlflow.schedule.expressions import axes_over


def sliding_axes(function: g.Function) -> set[tuple[Node, int]]:
    pending = [(node, node.op.axis) for node in function.nodes if isinstance(node.op, g.Windows | g.Unwindow)]
    links: dict[tuple[Node, int], list[tuple[Node, int]]] = defaultdict(list)
    for node in function.nodes if pending else ():
        for own, source, theirs in _same_axes(node):
            links[node, own].append((source, theirs))
            links[source, theirs].append((node, own))
    found: set[tuple[Node, int]] = set()
    while pending:
        if (axis := pending.pop()) not in found:
            found.add(axis)
            pending += links[axis]
    return found


def _same_axes(node: Node) -> Iterator[tuple[int, Node, int]]:
    """Each axis of the node that is also an axis of an input, with that input and its axis."""
    op = node.op
    if isinstance(op, g.Elementwise | g.Cast | g.Concat):
        yield from ((axis, x, axis) for x in node.inputs for axis in range(node.rank))
    elif isinstance(op, g.Reduce):
        kept = [axis for axis in range(node.inputs[0].rank) if axis not in op.axes]
        yield from ((own, node.inputs[0], theirs) for own, theirs in enumerate(kept))
    elif isinstance(op, g.Contract):
        for x, letters in zip(node.inputs, (op.left, op.right)):
            yield from ((op.out.index(c), x, axis) for axis, c in enumerate(letters) if c in op.out)
    elif isinstance(op, g.Windows | g.Unwindow):
        yield from ((axis, node.inputs[0], axis) for axis in range(node.rank - 1))
    elif isinstance(op, g.View):
        yield from ((own, node.inputs[0], theirs) for own, theirs in _through(op, node.shape, node.inputs[0].shape))


@lru_cache(REMEMBERED_SIZES)
def _through(view: g.View, shape: Shape, source: Shape) -> list[tuple[int, int]]:
    index = axes_over(shape, "i")[1]
    used = [[k for k, i in enumerate(index) if i in g.variables(size)] for size in view.source_index(index, source)]
    return [(some[0], theirs) for theirs, some in enumerate(used) if len(some) == 1 and used.count(some) == 1]
