"""Loops with a symbolic count, and branches on sizes. A loop's gradient is a reversed loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tlflow import graph as g
from tlflow.graph.context import current_stage, staging
from tlflow.graph.dtypes import Array
from tlflow.graph.effects import Result, Several
from tlflow.graph.facts import Condition
from tlflow.graph.function import Function
from tlflow.graph.node import Gradients, Node, Primitive, Type, next_serial, older_than, replay, topological
from tlflow.graph.sizes import Dim, Size, format_shape, largest, substitute, variable, variables

Body = Callable[[Size, list[Node]], Sequence[Node]]

_loop_numbers = itertools.count()


def operand_name(position: int) -> str:
    """What a loop's body calls the loop's input in that position."""
    return f"operand{position}"


@dataclass(frozen=True)
class Loop(Several):
    """Calls the body `count` times. The body updates the loop's first inputs, and only reads the others."""

    counter: Size
    count: Dim
    body: Function

    def sizes(self) -> list[Size]:
        return [*variables(self.count), *(self.body.variables - {self.counter})]

    def with_sizes(self, values: Mapping[Size, Dim]) -> Primitive:
        if variables(*self.sizes()).isdisjoint(values):
            return self
        count = substitute(self.count, values)
        counter = variable(str(self.counter), 0, count - 1)
        roots = self.body.roots
        new = dict(zip(roots, replay(roots, {}, {**values, self.counter: counter})))
        return Loop(counter, count, self.body.mapped(new.__getitem__))

    def vjp_all(self, grads: dict[Primitive, Node], out: Node, wanted: Sequence[bool]) -> Gradients:
        carried = len(self.body.updates)
        tracked = [k for k, x in enumerate(out.inputs) if x.dtype.is_float and (k < carried or wanted[k])]
        histories = [History(k)(out) for k in range(carried)]

        def backward(counter: Size, sums: list[Node]) -> list[Node]:
            turn = self.count - 1 - counter
            then = [g.Take(0, 0)(history, g.size_value(turn)) for history in histories]
            # A fresh node for each operand, in case one tensor came in twice.
            operands = [g.Reshape(x.shape)(x) for x in (*then, *out.inputs[carried:])]
            results = self.turn(turn, operands)
            seeded = [(results[k], seed) for k, seed in zip(tracked, sums) if k < carried]
            found = g.gradients([y for y, _ in seeded], [seed for _, seed in seeded], [operands[k] for k in tracked])
            return [passed_on(k, total, grad, turn) for k, total, grad in zip(tracked, sums, found)]

        def passed_on(k: int, total: Node, grad: Node | None, turn: Dim) -> Node:
            if k >= carried:
                return total if grad is None else total + grad
            grad = g.zeros_like(total) if grad is None else grad
            if History(k) in grads:  # in a gradient of a gradient
                return grad + g.Take(0, 0)(grads[History(k)], g.size_value(turn))
            return grad

        initial = [grads[Result(k)] if Result(k) in grads else g.zeros_like(out.inputs[k]) for k in tracked]
        with staging() as stage:  # the forward loop has made every check
            stage.place = out.place
            totals = dict(zip(tracked, _trace(self.count, initial, backward, hoists=False)))
        return [totals.get(k) for k in range(len(out.inputs))]

    def turn(self, number: Dim, operands: Sequence[Node]) -> list[Node]:
        """The body's new values, built on these operands."""
        by_name = {operand_name(k): x for k, x in enumerate(operands)}
        replaced = {node: by_name[node.op.name] for node in self.body.nodes if isinstance(node.op, g.Input)}
        return replay(list(self.body.updates.values()), replaced, {self.counter: number})


@dataclass(frozen=True)
class History(Primitive):
    """A carried value at the start of every turn, along a new first axis."""

    position: int

    def infer(self, *inputs: Node) -> Type:
        op, source = inputs[0].op, inputs[0].inputs[self.position]
        assert isinstance(op, Loop)
        return (op.count, *source.shape), source.dtype

    def reference(self, *inputs: Sequence[Array]) -> Array:
        return np.asarray(inputs[0][len(inputs[0]) // 2 + self.position])


def loop(count: Dim, initial: Sequence[Node], body: Body, hoists: bool = True) -> list[Node]:
    """The carried values after `count` turns of `body(counter, carried)`, which is traced once and may use any node.

    The counter is a size: `narrow` at it reads a turn's part, and `scatter` at `size_value(counter)` writes one.
    If it `hoists`, what is the same in every turn is computed before the loop, and stored.
    """
    return _trace(largest(count, 0), initial, body, hoists)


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
        counter = variable(f"turn{next(_loop_numbers)}", 0, 0)
        results = _close(counter, taken.indicator, results, carried, values, own_checks, older_than(since))
    return results


def _like(value: Node, model: Node, where: str) -> Node:
    if value.dtype is not model.dtype or value.rank != model.rank:
        types = (f"{x.dtype}{format_shape(x.shape)}" for x in (model, value))
        raise current_stage().error(
            f"a tensor must have one type in {where}, not {' and '.join(types)}", [model, value]
        )
    return g.expect_shape(value, model.shape, f"in {where}, this tensor")


def _trace(count: Dim, initial: Sequence[Node], body: Body, hoists: bool) -> list[Node]:
    stage = current_stage()
    counter = variable(f"turn{next(_loop_numbers)}", 0, count - 1)
    since, checks = next_serial(), len(stage.checks)
    carried = [g.input(operand_name(k), x.shape, x.dtype) for k, x in enumerate(initial)]
    stage.counters[counter] = count
    try:
        with staging(stage):
            values = body(counter, list(carried))
            values = [_like(y, x, "every turn of a loop") for x, y in zip(initial, values, strict=True)]
    finally:
        del stage.counters[counter]
    own_checks, stage.checks[checks:] = stage.checks[checks:], []
    varying = {*carried, *own_checks}
    for node in topological([*values, *own_checks], older_than(since)):
        if counter in variables(*node.shape):
            stage.place = node.place
            raise stage.error("a tensor's shape must stay the same in every turn of a loop")
        if counter in variables(*node.op.sizes()) or not varying.isdisjoint(node.inputs):
            varying.add(node)

    is_outside = (lambda node: node not in varying) if hoists else older_than(since)
    return _close(counter, count, initial, carried, values, own_checks, is_outside)


def _close(
    counter: Size,
    count: Dim,
    initial: Sequence[Node],
    carried: Sequence[Node],
    values: Sequence[Node],
    checks: Sequence[Node],
    is_outside: Callable[[Node], bool],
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
    node = Loop(counter, count, body)(*initial, *passed)
    if checks:
        current_stage().checks.append(node)
    return [Result(k)(node) for k in range(len(values))]
