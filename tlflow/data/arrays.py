"""Data that is already arrays. Floats and ids reach the model as they are; `u8` images are scaled."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.base.wording import counted
from tlflow.data.array_cells import stacked
from tlflow.data.array_files import StoredArray, open_arrays
from tlflow.data.cache import ArrayWriter, cached, digest_of, file_digest
from tlflow.data.config import AugmentConfig, DataConfig, ImageConfig, SettingError, Source
from tlflow.data.dataset import Batch, CellKind, Dataset, Preprocessing, RawInput, Split, Task, describe_classes
from tlflow.data.fetch import fetch_all
from tlflow.data.holdout import Holdout
from tlflow.data.planes import Plane, plane_of_image, plane_of_map
from tlflow.data.rows import SOURCE, Rows

if TYPE_CHECKING:
    from tlflow.graph import Node

MOST_CLASSES = 1 << 24

_IN_MEMORY_BYTES = 64 << 20  # past this, arrays are converted once and mapped from the cache
_CHUNK = 1 << 20
_LEAST_FLAT_MASK = 64  # fewer binary targets are taken for labels


@dataclass(frozen=True)
class Field:
    """One row of a named array, as the model sees it."""

    role: Literal["floats", "ids", "pixels", "deep pixels"]  # the last have 16 bits
    shape: list[int]

    def __str__(self) -> str:
        return f"{self.role} {self.shape}"

    @property
    def raw(self) -> RawInput:
        return RawInput(tuple(self.shape), {"ids": "int64", "pixels": "uint8"}.get(self.role, "float32"))

    @property
    def white(self) -> int | None:
        """The largest value of a pixel."""
        return {"pixels": 255, "deep pixels": 65535}.get(self.role)


@dataclass(frozen=True)
class Loaded:
    """A source's arrays, in the types and layout that a step reads. The targets are `y`."""

    arrays: dict[str, Array]
    fields: dict[str, Field]
    source: str
    fingerprint: str
    warnings: tuple[str, ...] = ()
    aside: Mapping[str, Array] | None = None  # as a split's


