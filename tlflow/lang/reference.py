"""What the manual says of each builtin. `python -m tlflow.lang.reference docs/builtins.md` updates its tables."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tlflow.lang.builtins import builtin_table
from tlflow.lang.builtins.constants import NAMED_NUMBERS
from tlflow.lang.checker.prelude import prelude_files
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.parser import parse, read_source

_HEAD = "| Builtin | Meaning |\n|---|---|\n"
_TABLE = re.compile(rf"^## (.*)\n((?:(?!## ).*\n)*?){re.escape(_HEAD)}(?:\|.*\n)*", re.MULTILINE)
# The section of each file of the prelude that has none of its own name.
_SECTIONS = {
    "Option": "Option and Result",
    "Result": "Option and Result",
    "StringBuilder": "Strings",
    "File": "Files",
    "Path": "Files",
}


class Entry(NamedTuple):
    section: str
    declaration: str
    doc: str


def heading(syntax: tree.Function, lines: Sequence[str]) -> str:
    """A function's parameters and result, as they are written."""
    text = "\n".join(lines[syntax.place.line - 1 :])[syntax.place.column - 1 :]
    start = len(re.match(r"\w+\s*(<.*?>\s*(?=\())?", text, re.DOTALL)[0])  # type: ignore[index]
    written = re.split(r"\{|\bwhere\b|;(?![^\[\]]*\])", re.sub(r"//.*", "", text[start:]), maxsplit=1)[0]
    return re.sub(r"(?<=\() | (?=\))|, ?(?=\))", "", " ".join(written.split()))


def comment_above(syntax: tree.Syntax, lines: Sequence[str]) -> str:
    above = (line.strip() for line in reversed(lines[: syntax.place.line - 1]))
    comments = [line.lstrip("/ ") for line in itertools.takewhile(lambda line: line.startswith("//"), above)]
    return " ".join(reversed(comments))


def entries() -> Iterator[Entry]:
    for builtin in itertools.chain(*builtin_table().values()):
        yield Entry(builtin.group.title, builtin.declaration, builtin.doc)
    for number in NAMED_NUMBERS:
        yield Entry("Named numbers", f"f32::{number.name}`, `F32::{number.function}()", number.doc)
    for owner, path in prelude_files().items():
        text = read_source(path)
        lines = text.split("\n")
        blocks = [item for item in parse(text, str(path)).items if isinstance(item, tree.Impl) and not item.trait]
        for method in (method for block in blocks for method in block.methods):
            parameters, receivers = re.subn(r"^\(self,? ?", "(", heading(method, lines))
            declaration = f"{owner}{'.' if receivers else '::'}{method.name}{parameters}"
            yield Entry(_SECTIONS.get(owner, owner), declaration, comment_above(method, lines))


def updated(page: str) -> str:
    """The page with a current table in each section. A new section comes at the end."""
    rows: dict[str, str] = {}
    for entry in entries():
        cells = (cell.replace("|", "\\|") for cell in (f"`{entry.declaration}`", entry.doc))
        rows[entry.section] = rows.get(entry.section, "") + f"| {' | '.join(cells)} |\n"
    page = _TABLE.sub(lambda match: f"## {match[1]}\n{match[2]}{_HEAD}{rows.pop(match[1], '')}", page)
    return page + "".join(f"\n## {title}\n\n{_HEAD}{table}" for title, table in rows.items())


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(updated(path.read_text(encoding="utf-8")), encoding="utf-8")
