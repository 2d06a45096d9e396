"""`tlflow run`."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer


def run(
    file: Annotated[Path, typer.Argument(metavar="FILE.tl", show_default=False)],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS]", help="What `args_get` gives the program.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**24 - 1, help="Decides the random tensors.")] = 0,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say of each hot loop whether it is compiled, and if not why.")
    ] = False,
) -> None:
    """Run a TL program: its top-level statements, and then `main`."""
    from tlflow.lang.program import run_file

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    run_file(file, arguments or (), seed, explain)
