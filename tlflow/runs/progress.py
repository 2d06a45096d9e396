"""How far a run has come. With the tensors, this is the whole state of training."""

from __future__ import annotations

import math
from dataclasses import dataclass, field


@dataclass
class Progress:
    """Stored as JSON in every checkpoint. The order of the rows and all random draws follow from the seed and this."""

    step: int = 0
    epoch: int = 0  # whole epochs behind us
    row: int = 0  # rows of the current epoch behind us
    settled: bool = False  # the evaluation and the log line that are due at this step are done
    seconds: float = 0.0  # spent in the loop, over all resumes

    latest: dict[str, float] = field(default_factory=dict)  # the figures of the last evaluation
    best_step: int | None = None
    best: dict[str, float] = field(default_factory=dict)
    stale_evaluations: int = 0  # since the best

    rate_drops: list[int] = field(default_factory=list)  # the steps after which `schedule: plateau` lowered the rate
    plateau: float | None = None  # the figure that an evaluation must beat to put off the next drop
    evaluations_on_plateau: int = 0

    watched: dict[str, float] = field(default_factory=dict)  # what `train.watch` has for the log's line of this step
    unlogged: dict[str, float] = field(default_factory=dict)  # sums over the steps since the last line of the log
    recent: list[list[float]] = field(default_factory=list)  # the loss sum and count of the last few steps

    @property
    def figures(self) -> dict[str, float]:
        """The recent training loss, which is NaN while nothing has counted, and the last evaluation."""
        count = sum(count for _, count in self.recent)
        return {"train_loss": sum(total for total, _ in self.recent) / count if count else math.nan, **self.latest}
