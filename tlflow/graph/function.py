"""The unit of compilation."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tlflow.graph.facts import Requirement
from tlflow.graph.node import Node, topological
from tlflow.graph.primitives.leaves import Input
from tlflow.graph.sizes import Size, format_shape, variables

_COUNTER = re.compile(r"\biteration\d+\b")  # a loop's, whose number depends on what was staged before


@dataclass(frozen=True, eq=False)
class Function:
    """Outputs, and new values for some inputs, all computed from the inputs as they were at the call."""

    outputs: Mapping[str, Node] = field(default_factory=dict)
    updates: Mapping[str, Node] = field(default_factory=dict)
    checks: Sequence[Node] = ()  # a stage's `checks`
    requirements: Sequence[Requirement] = ()  # a stage's `requirements`

    @cached_property
    def roots(self) -> list[Node]:
        return [*self.checks, *self.outputs.values(), *self.updates.values()]

    @cached_property
    def nodes(self) -> list[Node]:
        return topological(self.roots)

    @cached_property
    def inputs(self) -> dict[str, Input]:
        """What the caller provides: every input that is read or updated."""
        read = {node.op.name: node.op for node in self.nodes if isinstance(node.op, Input)}
        return {name: Input(x.shape, x.dtype, name) for name, x in self.updates.items()} | read

    @cached_property
    def variables(self) -> frozenset[Size]:
        slacks = [requirement.condition.slack for requirement in self.requirements]
        return variables(*{size for node in self.nodes for size in node.op.sizes()}, *slacks)

    def user_counts(self) -> Counter[Node]:
        """How often each node is an input of another, or a root."""
        return Counter([x for node in self.nodes for x in node.inputs] + self.roots)

    def mapped(self, new: Callable[[Node], Node]) -> Function:
        return Function(
            {name: new(node) for name, node in self.outputs.items()},
            {name: new(node) for name, node in self.updates.items()},
            tuple(dict.fromkeys(map(new, self.checks))),
            self.requirements,
        )

    def __repr__(self) -> str:
        names = {node: f"%{number}" for number, node in enumerate(self.nodes)}
        lines = []
        for node, name in names.items():
            shown = {key: value for key, value in node.op.attributes().items() if key not in ("shape", "dtype")}
            arguments = [names[x] for x in node.inputs] + [f"{key}={value!r}" for key, value in shown.items()]
            lines.append(f"{name}: {node.dtype}{format_shape(node.shape)} = {node.op.label}({', '.join(arguments)})")
        lines += [f"require {r.condition.slack} >= 0" for r in self.requirements]
        lines += [f"output {name!r} = {names[node]}" for name, node in self.outputs.items()]
        lines += [f"update {name!r} = {names[node]}" for name, node in self.updates.items()]
        return "\n".join(lines)

    def fingerprint(self) -> str:
        """Equal for functions that compile alike and report the same places."""
        counters: dict[str, str] = {}
        text = _COUNTER.sub(lambda match: counters.setdefault(match[0], f"iteration{len(counters)}"), repr(self))
        limits = sorted((str(size), size.bounds) for size in self.variables)
        names = [*self.inputs, *self.outputs]  # again, since one may look like a counter
        return hashlib.sha256(f"{text}{limits}{names}{self._places()}".encode()).hexdigest()

    def _places(self) -> list[object]:
        """What a failure can report, inside loops too."""
        attributes = (value for check in self.checks for value in vars(check.op).values())
        inner = [body._places() for body in attributes if isinstance(body, Function)]
        return [[check.place for check in self.checks], [r[1:] for r in self.requirements], inner]
