"""The folders that exports fill."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tlflow.base.errors import TlflowError
from tlflow.base.files import explained, write_atomically


def make_folder(folder: Path, rivals: tuple[str, ...]) -> None:
    """`rivals` are files that transformers would load in place of the export, or beside it."""
    with explained(f"cannot make the folder {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    for name in rivals:
        if (folder / name).exists():
            raise TlflowError(f"{folder} holds another model's {name}; export into another folder")


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    write_atomically(path, [json.dumps(values, indent=2).encode(), b"\n"])
