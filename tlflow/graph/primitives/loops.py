"""Loops with a symbolic count, and branches on sizes. Their gradient is in `reversal`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array
from tlflow.graph.context import current_stage, staging
from tlflow.graph.facts import Condition
from tlflow.graph.function import Function
from tlflow.graph.node import Node, Primitive, Type, next_serial, older_than, replay, topological
from tlflow.graph.primitives.effects import MultiOutput, Result
from tlflow.graph.sizes import Dim, Size, format_shape, largest, substitute, variable, variables

Body = Callable[[Size, list[Node]], Sequence[Node]]

_loop_numbers = itertools.count()


def operand_name(position: int) -> str:
    """What a loop's body calls the loop's input in that position."""
    return f"operand{position}"


@dataclass(frozen=True)
class Loop(MultiOutput):
    """Calls the body `count` times. The body updates the loop's first inputs, and only reads the others.

    If it `may_stop`, its first input is one bool, and an iteration that finds it false changes nothing. So a back end
    can leave the loop there, and a pass can ignore that.
    """

    counter: Size
    count: Dim
    body: Function
    may_stop: bool = False

    def sizes(self) -> list[Size]:
        return [*variables(self.count), *(self.body.variables - {self.counter})]

    def with_sizes(self, values: Mapping[Size, Dim]) -> Primitive:
        if variables(*self.sizes()).isdisjoint(values):
            return self
        count = substitute(self.count, values)
        counter = variable(str(self.counter), 0, count - 1)
        roots = self.body.roots
        new = dict(zip(roots, replay(roots, {}, {**values, self.counter: counter})))
        return replace(self, counter=counter, count=count, body=self.body.mapped(new.__getitem__))

    def iteration(self, number: Dim, operands: Sequence[Node]) -> list[Node]:
        """The body's new values, built on these operands."""
        by_name = {operand_name(k): x for k, x in enumerate(operands)}
        replaced = {node: by_name[node.op.name] for node in self.body.nodes if isinstance(node.op, g.Input)}
        return replay(list(self.body.updates.values()), replaced, {self.counter: number})


