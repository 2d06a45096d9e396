"""The kinds of error that the language reports."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from tlflow.base.errors import TlflowError
from tlflow.lang import limits


class Panic(TlflowError):
    """The program gave up. Under a condition that is not yet known, that becomes a check."""


class TooLarge(TlflowError):
    """The program passed one of the limits."""


class Errors(TlflowError):
    """Several errors, reported together. Its own message and place are those of the first."""

    def __init__(self, errors: list[TlflowError]) -> None:
        super().__init__(errors[0].message, errors[0].place, errors[0].notes)
        self.errors = errors

    @staticmethod
    def of(errors: list[TlflowError]) -> TlflowError:
        distinct = {(error.place[:3] if error.place else ("",), error.message): error for error in errors}
        return errors[0] if len(distinct) == 1 else Errors([distinct[key] for key in sorted(distinct)])

    def __str__(self) -> str:
        shown = self.errors[: limits.ERRORS_SHOWN]
        rest = "" if len(shown) == len(self.errors) else f"; the first {len(shown)} are shown"
        return "\n\n".join([*map(str, shown), f"{len(self.errors)} errors{rest}"])


@contextlib.contextmanager
def deep_recursion(frames: int = 12 * limits.TREE_DEPTH) -> Iterator[None]:
    """Let Python recurse this much further than it has already."""
    depth, frame = 0, sys._getframe()
    while frame.f_back:
        depth, frame = depth + 1, frame.f_back
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, depth + frames))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
