"""A function, or a loop's body, with the argument that each of its results must end in."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Node
from tlflow.schedule.fusion import Group


class Port(NamedTuple):
    """One of a region's arguments. An update ends in the input that it updates."""

    name: str
    is_output: bool = False


class Region:
    def __init__(self, function: g.Function) -> None:
        ends = [(node, Port(name, is_output=True)) for name, node in function.outputs.items()]
        ends += [(node, Port(name)) for name, node in function.updates.items()]
        self.results: dict[Node, Port] = {}
        for node, port in ends:
            # A node lies in one buffer, so one that has a buffer already is copied, by a cast to its own type.
            if node in self.results or isinstance(node.op, g.Input | g.Literal):
                node = node.rebuilt((node,), g.Cast(node.dtype))
            self.results[node] = port
        self.function = g.Function({str(k): node for k, node in enumerate(self.results)}, {}, function.checks)
        self.inputs = {Port(node.op.name): node for node in self.function.nodes if isinstance(node.op, g.Input)}
        self.bodies = {node: Region(node.op.body) for node in self.function.nodes if isinstance(node.op, g.Loop)}
        self.destinations = dict(self.results)  # where a node had best be computed, which saves a copy
        self.groups: list[Group] = []

    def walk(self) -> Iterator[Region]:
        """This region, and all within it."""
        yield self
        for body in self.bodies.values():
            yield from body.walk()

    def pass_destinations_back(self) -> None:
        """A chain of writes in place starts in the buffer where it has to end."""
        stored = {node for group in self.groups for node in group.members}
        for group in reversed(self.groups):
            for node, start in group.in_place_results():
                if node in self.destinations and start in stored:
                    self.destinations.setdefault(start, self.destinations[node])

    def overwritten_by(self, group: Group) -> list[Node]:
        """The nodes whose memory the group would like to take."""
        ports = [self.destinations[node] for node in group.members if node in self.destinations]
        updated = [self.inputs[port] for port in ports if port in self.inputs]
        return updated + [start for _, start in group.in_place_results() if not isinstance(start.op, g.Input)]
