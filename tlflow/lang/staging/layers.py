"""The tree of calls into a model's structs, for summaries."""

from __future__ import annotations

from dataclasses import dataclass, field

from tlflow import graph as g


@dataclass(eq=False)
class Layer:
    """One call of a method of a struct in the model."""

    path: str
    struct: str
    since: int = field(default_factory=g.next_serial)
    runs_once: bool = field(default_factory=lambda: g.current_stage().runs_once)
    outputs: list[g.Node] = field(default_factory=list)
    children: list[Layer] = field(default_factory=list)

    def nodes(self) -> list[g.Node]:
        """What the call built for its outputs, with the calls inside it."""
        return [node for node in g.topological(self.outputs, g.older_than(self.since)) if node.serial >= self.since]
