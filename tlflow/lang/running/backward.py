"""`backward` in a running program: it builds the history's graph, and `graph.gradients` differentiates that.

The result is one operation for the tape. It is cached by the history's structure, so a loop builds it only once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from tlflow import graph as g
from tlflow.lang.running.history import Excerpt, Link, Step, Structure, next_serial, steps_behind
from tlflow.lang.running.memory import TapeValue
from tlflow.lang.running.operations import Operation
from tlflow.lang.running.provisional import DROPPED, Provisional, ProvisionalHistories, ProvisionalStep
from tlflow.lang.running.tape import Tape
from tlflow.lang.values import LeafLink, Tensor

# A longer history is differentiated in parts. Every number up to 10 divides this, so a loop's parts tend to be equal.
LONGEST_PART = 2520
HIGHEST_ORDER = 5  # each order triples the graph, so a loop that feeds its gradients back must stop somewhere
_MOST_PULLBACKS = 256


def _pullback(
    structure: Structure, output: int | None, kept: tuple[int, ...], seeded: tuple[int, ...], wanted: tuple[int, ...]
) -> tuple[Operation, list[int]]:
    """The operation from the inputs, the kept results and the seeds to gradients; and the inputs that have one.

    The `output`, if this part of a history has it, is seeded with ones.
    """
    with g.staging() as stage:
        inputs = [kind.placeholder(f"own{at}") for at, kind in enumerate(structure.kinds)]
        nodes = structure.nodes_on(inputs)
        stored = [g.input(f"kept{slot}", nodes[slot].shape, nodes[slot].dtype) for slot in kept]
        seeds = [g.input(f"seed{slot}", nodes[slot].shape, nodes[slot].dtype) for slot in seeded]
        weights = dict(zip(seeded, seeds)) if output is None else {output: g.constant(1.0)}
        found = g.gradients([nodes[slot] for slot in weights], [*weights.values()], _nodes_at(inputs, wanted))
        gradients = {at: gradient for at, gradient in zip(wanted, found) if gradient is not None}
        # What the forward pass has kept is read, and not computed again from the leaves.
        built = g.replay([*gradients.values(), *stage.checks], {nodes[slot]: x for slot, x in zip(kept, stored)})
    return Operation([*inputs, *stored, *seeds], built[: len(gradients)], built[len(gradients) :]), list(gradients)


def _nodes_at(inputs: Sequence[Any], positions: Sequence[int]) -> list[g.Node]:
    return [inputs[at] for at in positions]


class _Gradient(NamedTuple):
    """A whole `backward` as one step of a later history. Its graph is built only if that is differentiated."""

    structure: Structure
    output: int
    wanted: tuple[int, ...]
    order: int

    @property
    def result_count(self) -> int:
        return len(self.wanted)

    def results_on(self, operands: Sequence[Any]) -> Sequence[g.Node]:
        leaves = _nodes_at(operands, self.wanted)
        found = g.gradients([self.structure.nodes_on(operands)[self.output]], [g.constant(1.0)], leaves)
        return [g.zeros_like(leaf) if gradient is None else gradient for leaf, gradient in zip(leaves, found)]


class _Checkpoint(NamedTuple):
    """Several steps as one, which keeps only their inputs."""

    structure: Structure
    output: int
    result_count: int = 1

    def results_on(self, operands: Sequence[Any]) -> Sequence[g.Node]:
        return [g.recompute(lambda: self.structure.nodes_on(operands)[self.output])]


class Recorder(Protocol):
    """The running program, which records the gradients' operations as it does any others."""

    tape: Tape
    provisional: ProvisionalHistories

    def record(self, operation: Operation, operands: list[TapeValue]) -> list[TapeValue]: ...

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any: ...

    def deliver(self, link: LeafLink, gradient: Tensor) -> None: ...


class Backward:
    def __init__(self, runner: Recorder, follows_gradients: bool) -> None:
        self._runner, self._provisional = runner, runner.provisional
        self._follows_gradients = follows_gradients
        self._pullback = functools.lru_cache(_MOST_PULLBACKS)(_pullback)

    def run(self, last: Link) -> bool:
        """Add to the leaves' gradients. Returns whether the whole history was still there."""
        if self._provisional.is_dropped(last):
            return False
        steps = steps_behind([last.step], self._provisional.is_kept)
        whole = Excerpt(steps)
        sums: dict[Any, TapeValue] = {}
        # A provisional step keeps no values from which a part could start.
        if len(steps) <= LONGEST_PART or any(type(step) is ProvisionalStep for step in steps):
            self._through(whole, last, sums)
        else:
            for end in range(len(steps), 0, -LONGEST_PART):
                self._through(Excerpt(steps[max(end - LONGEST_PART, 0) : end]), last, sums)
                self._runner.tape.run()
        if self._follows_gradients:
            self._deliver_with_history(whole, last, sums)
        else:
            for (_, leaf), gradient in sums.items():
                self._runner.deliver(leaf, Tensor(gradient))
        return not any(map(self._provisional.is_dropped, whole.sources))

    def _through(self, part: Excerpt, last: Link, sums: dict[Any, TapeValue]) -> None:
        """Replace the gradients of the part's results by those of its inputs. A leaf's is under its value and link."""
        runner = self._runner
        links = [key for key in sums if isinstance(key, Link) and key.step in part.first_slots]
        seeds = [sums.pop(link) for link in links]
        wanted = tuple([at for at, source in enumerate(part.sources) if source])
        seeded = tuple([part.slot_of(link) for link in links])
        output = part.slot_of(last) if last.step in part.first_slots else None
        operation, positions = self._pullback(part.structure, output, tuple(part.kept), seeded, wanted)
        for at, gradient in zip(positions, runner.record(operation, [*part.inputs, *part.kept.values(), *seeds])):
            source = part.sources[at]
            key = source if isinstance(source, Link) else (part.inputs[at], source)
            sums[key] = runner.compute(g.add, Tensor(sums[key]), Tensor(gradient)).value if key in sums else gradient

    def _deliver_with_history(self, whole: Excerpt, last: Link, sums: dict[Any, TapeValue]) -> None:
        """Give the leaves their gradients, each with this `backward` as its history."""
        reached = {at: sums[key] for at, key in enumerate(zip(whole.inputs, whole.sources)) if key in sums}
        earlier = [step.builder.order for step in whole.first_slots if type(step.builder) is _Gradient]
        builder = _Gradient(whole.structure, whole.slot_of(last), tuple(reached), 1 + max(earlier, default=0))
        step = DROPPED.step
        if builder.order < HIGHEST_ORDER:
            sources = [source if type(source) is LeafLink else None for source in whole.sources]
            step = self._provisional.origin(builder, list(whole.inputs), sources)
        for position, (at, gradient) in enumerate(reached.items()):
            self._runner.deliver(whole.sources[at], Tensor(gradient, Provisional(step, position)))

    def checkpoint(self, function: Callable[[], Tensor]) -> Tensor:
        since = next_serial()
        result = function()

        def is_inside(link: Link) -> bool:
            """Provisional steps of any age are, since they need their sources for their operands."""
            return link.step.serial > since if type(link) is Link else self._provisional.is_kept(link)

        if type(last := result.history) is Link and is_inside(last):
            inner = Excerpt(steps_behind([last.step], is_inside))
            builder = _Checkpoint(inner.structure, inner.slot_of(last))
            result.history = Link(Step(builder, list(inner.inputs), inner.sources), 0)
        return result
