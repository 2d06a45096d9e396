"""The `data:` section of a config."""

# ruff: noqa: RUF009 (`_setting` and `_section` return a `field`)

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NewType, TypeAlias, TypeVar

from tlflow.base.errors import TlflowError

T = TypeVar("T")

Location = NewType("Location", str)  # a URL, or a path that the config's loader has made absolute

Source: TypeAlias = str | Mapping[str, str]  # one file or folder, or a file for each named array
ColumnKind: TypeAlias = Literal["number", "category", "date", "embedding", "text", "image", "weight", "id", "ignore"]

# What a run's preprocessing is fitted under, so that a resumed run cannot change it.
_FITTED = (
    "target",
    "columns",
    "inputs",
    "max_categories",
    "context",
    "time",
    "horizon",
    "group",
    "future",
    "unlabelled",
    "tokenizer",
    "pack",
    "image",
    "refit",
    "folds",
    "fold",
    "split_by",
    "out_of_fold",
)
FITTED_SETTINGS = tuple(f"data.{key}" for key in _FITTED)


class SettingError(TlflowError):
    """A setting that does not suit the data. Whoever knows where `key` was written adds the place."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(f"`{key}` {message}")
        self.key = key


def _setting(default: T, doc: str, **rules: float | str) -> T:
    return field(default=default, metadata={"doc": doc, **rules})


def _section(factory: Callable[[], T], doc: str) -> T:
    return field(default_factory=factory, metadata={"doc": doc})


@dataclass(frozen=True)
class CsvConfig:
    """How a table's text is read. Every setting is needed only where the file leaves it open."""

    delimiter: str | None = _setting(None, "The character between cells. Default: a comma, semicolon, tab or bar.")
    decimal: Literal[".", ","] | None = _setting(None, "The decimal mark; the other mark may group thousands.")
    header: bool | None = _setting(
        None, "`false` if no row holds names, and the columns are called 1, 2, 3 ...; `true` if they look like data."
    )
    header_line: int | None = _setting(
        None, "The line of the column names, or without those of the first row, counted from 1.", min=1, max=1_000_000
    )
    encoding: str = _setting("utf-8", "The file's encoding, such as `cp1252` or `utf-16`.")
    date_format: str | None = _setting(None, "How dates other than ISO 8601 are written, such as `%d/%m/%Y`.")
    missing: tuple[str, ...] = _setting(
        (), "Further marks of a missing value, in any column. A number matches in any spelling."
    )
    units: tuple[str, ...] = _setting((), "Signs to drop from either end of a number, such as `$`, `%` or `kg`.")


@dataclass(frozen=True)
class ImageConfig:
    """The size and scaling of images."""

    size: int | tuple[int, int] | None = _setting(
        None, "Resize image files to a square of this side, or to [height, width].", min=1, max=8192
    )
    channels: int | None = _setting(
        None, "1 for grey or 3 for RGB. Default: grey only if every training image is.", min=1
    )
    resize: Literal["middle", "stretch", "timm", "transformers"] = _setting(
        "middle",
        "How a file gets that size: the largest part of that shape about its `middle`, a `stretch` of all of it, "
        "or a crop that is rounded to whole pixels as in `timm` or `transformers`.",
    )
    crop: float = _setting(1.0, "The share of the shorter side that `timm` and `transformers` keep.", min=0.1, max=1)
    filter: Literal["nearest", "bilinear", "bicubic", "lanczos"] = _setting("bicubic", "The filter that resizes.")
    mean: tuple[float, ...] = _setting((0.0,), "Subtracted from each channel, once pixels are scaled to 0..1.")
    std: tuple[float, ...] = _setting((1.0,), "Divides each channel after that.", above=0)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> ImageConfig:
        parts: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
        return cls(**parts)

    @property
    def sides(self) -> tuple[int, int] | None:
        """The height and the width."""
        return (self.size, self.size) if isinstance(self.size, int) else self.size


@dataclass(frozen=True)
class AugmentConfig:
    """Random changes to training images, drawn afresh at each step."""

    flip: bool = _setting(False, "Mirror half of the images from left to right.")
    crop_padding: int = _setting(
        0, "Pad each side with this many black pixels, and crop back at random.", min=0, max=8192
    )
    rotate: float = _setting(0.0, "Turn by up to this many degrees, either way.", min=0, max=180)
    resized_crop: float = _setting(
        1.0, "Enlarge a random part to the whole. It has at least this share of the area.", above=0, max=1
    )
    jitter: float = _setting(0.0, "Change brightness, contrast and saturation, each by up to this share.", min=0, max=1)


