"""Many image files as one array in the cache, whether a folder holds them or a table names them."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.base.wording import counted
from tlflow.data.cache import ArrayWriter, announce, cached, digest_of, file_identity
from tlflow.data.config import ImageConfig, SettingError
from tlflow.data.pixels import describe, read_pixels

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")

_DECODED_AT_ONCE = 64
_MASK_FOLDERS = ("masks", "labels", "annotations")


def mask_folders(folder: Path) -> tuple[Path, Path] | None:
    """Its subfolders of images and of masks, if that is all it has."""
    inside = {path.name.lower(): path for path in folder.glob("[!._]*/") if path.is_dir()}
    masks = [name for name in _MASK_FOLDERS if inside.keys() == {"images", name}]
    return (inside["images"], inside[masks[0]]) if masks else None


class _Contents(NamedTuple):
    is_grey: bool
    deep_files: int  # which have 16 bits a channel


class ImageFiles:
    """They are known by their names, sizes and times. `path` is their folder, for messages."""

    def __init__(self, path: Path, files: list[Path]) -> None:
        self.path, self.files = path, files
        self.identity = digest_of([file_identity(file) for file in files])

    @functools.cached_property
    def contents(self) -> _Contents:
        def survey(_: ArrayWriter) -> _Contents:
            grey, deep = zip(*map(describe, self.files))
            return _Contents(all(grey), sum(deep))

        return _Contents(*cached(["contents", self.identity], survey).facts)

    def channels(self, config: ImageConfig) -> int:
        """Of a model that is trained on them."""
        if config.channels not in (None, 1, 3):
            raise SettingError("data.image.channels", "must be 1 for grey or 3 for RGB")
        return config.channels or (1 if self.contents.is_grey and len(config.mean) != 3 else 3)

    def pixels(self, config: ImageConfig, channels: int, deep: bool) -> tuple[Array, str]:
        """And their digest."""
        key = ["pixels", self.identity, config.sides, config.resize, config.crop, config.filter, channels, deep]
        arrays, digest = cached(
            key, lambda out: self._decode(out, lambda file: read_pixels(file, config, channels, deep))
        )
        return arrays["x"], digest

    def depth_warnings(self) -> list[str]:
        """For a model that takes 8 bits."""
        if count := self.contents.deep_files:
            return [f"dropping the low bits of {counted(count, '16-bit image')}, since the model takes 8 bits"]
        return []

    def _decode(self, writer: ArrayWriter, read: Callable[[Path], Array]) -> str:
        from concurrent.futures import ThreadPoolExecutor

        announce("Decoding", self.path, sum(file.stat().st_size for file in self.files))
        digest = hashlib.sha256()
        shape = read(self.files[0]).shape
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for first in range(0, len(self.files), _DECODED_AT_ONCE):
                files = self.files[first : first + _DECODED_AT_ONCE]
                for file, pixels in zip(files, pool.map(read, files)):
                    if pixels.shape != shape:
                        found, usual = (f"{width} by {height}" for _, height, width in (pixels.shape, shape))
                        message = f"this image is {found}, but {self.files[0].name} is {usual}; set `data.image.size`"
                        raise TlflowError(message, Place(str(file)))
                    writer.append("x", pixels[None])
                    digest.update(pixels.data)
        return digest.hexdigest()
