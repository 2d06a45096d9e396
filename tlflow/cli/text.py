"""What all commands write alike. Results go to standard output; everything else goes to standard error."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tlflow.base.wording import without_nan

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

SUBJECT_WIDTH = 10
_ENDLESS = 10_000  # columns


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(line: str) -> None:
    """A closed terminal or pipe must not end a training run."""
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def note(subject: str, text: str) -> None:
    say(f"{printable(subject):<{SUBJECT_WIDTH}} {printable(text)}")


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(without_nan(result)))


def figure(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:.4f}" if 1e-2 <= abs(value) < 1e5 or value == 0 else f"{value:.3e}"


def with_spread(value: float | None, spread: float | None) -> str:
    return figure(value) if spread is None or math.isnan(spread) else f"{figure(value)} ± {figure(spread)}"


def figures(values: Mapping[str, float | None], spreads: Mapping[str, float] | None = None) -> str:
    return "  ".join(f"{name} {with_spread(value, (spreads or {}).get(name))}" for name, value in values.items())


def setting(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, str):
        return os.path.basename(value) if value.startswith("/") else value
    return json.dumps(value, separators=(",", ":"))


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{round(seconds, 3):.2g}s" if seconds < 9.95 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def console() -> Console:
    """For results. Into a file or a pipe, no line is wrapped or cut."""
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else _ENDLESS, markup=False, emoji=False, highlight=False)


def fits(shown: Table) -> bool:
    """Whether a table needs no wrapping."""
    out = console()
    return out.measure(shown, options=out.options.update_width(_ENDLESS)).maximum <= out.width


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> Table:
    """The first columns are text, and the others are numbers."""
    from rich.table import Table
    from rich.text import Text

    result = Table(box=None, pad_edge=False, header_style="bold")
    for index, title in enumerate(header):
        is_number = index >= text_columns
        result.add_column(
            Text(printable(title)), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number
        )
    for row in rows:
        result.add_row(*(Text(printable(cell)) for cell in row))
    return result
