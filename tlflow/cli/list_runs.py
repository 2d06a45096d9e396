"""`tlflow list`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from tlflow.cli.arguments import JsonOption
from tlflow.cli.text import console, figure, note, print_json, table


def list_runs(
    folder: Annotated[Path, typer.Argument(help="The folder that holds the runs.")] = Path("runs"),
    as_json: JsonOption = False,
) -> None:
    """Compare runs by the settings that differ, and by their best validation figures."""
    from dataclasses import asdict

    from tlflow.training.comparison import compare_runs

    runs, problems = compare_runs(folder)
    for problem in problems:
        note("skipped", problem)
    if as_json:
        return print_json({"runs": [asdict(run) for run in runs]})
    if not runs:
        return note("no runs", f"under {folder}")
    names = list(dict.fromkeys(name for run in runs for name in run.figures))
    rows = [
        [
            run.run,
            run.status,
            " ".join(f"{key}={_shown(value)}" for key, value in run.settings.items() if value is not None),
            f"{run.steps:,}",
            *(figure(run.figures.get(name)) for name in names),
        ]
        for run in runs
    ]
    console().print(table(["run", "status", "settings that differ", "steps", *names], rows, text_columns=3))


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return Path(value).name if value.startswith("/") else value
    return json.dumps(value, separators=(",", ":"))
