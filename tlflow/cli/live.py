"""The progress of training on a terminal: a bar, the figures with their curves, and the best so far."""

from __future__ import annotations

import time
from contextlib import suppress

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tlflow.base.observer import Status
from tlflow.cli.progress import PlainView, pace, position
from tlflow.cli.text import SUBJECT_WIDTH, figures, printable
from tlflow.report.course import Course

_REDRAW_SECONDS = 0.09
_WIDTH = 30  # of the bar and the sparkline
_BARS = "▁▂▃▄▅▆▇█"


class LiveView(PlainView):
    """Draws only between native calls, so that no thread competes with training."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
        self._drawn_at = 0.0
        self._course = Course()

    def note(self, subject: str, message: str, style: str = "dim") -> None:
        line = Text.assemble((f"{printable(subject):<{SUBJECT_WIDTH}} ", style), printable(message))
        with suppress(OSError):
            self._console.print(line, soft_wrap=True)

    def warn(self, message: str) -> None:
        self.note("warning", message, "bold yellow")

    def update(self, status: Status) -> None:
        if self._console.is_dumb_terminal:
            return super().update(status)
        self._course.add(status)
        if time.monotonic() >= self._drawn_at + _REDRAW_SECONDS:
            self._draw(status)
            self._drawn_at = time.monotonic()

    def _draw(self, status: Status) -> None:
        grid = Table.grid(padding=(0, 2))
        grid.add_column(width=_WIDTH)
        grid.add_row(ProgressBar(max(status.steps, 1), status.step, _WIDTH), position(status))
        validation = {name: value for name, value in status.figures.items() if name.startswith("val_")}
        training = {name: value for name, value in status.figures.items() if name not in validation}
        grid.add_row(self._spark(self._course.train, "cyan"), printable(figures(training)))
        if validation:
            grid.add_row(self._spark(self._course.validation, "magenta"), printable(figures(validation)))
            grid.add_row("", Text(self._course.best, "green"))
        grid.add_row("", Text(pace(status), "dim"))
        with suppress(OSError):
            self._live.start()
            self._live.update(Group("", grid, ""), refresh=True)

    def _spark(self, curve: list[tuple[int, float]], colour: str) -> Text:
        return Text("" if self._console.options.ascii_only else sparkline(curve, _WIDTH), colour)

    def close(self) -> None:
        if self._course.status is not None:
            self._draw(self._course.status)
        with suppress(OSError):
            self._live.stop()


def sparkline(curve: list[tuple[int, float]], width: int) -> str:
    """(step, loss) points, evenly spaced by step, on a logarithmic scale where the losses allow it."""
    if not curve:
        return ""
    steps, values = np.array(curve).T
    sampled = np.interp(np.linspace(steps[0], steps[-1], min(width, len(curve))), steps, values)
    heights = np.log(sampled) if sampled.min() > 0 else sampled
    levels = (heights - heights.min()) / (np.ptp(heights) or 1) * (len(_BARS) - 1)
    return "".join(_BARS[round(level)] for level in levels)
