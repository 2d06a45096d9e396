"""Fusion: which nodes get memory, and which of those one nest computes together.

Any other node is computed where it is used. A stored elementwise node joins the nest of its latest operand if it
reads that nest's results only at its own position, which is how bias, activation and update become epilogues.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Node
from tlflow.schedule.nest import estimate
from tlflow.schedule.plan import squeezed

_DEEPEST_EXPRESSION = 48
_MOST_MEMBERS = 24
_WIDEST_EXPRESSION = 24  # stored nodes that an unstored one may read
_MOST_READS = 96  # of one group, whose buffers must fit a GPU kernel's parameters
_TRIVIAL_COST = 6
_WORTH_REPEATING = 32  # a value this many times larger than its sources is cheaper to compute again than to store

POINTWISE = (g.Elementwise, g.Cast)
_FUSIBLE = (*POINTWISE, g.View, g.Take, g.Constant, g.Iota)
_IN_MEMORY = (g.Input, g.Literal)


@dataclass(eq=False)
class Group:
    """Stored nodes that are computed together. All but the first are elementwise work on its domain."""

    members: list[Node]
    reads: dict[Node, bool]  # stored nodes of other groups: whether each is read only at the position being written
    rank: tuple[int, int]  # depth, then age: sorting by it puts producers first
    producers: list[Group] = field(default_factory=list)

    @property
    def head(self) -> Node:
        return self.members[0]


class _Use(NamedTuple):
    site: Node | None  # what decides the index at which the node is read; None if there are several
    repeated: bool = False  # each element is read many times
    addressed: bool = False  # it must lie in memory, if only behind views
    depth: int = 0


def keeps_position(node: Node) -> bool:
    """Whether a node reads its first input at its own position, axes of size 1 aside."""
    op = node.op
    if isinstance(op, g.Reshape | g.Broadcast):
        return squeezed(node.shape) == squeezed(node.inputs[0].shape)
    if isinstance(op, g.Transpose):
        moved = [axis for axis, size in zip(op.order, node.shape) if size != 1]
        return moved == sorted(moved)
    return isinstance(op, (*POINTWISE, g.After))


def fuse(function: g.Function, enabled: bool = True) -> list[Group]:
    stored = _stored_nodes(function, enabled)
    stored |= _wide_expressions(function, stored)
    group_of: dict[Node, Group] = {}
    groups: list[Group] = []
    scalars: dict[int, Group] = {}
    for node in function.nodes:
        if node not in stored or isinstance(node.op, _IN_MEMORY):
            continue
        if isinstance(node.op, g.Result):
            group_of[node] = group_of[node.inputs[0]]
            group_of[node].members.append(node)
            continue
        reads = _reads(node, stored)
        latest = max((group_of[x] for x in reads if x in group_of), key=lambda group: group.rank, default=None)
        depth = latest.rank[0] + 1 if latest else 0
        is_scalar = enabled and isinstance(node.op, _FUSIBLE) and node.count == 1
        if enabled and latest and _can_join(node, reads, latest):
            group = latest
        elif is_scalar and depth in scalars and _has_room(scalars[depth], reads):
            group = scalars[depth]
        else:
            group = Group([], {}, (depth, len(groups)))
            groups.append(group)
            if is_scalar:
                scalars[depth] = group
        group.members.append(node)
        group_of[node] = group
        for source, aligned in reads.items():
            if group_of.get(source) is not group:
                group.reads[source] = aligned and group.reads.get(source, True)
    for group in groups:
        group.producers = list(dict.fromkeys(group_of[x] for x in group.reads if x in group_of))
    return groups


def _can_join(node: Node, reads: dict[Node, bool], group: Group) -> bool:
    return (
        isinstance(node.op, _FUSIBLE)
        and isinstance(group.head.op, (*_FUSIBLE, g.Reduce, g.Contract))
        and _has_room(group, reads)
        and squeezed(node.shape) == squeezed(group.head.shape)
        and all(reads.get(member, True) for member in group.members)
    )


def _has_room(group: Group, reads: dict[Node, bool]) -> bool:
    return len(group.members) < _MOST_MEMBERS and len(group.reads.keys() | reads.keys()) <= _MOST_READS


def _reads(root: Node, stored: set[Node]) -> dict[Node, bool]:
    reads: dict[Node, bool] = {}
    seen: set[tuple[Node, bool]] = set()
    pending = [(root, True)]
    while pending:
        node, aligned = pending.pop()
        same = aligned and bool(node.inputs) and keeps_position(node)
        for k, x in enumerate(node.inputs):
            here = (same and not (k and type(node.op) is g.After)) or (node is root and k in overwritten(node))
            if x in stored:
                reads[x] = here and reads.get(x, True)
            elif (x, here) not in seen:
                seen.add((x, here))
                pending.append((x, here))
    return reads


def overwritten(node: Node) -> range:
    """The positions of the inputs that a node starts from a copy of."""
    if isinstance(node.op, g.Several):
        return range(len(node.op.body.updates if isinstance(node.op, g.Loop) else node.inputs))
    return range(isinstance(node.op, g.Scatter))


def _stored_nodes(function: g.Function, enabled: bool) -> set[Node]:
    cheap = _cheap_nodes(function)
    stored = set(function.roots)
    uses: dict[Node, _Use] = {}

    def add_use(node: Node, use: _Use) -> None:
        if old := uses.get(node):
            site = use.site if old.site is use.site else None
            use = _Use(site, old.repeated or use.repeated, old.addressed or use.addressed, max(old.depth, use.depth))
        uses[node] = use

    for node in reversed(function.nodes):
        op, use = node.op, uses.get(node) or _Use(node)
        if not isinstance(op, _FUSIBLE) or (use.depth > _DEEPEST_EXPRESSION and node.inputs):
            stored.add(node)
        elif isinstance(op, g.View):
            if use.addressed and isinstance(op, g.Pad | g.Unwindow):
                stored.add(node)
        elif (
            use.addressed or (node.inputs and not enabled) or (node not in cheap and (use.repeated or use.site is None))
        ):
            stored.add(node)
        use = _Use(node) if node in stored else use._replace(depth=use.depth + 1)
        for k, x in enumerate(node.inputs):
            if _needs_buffer(node, k):
                stored.add(x)
            elif isinstance(op, g.Contract):
                add_use(x, _Use(None, True, True))
            elif keeps_position(node):
                add_use(x, use)
            elif isinstance(op, g.View | g.Take | g.Scatter):
                repeated = use.repeated or _repeats(node, k)
                add_use(x, _Use(None if use.site is None else node, repeated, use.addressed, use.depth))
            else:
                add_use(x, use)
    return stored


def _wide_expressions(function: g.Function, stored: set[Node]) -> set[Node]:
    """The further nodes to store so that no expression reads too many buffers, as a sum over all weights would."""
    wide: set[Node] = set()
    reads: dict[Node, set[Node]] = {}  # of each node that is not stored
    for node in function.nodes:
        if node not in stored:
            own = {source for x in node.inputs for source in reads.get(x, (x,))}
            if len(own) > _WIDEST_EXPRESSION:
                wide.add(node)
            else:
                reads[node] = own
    return wide


def _needs_buffer(node: Node, position: int) -> bool:
    """Whether that input must have memory of its very own."""
    if isinstance(node.op, g.Loop):
        return position not in overwritten(node)
    return isinstance(node.op, g.Check) or (position == 1 and isinstance(node.op, g.After))


def _repeats(node: Node, position: int) -> bool:
    """Whether the node reads each element of that input several times."""
    if isinstance(node.op, g.Scatter):
        return position == 1
    if isinstance(node.op, g.Pad | g.Unwindow):
        return position == 1 or estimate(node.count) > 2 * estimate(node.inputs[0].count)
    return estimate(node.count) > estimate(node.inputs[position].count)


def _cheap_nodes(function: g.Function) -> set[Node]:
    """Nodes made of indices, constants and far smaller tensors, which are better computed at each use."""
    made_of: dict[Node, tuple[int, int]] = {}  # cost, and the count of the largest source
    for node in function.nodes:
        op = node.op
        if isinstance(op, g.Constant | g.Iota):
            made_of[node] = 0, 0
        elif isinstance(op, g.View) and node.inputs[0] in made_of:
            made_of[node] = made_of[node.inputs[0]]
        elif isinstance(op, g.Broadcast) and not keeps_position(node):
            made_of[node] = 0, estimate(node.inputs[0].count)
        elif isinstance(op, POINTWISE) and all(x in made_of for x in node.inputs):
            costs, sources = zip(*(made_of[x] for x in node.inputs))
            made_of[node] = min(sum(costs) + getattr(op, "cost", 1), 1000), max(sources)
    return {
        node
        for node, (cost, source) in made_of.items()
        if cost <= _TRIVIAL_COST or (cost < 60 and source > 1 and estimate(node.count) >= _WORTH_REPEATING * source)
    }
