"""Mending text that does not parse, so that the rest of the file can still be understood.

Every mend leaves the tokens that it keeps at their lines, and those before it at their columns.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator

from tlflow.base.errors import TlflowError
from tlflow.lang.syntax import tree

CURSOR = "cursor__"  # stands for a name that is yet to be typed

_MOST_MENDED_LINES = 6
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TEXT_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)'|//.*|/\*(?s:.*?)\*/""")
_LACKS_AN_OPERAND = re.compile(r"([-+*/%=<>&|^:.]|\bin)\s*$")
_GAP = re.compile(r"(?:[-+*/%=]|(?<![.\d])\.|::)\s*(?=[),;{])")  # where one is missing inside a line
_NEEDS_A_BODY = re.compile(r"^\s*(\}\s*else\s+)?(if|while|for|match|fn|impl)\b[^{]*$")

Parse = Callable[[str], tree.Module]


def without_text(source: str) -> str:
    """With strings and comments blanked, so that their brackets do not count. A string leaves a `0`."""

    def blank(match: re.Match[str]) -> str:
        spaces = re.sub(r"[^\n]", " ", match[0])
        return spaces if match[0].startswith("/") else "0" + spaces[1:]

    return _TEXT_OR_COMMENT.sub(blank, source)


def open_brackets(code: str) -> list[int]:
    """The offsets of those that are never closed, outermost first."""
    opened: list[int] = []
    for match in re.finditer(r"[][(){}]", code):
        if match[0] in _CLOSERS:
            opened.append(match.start())
        elif opened and _CLOSERS[code[opened[-1]]] == match[0]:
            opened.pop()
    return opened


def _closers(code: str, of: str) -> str:
    return "".join(_CLOSERS[code[at]] for at in reversed(open_brackets(code)) if code[at] in of)


def _finished(line: str) -> Iterator[str]:
    """Ways in which a line that is being typed may end."""
    code = without_text(line).rstrip()
    if gap := _GAP.search(code):
        yield line[: gap.end()] + CURSOR + line[gap.end() :]
    head = line[: len(code)] + (CURSOR if _LACKS_AN_OPERAND.search(code) else "") + _closers(code, "([")
    yield head + (" {}" if _NEEDS_A_BODY.match(code) else ";")
    yield head + _closers(code, "{") + ("," if "=>" in code else "")
    if re.match(r"\s*let [^=]*$", code):
        yield f"{head.removesuffix(';')} = {CURSOR};"
    if last := re.search(r"\s*\}[\s};]*$", code):
        yield f"{line[: last.start()]};{line[last.start() :]}"


def _mends(line: str) -> Iterator[str]:
    yield from _finished(line)
    yield re.sub(r"[^{}]", " ", without_text(line))  # its braces still shape the file
    yield ""


def parse_mended(source: str, parse: Parse, error: TlflowError, suspect: int = 0) -> tree.Module | None:
    """`error` is what parsing the text gave, and `suspect` a line to try first."""
    lines = source.split("\n")
    for _ in range(_MOST_MENDED_LINES):
        furthest = None
        for attempt in _attempts(lines, error, suspect):
            try:
                return parse("\n".join(attempt))
            except TlflowError as later:
                if _line_of(later) > _line_of(furthest[1] if furthest else error):
                    furthest = attempt, later
        if furthest is None:
            return None
        (lines, error), suspect = furthest, 0
    return None


def _line_of(error: TlflowError) -> int:
    return error.place.line if error.place else 0


def _attempts(lines: list[str], error: TlflowError, suspect: int) -> Iterator[list[str]]:
    """A mistake often shows only at the next line, or at the bracket that should have closed it."""
    code = without_text("\n".join(lines))
    found, bare = _line_of(error), code.split("\n")
    before = next((number for number in range(found - 1, 0, -1) if bare[number - 1].strip()), 0)
    suspects = [suspect, *(int(line) for note in error.notes for line in re.findall(r":(\d+):\d+ is still open", note))]
    if code.count("{") != code.count("}"):
        suspects.append(_misindented(bare))
    if before and _LACKS_AN_OPERAND.search(bare[before - 1]):
        suspects.append(before)
    for number in dict.fromkeys([*suspects, found, before]):
        for mend in dict.fromkeys(_mends(lines[number - 1])) if 0 < number <= len(lines) else ():
            if mend != lines[number - 1]:
                yield [*lines[: number - 1], mend, *lines[number:]]
    if closers := _closers(code, "([{"):
        yield [*lines, closers]


def _misindented(lines: list[str]) -> int:
    """The first line that opens a block which is not indented, or closes one without ending the indentation."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    for (number, line), (following, next_line) in itertools.pairwise(filled):
        step = len(next_line) - len(next_line.lstrip()) - (len(line) - len(line.lstrip()))
        opens, closes = line.rstrip().endswith("{"), next_line.lstrip().startswith("}")
        if opens and not closes and step <= 0:
            return number
        if closes and not opens and step >= 0:
            return following
    return 0
