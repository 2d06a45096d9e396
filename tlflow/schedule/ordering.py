"""The order of the groups: each as late as it is needed, unless running it at once saves memory.

This is list scheduling. A group is ready once its producers have run. Of the ready ones, those go first that free at
least about as much memory as they take, such as an update that consumes a gradient. A group that would overwrite a
buffer goes last while others still have to read it, since that saves a copy. Ties keep the order of demand.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping, Set
from enum import IntEnum

from tlflow import graph as g
from tlflow.graph import Node
from tlflow.schedule.fusion import Group
from tlflow.schedule.nest import estimate

_NEGLIGIBLE_BYTES = 64  # the least that the arena gives any buffer


class _Priority(IntEnum):
    SAVES_MEMORY = 0
    ON_DEMAND = 1
    WOULD_NEED_A_COPY = 2


def order(groups: list[Group], overwrites: Mapping[Group, list[Node]], in_arguments: Set[Node]) -> list[Group]:
    return _ListScheduler(groups, overwrites, in_arguments).run()


class _ListScheduler:
    def __init__(self, groups: list[Group], overwrites: Mapping[Group, list[Node]], in_arguments: Set[Node]) -> None:
        self._groups, self._in_arguments = _on_demand(groups), in_arguments
        self._positions = {group: position for position, group in enumerate(self._groups)}
        self._readers: dict[Node, set[Group]] = defaultdict(set)  # that have yet to run, as in the next two
        for group in groups:
            for node in group.reads:
                self._readers[node].add(group)
        self._producers = {group: set(group.producers) for group in groups}
        self._earlier_readers = {
            group: {reader for node in overwrites[group] for reader in self._readers[node]} - {group}
            for group in groups
        }
        self._waiters: dict[Group, list[Group]] = defaultdict(list)
        for group in groups:
            for earlier in self._producers[group] | self._earlier_readers[group]:
                self._waiters[earlier].append(group)
        self._ready: list[tuple[_Priority, int]] = []  # a group is offered again whenever its priority may have risen
        self._done: dict[Group, None] = {}

    def run(self) -> list[Group]:
        for group in self._groups:
            self._offer(group)
        while self._ready:
            _, position = heapq.heappop(self._ready)
            if self._groups[position] not in self._done:
                self._take(self._groups[position])
        assert len(self._done) == len(self._groups), "fusion made a cycle"
        return list(self._done)

    def _take(self, group: Group) -> None:
        self._done[group] = None
        for node in group.reads:
            self._readers[node].discard(group)
            if len(self._readers[node]) == 1:
                self._offer(*self._readers[node])
        for waiter in self._waiters[group]:
            self._producers[waiter].discard(group)
            self._earlier_readers[waiter].discard(group)
            self._offer(waiter)

    def _offer(self, group: Group) -> None:
        if not self._producers[group] and group not in self._done:
            heapq.heappush(self._ready, (self._priority(group), self._positions[group]))

    def _priority(self, group: Group) -> _Priority:
        if self._earlier_readers[group]:
            return _Priority.WOULD_NEED_A_COPY
        taken = sum(self._bytes(node) for node in group.members if self._readers[node])
        freed = sum(self._bytes(node) for node in group.reads if len(self._readers[node]) == 1)
        largest_operand = max(map(self._bytes, group.reads), default=0)
        # A result that is small beside its operand, as a sum is, brings the operand's end nearer.
        is_small = taken <= max(largest_operand // 2, _NEGLIGIBLE_BYTES)
        return _Priority.SAVES_MEMORY if taken <= freed or is_small else _Priority.ON_DEMAND

    def _bytes(self, node: Node) -> int:
        """In the arena."""
        if node in self._in_arguments or isinstance(node.op, g.Input | g.Literal):
            return 0
        return estimate(node.count) * node.dtype.bytes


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
