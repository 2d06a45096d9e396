"""The `tlflow` command. Each file is one command, which parses, calls and shows.

`--help` imports all of them, so they import the rest of tlflow, NumPy and Rich inside their functions. This file
imports next to nothing, since a Ctrl-C before `main` is a traceback.
"""

import atexit
import gc
import io
import os
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # importing and compiling make many objects, and little garbage


def main(arguments: list[str] | None = None) -> None:
    """Always ends in `SystemExit`: 1 for a user's mistake, 2 for wrong usage, 128 plus the number of a signal."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle BLAS threads would spin on the cores we train on
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or Typer would search every installed package for some
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Python would spend its last moments collecting what the system is about to take back
    try:
        _prepare_streams()
        _run(arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.set_threshold(*thresholds)
        _drop_unwritable_output()


def _run(arguments: list[str] | None) -> None:
    from tlflow.base.errors import TlflowError
    from tlflow.base.platforms import refuse_windows
    from tlflow.cli.text import printable, say

    try:
        refuse_windows()
        from tlflow.cli.app import app_for

        try:
            app_for(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="tlflow")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough, as `head` does
        sys.exit(1)
    except (TlflowError, OSError, MemoryError) as error:
        cause = f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
        say("error: " + "\n".join(map(printable, cause.split("\n"))))
        sys.exit(1)


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller; the next file to be opened would take its number
            setattr(sys, name, open(os.devnull, mode, errors="replace"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="replace")  # a locale may lack the characters of a table


def _drop_unwritable_output() -> None:
    """Python would try it again as it exits, complain, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
