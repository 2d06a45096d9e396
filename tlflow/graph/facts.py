"""What is known about sizes, and what must be checked at entry."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from tlflow.base.errors import Place
from tlflow.graph.sizes import Dim, Size, is_nonnegative, largest, linear_in, smallest, substitute, variables


@dataclass(frozen=True)
class Condition:
    """A relation among sizes, which holds where `slack >= 0`. Combine with `&`, `|` and `~`."""

    slack: Dim

    def __and__(self, other: Condition) -> Condition:
        open_ones = [slack for slack in (self.slack, other.slack) if not is_nonnegative(slack)]
        return Condition(smallest(*open_ones or [0]))

    def __or__(self, other: Condition) -> Condition:
        possible = [slack for slack in (self.slack, other.slack) if not is_nonnegative(-slack - 1)]
        return Condition(largest(*possible or [-1]))

    def __invert__(self) -> Condition:
        atom = self.slack.atom if isinstance(self.slack, Size) else None
        if atom and atom.kind in ("min", "max"):
            return Condition((largest if atom.kind == "min" else smallest)(*(-x - 1 for x in atom.operands)))
        return Condition(-self.slack - 1)

    @property
    def indicator(self) -> Dim:
        """1 where it holds, else 0."""
        return smallest(1, largest(0, self.slack + 1))

    def clauses(self) -> tuple[Dim, ...]:
        """The slacks that must all be nonnegative."""
        atom = self.slack.atom if isinstance(self.slack, Size) else None
        return atom.operands if atom and atom.kind == "min" else (self.slack,)


def at_most(a: Dim, b: Dim) -> Condition:
    return Condition(b - a)


def same_size(a: Dim, b: Dim) -> Condition:
    return at_most(a, b) & at_most(b, a)


class Requirement(NamedTuple):
    """A relation that was neither proven nor refuted, and so is checked at the library's entry."""

    condition: Condition
    message: str
    place: Place | None


class Facts:
    """Classes of equal sizes, each with one representative, and known inequalities."""

    def __init__(self) -> None:
        self.equalities: dict[Size, Dim] = {}
        self._nonnegative: list[Dim] = []

    def simplify(self, size: Dim) -> Dim:
        """The representative of the size's class."""
        return substitute(size, self.equalities) if self.equalities else size

    def decide(self, condition: Condition) -> bool | None:
        """True if proven, False if refuted, None if unknown."""
        return True if self._proves(condition.slack) else False if self._proves((~condition).slack) else None

    def learn(self, condition: Condition) -> None:
        for clause in condition.clauses():
            slack = self.simplify(clause)
            if not (self._proves(-slack) and self._solve(slack)):
                self._nonnegative.append(slack)

    @contextmanager
    def assuming(self, condition: Condition) -> Iterator[list[Dim]]:
        """Facts learnt inside are forgotten afterwards, and left in the list for `join`."""
        before = self.equalities, self._nonnegative
        self.equalities, self._nonnegative = dict(self.equalities), list(self._nonnegative)
        learnt: list[Dim] = []
        self.learn(condition)
        try:
            yield learnt
            learnt += self._nonnegative + [s * (a - b) for a, b in self.equalities.items() for s in (1, -1)]
        finally:
            self.equalities, self._nonnegative = before

    def join(self, first: list[Dim], second: list[Dim]) -> None:
        """Keep what two branches both learnt."""
        sides = Facts(), Facts()
        for side, learnt in zip(sides, (first, second)):
            for slack in learnt:
                side.learn(Condition(slack))
        for slack in first + second:
            if all(side._proves(slack) for side in sides) and not self._proves(slack):
                self.learn(Condition(slack))

    def _proves(self, slack: Dim) -> bool:
        slack = self.simplify(slack)
        if is_nonnegative(slack) or any(is_nonnegative(slack - known) for known in self._nonnegative):
            return True
        atom = slack.atom if isinstance(slack, Size) else None
        if atom and atom.kind in ("min", "max"):
            return (all if atom.kind == "min" else any)(map(self._proves, atom.operands))
        return False

    def _solve(self, zero: Dim) -> bool:
        """Eliminate one variable by an equation, if it has one to give."""
        for unknown in sorted(variables(zero), key=str, reverse=True):
            slope, rest = linear_in(zero, unknown) or (0, 0)
            if isinstance(slope, int) and slope and rest % slope == 0:
                value = -rest // slope
                solved = {unknown: value}
                self.equalities = {name: substitute(old, solved) for name, old in self.equalities.items()} | solved
                low, high = unknown.bounds
                limits = [value - int(low)] + ([int(high) - value] if isinstance(high, int) else [])
                self._nonnegative = [substitute(known, solved) for known in self._nonnegative] + limits
                return True
        return False
