"""Runs from best to worst, one line each, as `list --sort` and `sweep` show them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from tlflow.cli.text import printable, setting, with_spread

if TYPE_CHECKING:
    from tlflow.runs.comparison import RunSummary
    from tlflow.sweeps.folder import SweepFolder, Trial


def trial_ranking(folder: SweepFolder, trials: Sequence[Trial], console: Console) -> Text:
    best = folder.summary(folder.best).run if folder.best else None
    return ranking([*map(folder.summary, trials)], folder.monitor, best, console)


def ranking(runs: Sequence[RunSummary], figure: str, best: str | None, console: Console) -> Text:
    """What matters least comes last, since that is where a narrow terminal cuts the lines."""
    keys = list(dict.fromkeys(key for run in runs for key in run.settings))
    others = list(dict.fromkeys(name for run in runs for name in run.figures if name != figure))

    def cells(run: RunSummary) -> list[str]:
        first, *rest = (with_spread(run.figures.get(name), run.spread.get(name)) for name in (figure, *others))
        settings = (setting(run.settings.get(key)) for key in keys)
        return [f"{'*' if run.run == best else ' '} {run.run}", first, run.status, *settings, *rest]

    rows = [[*map(printable, row)] for row in (["  run", figure, "status", *keys, *others], *map(cells, runs))]
    widths = [max(map(cell_len, column)) for column in zip(*rows)]
    lines = [Text("  ".join(map(set_cell_size, row, widths)).rstrip()) for row in rows]
    for line in lines:
        line.truncate(console.width, overflow="crop" if console.options.ascii_only else "ellipsis")
        if line is lines[0] or line.plain.startswith("*"):
            line.stylize("bold")
    return Text("\n").join(lines)
