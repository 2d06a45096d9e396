"""The order of the groups: each as late as it is needed, unless running it at once saves memory."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping, Set

from tlflow import graph as g
from tlflow.graph import Node
from tlflow.schedule.fusion import Group
from tlflow.schedule.nest import estimate

_NEGLIGIBLE_BYTES = 64


def readers_of(groups: list[Group]) -> dict[Node, list[Group]]:
    readers: dict[Node, list[Group]] = defaultdict(list)
    for group in groups:
        for node in group.reads:
            readers[node].append(group)
    return readers


def order(groups: list[Group], overwrites: Mapping[Group, list[Node]], kept: Set[Node]) -> list[Group]:
    """A group waits, if it can, for the other readers of what it would overwrite. `kept` nodes take no arena."""
    readers = readers_of(groups)
    unread = {node: set(among) for node, among in readers.items()}
    position = {group: k for k, group in enumerate(_on_demand(groups))}
    missing = {group: set(group.producers) for group in groups}
    preferred = {group: {r for x in overwrites.get(group, ()) for r in readers[x]} - {group} for group in groups}
    waiters: dict[Group, list[Group]] = defaultdict(list)
    for group in groups:
        for earlier in sorted(missing[group] | preferred[group], key=position.__getitem__):
            waiters[earlier].append(group)

    def size(node: Node) -> int:
        return (
            0 if node in kept or isinstance(node.op, g.Input | g.Literal) else estimate(node.count) * node.dtype.bytes
        )

    def saves_memory(group: Group) -> bool:
        taken = sum(size(node) for node in group.members if readers[node])
        freed = sum(size(node) for node in group.reads if len(unread[node]) == 1)
        return taken <= max(freed, max(map(size, group.reads), default=0) // 2, _NEGLIGIBLE_BYTES)

    ready: list[tuple[int, int]] = []
    by_position = list(position)
    done: dict[Group, None] = {}

    def offer(group: Group) -> None:
        if not missing[group] and group not in done:
            heapq.heappush(ready, (2 if preferred[group] else 0 if saves_memory(group) else 1, position[group]))

    for group in groups:
        offer(group)
    while ready:
        if (group := by_position[heapq.heappop(ready)[1]]) in done:
            continue
        done[group] = None
        for node in group.reads:
            unread[node].discard(group)
            if len(unread[node]) == 1:
                offer(*unread[node])
        for waiter in waiters[group]:
            missing[waiter].discard(group)
            preferred[waiter].discard(group)
            offer(waiter)
    assert len(done) == len(groups), "fusion made a cycle"
    return list(done)


def _on_demand(groups: list[Group]) -> list[Group]:
    """Depth first from the results, the deepest producer first, so that shallow work comes just in time."""
    consumed = {producer for group in groups for producer in group.producers}
    listed: dict[Group, None] = {}
    pending = [(group, False) for group in reversed(groups) if group not in consumed]
    while pending:
        group, expanded = pending.pop()
        if expanded:
            listed[group] = None
        elif group not in listed:
            pending.append((group, True))
            pending += [(producer, False) for producer in sorted(group.producers, key=lambda p: p.rank)]
    return list(listed)