@dataclass(frozen=True)
class History(Primitive):
    """A carried value at the start of every iteration, along a new first axis."""

    position: int
    length: Dim  # at least the count, which may itself change with the counter of a loop around

    def infer(self, *inputs: Node) -> Type:
        source = inputs[0].inputs[self.position]
        return (self.length, *source.shape), source.dtype

    def reference(self, *inputs: Sequence[Array]) -> Array:
        rows = inputs[0][len(inputs[0]) // 2 + self.position]
        spare = np.zeros((*g.concrete([self.length - len(rows)]), *rows.shape[1:]), rows.dtype)
        return np.concatenate([rows, spare])


def loop(count: Dim, initial: Sequence[Node], body: Body, hoists: bool = True, may_stop: bool = False) -> list[Node]:
    """The carried values after `count` iterations of `body(counter, carried)`, which may use any node.

    The body is traced once. The counter is a size: `narrow` at it reads an iteration's part, and `scatter` at
    `size_value(counter)` writes one. If it `hoists`, what is loop-invariant is computed before the loop, and stored.
    """
    with Trace(largest(count, 0)) as trace:
        carried = [trace.carry(x) for x in initial]
        for old, new in zip(carried, body(trace.counter, list(carried)), strict=True):
            trace.update(old, _like(new, trace.carried[old], "every iteration of a loop"))
    return list(trace.close(hoists, may_stop).values())


def branch(
    condition: Condition, if_true: Callable[[], Sequence[Node]], if_false: Callable[[], Sequence[Node]]
) -> list[Node]:
    """The values of one side, chosen by sizes. Each side knows its condition, and only the chosen one runs."""
    stage = current_stage()
    if (verdict := stage.facts.decide(condition)) is not None:
        return list(if_true() if verdict else if_false())
    sides: list[tuple[Condition, list[Node], int, list[Node]]] = []
    learnt = []
    for taken, side in ((condition, if_true), (~condition, if_false)):
        since, checks = next_serial(), len(stage.checks)
        with stage.assuming(taken) as facts:
            values = list(side())
            if sides:
                values = [_like(y, x, "both branches") for x, y in zip(sides[0][1], values, strict=True)]
        sides.append((taken, values, since, stage.checks[checks:]))
        del stage.checks[checks:]
        learnt.append(facts)
    stage.facts.join(*learnt)
    results = [g.zeros_like(x) for x in sides[0][1]]
    for taken, values, since, own_checks in sides:
        carried = [g.input(operand_name(k), x.shape, x.dtype) for k, x in enumerate(values)]
        counter = variable(f"iteration{next(_loop_numbers)}", 0, 0)
        results = _close(counter, taken.indicator, results, carried, values, own_checks, older_than(since))
    return results


def _like(value: Node, model: Node, where: str) -> Node:
    if value.dtype is not model.dtype or value.rank != model.rank:
        types = (f"{x.dtype}{format_shape(x.shape)}" for x in (model, value))
        raise current_stage().error(
            f"a tensor must have one type in {where}, not {' and '.join(types)}", [model, value]
        )
    return g.expect_shape(value, model.shape, f"in {where}, this tensor")


class Trace:
    """A loop that is being built. Its body is what is built inside the `with`."""

    def __init__(self, count: Dim) -> None:
        self.counter = variable(f"iteration{next(_loop_numbers)}", 0, count - 1)
        self.carried: dict[Node, Node] = {}  # each value at the start of an iteration, with its value before the loop
        self._count, self._stage = count, current_stage()
        self._staging = staging(self._stage)
        self._updates: dict[Node, Node] = {}
        self._since, self._earlier_checks = next_serial(), len(self._stage.checks)

    def __enter__(self) -> Trace:
        self._staging.__enter__()
        self._stage.counters[self.counter] = self._count
        return self

    def __exit__(self, *error: object) -> None:
        del self._stage.counters[self.counter]
        self._staging.__exit__(None, None, None)

    def carry(self, initial: Node) -> Node:
        """A new carried value, as an iteration finds it."""
        node = g.input(operand_name(len(self.carried)), initial.shape, initial.dtype)
        self.carried[node] = initial
        return node

    def update(self, carried: Node, new: Node) -> None:
        self._updates[carried] = new

    def close(self, hoists: bool, may_stop: bool = False) -> dict[Node, Node]:
        """Each carried value after the last iteration."""
        stage, counter = self._stage, self.counter
        checks = stage.checks[self._earlier_checks :]
        del stage.checks[self._earlier_checks :]
        values = [self._updates[x] for x in self.carried]
        varying = {*self.carried, *checks}
        for node in topological([*values, *checks], older_than(self._since)):
            if counter in variables(*node.shape):
                stage.place = node.place
                raise stage.error("a tensor's shape must stay the same in every iteration of a loop")
            if counter in variables(*node.op.sizes()) or not varying.isdisjoint(node.inputs):
                varying.add(node)
        is_outside = (lambda node: node not in varying) if hoists else older_than(self._since)
        initial, carried = list(self.carried.values()), list(self.carried)
        return dict(zip(carried, _close(counter, self._count, initial, carried, values, checks, is_outside, may_stop)))


def _close(
    counter: Size,
    count: Dim,
    initial: Sequence[Node],
    carried: Sequence[Node],
    values: Sequence[Node],
    checks: Sequence[Node],
    is_outside: Callable[[Node], bool],
    may_stop: bool = False,
) -> list[Node]:
    """Make a loop of a traced body, passing in what it uses from outside."""

    def is_passed(node: Node) -> bool:
        # What takes no memory to make again stays inside.
        return is_outside(node) and not isinstance(node.op, g.Constant | g.Iota | g.Broadcast) and node not in carried

    roots = [*values, *checks]
    passed = [node for node in topological(roots, is_passed) if is_passed(node)]
    inside = {x: g.input(operand_name(k), x.shape, x.dtype) for k, x in enumerate(passed, len(carried))}
    closed = replay(roots, inside)
    body = Function({}, {operand_name(k): x for k, x in enumerate(closed[: len(values)])}, closed[len(values) :])
    node = Loop(counter, count, body, may_stop)(*initial, *passed)
    if checks:
        current_stage().checks.append(node)
    return [Result(k)(node) for k in range(len(values))]
