"""The progress of training in a notebook's cell: a bar, the figures and the curves."""

from __future__ import annotations

import time
from typing import Any

from tlflow.base.observer import Observer, Status
from tlflow.report.charts import CHART_STYLE, by_step
from tlflow.report.course import Course
from tlflow.report.markup import Markup, tag

_REDRAW_SECONDS = 0.5


class NotebookView(Observer):
    def __init__(self) -> None:
        self._course, self._drawn_at = Course(), -_REDRAW_SECONDS
        self._output: Any = None

    def update(self, status: Status) -> None:
        self._course.add(status)
        if time.monotonic() >= self._drawn_at + _REDRAW_SECONDS:
            self._draw(status)
            self._drawn_at = time.monotonic()

    def close(self) -> None:
        if self._course.status:
            self._draw(self._course.status)

    def _draw(self, status: Status) -> None:
        from IPython.display import display

        line = f"step {status.step:,}/{status.steps:,}" + "".join(f", {k} {x:.4g}" for k, x in status.figures.items())
        bar = tag("progress", value=status.step, max=max(status.steps, 1))
        parts = tag("style", Markup(CHART_STYLE)), bar, f" {line}", tag("div", self._course.best), *self._charts(status)
        shown = {"text/html": str(tag("div", *parts)), "text/plain": line}
        if self._output is None:
            self._output = display(shown, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        else:
            self._output.update(shown, raw=True)

    def _charts(self, status: Status) -> list[Markup]:
        charts = {"loss": {"train": self._course.train}}
        charts.setdefault(status.monitor.removeprefix("val_"), {})["validation"] = self._course.validation
        return [by_step(title, curves, status.best_step) for title, curves in charts.items() if any(curves.values())]
