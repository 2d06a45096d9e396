"""What the checker makes of one text, as it stands in the editor."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from pathlib import Path

from tlflow.base.errors import Place, TlflowError
from tlflow.lang.checker import check_all
from tlflow.lang.checker.declarations import Loader
from tlflow.lang.definitions import SourceModule
from tlflow.lang.diagnostics import Errors
from tlflow.lang.shapes import Shapes, Subject
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.syntax.parser import parse, read_source, within_size_limit
from tlflow.lang.verify import check_shapes
from tlflow.lsp.repair import parse_mended

_Position = tuple[int, int, type]  # of a variable or an expression: its line, its column and its class

_shared_tree = functools.lru_cache(maxsize=32)(parse)  # of an import, which is the same at each keystroke


class Analysis:
    """It checks the file's own code at once, which is enough for any request. `check_whole` does the rest.

    `unsaved` holds the texts of the open files, by their resolved paths. `suspect` is a line that is being typed.
    """

    def __init__(self, path: Path, unsaved: Mapping[Path, str], suspect: int = 0) -> None:
        self.path, self._unsaved, self._suspect = path, unsaved, suspect
        self.loader = Loader(self._read)
        self.shapes: dict[_Position, str] = {}
        self.module: SourceModule | None = None  # none if not even a mended text parses
        self._syntax_errors: list[TlflowError] = []
        try:
            check_all(self.loader, path, lambda module: module.path == path)
            self.module = self.loader.program.root
        except TlflowError as error:
            self.loader.errors = _each(error)
        self.has_sound_types = not self.loader.errors
        # What the checker says of a mended text may be about the mend.
        self.errors = self._syntax_errors[:] or self.loader.errors

    def text(self, path: Path, place: Place | None = None) -> str:
        text = self._unsaved.get(path.resolve())
        return read_source(path, place) if text is None else text

    def _read(self, path: Path, place: Place | None, may_share: bool = True) -> tree.Module:
        text = within_size_limit(self.text(path, place), path)
        try:
            return (_shared_tree if may_share and path != self.path else parse)(text, str(path))
        except TlflowError as error:
            self._syntax_errors.append(error)
            suspect = self._suspect if path == self.path else 0
            if mended := parse_mended(text, lambda attempt: parse(attempt, str(path)), error, suspect):
                return mended
            raise

    def check_whole(self, on_each: Callable[[], None]) -> None:
        """All that `tlflow check` does, on trees of its own. It can take a second, and often calls `on_each`."""

        def is_wanted(module: SourceModule) -> bool:
            on_each()
            return True

        loader, shapes = Loader(functools.partial(self._read, may_share=False)), Shapes(on_each)
        try:
            check_all(loader, self.path, is_wanted)
            if loader.errors:
                raise Errors.of(loader.errors)
            check_shapes(loader.program, shapes)
        except TlflowError as error:
            self.errors = self.errors or _each(error)
        own = (subject for subject in shapes.found if _syntax_of(subject).place.file == str(self.path))
        self.shapes = {_position(subject): shapes.found[subject] for subject in own}

    def shape_of(self, subject: Subject) -> str | None:
        return self.shapes.get(_position(subject))

    def inherit_shapes(self, earlier: Analysis) -> None:
        """Until its own are found, it has those of the lines before and after what has changed."""
        old, new = (one.text(self.path).split("\n") for one in (earlier, self))
        same_at_start = _alike(old, new)
        same_at_end = _alike(old[same_at_start:][::-1], new[same_at_start:][::-1])
        for (line, column, kind), shape in earlier.shapes.items():
            if line <= same_at_start:
                self.shapes[line, column, kind] = shape
            elif line > len(old) - same_at_end:
                self.shapes[line + len(new) - len(old), column, kind] = shape


def _syntax_of(subject: Subject) -> tree.Syntax:
    return subject.declaration if isinstance(subject, Variable) else subject


def _position(subject: Subject) -> _Position:
    place = _syntax_of(subject).place
    return place.line, place.column, type(subject)


def _each(error: TlflowError) -> list[TlflowError]:
    return error.errors if isinstance(error, Errors) else [error]


def _alike(old: list[str], new: list[str]) -> int:
    """The number of lines at their start that are the same."""
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, old, new)))
