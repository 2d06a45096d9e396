"""Fusion: which nodes get memory, and which of those one nest computes together.

There are two decisions. The first is which nodes are *stored*. A node that is not is computed again at each use, inside
its user's nest, so it costs no memory and no kernel. The second is which stored nodes share a nest. A stored
elementwise node joins the nest of its latest operand if it reads that nest's results only at its own position, which is
how a bias, an activation and the optimiser's update become epilogues of a matrix product.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Node
from tlflow.graph.passes.decoding import DECODED
from tlflow.schedule.commands import squeezed
from tlflow.schedule.nest import estimate

# Limits on one nest, which bound its code, the depth of its lowering, and a GPU kernel's parameters.
_DEEPEST_EXPRESSION = 48
_WIDEST_EXPRESSION = 24  # stored nodes that an unstored one reads
_MOST_MEMBERS = 24
MOST_READS = 96

# Costs are those of the primitives, where an addition is 1.
_TRIVIAL_COST = 6  # about what a load from memory costs, so storing could not be cheaper
_MOST_REPEATED_COST = 60  # of an expression that is worth repeating only for the memory that it saves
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

    def in_place_results(self) -> list[tuple[Node, Node]]:
        """Each result that begins as a copy of an input, with that input."""
        head = self.head
        if not isinstance(head.op, g.MultiOutput):
            return [(head, head.inputs[k]) for k in overwritten(head)]
        used = {member.op: member for member in self.members[1:]}
        return [(used.get(g.Result(k), g.Result(k)(head)), head.inputs[k]) for k in overwritten(head)]


class _Use(NamedTuple):
    """How a node is read, by all its users together."""

    site: Node | None  # what decides the index at which it is read; None if there are several
    is_repeated: bool = False  # each element is read many times
    is_addressed: bool = False  # it must lie in memory, if only behind views
    depth: int = 0  # of the deepest expression that it is part of

    def merged(self, other: _Use) -> _Use:
        return _Use(
            self.site if self.site is other.site else None,
            self.is_repeated or other.is_repeated,
            self.is_addressed or other.is_addressed,
            max(self.depth, other.depth),
        )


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
    scalars: dict[int, Group] = {}  # unrelated numbers of one depth share a nest, since a kernel for each costs more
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
    return len(group.members) < _MOST_MEMBERS and len(group.reads.keys() | reads.keys()) <= MOST_READS


def _reads(root: Node, stored: set[Node]) -> dict[Node, bool]:
    """The stored nodes that an expression reads, and whether it reads each only at the root's own position."""
    reads: dict[Node, bool] = {}
    seen: set[tuple[Node, bool]] = set()
    pending = [(root, True)]
    while pending:
        node, is_aligned = pending.pop()
        for k, x in enumerate(node.inputs):
            is_start = node is root and k in overwritten(node)
            is_only_awaited = k > 0 and isinstance(node.op, g.After)
            stays_aligned = is_start or (is_aligned and keeps_position(node) and not is_only_awaited)
            if x in stored:
                reads[x] = stays_aligned and reads.get(x, True)
            elif (x, stays_aligned) not in seen:
                seen.add((x, stays_aligned))
                pending.append((x, stays_aligned))
    return reads


def overwritten(node: Node) -> range:
    """The positions of the inputs that a node starts from a copy of."""
    if isinstance(node.op, g.MultiOutput):
        return range(len(node.op.body.updates if isinstance(node.op, g.Loop) else node.inputs))
    return range(1 if isinstance(node.op, g.Scatter) else 0)


def _stored_nodes(function: g.Function, enabled: bool) -> set[Node]:
    """Store a node if it must lie in memory, or if computing it at each use would do the same work twice.

    The walk goes from the results back, so a node's users have all said how they read it by the time it is met.
    """
    cheap = _cheap_nodes(function)
    stored = set(function.roots)
    decoding = set(g.topological(node for node in function.nodes if node.op is DECODED))
    uses: dict[Node, _Use] = {}
    for node in reversed(function.nodes):
        use = uses.get(node) or _Use(node)
        if _is_stored(node, use, node in cheap, enabled) and (node not in decoding or _must_lie_in_memory(node, use)):
            stored.add(node)
        use = _Use(node) if node in stored else use._replace(depth=use.depth + 1)
        for k, x in enumerate(node.inputs):
            if _needs_buffer(node, k):
                stored.add(x)
            else:
                own = _use_of_input(node, k, use)
                uses[x] = uses[x].merged(own) if x in uses else own
    return stored


def _is_stored(node: Node, use: _Use, is_cheap: bool, fuses: bool) -> bool:
    if not isinstance(node.op, _FUSIBLE) or (node.inputs and use.depth > _DEEPEST_EXPRESSION):
        return True
    if isinstance(node.op, g.View):  # it is only an offset, but padding has no address
        return use.is_addressed and isinstance(node.op, g.Pad | g.Unwindow)
    if use.is_addressed or (node.inputs and not fuses):
        return True
    return not is_cheap and (use.is_repeated or use.site is None)


def _must_lie_in_memory(node: Node, use: _Use) -> bool:
    """Of a part of a narrow weight's decoding, which some other contraction may read without the mark."""
    return isinstance(node.op, _IN_MEMORY) or (use.is_addressed and node.op is not DECODED)


def _use_of_input(node: Node, position: int, use: _Use) -> _Use:
    """How a node that is itself used in that way reads one of its inputs."""
    if node.op is DECODED:
        return _Use(node)
    if isinstance(node.op, g.Contract):
        return _Use(None, is_repeated=True, is_addressed=True)
    if isinstance(node.op, g.View | g.Take | g.Scatter) and not keeps_position(node):
        site = None if use.site is None else node
        return use._replace(site=site, is_repeated=use.is_repeated or _repeats(node, position))
    return use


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
            made_of[node] = min(sum(costs) + getattr(op, "cost", 1), _MOST_REPEATED_COST), max(sources)

    def saves_memory(node: Node, cost: int, source: int) -> bool:
        return cost < _MOST_REPEATED_COST and source > 1 and estimate(node.count) >= _WORTH_REPEATING * source

    return {
        node for node, (cost, source) in made_of.items() if cost <= _TRIVIAL_COST or saves_memory(node, cost, source)
    }
