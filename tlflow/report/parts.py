"""The page around a report, and the tables, figures and notes that its sections are made of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tlflow.report.charts import CHART_STYLE
from tlflow.report.markup import Markup, tag

_HEAD = Markup("""
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
""")
_STYLE = """
:root { color-scheme: light dark; --line: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1040px; margin: 2rem auto; padding: 0 1rem; }
h1 { margin-bottom: 0; overflow-wrap: anywhere; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid var(--line); }
.note { opacity: 0.7; margin-top: 0.3rem; }
.row { display: flex; flex-wrap: wrap; gap: 1.2rem 2.5rem; align-items: flex-start; margin-bottom: 1.2rem; }
.scroll, pre { overflow-x: auto; max-width: 100%; }
.figure b { display: block; font-size: 1.5rem; }
.picture { margin: 0; font-size: 0.85rem; }
.picture img { height: 100px; margin-right: 3px; image-rendering: pixelated; }
.bar { background: #2a78d6; height: 0.8rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2rem 0.6rem; text-align: right; border-bottom: 1px solid var(--line); }
tr > :first-child, .text td, .text th { text-align: left; }
.numbers td { white-space: nowrap; }
"""


def document(title: str, body: Iterable[Markup]) -> str:
    """With no script, and no request to anywhere."""
    head = tag("head", _HEAD, tag("style", Markup(_STYLE + CHART_STYLE)), tag("title", f"{title} · tlflow"))
    return "<!doctype html>\n" + tag("html", head, tag("body", *body), lang="en")


def note(text: str) -> Markup:
    return tag("p", text, class_="note")


def row(*children: Markup) -> Markup:
    return tag("div", *children, class_="row")


def number(value: float | None) -> str:
    return "-" if value is None or value != value else f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def figures(values: Mapping[str, float | None]) -> Markup:
    return row(*(tag("div", tag("b", number(value)), name, class_="figure") for name, value in values.items()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "numbers") -> Markup:
    head = tag("tr", *(tag("th", title) for title in header))
    body = (tag("tr", *(tag("td", cell) for cell in cells)) for cells in rows)
    return tag("div", tag("table", head, *body, class_=kind), class_="scroll")
