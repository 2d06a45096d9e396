"""Snapshots of all that some code can change, so that it can be staged under a condition or as a loop's body."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tlflow import graph as g
from tlflow.base.errors import NotStatic
from tlflow.lang.definitions import StructValue
from tlflow.lang.values import NUMBER_NAMES, SYMBOLIC, BoundMethod, Span, Tensor, captured_by, type_name

Route = tuple[int, ...]


class Logs(dict[str, Tensor]):
    """What `Param::log` has reported."""


class Frozen(NamedTuple):
    """A container or a handle, and what it held at one moment."""

    original: Any
    parts: tuple[Any, ...]

    def at(self, route: Route) -> Any:
        found = self
        for step in route:
            found = found.parts[step]
        return found

    def handles(self, routes: Iterable[Route]) -> dict[Route, Any]:
        return {route: self.at(route).original for route in routes}


class Differences(NamedTuple):
    """Between two states, by route."""

    values: list[Route]  # the numbers and nodes that differ
    handles: list[Route]  # the tensors and containers that are not the same one, whatever they hold


def _contents(value: Any) -> list[Any] | None:
    if isinstance(value, Tensor):
        return [value.value]
    if isinstance(value, dict):
        return [*value.items()]
    return [*value] if isinstance(value, list | tuple | StructValue) and not isinstance(value, Span) else None


def _freeze(value: Any, above: tuple[int, ...] = ()) -> Any:
    parts = None if id(value) in above else _contents(value)
    return value if parts is None else Frozen(value, tuple(_freeze(part, (*above, id(value))) for part in parts))


def _thaw(frozen: Any, route: Route, new: Mapping[Route, Any], copied: set[Route]) -> Any:
    if route in new or not isinstance(frozen, Frozen):
        return new.get(route, frozen)
    if route not in copied:
        return frozen.original
    parts = [_thaw(part, (*route, at), new, copied) for at, part in enumerate(frozen.parts)]
    original = frozen.original
    return Tensor(parts[0], original.history) if isinstance(original, Tensor) else type(original)(parts)


class Heap:
    """The handles and containers that can be reached from some values."""

    def __init__(self, *roots: Any) -> None:
        cells: dict[int, Any] = {}
        pending = [*roots]
        while pending:
            value = pending.pop()
            if isinstance(value, BoundMethod):
                pending.append(value.receiver)
            elif callable(value):
                pending += captured_by(value).values()
            elif id(value) not in cells and (parts := _contents(value)) is not None:
                pending += parts
                if not isinstance(value, tuple):
                    cells[id(value)] = value
        self.cells = [*cells.values()]
        self._identities = cells.keys()

    def freeze(self, result: Any) -> Frozen:
        """Each cell as it is now, and then a further value."""
        return Frozen(None, (*map(_freeze, self.cells), _freeze(result)))

    def install(self, state: Frozen, new: Mapping[Route, Any], handles: Iterable[Route] = ()) -> Any:
        """Put the cells into a state, with some leaves replaced and some handles copied. Returns its further value."""
        copied = {route[:length] for route in (*new, *handles) for length in range(len(route) + 1)}
        for at, cell in enumerate(self.cells):
            parts = [_thaw(part, (at, k), new, copied) for k, part in enumerate(state.parts[at].parts)]
            if isinstance(cell, Tensor):
                (cell.value,) = parts
            elif isinstance(cell, StructValue):
                cell.fill(parts)
            else:
                cell.clear()
                cell.update(parts) if isinstance(cell, dict) else cell.extend(parts)
        return _thaw(state.parts[-1], (len(self.cells),), new, copied)

    def differences(self, first: Frozen, second: Frozen, where: str) -> Differences:
        """Nothing but numbers, nodes and handles may differ."""
        found = Differences([], [])

        def walk(a: Any, b: Any, route: Route) -> None:
            if isinstance(a, Frozen) and isinstance(b, Frozen) and type(a.original) is type(b.original):
                is_cell = a.original is b.original and id(a.original) in self._identities
                if (is_cell and len(route) > 1) or (is_cell and route == (len(self.cells),)):
                    return
                if a.original is not b.original and not isinstance(a.original, tuple):
                    found.handles.append(route)
                if len(a.parts) != len(b.parts):
                    if isinstance(a.original, Logs):
                        raise NotStatic(f"`Param::log` reports once in every step, so it cannot differ between {where}")
                    raise NotStatic(f"a {type_name(a.original)} must have one length in {where}")
                for at, pair in enumerate(zip(a.parts, b.parts)):
                    walk(*pair, (*route, at))
            elif a is not b and not (type(a) is type(b) and not isinstance(a, Frozen) and a == b):
                if not all(isinstance(x, (g.Node, *SYMBOLIC)) or type(x) in NUMBER_NAMES for x in (a, b)):
                    shown = type_name(a.original if isinstance(a, Frozen) else a)
                    raise NotStatic(
                        f"only tensors and numbers can differ between {where}, and here a value of type {shown} does"
                    )
                found.values.append(route)

        walk(first, second, ())
        return found
