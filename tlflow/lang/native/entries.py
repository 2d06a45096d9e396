"""Deciding when a region is worth compiling, and when its machine code is worth calling.

A short script never gets that far, and so never loads the rest of this package, nor LLVM.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tlflow.base.errors import Place
from tlflow.lang.analysis import Region, reachable
from tlflow.lang.evaluation.dispatch import ProgramEvaluator
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.values import Tensor

if TYPE_CHECKING:
    from tlflow.lang.native.compiled import CompiledRegion
    from tlflow.lang.native.lowering.regions import Outcome

# In nodes of the syntax tree that Python has evaluated. This many take about as long as a compilation does.
PATIENCE = 2_000_000
_WORK_OF_AN_ELEMENT = 8  # of `[x; n]`, which loops will go over and which would have to be copied both ways
_MOST_VERSIONS = 4  # of one region, for values of different forms
_SPEED_UP = 40  # of native code over Python, at a low estimate
_CROSSING_SECONDS = 5e-7  # of a call into native code that does nothing
_MOST_LOST_SECONDS = 0.005  # to copying, before a region goes back to Python for a while


class NativeTier:
    """The entries of one program."""

    def __init__(self, evaluator: ProgramEvaluator, array_of: Callable[[Tensor, bool], Any], explains: bool) -> None:
        self.evaluator, self.array_of, self._explains = evaluator, array_of, explains
        self._entries: list[Entry] = []

    def entry(self, region: Region) -> Entry:
        self._entries.append(Entry(self, region))
        return self._entries[-1]

    def wake_around(self, hot: Region) -> None:
        """A loop around hot code is hot too, and copies its variables less often."""
        for entry in self._entries:
            if entry.region is not hot and hot.syntax in reachable(entry.region.syntax):
                entry.wake()

    def explain(self, place: Place, verdict: str) -> None:
        if self._explains:
            sys.stdout.flush()
            print(f"{place}: {verdict}", file=sys.stderr)


class Entry:
    """Generated code takes from `fuel` at each pass, and calls `run` once that is negative."""

    def __init__(self, tier: NativeTier, region: Region) -> None:
        self.region, self._tier = region, tier
        is_let = isinstance(region.start, tree.Let)
        self.work_of_a_pass = _WORK_OF_AN_ELEMENT if is_let else sum(1 for _ in reachable(region.syntax))
        self.fuel: float = PATIENCE
        self.is_open = True  # until it turns out that it cannot be compiled
        self._patience: float = PATIENCE
        self._versions: list[CompiledRegion] = []
        self._seconds_gained = 0.0

    def wake(self) -> None:
        if self.is_open and not self._versions:
            self.fuel = -1

    def run(self, values: Sequence[Any], source: Any = None) -> Outcome | None:
        """None if Python must go on. `source` is what a `for` has yet to run over."""
        variables = dict(zip(self.region.inputs, values))
        for version in self._candidates(variables, source):
            started = time.perf_counter()
            if outcome := version.run(variables, source):
                self._account(version.seconds_inside, time.perf_counter() - started)
                return outcome
        self._rest()
        return None

    def _candidates(self, variables: dict[Variable, Any], source: Any) -> Iterator[CompiledRegion]:
        yield from self._versions
        if len(self._versions) < _MOST_VERSIONS and (version := self._compile(variables, source)):
            self._versions.append(version)
            self._tier.wake_around(self.region)
            yield version

    def _compile(self, variables: dict[Variable, Any], source: Any) -> CompiledRegion | None:
        from tlflow.lang.native.compiled import CompiledRegion
        from tlflow.lang.native.lowering.body import Refusal
        from tlflow.lang.native.lowering.regions import lower

        region, place = self.region, self.region.syntax.place
        is_loop = isinstance(region.start, tree.For | tree.While)
        for to_the_end in (True, False) if is_loop and region.rest is not None else (not is_loop,):
            try:
                lowered = lower(self._tier.evaluator, region, variables, source, to_the_end)
            except Refusal as error:
                refusal = error
            else:
                self._tier.explain(place, "compiled")
                return CompiledRegion(lowered, self._tier.array_of)
        if not isinstance(region.start, tree.Let):
            self._tier.explain(place, f"not compiled, for {refusal.reason} at {refusal.place}")
        if not self._versions:
            self.is_open, self._patience = False, math.inf
        return None

    def _account(self, inside: float, total: float) -> None:
        gain = _SPEED_UP * max(0, inside - _CROSSING_SECONDS) - total
        self._seconds_gained = min(self._seconds_gained + gain, _MOST_LOST_SECONDS)
        if self._seconds_gained < -_MOST_LOST_SECONDS:
            self._rest()

    def _rest(self) -> None:
        self._patience *= 2
        self.fuel, self._seconds_gained = self._patience - 1, 0.0
