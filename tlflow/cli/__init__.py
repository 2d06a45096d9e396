"""The `tlflow` command. Each file is one command, which parses, calls and shows.

Every start imports all of them, so they import the rest of tlflow, NumPy and Rich inside their functions.
"""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tlflow.cli import (
    check,
    devices,
    evaluate,
    export,
    generate,
    init,
    list_runs,
    predict,
    profile,
    report,
    run,
    schema,
    train,
)
from tlflow.cli.text import printable
from tlflow.errors import TlflowError

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # importing and compiling make many objects, and little garbage

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")

app.command("init")(init.init)
app.command("check")(check.check)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("predict")(predict.predict)
app.command("generate")(generate.generate)
app.command("run")(run.run)
app.command("export")(export.export)
app.command("list")(list_runs.list_runs)
app.command("report")(report.report)
app.command("profile")(profile.profile)
app.command("devices")(devices.devices)
app.command("schema")(schema.schema)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tlflow {version('tlflow')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compile a model's whole training step into one native library, and train with it."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Always ends in `SystemExit`: 1 for a user's mistake, 2 for wrong usage, 128 plus the number of a signal."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle BLAS threads would spin on the cores we train on
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="replace")  # a locale may lack the characters of a table
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Python would spend its last moments collecting what the system is about to take back
    try:
        app(arguments, prog_name="tlflow")
    except (TlflowError, OSError, MemoryError) as error:
        cause = f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
        print("error:", "\n".join(map(printable, cause.split("\n"))), file=sys.stderr)
        sys.exit(1)
    finally:
        gc.set_threshold(*thresholds)
