"""A column that names an image file in each row. They are decoded once, and the table's splits share them."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.data.cache import cached, file_digest
from tlflow.data.config import ImageConfig, SettingError
from tlflow.data.dataset import RawInput
from tlflow.data.image_cells import read_images
from tlflow.data.image_files import ImageFiles
from tlflow.data.pixels import ImageSource, read_pixels, require_shape
from tlflow.data.rows import Rows

if TYPE_CHECKING:
    from tlflow.data.tables.cells import Cells
    from tlflow.data.tables.values import Values


@dataclass(frozen=True)
class ImageColumn:
    name: str
    config: ImageConfig
    shape: list[int] = field(default_factory=list)  # channels, height and width

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> ImageColumn:
        return cls(fields["name"], ImageConfig.from_json(fields["config"]), fields["shape"])

    @property
    def raw(self) -> RawInput:
        return RawInput(tuple(self.shape), "uint8")

    def describe(self) -> str:
        channels, height, width = self.shape
        return f"{'grey' if channels == 1 else 'colour'} image of {width} by {height}"

    def files(self, cells: Cells, folder: Path) -> list[Path]:
        """Of every row. A path that is not absolute starts from `folder`."""
        cell = f"c{cells.position(self.name)}"
        names = [name for chunk in cells.chunks([cell]) for name in chunk.values[cell].tolist()]
        for row, name in enumerate(names):
            if not name:
                raise cells.error(row, f"this row has no image in column `{self.name}`")
            if not os.path.isfile(folder / name):
                notes = [f"a path that is not absolute starts from {folder}"]
                raise cells.error(row, f"`{name[:200]}` in column `{self.name}` is not a file", notes)
        return [folder / name for name in names]

    def listed(
        self, table: Path, reading: Any, opened: Callable[[], AbstractContextManager[Values[Cells]]]
    ) -> ImageFiles:
        """Those of a table, which is opened once for these settings of its `reading`, and again to place an error."""
        folder = table.absolute().parent

        def read(_: object = None) -> list[str]:
            with opened() as values:
                return [str(file) for file in self.files(values.cells, folder)]

        names = cached(["image paths", file_digest(table), table.name, reading, str(folder), self.name], read).facts
        return ImageFiles(folder, [Path(name) for name in (names if all(map(os.path.isfile, names)) else read())])

    def fitted(self, images: ImageFiles) -> ImageColumn:
        channels = images.channels(self.config)
        for key, values in (("mean", self.config.mean), ("std", self.config.std)):
            if len(values) not in (1, channels):
                raise SettingError(f"data.image.{key}", f"has {len(values)} values for images of {channels} channels")
        return replace(self, shape=list(read_pixels(images.files[0], self.config, channels, deep=False).shape))

    def pixels(self, images: ImageFiles) -> tuple[Array, str]:
        """And their digest."""
        pixels, digest = images.pixels(self.config, self.shape[0], deep=False)
        require_shape(pixels[0], self.shape, images.files[0])
        return pixels, digest

    def read(self, rows: Rows, position: int) -> Array:
        def checked(file: ImageSource) -> Array:
            require_shape(pixels := read_pixels(file, self.config, self.shape[0], deep=False), self.shape, file)
            return pixels

        return np.stack(read_images(rows, position, checked))
