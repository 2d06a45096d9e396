"""A bar for a wait of unknown length."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_BEFORE_SHOWING = 1.0


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """It appears only on a terminal, and only after a second, so a warm start does not even import Rich."""
    is_over = threading.Event()

    def show() -> None:
        if not sys.stderr.isatty() or is_over.wait(_SECONDS_BEFORE_SHOWING):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        columns = (what, BarColumn(), TimeElapsedColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
            progress.add_task("", total=None)
            is_over.wait()

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
