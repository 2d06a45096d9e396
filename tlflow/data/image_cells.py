"""Images among a caller's rows: paths, the bytes of files, Pillow's images, or base64."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tlflow.base.errors import TlflowError
from tlflow.data.pixels import ImageSource, upright_size
from tlflow.data.rows import RowError, Rows

T = TypeVar("T")

MOST_INLINE_PIXELS = 50_000_000  # a small file can unpack to any size


def read_images(rows: Rows, position: int, read: Callable[[ImageSource], T]) -> list[T]:
    name, found = rows.names[position], []
    for row, cell in enumerate(rows.cells(position)):
        try:
            found.append(read(_inline(cell) if rows.images_are_inline else _source(cell)))
        except TlflowError as error:
            raise RowError(f"column `{name}`: {error.message}", row, name) from None
    return found


def _source(cell: object) -> ImageSource:
    if isinstance(cell, bytes):
        return io.BytesIO(cell)
    if isinstance(cell, str | os.PathLike):
        if not os.path.isfile(cell):
            raise TlflowError(f"`{os.fspath(cell)[:200]}` is not a file")
        return Path(cell)
    if not hasattr(cell, "getbands"):
        raise TlflowError(f"an image is a path, the bytes of a file or an image of Pillow, not {type(cell).__name__}")
    cell.save(file := io.BytesIO(), "TIFF")  # type: ignore[attr-defined]
    return file


def _inline(cell: object) -> ImageSource:
    """With or without the `data:image/png;base64,` of a data URL."""
    try:
        file = io.BytesIO(base64.b64decode("".join(str(cell).rpartition(";base64,")[2].split()), validate=True))
    except ValueError:
        raise TlflowError("an image is the bytes of its file in base64; no path or URL is opened") from None
    height, width = upright_size(file)
    if height * width > MOST_INLINE_PIXELS:
        raise TlflowError(f"this image has {height * width:,} pixels; the limit is {MOST_INLINE_PIXELS:,}")
    return file
