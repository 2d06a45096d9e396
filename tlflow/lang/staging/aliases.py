"""Handles that may be the same tensor, after a branch or a loop that is decided as the model runs.

An update in place through one of them cannot reach the others, so those must not be read again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tlflow.errors import NotStatic
from tlflow.lang.staging.heap import Frozen, Route
from tlflow.lang.values import Tensor


def handle_at(state: Frozen, route: Route) -> Tensor | None:
    """The tensor whose value lies at this route, unless a number does."""
    holder = state.at(route[:-1]).original
    return holder if type(holder) is Tensor else None


class Aliases:
    def __init__(self) -> None:
        self._candidates: dict[Tensor, set[Tensor]] = {}  # for each handle that stands for one of several
        self.stale: list[Tensor] = []

    def _of(self, tensor: Tensor) -> set[Tensor]:
        return self._candidates.get(tensor, {tensor})

    def join(self, merged: Frozen, states: Sequence[Frozen], routes: Iterable[Route]) -> None:
        for route in routes:
            sources = [handle_at(state, route) for state in states]
            if (fresh := handle_at(merged, route)) and fresh not in sources:
                self._candidates[fresh] = set().union(*map(self._of, filter(None, sources)))

    def note_update(self, tensor: Tensor) -> None:
        own = self._of(tensor)
        others = own | {other for other, candidates in self._candidates.items() if candidates & own}
        self.stale += others.difference([tensor], self.stale)

    def require_current(self, *tensors: Tensor) -> None:
        if self.stale and any(tensor in self.stale for tensor in tensors):
            error = NotStatic("only the running model knows whether an update in place has reached this tensor")
            error.notes.append("an `if` or a loop may have given it a second name; write `a = a + b` for `a += b`")
            raise error
