"""`tlflow report`."""

from pathlib import Path
from typing import Annotated

import typer

from tlflow.cli.arguments import CheckpointOption, output_file
from tlflow.cli.text import note


def report(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RUN", help="A run folder or a sweep, by default the newest under ./runs. Or several, to compare."
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", metavar="PATH", help="Where to write. By default, report.html in the run folder."
        ),
    ] = None,
    checkpoint: CheckpointOption = None,
) -> None:
    """Write one HTML page that judges a run, or compares several."""
    from tlflow.base.files import write_atomically
    from tlflow.cli.waiting import waiting
    from tlflow.report.page import comparison_page, report_page, sweep_page
    from tlflow.runs.folder import SWEEP, RunFolder

    def warn(warning: str) -> None:
        note("warning", warning)

    opened = [RunFolder.open(run) for run in dict.fromkeys(runs)] if runs else [RunFolder.open()]
    for run in opened:
        note("run", str(run.folder))
    [run, *others], folder = opened, Path()
    is_sweep = (run.folder.parent / SWEEP).is_file() and runs != [run.folder]
    with waiting("evaluating"):
        if others:
            page = comparison_page(opened)
        elif is_sweep:
            page, folder = sweep_page(run.folder.parent, run, checkpoint, warn), run.folder.parent
        else:
            page, folder = report_page(run, checkpoint, warn), run.folder
    path = output_file(output or folder, "report.html")
    write_atomically(path, [page.encode(errors="replace")])
    note("wrote", str(path))
