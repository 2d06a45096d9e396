"""A user's mistake, and the place where it was made."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_MOST_CALLS_SHOWN = 12
_LONGEST_EXCERPT = 200


class Place(NamedTuple):
    """A position in a user's file. Lines and columns count from 1; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0
    text: str = ""  # the whole source line
    width: int = 1  # of the caret
    function: str = ""
    caller: Place | None = None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)

    def callers(self) -> Iterator[Place]:
        place = self.caller
        while place is not None:
            yield place
            place = place.caller

    def excerpt(self) -> list[str]:
        """The source line with a caret under this place."""
        if not self.text:
            return []
        skipped = max(0, self.column - _LONGEST_EXCERPT + 40)  # of a very long line, only the part around the caret
        text, column = self.text.rstrip()[skipped : skipped + _LONGEST_EXCERPT], self.column - skipped
        gutter = f"{self.line:>4} | "
        lines = [gutter + text.expandtabs(4)]
        if column:
            indent = len(text[: column - 1].expandtabs(4))
            width = max(1, min(self.width, len(text) - column + 1))
            lines.append("| ".rjust(len(gutter)) + " " * indent + "^" * width)
        return lines


class TlflowError(Exception):
    """Something that the user can mend. The command line shows it without a traceback."""

    def __init__(self, message: str, place: Place | None = None, notes: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.place = place
        self.notes = list(notes)

    def __reduce__(self) -> tuple[object, ...]:
        """So that a process pool can hand it back, whatever arguments a subclass takes."""
        return TlflowError, (self.message,), vars(self)

    def __str__(self) -> str:
        if self.place is None:
            return "\n".join([self.message, *(f"  {note}" for note in self.notes)])
        calls = [
            f"  called from {call}" + (f" in {call.function}" if call.function else "") for call in self.place.callers()
        ]
        if len(calls) > _MOST_CALLS_SHOWN:
            half = _MOST_CALLS_SHOWN // 2
            calls[half:-half] = [f"  ... {len(calls) - 2 * half} more calls"]
        notes = [f"  {note}" for note in self.notes]
        return "\n".join([f"{self.place}: {self.message}", *self.place.excerpt(), *notes, *calls])


class ArgumentError(TlflowError, TypeError):
    """A caller in Python has passed the wrong kind of thing, or too few or too many."""


class NotStatic(TlflowError):
    """The program needs a value now that only the compiled code will have."""

    def __init__(self, message: str, *unknown: object, notes: Iterable[str] = ()) -> None:
        super().__init__(message, notes=notes)
        self.unknown = unknown  # the values that are symbolic


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suffix for a message, or nothing where no known word is close."""
    known, plain = list(known), word.replace("_", "").lower()
    respelt = sorted(other for other in known if other != word and other.replace("_", "").lower() == plain)
    close = respelt or difflib.get_close_matches(word, known, n=1)
    return f"; did you mean `{close[0]}`?" if close else ""


def install_advice(extra: str) -> str:
    """How to get an optional part. tlflow is not on PyPI, so its extras come from the user's own clone."""
    return f"run `pip install '.[{extra}]'` in your clone of tlflow"


class CheckFailed(TlflowError):
    """A check in a compiled function failed, in the call's repetition `repeat`, counted from 0."""

    def __init__(self, template: str, place: Place | None, row: int, value: float, repeat: int = 0) -> None:
        shown = str(int(value)) if value.is_integer() and abs(value) < 1e16 else f"{value:g}"
        super().__init__(template.replace("{row}", str(row)).replace("{value}", shown), place)
        self.template = template
        self.row = row
        self.value = value
        self.repeat = repeat
