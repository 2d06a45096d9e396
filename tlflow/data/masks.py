"""A folder of images beside a folder of masks, which give a class to each pixel."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.base.wording import counted, first_few
from tlflow.data.arrays import Field, Loaded
from tlflow.data.cache import ArrayWriter, cached, digest_of
from tlflow.data.config import DataConfig, ImageConfig, SettingError, Source
from tlflow.data.dataset import Dataset, Task
from tlflow.data.fetch import fetch_all
from tlflow.data.holdout import Holdout
from tlflow.data.image_files import mask_folders
from tlflow.data.images import SIZES, ImageFolder, Images
from tlflow.data.mask_files import Legend, read_mask, resized
from tlflow.data.pixels import upright_size
from tlflow.data.rows import Rows

MOST_CLASSES = 1000

_MARK = re.compile(r"[ _.-](masks?|labels?|seg|segmentation|gt)$", re.IGNORECASE)  # that may end a mask's name
_RARE_SHARE = 0.002  # of the pixels; many classes as rare as this are the soft edges of a brush
_MOST_RARE_CLASSES = 20
_ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True, kw_only=True)
class Masks(Images):
    """An image is stretched to its size, and never cropped, so that a predicted mask covers all of it."""

    kind = "masks"
    settings = ("image", "augment", "unlabelled")

    legend: Legend = field(default_factory=Legend)
    unlabelled: str | None = None

    @classmethod
    def fit(cls, source: Source, config: DataConfig, task: Task, holdout: Holdout | None) -> Dataset:
        if task == "numbers":
            raise SettingError("loss", "is for regression, but masks hold classes")
        config = replace(config, image=replace(config.image, resize="stretch"))
        pairs = _Pairs(source)
        legend, warnings = pairs.legend(config.unlabelled)
        if len(legend.values) < 2 or (task == "binary" and len(legend.values) > 2):
            need = "two values" if task == "binary" else "two values or more"
            found = first_few([*map(legend.name, legend.values)], 8)
            raise TlflowError(f"the masks need {need}, but have {found}", Place(str(pairs.masks.path)))
        images = pairs.images
        loaded = images.load(config.image, images.channels(config.image), images.contents.deep_files > 0, [], task)
        loaded = pairs.with_masks(
            replace(loaded, warnings=(*loaded.warnings, *warnings)), legend, config.unlabelled, task
        )
        classes = [*map(legend.name, legend.values)]
        return cls.fit_loaded(loaded, config, task, holdout, classes, legend=legend, unlabelled=config.unlabelled)

    def _load(self, source: Source | Rows, labelled: bool) -> Loaded:
        if isinstance(source, Rows):
            return super()._load(source, labelled)
        if labelled:
            pairs = _Pairs(source)
            loaded = super()._load(str(pairs.images.path), False)
            return pairs.with_masks(loaded, self.legend, self.unlabelled, self.task)
        folder = ImageFolder(_images_of(source))
        sizes = np.array([*map(upright_size, folder.files)])
        return replace(super()._load(str(_images_of(source)), False), aside={SIZES: sizes})

    def identify(self, source: Source | Rows) -> Iterator[Sequence[str]]:
        return super().identify(source if isinstance(source, Rows) else str(_images_of(source)))

    def defaults_for(self, config: DataConfig) -> DataConfig:
        return replace(config, image=self.image) if config.image == ImageConfig() else config

    def with_targets_of(self, earlier: Self, warnings: list[str]) -> Self:
        adapted = super().with_targets_of(earlier, warnings)
        return replace(adapted, legend=earlier.legend) if adapted.classes == earlier.classes else adapted

    def variables(self) -> dict[str, int]:
        return super().variables() | ({"outputs": 1} if self.task == "binary" else {})

    @classmethod
    def from_fields(cls, fields: dict[str, Any], folder: Path) -> Self:
        return super().from_fields(fields | {"legend": Legend(**fields["legend"])}, folder)


def _folders(source: Source) -> tuple[Path, Path] | None:
    paths = fetch_all(source)
    if not isinstance(source, Mapping):
        return mask_folders(paths[""])
    for keys in (("x", "y"), ("images", "masks")):
        if paths.keys() == {*keys}:
            return paths[keys[0]], paths[keys[1]]
    return None


def _images_of(source: Source) -> Path:
    return folders[0] if (folders := _folders(source)) else next(iter(fetch_all(source).values()))


class _Pairs:
    """Each image with the mask of its name."""

    def __init__(self, source: Source) -> None:
        if (folders := _folders(source)) is None:
            notes = ["give a folder that holds `images` and `masks`, or {images: FOLDER, masks: FOLDER}"]
            raise TlflowError("these images have no masks", Place(str(_images_of(source))), notes)
        self.images, self.masks = map(ImageFolder, folders)
        names = [*map(self.images.stem, self.images.files)]
        known, by_name = set(names), dict[str, Path]()
        for file in self.masks.files:
            name = stem if (stem := self.masks.stem(file)) in known else _MARK.sub("", stem)
            if by_name.setdefault(name, file) != file:
                raise TlflowError(f"this mask and {by_name[name].name} are for the same image", Place(str(file)))
        for name, file in zip(names, self.images.files):
            if name not in by_name:
                notes = [f"a mask has its image's name, as {name}.png or {name}_mask.png would"]
                raise TlflowError(f"this image has no mask in {self.masks.path}", Place(str(file)), notes)
        self._files = [by_name[name] for name in names]
        self._spare = [file for name, file in by_name.items() if name not in known]

    def legend(self, unlabelled: str | None) -> tuple[Legend, list[str]]:
        """And warnings."""
        kind, counts = cached(["mask values", self.masks.identity, self.images.identity], self._survey).facts
        legend, pixels = Legend(**kind), dict(counts)
        values = [value for value in sorted(pixels) if legend.name(value) != unlabelled]
        warnings = [
            f"skipping {counted(len(self._spare), 'mask')} with no image, such as {x.name}" for x in self._spare[:1]
        ]
        if sum(pixels[value] < _RARE_SHARE * sum(pixels.values()) for value in values) > _MOST_RARE_CLASSES:
            warnings.append(
                f"the masks have {len(values)} values, and each is a class; smoothed edges would cause that"
            )
        return replace(legend, values=values), warnings

    def _survey(self, _: ArrayWriter) -> tuple[dict[str, Any], list[tuple[int, int]]]:
        """The kind of legend, and the pixels of each value."""
        counts: dict[bool, Counter[int]] = {False: Counter(), True: Counter()}  # by whether they are colours
        for file in self._files:
            values, own = read_mask(file)
            counts[own.is_colour].update(dict(zip(*(x.tolist() for x in np.unique(values, return_counts=True)))))
            if len(counts[own.is_colour]) > MOST_CLASSES:
                message = f"the masks have over {MOST_CLASSES:,} different values, which is the limit for classes"
                raise TlflowError(message, Place(str(file)), ["paint each class in one flat colour, with hard edges"])
        legend = Legend(is_colour=True) if counts[True] else read_mask(self._files[0])[1]
        greys = Counter({int(legend.in_own_terms(np.array(x), False)): count for x, count in counts[False].items()})
        return asdict(legend), list((greys + counts[True]).items())

    def with_masks(self, loaded: Loaded, legend: Legend, unlabelled: str | None, task: Task) -> Loaded:
        """As class numbers, with -1 where a pixel is unlabelled."""
        _, height, width = loaded.fields["x"].shape
        dtype = np.float32 if task == "binary" else np.int8 if len(legend.values) < 128 else np.int32

        def convert(writer: ArrayWriter) -> int:
            for image, file in zip(self.images.files, self._files):
                labels = _labels(file, upright_size(image), (height, width), legend, unlabelled)
                writer.append("y", labels.astype(dtype)[None])
            return int(writer.layouts["y"]["crc"])

        settings = [height, width, asdict(legend), unlabelled, task]
        arrays, checksum = cached(["masks", self.masks.identity, self.images.identity, settings], convert)
        return replace(
            loaded,
            arrays=loaded.arrays | arrays,
            fields=loaded.fields | {"y": Field("floats" if task == "binary" else "ids", [height, width])},
            fingerprint=digest_of([loaded.fingerprint, checksum]),
        )


def _labels(
    file: Path, of_image: tuple[int, int], size: tuple[int, int], legend: Legend, unlabelled: str | None
) -> Array:
    values, own = read_mask(file)
    height, width = values.shape
    if abs(height * of_image[1] / (width * of_image[0]) - 1) > _ASPECT_TOLERANCE:
        message = f"this mask is {width} by {height}, but its image is {of_image[1]} by {of_image[0]}"
        raise TlflowError(message, Place(str(file)))
    found, places = np.unique(legend.in_own_terms(resized(values, size), own.is_colour), return_inverse=True)
    names = [*map((own if own.is_colour else legend).name, found.tolist())]
    numbers = {legend.name(value): number for number, value in enumerate(legend.values)} | {unlabelled: -1}
    if strange := [name for name in names if name not in numbers]:
        notes = [f"their values: {first_few([*map(legend.name, legend.values)], 12)}"]
        raise TlflowError(f"this mask has the value {strange[0]}, which no training mask had", Place(str(file)), notes)
    return np.asarray(np.array([numbers[name] for name in names])[places])
