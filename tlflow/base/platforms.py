"""The systems that tlflow runs on."""

import sys

from tlflow.base.errors import TlflowError


def refuse_windows() -> None:
    """Call this before importing any module that needs POSIX."""
    if sys.platform == "win32":
        raise TlflowError("tlflow runs on Linux and macOS; on Windows, use it inside WSL 2 (`wsl --install`)")
