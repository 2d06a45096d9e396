"""`tlflow init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tlflow.cli.text import console, note, table


def _template_names() -> list[str]:
    from tlflow.config.templates import templates

    return list(templates())


def init(
    template: Annotated[str, typer.Argument(help="See --list.", autocompletion=_template_names)] = "mlp",
    folder: Annotated[Path, typer.Argument(help="Where to write. No file is overwritten.")] = Path(),
    show: Annotated[bool, typer.Option("--list", help="List the templates.")] = False,
) -> None:
    """Write a working model, config and data to start from."""
    from tlflow.config.templates import copy_template, summary, templates

    if show:
        rows = [[name, summary(path)] for name, path in templates().items()]
        return console().print(table(["template", "what it trains"], rows, text_columns=2))
    written = copy_template(template, folder)
    for path in written:
        note("wrote", str(path))
    note("next", f"tlflow train {shlex.quote(str(written[0]))}")
