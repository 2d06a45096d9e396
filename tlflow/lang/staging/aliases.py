"""Handles that may be one and the same, after a branch, a loop or a subscript that is decided as the model runs.

Where such code may give either of two tensors, structs or Vecs, staging makes a third. That one is a *partner* of those
that it may be. A change through a handle cannot reach its partners, so they become *stale*, and must not be read again.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from tlflow.base.errors import NotStatic
from tlflow.lang.values import Rows, Tensor, type_name

Handles = dict[int, Any]  # by identity, as Vecs and structs have no hash


def by_identity(handles: Iterable[Any]) -> Handles:
    return {id(handle): handle for handle in handles}


class Aliases:
    def __init__(self) -> None:
        self._partners: dict[int, Handles] = {}
        self._pushed: dict[Tensor, Rows] = {}  # the rows that one loop has pushed share their partners
        self.stale: list[Any] = []

    def group(self, handle: Any) -> Any:
        return self._pushed.get(handle, handle) if type(handle) is Tensor else handle

    def add_rows(self, rows: Iterable[Tensor], group: Rows) -> None:
        self._pushed.update(dict.fromkeys(rows, group))

    def partners(self, handle: Any) -> Handles:
        return self._partners.get(id(self.group(handle)), {})

    def with_partners(self, handles: Iterable[Any]) -> Handles:
        found = by_identity(map(self.group, handles))
        for handle in list(found.values()):
            found |= self.partners(handle)
        return found

    def pair(self, a: Any, b: Any) -> None:
        self._partners.setdefault(id(a), {})[id(b)] = b
        self._partners.setdefault(id(b), {})[id(a)] = a

    def note_update(self, handle: Any) -> None:
        if partners := self.partners(handle):
            known = by_identity(self.stale)
            self.stale += [partner for key, partner in partners.items() if key not in known]

    def is_stale(self, handle: Any) -> bool:
        group = self.group(handle)
        return any(group is other for other in self.stale)

    def require_current(self, *handles: Any) -> None:
        for handle in handles if self.stale else ():
            if self.is_stale(handle):
                is_tensor = isinstance(handle, Tensor | Rows)
                what = "tensor" if is_tensor else f"`{type_name(handle)}`"
                remedy = "write `a = a + b` for `a += b`" if is_tensor else "change a `clone()` of it"
                message = f"only the running model knows whether an update in place has reached this {what}"
                cause = "an `if`, a loop or a subscript may have given it a second name"
                raise NotStatic(message, notes=[f"{cause}; {remedy}"])


class Merge:
    """What holds for some slots in any of several states, such as the two sides of an `if`.

    A slot is a place for a handle. `observe` takes each state in turn, and `apply` the new handles that stand for all.
    """

    def __init__(self, aliases: Aliases, outside: Iterable[Any]) -> None:
        self._aliases = aliases
        self.outside = aliases.with_partners(outside)  # what there was before; other handles live on only in slots
        self._pairs: set[tuple[Hashable, Hashable]] = set()
        self._links: set[tuple[Hashable, int]] = set()  # from a slot to a handle outside
        self._stale: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self._pairs) + len(self._links) + len(self._stale)

    def observe(self, slots: Mapping[Any, Sequence[Any]]) -> None:
        aliases = self._aliases
        held = [(slot, handle) for slot, handles in slots.items() for handle in handles]
        by_group: dict[int, list[int]] = {}
        for at, (_, handle) in enumerate(held):
            by_group.setdefault(id(aliases.group(handle)), []).append(at)
        for at, (slot, handle) in enumerate(held):
            own, partners = id(aliases.group(handle)), aliases.partners(handle)
            same = [other for other in by_group[own] if held[other][1] is handle]
            maybe = [other for key in partners for other in by_group.get(key, ())]
            self._pairs.update((slot, held[other][0]) for other in same + maybe if other != at)
            self._links.update((slot, key) for key in (own, *partners) if key in self.outside)
            if aliases.is_stale(handle):
                self._stale.add(slot)

    def apply(self, merged: Mapping[Any, Any]) -> None:
        for first, second in self._pairs:
            if first != second or isinstance(merged[first], Rows):
                self._aliases.pair(merged[first], merged[second])
        for slot, key in self._links:
            self._aliases.pair(merged[slot], self.outside[key])
        self._aliases.stale += [merged[slot] for slot in self._stale]
