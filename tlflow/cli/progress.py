"""The progress of training as plain lines, for files and pipes."""

from __future__ import annotations

import time

from tlflow.base.observer import Observer, Status
from tlflow.cli import text

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0  # seconds between lines; the pause doubles, so that a night's log stays short


class PlainView(Observer):
    def __init__(self) -> None:
        self._pause = _FIRST_PAUSE
        self._shown_at: float | None = None

    def note(self, subject: str, message: str) -> None:
        text.note(subject, message)

    def warn(self, message: str) -> None:
        text.note("warning", message)

    def update(self, status: Status) -> None:
        now = time.monotonic()
        if self._shown_at is not None:
            if now < self._shown_at + self._pause:
                return
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            text.say(text.printable(f"{position(status)}  {text.figures(status.figures)}  {pace(status)}"))
        self._shown_at = now

    def close(self) -> None:
        """Training has ended."""


def position(status: Status) -> str:
    return f"step {status.step:,}/{status.steps:,}  epoch {status.epoch:,}/{status.epochs:,}"


def pace(status: Status) -> str:
    digits = 0 if status.samples_per_second >= 100 else 1
    return f"{status.samples_per_second:,.{digits}f} samples/s  {text.duration(status.seconds_left)} left"
