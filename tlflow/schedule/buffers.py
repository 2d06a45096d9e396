"""Which buffer holds each stored node, decided group by group as a region is lowered.

A result goes straight to its destination, or over the value that it starts from, if nobody needs what lies there any
more. That is how an optimiser updates a weight in place. Otherwise it gets a new temporary.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from tlflow import graph as g
from tlflow.graph import Node
from tlflow.schedule.commands import Buffer, dense
from tlflow.schedule.fusion import Group, overwritten
from tlflow.schedule.regions import Port, Region


def temporary(node: Node) -> Buffer:
    return Buffer("temporary", node.dtype, node.count, dense(node.shape))


class Buffers:
    def __init__(self, region: Region, arguments: Mapping[Port, Buffer]) -> None:
        self.of: dict[Node, Buffer] = {}
        self._region, self._arguments = region, arguments
        self._holders: dict[Buffer, Node] = {}
        self._readers = Counter(node for group in region.groups for node in group.reads)  # that are still to come
        for node in region.function.nodes:
            if isinstance(node.op, g.Input):
                self.place(node, arguments[Port(node.op.name)])
            elif isinstance(node.op, g.Literal):
                array = node.dtype.encode(node.op.array)
                self.place(node, Buffer("literal", node.dtype, node.count, dense(node.shape), array=array))

    def begin(self, group: Group) -> None:
        self._group = group
        self._readers.subtract(group.reads.keys())

    def place(self, node: Node, buffer: Buffer) -> None:
        self.of[node], self._holders[buffer] = buffer, node

    def is_needed_later(self, node: Node) -> bool:
        return self._readers[node] > 0 or node in self._region.results

    def free_destination(self, node: Node, start: Node | None = None) -> Buffer | None:
        port = self._region.destinations.get(node)
        return self._arguments[port] if port and self._is_free(self._arguments[port], start) else None

    def dense_buffer(self, node: Node, start: Node | None = None) -> Buffer:
        """For a node that must be row-major: its destination, else the buffer of its start, else a new one."""
        if destination := self.free_destination(node, start):
            return destination
        if start in self.of and not isinstance(start.op, g.Input | g.Literal):
            reused = self.of[start]
            is_suitable = start not in self._region.destinations and reused.strides == dense(node.shape)
            if is_suitable and self._is_free(reused, start):
                return reused
        return temporary(node)

    def _is_free(self, buffer: Buffer, start: Node | None) -> bool:
        """Whether the current group may overwrite a buffer, element by element or else as the copy of `start`."""
        old, group = self._holders.get(buffer), self._group
        if old is None:
            return True
        if self.is_needed_later(old) or old in group.members:
            return False
        if old not in group.reads:
            return True
        if not overwritten(group.head):
            return group.reads[old]  # each element is read only where it is about to be replaced
        others = [x for x in group.head.inputs if x is not old]
        is_only_the_start = old is start and len(others) == len(group.head.inputs) - 1
        return is_only_the_start and old not in g.topological(others, self.of.__contains__)
