"""How training tells a person what it is doing."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Status:
    step: int
    steps: int
    epoch: int  # the one that `step` belongs to, counted from 1
    epochs: int
    figures: dict[str, float]  # the recent `train_loss`, and the figures of the last evaluation
    samples_per_second: float
    seconds_left: float
    monitor: str = "val_loss"  # the figure that decides the best
    best: dict[str, float] = field(default_factory=dict)  # the figures of the best evaluation so far
    best_step: int | None = None
    evaluations: Sequence[tuple[int, float]] = ()  # the step and `monitor` of each since the last status


class Observer:
    """Override any of its methods to follow a run."""

    def note(self, subject: str, message: str) -> None:
        """A fact about the run, such as its folder or its data's columns."""

    def warn(self, message: str) -> None:
        """Something that may be a mistake."""
        warnings.warn(message, stacklevel=2)

    def update(self, status: Status) -> None:
        """Called after every native call: about ten times a second or more, unless one step takes longer."""


class Silent(Observer):
    def warn(self, message: str) -> None:
        """Only the leader of several ranks speaks, and it has the same warnings."""