@dataclass(frozen=True)
class DataConfig:
    """Where the rows come from, and how they reach the model."""

    train: Location | dict[str, Location] = field(
        metadata={
            "doc": "The training data: CSV, TSV, Parquet, JSON Lines, xlsx, ods, npz, safetensors, text, "
            "an image folder, {images: FOLDER, masks: FOLDER}, or {x: FILE, y: FILE} of npy or IDX files. "
            "A file may be a URL, and may end in `#sha256=DIGEST`.",
            "under": "root",
        }
    )
    val: float | Location | dict[str, Location] | None = _setting(
        None,
        "The validation data, or a fraction of `train`: seeded and stratified, or the tail of a text or series.",
        under="root",
        min=0,
        below=1,
    )
    test: Location | dict[str, Location] | None = _setting(None, "The test data, for `tlflow eval`.", under="root")
    folds: int | None = _setting(
        None, "Cross-validate on this many folds of `train`, and then train on all of it.", min=2, max=1000
    )
    fold: int | None = _setting(None, "Train only this one of the `folds`, counted from 1.", min=1)
    split_by: str | None = _setting(
        None, "The column, array or JSON key whose rows stay together: no value is on both sides of a split."
    )
    out_of_fold: int | None = _setting(
        None,
        "Deal a table's training rows into this many folds, and give `loss` and `forward` each row's as `fold`. "
        "Without `val`, those rows also validate the model.",
        min=2,
        max=255,
    )
    root: Location | None = _setting(None, "The folder or URL that `train`, `val` and `test` are relative to.")
    checksums: dict[str, str] = _section(dict, "The SHA-256 of each file that is downloaded, by the file's name.")
    target: str | tuple[str, ...] | None = _setting(None, "The column or columns of a table to predict.")
    positive: str | None = _setting(
        None,
        "The class that precision, recall, F1, IoU, the curves and `threshold` speak of. Default: the second of two.",
    )
    columns: dict[str, ColumnKind] = _section(dict, "The kind of a table's column, by name. The rest are inferred.")
    inputs: dict[str, str] = _section(dict, "Arguments of `forward`, each with the column of a table that it gets.")
    max_categories: int = _setting(100, "The most values of one column that get a slot of their own.", min=1)
    csv: CsvConfig = _section(CsvConfig, "How a table's text is read.")
    sheet: str | None = _setting(None, "The sheet of a workbook. Default: its only one.")
    context: int | None = _setting(
        None, "The positions in a window of text or of a series, or the most tokens of a text in a table.", min=1
    )
    time: str | None = _setting(None, "The column that orders a table, and makes it a series.")
    horizon: int = _setting(1, "The positions after a window of a series that are predicted.", min=1)
    group: str | None = _setting(None, "The column that tells several series in one table apart.")
    future: tuple[str, ...] = _setting((), "The columns of a series that are known over the horizon, such as holidays.")
    season: int | None = _setting(
        None, "The rows of a series' season, for the naive forecast. Default: what the step of `time` suggests.", min=1
    )
    tokenizer: Literal["chars", "bytes"] | Location | None = _setting(
        None, "For text: `chars` (default), `bytes`, a tokenizer.json or hf://owner/name."
    )
    pack: bool = _setting(True, "Let several examples of a chat file share a row. The model must take `positions`.")
    image: ImageConfig = _section(ImageConfig, "The size and scaling of images.")
    augment: AugmentConfig = _section(AugmentConfig, "Random changes to training images.")
    unlabelled: str | None = _setting(
        None, "The value of a mask's pixels that have no class, such as `255` or `#ffffff`."
    )
    refit: bool = _setting(False, "Fit the preprocessing afresh, although `model.init_from` brings its own.")

    arguments: tuple[str, ...] = ()
    """The model's, which tell what it can take of a table. This is no key: `load_dataset` fills it in."""

    def __post_init__(self) -> None:
        if self.fold and self.fold > (self.folds or 0):
            raise SettingError("data.fold", f"is {self.fold}, but `data.folds` is {self.folds or 'not set'}")

    @property
    def cross_validates(self) -> bool:
        return self.folds is not None and self.fold is None

    @property
    def has_validation(self) -> bool:
        return self.val is not None or self.out_of_fold is not None or self.fold is not None

    @property
    def validates_out_of_fold(self) -> bool:
        return self.out_of_fold is not None and not self.val and self.fold is None

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else tuple(self.target or ())
