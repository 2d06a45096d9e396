"""`tlflow list`."""

from pathlib import Path
from typing import Annotated

import typer

from tlflow.cli.arguments import JsonOption
from tlflow.cli.text import console, figures, fits, note, print_json, printable, setting, table, with_spread


def list_runs(
    folder: Annotated[Path, typer.Argument(help="The folder that holds the runs.")] = Path("runs"),
    sort: Annotated[
        str | None, typer.Option(metavar="FIGURE", help="Rank by this figure, one line a run, and mark the best.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare runs by the settings that differ, and by their best validation figures."""
    from dataclasses import asdict

    from rich.padding import Padding

    from tlflow.cli.ranking import ranking
    from tlflow.runs.comparison import compare_runs, ranked

    runs, problems = compare_runs(folder)
    for problem in problems:
        note("skipped", problem)
    if sort and runs:
        sort, runs = ranked(runs, sort)
    if as_json:
        best = {"best": runs[0].run if runs else None} if sort else {}
        return print_json({"runs": [asdict(run) for run in runs], **best})
    if not runs:
        return note("no runs", f"under {folder}")
    out = console()
    if sort:
        return out.print(ranking(runs, sort, runs[0].run, out))
    names = list(dict.fromkeys(name for run in runs for name in run.figures))
    keys = list(runs[0].settings)
    results = [
        [f"{x.steps:,}", *(with_spread(x.figures.get(name), x.spread.get(name)) for name in names)] for x in runs
    ]
    rows = [[run.run, run.status, *map(setting, run.settings.values()), *more] for run, more in zip(runs, results)]
    whole = table(["run", "status", *keys, "steps", *names], rows, text_columns=2 + len(keys))
    if fits(whole):
        return out.print(whole)
    for run, (steps, *_) in zip(runs, results):
        out.print(printable(f"{run.run}: {run.status}, {steps} steps"), style="bold")
        settings = "  ".join(f"{key}={setting(value)}" for key, value in run.settings.items() if value is not None)
        for line in filter(None, (figures(run.figures, run.spread), settings)):
            out.print(Padding(printable(line), (0, 0, 0, 2), expand=False))
