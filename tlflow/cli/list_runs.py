"""`tlflow list`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from tlflow.cli.arguments import JsonOption
from tlflow.cli.text import console, figure, figures, fits, note, print_json, printable, table


def list_runs(
    folder: Annotated[Path, typer.Argument(help="The folder that holds the runs.")] = Path("runs"),
    as_json: JsonOption = False,
) -> None:
    """Compare runs by the settings that differ, and by their best validation figures."""
    from dataclasses import asdict

    from rich.padding import Padding

    from tlflow.runs.comparison import compare_runs

    runs, problems = compare_runs(folder)
    for problem in problems:
        note("skipped", problem)
    if as_json:
        return print_json({"runs": [asdict(run) for run in runs]})
    if not runs:
        return note("no runs", f"under {folder}")
    names = list(dict.fromkeys(name for run in runs for name in run.figures))
    keys = list(runs[0].settings)
    results = [[f"{run.steps:,}", *(figure(run.figures.get(name)) for name in names)] for run in runs]
    rows = [[run.run, run.status, *map(_shown, run.settings.values()), *more] for run, more in zip(runs, results)]
    whole, out = table(["run", "status", *keys, "steps", *names], rows, text_columns=2 + len(keys)), console()
    if fits(whole):
        return out.print(whole)
    for run, (steps, *_) in zip(runs, results):
        out.print(printable(f"{run.run}: {run.status}, {steps} steps"), style="bold")
        settings = "  ".join(f"{key}={_shown(value)}" for key, value in run.settings.items() if value is not None)
        for line in filter(None, (figures(run.figures), settings)):
            out.print(Padding(printable(line), (0, 0, 0, 2), expand=False))


def _shown(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, str):
        return Path(value).name if value.startswith("/") else value
    return json.dumps(value, separators=(",", ":"))
