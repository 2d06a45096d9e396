"""`tlflow init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from tlflow.cli.arguments import Overrides, TargetOption, with_target
from tlflow.cli.text import console, note, table


def _template_names() -> list[str]:
    from tlflow.config.templates import templates

    return list(templates())


def init(
    template: Annotated[
        str,
        typer.Argument(
            help="See --list. Or a table, a text or a folder of images to train on.", autocompletion=_template_names
        ),
    ] = "mlp",
    folder: Annotated[Path, typer.Argument(help="Where to write. No file is overwritten.")] = Path(),
    overrides: Overrides = None,
    target: TargetOption = None,
    show: Annotated[bool, typer.Option("--list", help="List the templates.")] = False,
) -> None:
    """Write a working model, config and data to start from."""
    from tlflow.config.starters import write_starter
    from tlflow.config.templates import copy_template, summary, templates

    if show:
        rows = [[name, summary(path)] for name, path in templates().items()]
        return console().print(table(["template", "what it trains"], rows, text_columns=2))
    if "=" in str(folder) and not folder.exists():  # the folder is left out, and an override has taken its place
        folder, overrides = Path(), [str(folder), *(overrides or [])]
    overrides = with_target(overrides, target)
    if template not in templates() and (os.path.exists(template) or overrides):
        written = write_starter(Path(template), overrides, folder)
    elif overrides:
        raise typer.BadParameter(f"`{template}` is a template; settings and --target go with a data file")
    else:
        written = copy_template(template, folder)
    for path in written:
        note("wrote", str(path))
    note("next", f"tlflow train {shlex.quote(str(written[0]))}")