@dataclass(frozen=True, kw_only=True)
class Arrays(Preprocessing):
    kind = "arrays"
    settings: ClassVar[tuple[str, ...]] = ("image", "augment")

    inputs: dict[str, Field]
    target: Field | None
    vocab: int  # one more than the largest id among the inputs
    image: ImageConfig
    augment: AugmentConfig

    @classmethod
    def fit(cls, source: Source, config: DataConfig, task: Task, holdout: Holdout | None) -> Dataset:
        loaded = _load(fetch_all(source), task, labelled=True)
        return cls.fit_loaded(loaded, config, task, holdout, [])

    @classmethod
    def fit_loaded(
        cls, loaded: Loaded, config: DataConfig, task: Task, holdout: Holdout | None, classes: list[str], **own: Any
    ) -> Dataset:
        """`own` are the further fields of a subclass."""
        inputs = {name: field for name, field in loaded.fields.items() if name not in ("y", config.split_by)}
        target = loaded.fields.get("y")
        if not inputs or (target is None and task != "any"):
            raise TlflowError(
                f"the data needs inputs and their targets `y`, but it holds {_listed(loaded.fields)}",
                Place(loaded.source),
                ["save it with np.savez(file, x=inputs, y=targets), or give {x: FILE, y: FILE}"],
            )
        _check_image_settings(config, list(inputs.values()))
        if config.split_by:
            _check_groups(loaded, config.split_by)
        indices = _hold_out(loaded, task, holdout)
        counts = _count_labels(loaded.arrays["y"], indices[0], len(classes)) if _has_labels(loaded, task) else []
        ids = [int(loaded.arrays[name].max()) + 1 for name, field in inputs.items() if field.role == "ids"]
        fitted = cls(
            task=task,
            classes=classes,
            class_counts=counts,
            inputs=inputs,
            target=target,
            vocab=max(ids, default=0),
            image=config.image,
            augment=config.augment,
            **own,
        )
        return fitted._dataset(replace(loaded, warnings=(*loaded.warnings, *fitted._augment_warnings())), indices)

    def _planes(self) -> dict[str, Plane]:
        """The arrays that `augment` moves: the images, and any input or target that is a map of the first one."""
        if self.augment == AugmentConfig():
            return {}
        images = {
            name: plane_of_image(field.shape, bool(field.white))
            for name, field in self.inputs.items()
            if _is_image(field)
        }
        if not images:
            raise SettingError("data.augment", "needs images")
        first = next(iter(images))
        size = [self.inputs[first].shape[axis] for axis in images[first].axes]
        fields = self.inputs | ({"y": self.target} if self.target else {})
        maps = {name: plane_of_map(field.shape, size) for name, field in fields.items() if name != first}
        planes = images | {name: plane for name, plane in maps.items() if plane}
        for name, plane in planes.items():
            if self.augment.crop_padding and not plane.scale:
                raise SettingError(
                    "data.augment.crop_padding", f"cannot shift `{name}`, which is coarser than the image"
                )
        return planes

    def _augment_warnings(self) -> list[str]:
        planes, target = self._planes(), self.target
        if not planes or target is None or "y" in planes or math.prod(target.shape) == 1:
            return []
        if self.task == "binary" and len(target.shape) == 1 and target.shape[0] < _LEAST_FLAT_MASK:
            return []
        return [f"`data.augment` moves the images but not `y` {target.shape}; a mask needs their height and width"]

    def divide(self, source: Source | Rows, holdout: Holdout | None, labelled: bool = True) -> Dataset:
        loaded = self._load(source, labelled and self.target is not None)
        wanted = self.inputs | ({"y": self.target} if labelled and self.target else {})
        for name, field in wanted.items():
            if name not in loaded.fields:
                raise TlflowError(f"there is no array `{name}`, only {_listed(loaded.fields)}", Place(loaded.source))
            if loaded.fields[name] != field:
                message = f"a row of `{name}` is {loaded.fields[name]} here, but {field} in the training data"
                raise TlflowError(message, Place(loaded.source))
        return self._dataset(loaded, _hold_out(loaded, self.task, holdout))

    def defaults_for(self, config: DataConfig) -> DataConfig:
        if not any(field.white for field in self.inputs.values()):
            return config
        default = asdict(ImageConfig())
        stated = {name: value for name, value in asdict(config.image).items() if value != default[name]}
        inherited = ImageConfig(mean=self.image.mean, std=self.image.std)
        if self.kind == "images" and isinstance(config.train, str) and Path(config.train).is_dir():
            inherited = replace(self.image, channels=self.inputs["x"].shape[0])
        return replace(config, image=replace(inherited, **stated))

    def with_inputs_of(self, earlier: Self, warnings: list[str]) -> Self:
        if (self.image.mean, self.image.std) != (earlier.image.mean, earlier.image.std):
            warnings.append("`data.image` scales the pixels otherwise than they were scaled for `model.init_from`")
        return replace(self, vocab=max(self.vocab, earlier.vocab) if self.vocab else 0)

    def _read_rows(self, rows: Rows, labelled: bool) -> Split:
        return self.divide(rows, None, labelled).train

    def cell_kinds(self) -> dict[str, CellKind]:
        return dict.fromkeys(self.inputs, "array")

    def _load(self, source: Source | Rows, labelled: bool) -> Loaded:
        if not isinstance(source, Rows):
            return _load(fetch_all(source), self.task, labelled)
        fields = self.inputs | ({"y": self.target} if labelled and self.target else {})
        return Loaded({name: stacked(source, name, field.raw) for name, field in fields.items()}, fields, SOURCE, "")

    def _dataset(self, loaded: Loaded, indices: list[Array | None]) -> Dataset:
        # Inputs get a prefix, since a user may call one `index`.
        arrays = {f"x.{name}": loaded.arrays[name] for name in self.inputs}
        if "y" in loaded.arrays:
            arrays["y"] = loaded.arrays["y"]
        whole = Split(
            self, arrays, _rows(loaded), loaded.source, loaded.fingerprint, loaded.warnings, loaded.aside or {}
        )
        train, *val = (
            whole if index is None else replace(whole, arrays={**arrays, "index": index}, rows=len(index))
            for index in indices
        )
        return Dataset(train, val[0] if val else None)

    def variables(self) -> dict[str, int]:
        first = next(iter(self.inputs.values()))
        is_sequence = first.role == "floats" and len(first.shape) == 2
        found = {"features": first.shape[1] if is_sequence else math.prod(first.shape)}
        if is_sequence or (first.role == "ids" and first.shape):
            found["context"] = first.shape[0]
        if first.white:
            found["channels"] = first.shape[0]
        if self.vocab > 0:
            found["vocab"] = self.vocab
        if self.class_counts:
            found["classes"] = len(self.class_counts)
        if self.target:
            found["outputs"] = (
                len(self.class_counts) if self.target.role == "ids" else math.prod(self.target.shape[-1:])
            )
        return found

    def summary(self) -> list[tuple[str, str]]:
        lines = [(name, str(field)) for name, field in self.inputs.items()]
        if self.class_counts:
            lines.append(("y", describe_classes(self.classes, self.class_counts)))
        elif self.target:
            lines.append(("y", str(self.target)))
        return lines

    def raw_inputs(self) -> dict[str, RawInput]:
        return {name: field.raw for name, field in self.inputs.items()}

    def raw_target(self) -> RawInput | None:
        return self.target.raw if self.target else None

    def scale(self, raw: Mapping[str, Node]) -> dict[str, Node]:
        from tlflow.data import graphs

        return {
            name: graphs.scale_pixels(raw[name], field.white, self.image) if field.white else graphs.widen(raw[name])
            for name, field in self.inputs.items()
        }

    def gather(self, arrays: Mapping[str, Node], rows: Node, key: Node | None) -> Batch:
        from tlflow.data import graphs
        from tlflow.data.augmenting import Augmenter

        raw = {name: graphs.take_rows(arrays[f"x.{name}"], rows) for name in self.inputs}
        if "y" in arrays:
            raw["y"] = graphs.widen(graphs.take_rows(arrays["y"], rows))
        if key is not None:
            augmenter = Augmenter(self.augment, rows, key)
            for name, plane in self._planes().items():
                if name != "y" and _is_image(self.inputs[name]):
                    raw[name] = augmenter.image(raw[name], plane, self.inputs[name].white)
                else:  # the loss skips a negative label
                    raw[name] = augmenter.mask(raw[name], plane, -1 if name == "y" and self.task == "classes" else 0)
        return Batch(self.scale(raw), raw.get("y"))

    @classmethod
    def from_fields(cls, fields: dict[str, Any], folder: Path) -> Self:
        parts: dict[str, Any] = {
            "inputs": {name: Field(**field) for name, field in fields["inputs"].items()},
            "target": fields["target"] and Field(**fields["target"]),
            "image": ImageConfig.from_json(fields["image"]),
            "augment": AugmentConfig(**fields["augment"]),
        }
        return cls(**fields | parts)


