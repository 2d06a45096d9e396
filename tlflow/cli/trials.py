"""The progress of a sweep: a line for each trial that ends, and on a terminal a live ranking."""

from __future__ import annotations

import time
from contextlib import suppress

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from tlflow.cli.ranking import trial_ranking
from tlflow.cli.text import SUBJECT_WIDTH, printable, with_spread
from tlflow.sweeps.folder import SweepFolder, Trial

_REDRAW_SECONDS = 0.1
_LEADERS_SHOWN = 8


class TrialsView:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._drawn_at = 0.0

    def note(self, subject: str, message: str) -> None:
        with suppress(OSError):
            self._console.print(printable(f"{subject:<{SUBJECT_WIDTH}} {message}"), soft_wrap=True)

    def warn(self, message: str) -> None:
        self.note("warning", message)

    def ended(self, folder: SweepFolder, trial: Trial) -> None:
        settings = " ".join(f"{key}={value}" for key, value in trial.point.items())
        value = with_spread(trial.figures.get(folder.monitor), trial.spread.get(folder.monitor))
        if trial.error:
            self.note(trial.name, f"failed with {settings}: {trial.error.splitlines()[0]}")
        elif not self._console.is_interactive:
            self.note(trial.name, f"{trial.status}, {folder.monitor} {value}, with {settings}")

    def changed(self, folder: SweepFolder, trials: int) -> None:
        if not self._console.is_interactive or time.monotonic() < self._drawn_at + _REDRAW_SECONDS:
            return
        self._drawn_at = time.monotonic()
        over = [trial for trial in folder.ranked if trial.is_over]
        shown = over[:_LEADERS_SHOWN] + [trial for trial in folder.trials if not trial.is_over]
        count = Text(f"{len(over):,} of {trials:,} trials", "dim")
        with suppress(OSError):
            self._live.start()
            self._live.update(Group("", trial_ranking(folder, shown, self._console), count), refresh=True)

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()
