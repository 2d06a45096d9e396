"""The open files, and the thread that finds their shapes while the editor's requests are answered."""

from __future__ import annotations

import contextlib
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tlflow.lsp.analysis import Analysis

_STACK_BYTES = 64 << 20  # staging recurses
_QUIET_SECONDS = 0.02  # after a change; a request that follows it at once then goes first
_LONGEST_WAIT_SECONDS = 3  # for the first shapes of a file


class _Outdated(Exception):
    """A text has changed since this work began."""


@dataclass
class _File:
    changed_line: int = 0  # the first that its latest change touched
    analysis: Analysis | None = None  # of the texts as they are
    with_shapes: Analysis | None = None  # the latest that was staged
    was_checked: threading.Event = field(default_factory=threading.Event)


class OpenFiles:
    """Any change outdates every analysis, since one file may import another."""

    def __init__(self, on_checked: Callable[[Analysis], object]) -> None:
        self.texts: dict[Path, str] = {}  # a change makes a new dictionary
        self._files: dict[Path, _File] = {}
        self._unchecked: list[Path] = []  # the most urgent last
        self._lock = threading.Condition()  # of all the above
        self._on_checked = on_checked
        self._is_idle = threading.Event()
        self._is_idle.set()
        usual = threading.stack_size(_STACK_BYTES)
        threading.Thread(target=self._check_forever, daemon=True).start()
        threading.stack_size(usual)

    def change(self, path: Path, text: str | None) -> None:
        """None closes the file."""
        with self._lock:
            earlier = self.texts.get(path, "").split("\n")
            self.texts = {other: own for other, own in self.texts.items() if other != path}
            if text is None:
                self._files.pop(path, None)
            else:
                self.texts[path] = text
                pairs = enumerate(zip(text.split("\n"), earlier), 1)
                changed = next((number for number, (new, old) in pairs if new != old), 0)
                self._files.setdefault(path, _File()).changed_line = changed
            for file in self._files.values():
                file.analysis = None
            self._unchecked = [*self.texts]
            self._lock.notify()

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """The thread waits meanwhile, as it would otherwise take half of Python's time."""
        self._is_idle.clear()
        try:
            yield
        finally:
            self._is_idle.set()

    def analysis(self, path: Path) -> Analysis:
        with self._lock:
            file = self._files.get(path) or _File()
            if file.analysis is None:
                file.analysis = Analysis(path, self.texts, file.changed_line)
                if file.with_shapes:
                    file.analysis.inherit_shapes(file.with_shapes)
            return file.analysis

    def analysis_with_shapes(self, path: Path) -> Analysis:
        """Only a file that was just opened has none to go on with, and must be waited for."""
        if path in self._files and not self._files[path].was_checked.is_set():
            self._is_idle.set()
            self._files[path].was_checked.wait(_LONGEST_WAIT_SECONDS)
        return self.analysis(path)

    def is_current(self, analysis: Analysis) -> bool:
        return analysis.path in self._files and self._files[analysis.path].analysis is analysis

    def _check_forever(self) -> None:
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._unchecked)
                path, texts = self._unchecked.pop(), self.texts
                file = self._files[path]
            try:
                self._check(path, file, texts)
            except _Outdated:
                continue
            except Exception:  # a fault of tlflow's own must not end the checking of later texts
                traceback.print_exc()
            file.was_checked.set()

    def _check(self, path: Path, file: _File, texts: dict[Path, str]) -> None:
        def give_way() -> None:
            self._is_idle.wait()
            if self.texts is not texts:
                raise _Outdated

        time.sleep(_QUIET_SECONDS)
        give_way()
        analysis = self.analysis(path)
        if analysis.errors:  # these need not wait for the shapes
            self._on_checked(analysis)
        if analysis.has_sound_types:
            analysis.check_whole(give_way)
            file.with_shapes = analysis
            self._on_checked(analysis)
