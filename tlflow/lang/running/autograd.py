"""The histories of tracked tensors, and `backward`, which records their pullbacks on the tape."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tlflow import graph as g
from tlflow.lang.running.memory import Value
from tlflow.lang.running.operations import Operation
from tlflow.lang.values import Leaf, Tensor
from tlflow.ops import creation

if TYPE_CHECKING:
    from tlflow.lang.running.runner import Runner

_next_serial = itertools.count().__next__


class Step:
    """One operation in a history. A tensor's history is None, a `Leaf`, or a step and which of its results it is."""

    __slots__ = ("operands", "operation", "segment", "serial", "sources", "wanted")

    def __init__(self, operation: Operation, operands: list[Any], sources: list[Any]) -> None:
        self.operation, self.operands, self.sources = operation, operands, sources
        self.wanted = tuple([source is not None for source in sources])
        self.serial = _next_serial()
        self.segment: int | None = None  # inside a checkpoint, its first serial; operands made since then are None


def backward(runner: Runner, tensor: Tensor) -> None:
    waiting: list[tuple[int, Step]] = []
    seeds: dict[Step, list[Any]] = {}
    again: dict[Step, list[Value]] = {}

    def send(history: Any, gradient: Value) -> None:
        if type(history) is Leaf:
            return runner.add_gradient(history, Tensor(gradient))
        step, position = history
        if (sums := seeds.get(step)) is None:
            sums = seeds[step] = [None] * len(step.operation.kinds)
            heapq.heappush(waiting, (-step.serial, step))
        earlier = sums[position]
        sums[position] = gradient if earlier is None else runner.compute(g.add, Tensor(earlier), Tensor(gradient)).value

    send(tensor.history, runner.compute(creation.full, tensor.shape, 1, tensor.dtype).value)
    while waiting:
        step = heapq.heappop(waiting)[1]
        sums = seeds.pop(step)
        given = [seed for seed in sums if seed is not None]
        if step.segment is not None and step not in again:
            again |= _recompute(runner, step, step.segment, given[0])
        pullback, positions = step.operation.pullback(tuple([seed is not None for seed in sums]), step.wanted)
        if positions:
            for at, gradient in zip(positions, runner.record(pullback, again.pop(step, step.operands) + given)):
                send(step.sources[at], gradient)


def _steps_since(last: Step, since: int) -> list[Step]:
    found, pending = {last}, [last]
    while pending:
        for source in pending.pop().sources:
            if type(source) is tuple and source[0].serial > since and source[0] not in found:
                found.add(source[0])
                pending.append(source[0])
    return sorted(found, key=lambda step: step.serial)


def reaches(tensor: Tensor, leaf: Leaf) -> bool:
    if type(tensor.history) is not tuple:
        return tensor.history is leaf
    return any(leaf in step.sources for step in _steps_since(tensor.history[0], -1))


def checkpoint(function: Callable[[], Tensor]) -> Tensor:
    since = _next_serial()
    result = function()
    if type(result.history) is tuple and result.history[0].serial > since:
        for step in _steps_since(result.history[0], since):
            step.segment = since
            for at, source in enumerate(step.sources):
                if type(source) is tuple and source[0].serial > since:
                    step.operands[at] = None
    return result


def _after(x: g.Node, gradient: g.Node) -> g.Node:
    return g.After()(x, gradient)


def _recompute(runner: Runner, last: Step, since: int, gradient: Value) -> dict[Step, list[Value]]:
    """The operands of a checkpoint's steps. They wait for the gradient, so they stay apart from the forward pass."""

    def late(value: Value) -> Value:
        is_tensor = value.kind.highest is None
        return runner.compute(_after, Tensor(value), Tensor(gradient)).value if is_tensor else value

    operands: dict[Step, list[Value]] = {}
    results: dict[Step, list[Value]] = {}
    for step in _steps_since(last, since):
        pairs = zip(step.operands, step.sources)
        operands[step] = [results[source[0]][source[1]] if value is None else late(value) for value, source in pairs]
        results[step] = runner.record(step.operation, operands[step])
    return operands
