"""`tlflow report`."""

from typing import Annotated

import typer

from tlflow.cli.arguments import CheckpointOption, RunArgument, output_file
from tlflow.cli.text import note


def report(
    run: RunArgument = None,
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", metavar="PATH", help="Where to write. By default, report.html in the run folder."
        ),
    ] = None,
    checkpoint: CheckpointOption = None,
) -> None:
    """Write one HTML page with a run's curves, its model and its confusion matrix."""
    from tlflow.base.files import write_atomically
    from tlflow.report.page import report_page
    from tlflow.runs.folder import RunFolder

    opened = RunFolder.open(run)
    note("run", str(opened.folder))
    page = report_page(opened, checkpoint, lambda warning: note("warning", warning))
    path = output_file(output or opened.folder, "report.html")
    write_atomically(path, [page.encode(errors="replace")])
    note("wrote", str(path))
