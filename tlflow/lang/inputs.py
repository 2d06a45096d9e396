"""Where a model finds the files that it reads: a run keeps copies of them beside its copy of the source."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path


def copy_of(name: str, source: Path) -> Path:
    """`name` is the path as the model gives it."""
    return source.parent / "inputs" / hashlib.sha256(os.fsencode(name)).hexdigest()[:16] / Path(name).name


def locate(name: str, source: Path) -> Path:
    return copy if os.path.isfile(copy := copy_of(name, source)) else Path(name)
