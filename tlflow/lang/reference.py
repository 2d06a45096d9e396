"""The tables of the builtin reference: `python -m tlflow.lang.reference docs/builtins.md` brings them up to date."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from tlflow.lang.builtins import builtin_table

_HEAD = "| Builtin | Meaning |\n|---|---|\n"
_TABLE = re.compile(rf"^## (.*)\n((?:(?!## ).*\n)*?){re.escape(_HEAD)}(?:\|.*\n)*", re.MULTILINE)


def tables() -> dict[str, str]:
    """Each group's rows, by its title."""
    rows: dict[str, str] = {}
    for overloads in builtin_table().values():
        for builtin in overloads:
            cells = (cell.replace("|", "\\|") for cell in (f"`{builtin.declaration}`", builtin.doc))
            rows[builtin.group.title] = rows.get(builtin.group.title, "") + f"| {' | '.join(cells)} |\n"
    return rows


def updated(page: str) -> str:
    """The page with a current table in each group's section. A new group gets a section at the end."""
    rows = tables()
    page = _TABLE.sub(lambda match: f"## {match[1]}\n{match[2]}{_HEAD}{rows.pop(match[1], '')}", page)
    return page + "".join(f"\n## {title}\n\n{_HEAD}{table}" for title, table in rows.items())


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(updated(path.read_text(encoding="utf-8")), encoding="utf-8")
