"""The commands under their names."""

from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

# From each command to the name of its file, which is also that of its function.
_COMMANDS = {
    "init": "init",
    "check": "check",
    "train": "train",
    "sweep": "sweep",
    "eval": "evaluate",
    "predict": "predict",
    "generate": "generate",
    "serve": "serve",
    "run": "run",
    "lsp": "lsp",
    "export": "export",
    "list": "list_runs",
    "report": "report",
    "profile": "profile",
    "devices": "devices",
    "schema": "schema",
}


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """Typer takes time over each command that it has, so where the arguments name one it gets no other."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")
    app.callback()(_options)
    for command in arguments[:1] if arguments and arguments[0] in _COMMANDS else _COMMANDS:
        name = _COMMANDS[command]
        app.command(command)(getattr(import_module(f"tlflow.cli.{name}"), name))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tlflow {version('tlflow')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compile a model's whole training step into one native library, and train with it."""
