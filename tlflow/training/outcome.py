"""How a training ended."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from tlflow.runs.progress import Progress

Ending = Literal["finished", "stopped early", "pruned", "interrupted"]


class Outcome(NamedTuple):
    folder: Path
    progress: Progress
    planned_steps: int
    library: Path
    status: Ending
    stop_signal: int | None
    folds: Sequence[Outcome] = ()

    @property
    def is_cut_short(self) -> bool:
        return self.status == "pruned" or self.stop_signal is not None
