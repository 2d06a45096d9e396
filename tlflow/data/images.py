"""A folder of images, with a subfolder for each class. They are decoded once, into the cache."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError, did_you_mean
from tlflow.base.wording import counted
from tlflow.data.arrays import Arrays, Field, Loaded
from tlflow.data.cache import digest_of, reading
from tlflow.data.config import DataConfig, ImageConfig, SettingError, Source
from tlflow.data.dataset import CellKind, Dataset, Task
from tlflow.data.fetch import fetch_one
from tlflow.data.holdout import Holdout
from tlflow.data.image_cells import read_images
from tlflow.data.image_files import SUFFIXES, ImageFiles
from tlflow.data.pixels import ImageSource, read_pixels, require_shape, upright_size
from tlflow.data.rows import SOURCE, Rows

SIZES = "sizes"  # aside in a split: the height and the width that each image had

_HIDDEN = (".", "__MACOSX", "@eaDir")  # the last holds a Synology server's thumbnails
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True, kw_only=True)
class Images(Arrays):
    kind = "images"

    @classmethod
    def fit(cls, source: Source, config: DataConfig, task: Task, holdout: Holdout | None) -> Dataset:
        if task == "numbers":
            raise SettingError("loss", "is for regression, but the targets of an image folder are classes")
        folder = ImageFolder(fetch_one(source, "an image folder"))
        classes = folder.classes()
        if len(splits := [name for name in classes if name.lower() in _SPLIT_NAMES]) > 1:
            message = f"the subfolders {' and '.join(splits)} look like splits, not classes"
            notes = ["name each as `data.train`, `data.val` or `data.test`"]
            raise TlflowError(message, Place(str(folder.path)), notes)
        if len(classes) < 2 and task == "any":
            classes = []
        elif len(classes) < 2 or (task == "binary" and len(classes) > 2):
            need = "two subfolders" if task == "binary" else "a subfolder for each class, and two or more"
            raise TlflowError(f"the images need {need}, but there are {len(classes)}", Place(str(folder.path)))
        channels = folder.channels(config.image)
        loaded = folder.load(config.image, channels, folder.contents.deep_files > 0, classes, task)
        return cls.fit_loaded(loaded, config, task, holdout, classes)

    def cell_kinds(self) -> dict[str, CellKind]:
        return {"image": "image"}

    def _load(self, source: Source | Rows, labelled: bool) -> Loaded:
        field = self.inputs["x"]
        channels, deep = field.shape[0], field.role == "deep pixels"
        if not isinstance(source, Rows):
            folder = ImageFolder(fetch_one(source, "an image folder"))
            return folder.load(self.image, channels, deep, self.classes if labelled else [], self.task)
        if labelled:
            raise TlflowError("this model is evaluated on a folder like its training data, and not on rows in memory")

        def read(file: ImageSource) -> tuple[Array, tuple[int, int]]:
            require_shape(pixels := read_pixels(file, self.image, channels, deep), field.shape, file)
            return pixels, upright_size(file)

        pixels, sizes = zip(*read_images(source, source.position("image", "file"), read))
        return Loaded({"x": np.stack(pixels)}, {"x": field}, SOURCE, "", aside={SIZES: np.array(sizes)})

    def identify(self, source: Source | Rows) -> Iterator[Sequence[str]]:
        if isinstance(source, Rows):
            return super().identify(source)
        folder = ImageFolder(fetch_one(source, "an image folder"))
        return iter([["file"], *([file.relative_to(folder.path).as_posix()] for file in folder.files)])


class ImageFolder(ImageFiles):
    """The images under a folder, sorted by path; or a lone image."""

    def __init__(self, path: Path) -> None:
        files = list(_walk(path, ())) if path.is_dir() else [path]
        images = [file for file in files if file.suffix.lower() in SUFFIXES]
        self._others = [file for file in files if file.suffix.lower() not in SUFFIXES]
        if not images:
            raise TlflowError(f"there are no images here ({', '.join(SUFFIXES)})", Place(str(path)))
        super().__init__(path if path.is_dir() else path.parent, images)

    def stem(self, file: Path) -> str:
        """Its path in the folder, without the ending."""
        return unicodedata.normalize("NFC", file.relative_to(self.path).with_suffix("").as_posix())

    def classes(self) -> list[str]:
        names = sorted({self._label(file) for file in self.files} - {""})
        return sorted(names, key=int) if all(name.isdecimal() for name in names) else names

    def load(self, config: ImageConfig, channels: int, deep: bool, classes: list[str], task: Task) -> Loaded:
        """The pixels, and the labels if there are `classes`."""
        labels = self._labels(classes) if classes else None
        pixels, digest = self.pixels(config, channels, deep)
        arrays = {"x": pixels}
        fields = {"x": Field("deep pixels" if deep else "pixels", list(arrays["x"].shape[1:]))}
        if labels is not None:
            arrays["y"] = labels.astype(np.float32)[:, None] if task == "binary" else labels
            fields["y"] = Field("floats", [1]) if task == "binary" else Field("ids", [])
        warnings = [
            f"skipping {counted(len(self._others), 'other file')}, such as {file.name}" for file in self._others[:1]
        ]
        if not deep:
            warnings += self.depth_warnings()
        if classes:
            bare = sorted({self._label(file) for file in self._others} - {"", *map(self._label, self.files)})
            warnings += [f"the subfolder `{name}` has no image of a known format, and is left out" for name in bare]
        fingerprint = digest_of([digest, [self._label(file) for file in self.files]])
        names = np.array([os.fspath(file)[len(os.fspath(self.path)) :].lstrip("/") for file in self.files], object)
        return Loaded(arrays, fields, str(self.path), fingerprint, tuple(warnings), {"files": names})

    def _label(self, file: Path) -> str:
        below = file.parts[len(self.path.parts) :]
        return unicodedata.normalize("NFC", below[0]) if len(below) > 1 else ""  # macOS decomposes accents

    def _labels(self, classes: list[str]) -> Array:
        numbers = {name: number for number, name in enumerate(classes)}
        for file in self.files:
            if not (label := self._label(file)):
                raise TlflowError("this image is in no class's subfolder", Place(str(file)))
            if label not in numbers:
                message = f"`{label}` is not a class of the training data{did_you_mean(label, classes)}"
                raise TlflowError(message, Place(str(self.path / label)))
        return np.array([numbers[self._label(file)] for file in self.files], np.int32)


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Files that are not hidden. Links are followed, except those back to a folder above."""
    with reading(folder, what="this folder"):
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith(_HIDDEN))
    above = (*above, folder.resolve())
    for entry in entries:
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in above:
            yield from _walk(entry, above)
