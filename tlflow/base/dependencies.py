"""The files that a result rests on, by which a cache knows whether that result still holds."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path


class Dependencies(dict[str, str | None]):
    """The digest of each file, or None for one that was looked for and not found.

    A relative path stays relative, since from another folder it leads to another file.
    """

    def add(self, path: Path) -> None:
        """Call this before reading the file, so that an edit in between shows as a change."""
        if str(path) not in self:
            self[str(path)] = _digest(str(path))

    @property
    def are_unchanged(self) -> bool:
        return all(_digest(path) == digest for path, digest in self.items())


def _digest(path: str) -> str | None:
    if not os.path.isfile(path):  # to read a pipe would empty it
        return None
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"
