"""The progress of training on a terminal: a bar, the figures, and a sparkline of the loss."""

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

_REDRAW_SECONDS = 0.09
_WIDTH = 30  # of the bar and the sparkline
_BARS = "▁▂▃▄▅▆▇█"
_MOST_POINTS = 512


class LiveView(PlainView):
    """Draws only between native calls, so that no thread competes with training."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
        self._status: Status | None = None
        self._drawn_at = 0.0
        self._curve: list[tuple[int, float]] = []

    def note(self, subject: str, message: str, style: str = "dim") -> None:
        line = Text.assemble((f"{printable(subject):<{SUBJECT_WIDTH}} ", style), printable(message))
        with suppress(OSError):
            self._console.print(line, soft_wrap=True)

    def warn(self, message: str) -> None:
        self.note("warning", message, "bold yellow")

    def update(self, status: Status) -> None:
        if self._console.is_dumb_terminal:
            return super().update(status)
        if self._status and status.step < self._status.step:  # the next fold has begun
            self._curve = []
        self._status = status
        if np.isfinite(loss := status.figures["train_loss"]):
            self._curve.append((status.step, loss))
        if len(self._curve) > _MOST_POINTS:
            steps, values = zip(*self._curve)
            even = np.linspace(steps[0], steps[-1], _MOST_POINTS // 2).astype(int)
            self._curve = list(zip(even.tolist(), np.interp(even, steps, values).tolist()))
        if time.monotonic() >= self._drawn_at + _REDRAW_SECONDS:
            self._draw(status)
            self._drawn_at = time.monotonic()

    def _draw(self, status: Status) -> None:
        grid = Table.grid(padding=(0, 2))
        grid.add_column(width=_WIDTH)
        grid.add_row(ProgressBar(max(status.steps, 1), status.step, _WIDTH), position(status))
        spark = "" if self._console.options.ascii_only else sparkline(self._curve, _WIDTH)
        grid.add_row(Text(spark, "cyan"), printable(figures(status.figures)))
        grid.add_row("", Text(pace(status), "dim"))
        with suppress(OSError):
            self._live.start()
            self._live.update(Group("", grid, ""), refresh=True)

    def close(self) -> None:
        if self._status is not None:
            self._draw(self._status)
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
