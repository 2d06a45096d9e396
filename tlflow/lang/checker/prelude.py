"""The part of the library that is written in TL and needs no `use`.

Each file in `std/prelude` is named for the type that it declares or adds to. It is read only once a program asks for
something that neither the program nor a builtin has. So it costs other programs nothing, and never hides their names.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path

from tlflow.lang.locations import STANDARD_LIBRARY

_DEFINITION = re.compile(r"^(?:struct|enum|trait|fn) (\w+)", re.MULTILINE)


@functools.cache
def prelude_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((STANDARD_LIBRARY / "prelude").glob("*.tl"))}


def types_with_method(name: str) -> list[str]:
    return [owner for owner, methods in _method_names().items() if name in methods]


@functools.cache
def _method_names() -> dict[str, list[str]]:
    return {owner: re.findall(r"fn (\w+)", path.read_text(encoding="utf-8")) for owner, path in prelude_files().items()}


def library_hint(name: str) -> str:
    """A suffix for a message, if a module of the standard library defines this name."""
    for path in sorted(STANDARD_LIBRARY.glob("*.tl")):
        if name in _DEFINITION.findall(path.read_text(encoding="utf-8")):
            return f"; add `use {path.stem}::*;` at the top of the file"
    return ""