def _listed(names: Mapping[str, object]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "no arrays"


def _rows(loaded: Loaded) -> int:
    return len(next(iter(loaded.arrays.values())))


def _is_image(field: Field) -> bool:
    return field.role != "ids" and len(field.shape) == 3


def _check_image_settings(config: DataConfig, inputs: list[Field]) -> None:
    shapes = ", ".join(map(str, inputs))
    if config.augment != AugmentConfig() and not any(map(_is_image, inputs)):
        raise SettingError("data.augment", f"needs images, but a row is {shapes}")
    images = [field.shape for field in inputs if field.white]
    if config.augment.jitter and not images:
        raise SettingError("data.augment.jitter", f"needs `u8` images, whose range is known, but a row is {shapes}")
    if config.image != ImageConfig() and not images:
        raise SettingError("data.image", f"applies to `u8` images, but a row is {shapes}")
    for channels, height, width in images:
        for key, values in (("mean", config.image.mean), ("std", config.image.std)):
            if len(values) not in (1, channels):
                raise SettingError(f"data.image.{key}", f"has {len(values)} values for images of {channels} channels")
        if config.image.sides not in (None, (height, width)):
            raise SettingError("data.image.size", f"resizes image folders only; these arrays are {height} by {width}")
        if config.image.channels not in (None, channels):
            raise SettingError("data.image.channels", f"converts image folders only; these arrays have {channels}")


def _load(files: dict[str, Path], task: Task, labelled: bool) -> Loaded:
    stored = {name: array for name, array in open_arrays(files).items() if labelled or name != "y"}
    source = str(files.get("y") or next(iter(files.values())))
    for name, array in stored.items():
        if not array.shape or 0 in array.shape:
            raise TlflowError(f"`{name}` has shape {list(array.shape)}, so it holds no rows", Place(str(array.path)))
    if len({array.shape[0] for array in stored.values()}) > 1:
        lengths = ", ".join(f"`{name}` has {array.shape[0]:,}" for name, array in stored.items())
        notes = ["a file holds one split, as `x` and `y`; save any other apart, for `data.val` or `data.test`"]
        raise TlflowError(f"the arrays differ in their number of rows: {lengths}", Place(source), notes)
    fields = {name: _target_field(array, task) if name == "y" else _field(array) for name, array in stored.items()}
    fingerprint = digest_of({name: file_digest(path) for name, path in files.items()})
    warnings: list[str] = []

    def write(writer: ArrayWriter) -> list[str]:
        for name, array in stored.items():
            for block in _convert(name, array, fields[name], task, warnings):
                writer.append(name, block)
        return warnings

    size = sum(math.prod(array.shape) * array.dtype.itemsize for array in stored.values())
    if size > _IN_MEMORY_BYTES or any(path.suffix.lower() == ".gz" for path in files.values()):
        arrays, warnings = cached(["arrays", fingerprint, task, labelled], write)
    else:
        arrays = {
            name: _collect(_convert(name, array, fields[name], task, warnings), array.shape[0])
            for name, array in stored.items()
        }
    return Loaded(arrays, fields, source, fingerprint, tuple(warnings))


def _field(array: StoredArray) -> Field:
    shape = list(array.shape[1:])
    if array.dtype == np.uint8 and len(shape) == 2:
        return Field("pixels", [1, *shape])
    if array.dtype == np.uint8 and len(shape) == 3:
        return Field("pixels", [shape[2], *shape[:2]] if _is_channels_last(array) else shape)
    return Field("ids" if array.dtype.kind in "iu" else "floats", shape)


def _is_channels_last(array: StoredArray) -> bool:
    return len(array.shape) == 4 and array.shape[3] <= 4 < array.shape[1]


def _target_field(array: StoredArray, task: Task) -> Field:
    is_class = task == "classes" or (task == "any" and array.dtype.kind in "iu")
    shape = list(array.shape[1:])
    return Field("ids", [] if shape == [1] else shape) if is_class else Field("floats", shape)


def _convert(name: str, array: StoredArray, field: Field, task: Task, warnings: list[str]) -> Iterator[Array]:
    """The array's blocks in a type that steps read: f32, u8, i32 or i64."""
    first, gaps, negatives, one_hot_rows = 0, 0, 0, 0

    def require(valid: Array, rule: str) -> None:
        if not valid.all():
            where = np.unravel_index(np.argmin(valid), valid.shape)
            message = f"row {first + where[0]} of `{name}` holds {block[where]}, but {rule}"
            raise TlflowError(message, Place(str(array.path)))

    for block in array.blocks():
        if field.role == "floats":
            if name == "y" and task == "binary":
                require((block >= 0) & (block <= 1), "binary cross-entropy needs targets from 0 to 1")
            with np.errstate(over="ignore"):
                result = block.astype(np.float32, copy=False)
            gaps += result.size - int(np.count_nonzero(np.isfinite(result)))
        elif field.role == "ids":
            if name == "y" and task == "classes":
                require(block == np.floor(block), "classes are whole numbers; for regression, set `loss: mse`")
                require(np.abs(block, dtype=np.float64) < MOST_CLASSES, f"the limit is {MOST_CLASSES:,} classes")
                negatives += 0 if field.shape else int(np.count_nonzero(block < 0))  # in a sequence, they are padding
                if len(field.shape) == 1:
                    one_hot_rows += int(np.count_nonzero(((block != 0).sum(axis=1) == 1) & (block.sum(axis=1) == 1)))
            if array.dtype == np.uint64:
                require(block <= np.iinfo(np.int64).max, "integers reach the model as i64, which cannot hold that")
            dtype = np.uint8 if array.dtype == np.uint8 else np.int32 if np.can_cast(array.dtype, "i4") else np.int64
            result = block.astype(dtype, copy=False)
        else:
            result = block.transpose(0, 3, 1, 2) if _is_channels_last(array) else block
        yield result.reshape(len(block), *field.shape)
        first += len(block)
    if gaps:
        warnings.append(f"`{name}` in {array.path.name} holds NaN or infinity, as f32, in {counted(gaps, 'place')}")
    if negatives:
        skipped = f"{counted(negatives, 'negative label')}, which the loss and the metrics skip"
        warnings.append(f"`y` in {array.path.name} holds {skipped}; classes are numbered from 0")
    if one_hot_rows == first:
        warnings.append(f"`y` in {array.path.name} looks one-hot, but must hold class numbers: save `y.argmax(1)`")


def _collect(blocks: Iterator[Array], rows: int) -> Array:
    block = next(blocks)
    whole = np.empty((rows, *block.shape[1:]), block.dtype)
    whole[: len(block)] = block
    filled = len(block)
    for block in blocks:
        whole[filled : filled + len(block)] = block
        filled += len(block)
    return whole


def _has_labels(loaded: Loaded, task: Task) -> bool:
    """Whether the targets are class numbers, or one binary label a row."""
    if "y" not in loaded.arrays:
        return False
    field, labels = loaded.fields["y"], loaded.arrays["y"]
    if task == "binary":
        return labels.size == len(labels) and bool(np.isin(labels, (0, 1)).all())
    return field.role == "ids" and bool(0 <= labels.max() < MOST_CLASSES)


def _count_labels(labels: Array, index: Array | None, least_classes: int) -> list[int]:
    counts = np.zeros(max(int(labels.max()) + 1, least_classes, 2), np.int64)
    step = max(1, _CHUNK * len(labels) // labels.size)
    for first in range(0, len(labels if index is None else index), step):
        block = labels[first : first + step] if index is None else labels[index[first : first + step]]
        counts += np.bincount(block[block >= 0].astype(np.int64), minlength=len(counts))
    return [int(count) for count in counts]


def _check_groups(loaded: Loaded, name: str) -> None:
    if name == "y" or loaded.fields.get(name) not in (Field("ids", []), Field("ids", [1])):
        rule = "must name an array beside the inputs and `y`, with one integer for each row"
        raise SettingError("data.split_by", f"{rule}; the data holds {_listed(loaded.fields)}")


def _hold_out(loaded: Loaded, task: Task, holdout: Holdout | None) -> list[Array | None]:
    """The positions of the training rows and then of the validation rows; `None` stands for every row."""
    if holdout is None:
        return [None]
    rows = _rows(loaded)
    if _has_labels(loaded, task) and loaded.arrays["y"].size == rows:
        strata = np.maximum(loaded.arrays["y"].ravel().astype(np.int32), -1) + 1
    else:
        strata = np.zeros(rows, np.uint8)
    groups = None
    if holdout.split_by:
        _check_groups(loaded, holdout.split_by)
        groups = np.unique(loaded.arrays[holdout.split_by].ravel(), return_inverse=True)[1]
    held = holdout.held(strata, groups)
    return [np.flatnonzero(part).astype(np.int32) for part in (~held, held)]
