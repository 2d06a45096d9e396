"""What surrounds the building of a graph: the source place, size facts, checks and random draws."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tlflow.base.errors import Place, TlflowError
from tlflow.graph.facts import Condition, Facts, Requirement, at_most
from tlflow.graph.node import Node, Origin
from tlflow.graph.sizes import Dim, Size, format_shape, linear_in, substitute, variables


class StagingContext:
    def __init__(self) -> None:
        self.place: Place | None = None
        self.origin = Origin()
        self.facts = Facts()
        self.requirements: list[Requirement] = []
        self.checks: list[Node] = []  # and prints: what must run although no result depends on it
        self.predicate: Node | None = None  # checks count only where this holds
        self.key: Node | None = None  # the i64 scalar from which random draws derive
        self.draws = 0
        self.counters: dict[Size, Dim] = {}  # of the enclosing loops, each with its count
        self._path = Condition(0)

    @property
    def runs_once(self) -> bool:
        """Whether what is built now lies outside all loops, and all branches on sizes."""
        return not self.counters and self._path == Condition(0)

    def error(self, message: str, operands: Iterable[Node] = ()) -> TlflowError:
        """An error at the current place, with the shape and origin of each operand."""
        notes = [
            f"Tensor<{node.dtype}, {format_shape(node.shape)}> comes from {node.place}"
            + (f": {node.place.text.strip()}" if node.place.text else "")
            for node in operands
            if node.place
        ]
        return TlflowError(message, self.place, notes)

    def require(self, condition: Condition, message: str | Callable[[], str], operands: Iterable[Node] = ()) -> None:
        """Proven costs nothing, refuted is an error, and anything else is checked at entry and known from here on."""
        if (verdict := self.facts.decide(condition)) is True:
            return
        text = message if isinstance(message, str) else message()
        condition = self._in_every_iteration(condition, text)
        if verdict is False or (verdict := self.facts.decide(condition)) is False:
            raise self.error(text, operands)
        if verdict is None:
            self.requirements.append(Requirement(~self._path | condition, text, self.place))
            self.facts.learn(condition)

    @contextmanager
    def assuming(self, condition: Condition) -> Iterator[list[Dim]]:
        """One side of a branch on sizes; its requirements bind only where it is taken. See `Facts.assuming`."""
        outer, self._path = self._path, self._path & condition
        try:
            with self.facts.assuming(condition) as learnt:
                yield learnt
        finally:
            self._path = outer

    def _in_every_iteration(self, condition: Condition, text: str) -> Condition:
        for counter, count in reversed(self.counters.items()):
            if counter in variables(condition.slack):
                if any(linear_in(clause, counter) is None for clause in condition.clauses()):
                    raise self.error(f"cannot show for every iteration of the loop: {text}")
                first, last = (
                    Condition(substitute(condition.slack, {counter: iteration})) for iteration in (0, count - 1)
                )
                condition = at_most(count, 0) | (first & last)
        return condition


_current: ContextVar[StagingContext | None] = ContextVar("stage", default=None)


def current_stage() -> StagingContext:
    """The innermost stage. Outside any, a new one, which suits graphs with nothing to check."""
    return _current.get() or StagingContext()


def current_source() -> tuple[Place | None, Origin]:
    stage = _current.get()
    return (stage.place, stage.origin) if stage else (None, Origin())


@contextmanager
def staging(stage: StagingContext | None = None) -> Iterator[StagingContext]:
    """Build in a new stage, or go on in an earlier one."""
    stage = stage or StagingContext()
    token = _current.set(stage)
    try:
        yield stage
    finally:
        _current.reset(token)
