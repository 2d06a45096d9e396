"""Histories that are kept only for a while: those of gradients, and of elements that are read from tracked tensors.

A model differentiates through both, so a program must be able to. But most programs only print them, sum them up or
update weights with them, and such a sum would hold every step's tensors for ever. So what comes from them alone is not
tracked. It has a provisional history, which `backward` follows like any other while it lasts.

All of it is dropped when a leaf is updated in place, which ends a training step. For programs that never do that, the
older part is also dropped once it holds too much, or leads to no leaf that is still in use. `backward` warns if it
arrives at a dropped history.
"""

from __future__ import annotations

from typing import Any
from weakref import ref

from tlflow.lang.running.history import GraphBuilder, Link, Step, next_serial, steps_behind
from tlflow.lang.running.memory import TapeValue
from tlflow.lang.values import LeafLink

LONGEST_CHAIN = 20_000  # of steps, one upon another
MOST_BYTES = 64 << 20  # that the older half of the origins may hold on their own
_STEP_BYTES = 500  # of Python's objects
_FEWEST_WEIGHED = 4  # origins


class ProvisionalStep(Step):
    __slots__ = ("__weakref__", "depth", "oldest")

    def __init__(self, builder: Any, operands: list[Any], sources: list[Any], oldest: int, depth: int) -> None:
        self.builder, self.operands, self.sources, self.serial = builder, operands, sources, next_serial()
        self.oldest, self.depth = oldest, depth  # the number of the first origin that it rests on, and how far down


class Provisional(Link):
    """It is false, as its tensor does not count as tracked."""

    __slots__ = ()
    step: ProvisionalStep

    def __bool__(self) -> bool:
        return False


DROPPED = Provisional(ProvisionalStep(None, [], [], oldest=-1, depth=0), 0)


class ProvisionalHistories:
    def __init__(self) -> None:
        self.newest: ProvisionalStep | None = None  # an origin that is held, so that reading a tensor needs only one
        self._origins: list[ref[ProvisionalStep]] = []  # oldest first
        self._count = 0  # of all origins so far
        self._horizon = 0  # the origins before this number are dropped
        self._sweep_at = self._weigh_at = _FEWEST_WEIGHED

    def is_dropped(self, source: Any) -> bool:
        return type(source) is Provisional and source.step.oldest < self._horizon

    def is_kept(self, link: Link) -> bool:
        return type(link) is not Provisional or link.step.oldest >= self._horizon

    def origin(self, builder: GraphBuilder, operands: list[Any], sources: list[Any]) -> ProvisionalStep:
        """A step from tracked tensors to provisional ones."""
        step = ProvisionalStep(builder, operands, sources, oldest=self._count, depth=0)
        self._count += 1
        self._origins.append(ref(step))
        if len(self._origins) >= self._sweep_at:
            self._sweep()
        return step

    def derived(self, builder: GraphBuilder, operands: list[Any], sources: list[Any]) -> ProvisionalStep:
        """A step whose sources are all provisional or None. It keeps no operand that it can compute again."""
        oldest, depth = self._count, 0
        for at, source in enumerate(sources):
            if source is not None:
                step, operands[at] = source.step, None
                if step.oldest < oldest:
                    oldest = step.oldest
                if step.depth > depth:
                    depth = step.depth
        if oldest < self._horizon or depth >= LONGEST_CHAIN:
            return DROPPED.step
        return ProvisionalStep(builder, operands, sources, oldest, depth + 1)

    def drop_all(self) -> None:
        if self._origins:
            self._drop(self._living())
            self._origins = []

    def _living(self) -> list[ProvisionalStep]:
        return [step for reference in self._origins if (step := reference()) is not None]

    def _drop(self, origins: list[ProvisionalStep]) -> None:
        for step in origins:
            step.operands, step.sources = [], []
            self._horizon = step.oldest + 1
        self.newest = None
        self._sweep_at = self._weigh_at = _FEWEST_WEIGHED

    def _sweep(self) -> None:
        """The counts at which it looks again double, so its work stays in proportion to the program's."""
        living = self._living()
        if len(living) >= self._weigh_at:
            self._weigh_at = 2 * len(living)
            older, newer = living[: len(living) // 2], living[len(living) // 2 :]
            if not self._is_worth_keeping(older, newer):
                self._drop(list(older))
                living = newer
        self._origins = [ref(step) for step in living]
        self._weigh_at = min(self._weigh_at, max(_FEWEST_WEIGHED, 2 * len(living)))
        self._sweep_at = max(_FEWEST_WEIGHED, 2 * len(living))

    def _is_worth_keeping(self, older: list[ProvisionalStep], newer: list[ProvisionalStep]) -> bool:
        old, new = (set(steps_behind(origins, self.is_kept)) for origins in (older, newer))
        if not any(type(source) is LeafLink and source() for step in old for source in step.sources):
            return False
        own = _values(old) - _values(new)
        return sum(value.kind.bytes for value in own) + _STEP_BYTES * len(old - new) <= MOST_BYTES


def _values(steps: set[Step]) -> set[TapeValue]:
    return {operand for step in steps for operand in step.operands if type(operand) is TapeValue}
