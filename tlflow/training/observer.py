"""How training tells a person what it is doing."""

from __future__ import annotations

from typing import NamedTuple

from tlflow.training.progress import Progress


class Status(NamedTuple):
    progress: Progress
    steps: int
    epochs: int
    rows_per_second: float
    seconds_left: float


class Observer:
    """Ignores everything. The command line's views override it."""

    def note(self, subject: str, message: str) -> None:
        """A fact about the run, such as its folder or its data's columns."""

    def warn(self, message: str) -> None:
        """Something that may be a mistake."""

    def update(self, status: Status) -> None:
        """Called after every native call: at least ten times a second, unless one step takes longer."""
