"""`tlflow lsp`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from tlflow.base.errors import TlflowError, install_advice


def lsp(stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = False) -> None:
    """Serve an editor: errors, shapes, definitions and completions, over standard input and output."""
    # Some editors add `--stdio` to any server's command.
    if not find_spec("pygls"):
        raise TlflowError(f"`tlflow lsp` needs pygls; {install_advice('lsp')}")
    from tlflow.lsp.server import serve

    serve()
