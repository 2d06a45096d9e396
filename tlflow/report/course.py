"""The curves of a run that is under way, in bounded memory, for a terminal or a notebook to draw."""

from __future__ import annotations

import math

from tlflow.base.observer import Status

_MOST_POINTS = 512


class Course:
    def __init__(self) -> None:
        self.status: Status | None = None
        self.train: list[tuple[int, float]] = []
        self.validation: list[tuple[int, float]] = []  # of the monitored figure

    def add(self, status: Status) -> None:
        if self.status and status.step < self.status.step:  # the next fold has begun
            self.train, self.validation = [], []
        self.status = status
        self.train = _thinned([*self.train, (status.step, status.figures["train_loss"])])
        self.validation = _thinned([*self.validation, *status.evaluations])

    @property
    def best(self) -> str:
        """In words, or nothing before the first evaluation."""
        if (status := self.status) is None or status.best_step is None:
            return ""
        since = sum(step > status.best_step for step, _ in self.validation)
        stale = f"; the last {since:,} evaluations were no better" if since > 1 else ""
        return f"best {status.monitor} {status.best[status.monitor]:.4g} at step {status.best_step:,}{stale}"


def _thinned(curve: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Finite points only. Past a limit, one is kept for each even stretch of steps."""
    curve = [point for point in curve if math.isfinite(point[1])]
    if len(curve) <= _MOST_POINTS:
        return curve
    stretch = (curve[-1][0] - curve[0][0]) / (_MOST_POINTS // 2)
    return list({(step - curve[0][0]) // stretch: (step, value) for step, value in curve}.values())
