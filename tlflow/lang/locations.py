"""Where the part of tlflow that is written in TL lies."""

from pathlib import Path

STANDARD_LIBRARY = Path(__file__).parent / "std"
