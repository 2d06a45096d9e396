"""Rewrites the manual's table and the README's chart from saved results: python benchmarks/training/publish.py

Needs matplotlib.
"""

import argparse
from pathlib import Path

from results import PUBLISHED, load
from table import results_table

DOCS = Path(__file__).resolve().parents[2] / "docs"
TABLE_START = "<!-- benchmarks/training/publish.py writes from here -->"
TABLE_END = "<!-- to here -->"


def with_table(page, rows):
    before, rest = page.split(TABLE_START)
    _, after = rest.split(TABLE_END)
    return f"{before}{TABLE_START}\n\n{results_table(rows)}\n\n{TABLE_END}{after}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=PUBLISHED, help=f"default: {PUBLISHED.name}")
    saved = parser.parse_args().file
    if not saved.is_file():
        parser.error(f"there is no file {saved}; `python benchmarks/training --save` writes one")
    from chart import draw_chart

    rows, page = load(saved), DOCS / "performance.md"
    draw_chart(rows, DOCS / "speed.svg")
    page.write_text(with_table(page.read_text(encoding="utf-8"), rows), encoding="utf-8")


if __name__ == "__main__":
    main()
