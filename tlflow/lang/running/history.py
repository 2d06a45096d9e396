"""How each tracked tensor was computed, and the graph that such a record stands for."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from tlflow import graph as g
from tlflow.lang.running.memory import TapeValue, value_of
from tlflow.lang.running.operations import Kind

next_serial = itertools.count().__next__


class GraphBuilder(Protocol):
    """What a step did. Those that are equal build equal graphs."""

    @property
    def result_count(self) -> int: ...

    def results_on(self, operands: Sequence[Any]) -> Sequence[g.Node]: ...


class Step:
    """One operation in a history.

    An operand is a `TapeValue`, a plain number, or None if it is not kept and its source must give it. A source is a
    `Link`, a leaf's link, or None for a constant.
    """

    __slots__ = ("builder", "operands", "serial", "sources")

    def __init__(self, builder: GraphBuilder, operands: list[Any], sources: list[Any]) -> None:
        self.builder, self.operands, self.sources = builder, operands, sources
        self.serial = next_serial()


class Link:
    """The history of a computed tensor: a step, and which of its results the tensor is."""

    __slots__ = ("position", "step")

    def __init__(self, step: Step, position: int) -> None:
        self.step, self.position = step, position


def steps_behind(last: Iterable[Step], follows: Callable[[Link], bool]) -> list[Step]:
    """These steps and those that they rest on, oldest first."""
    found = set(last)
    pending = list(found)
    while pending:
        for source in pending.pop().sources:
            if isinstance(source, Link) and source.step not in found and follows(source):
                found.add(source.step)
                pending.append(source.step)
    return sorted(found, key=operator.attrgetter("serial"))


class Structure(NamedTuple):
    """Some steps without their values. It is equal for iterations that do the same, and so is a key."""

    entries: tuple[tuple[Any, ...], ...]  # a builder, then its operands' slots: results from 0 up, inputs from -1 down
    kinds: tuple[Kind, ...]  # of the inputs

    def nodes_on(self, inputs: Sequence[Any], apart: Container[int] = ()) -> list[g.Node]:
        """The node of each result. Those in the slots `apart` are new ones, even if their step only copies."""
        nodes: list[g.Node] = []
        for builder, *slots in self.entries:
            for node in builder.results_on([nodes[slot] if slot >= 0 else inputs[~slot] for slot in slots]):
                nodes.append(g.Reshape(node.shape)(node) if len(nodes) in apart else node)
        return nodes


class Excerpt:
    """Some steps, oldest first, taken apart into their structure and their values."""

    def __init__(self, steps: Sequence[Step]) -> None:
        first_slots: dict[Step, int] = {}
        kept: dict[int, TapeValue] = {}  # the results that later steps have kept, by slot
        inputs: dict[tuple[TapeValue, Any], int] = {}
        entries, count = [], 0
        for step in steps:
            entry: list[Any] = [step.builder]
            for operand, source in zip(step.operands, step.sources):
                if isinstance(source, Link) and source.step in first_slots:
                    slot = first_slots[source.step] + source.position
                    if operand is not None:
                        kept[slot] = operand
                else:
                    value = operand if type(operand) is TapeValue else value_of(operand)
                    slot = inputs.setdefault((value, source), ~len(inputs))
                entry.append(slot)
            entries.append(tuple(entry))
            first_slots[step] = count
            count += step.builder.result_count
        self.first_slots, self.kept = first_slots, kept
        self.inputs = [value for value, _ in inputs]
        self.sources = [source for _, source in inputs]
        self.structure = Structure(tuple(entries), tuple([value.kind for value in self.inputs]))

    def slot_of(self, link: Link) -> int:
        return self.first_slots[link.step] + link.position
