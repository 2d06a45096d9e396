"""The symbolic shapes that staging finds for a program's variables and expressions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tlflow import graph as g
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.values import Tensor, type_name

Subject = tree.Syntax | Variable


def show_shape(value: Any) -> str:
    """In the simplest terms that the current stage knows."""
    simplify = g.current_stage().facts.simplify
    if isinstance(value, Tensor):
        return f"{value.dtype}{g.format_shape(map(simplify, value.shape))}"
    if type(value) is tuple:
        return f"({', '.join(map(show_shape, value))})"
    return str(simplify(value)) if isinstance(value, g.Size) else type_name(value)


class Shapes:
    """A function's own check says most about it. One that cannot be checked alone has the shapes of its first call."""

    def __init__(self, on_each: Callable[[], None] = lambda: None) -> None:
        self.found: dict[Subject, str] = {}
        self._on_each = on_each
        self._seen: dict[Subject, Any] = {}
        self._settled: set[Subject] = set()

    def observe(self, subject: Subject, value: Any) -> Any:
        self._on_each()
        if subject not in self._seen and (kept := _as_it_is_now(value)) is not None:
            self._seen[subject] = kept
        return value

    @contextlib.contextmanager
    def noting(self, code: tree.Syntax) -> Iterator[None]:
        """Around one staging of this code. Shapes are shown at its end, when the most is known about their sizes."""
        self._seen = {}
        try:
            yield
        finally:
            inside = set(code.walk())
            for subject in self._seen.keys() - self._settled:
                is_own = (subject.declaration if isinstance(subject, Variable) else subject) in inside
                if is_own or subject not in self.found:
                    self.found[subject] = show_shape(self._seen[subject])
                if is_own:
                    self._settled.add(subject)


def _as_it_is_now(value: Any) -> Any:
    """None unless it has a shape or is a symbolic size."""
    if type(value) is tuple:
        return value if any(_as_it_is_now(part) is not None for part in value) else None
    return Tensor(value.value) if isinstance(value, Tensor) else value if isinstance(value, g.Size) else None
