"""What every kind of data becomes: splits of arrays, and the preprocessing that turns their rows into batches."""

from __future__ import annotations

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import write_atomically
from tlflow.base.wording import first_few
from tlflow.data.cache import digest_of
from tlflow.data.config import DataConfig, Source
from tlflow.data.holdout import Holdout
from tlflow.data.matching import find_values
from tlflow.data.order import PADDED_LENGTH, row_order
from tlflow.data.rows import Rows

if TYPE_CHECKING:
    from tlflow.graph import Node

# What the loss wants of the targets: i64 class numbers (cross-entropy), f32 zeros and ones (binary cross-entropy),
# f32 numbers (regression), or whatever the data holds, which may be nothing (a model's own loss).
Task: TypeAlias = Literal["classes", "binary", "numbers", "any"]

CellKind: TypeAlias = Literal["number", "category", "date", "embedding", "text", "image", "array"]

FORMAT = 2  # which added the checksum
MOST_ROWS = 2**31 - 1
PREPROCESSING_FILE = "preprocessing.json"
POSITIONS = "x/positions"  # a further input where a row holds several examples: each token's place in its own
FOLD = "x/fold"  # a further input under `data.out_of_fold`: the fold that each training row belongs to

_MOST_ROWS_OUT_OF_FOLD = 50_000  # in an evaluation
_WIDEST_ALIGNED_NAME = 30

FILE_ROW = "file_row"  # an array of a table's split: where each of its rows is in the file


class Batch(NamedTuple):
    inputs: dict[str, Node]  # by name; a lone input is `x`, and goes to `forward` whatever its argument is called
    target: Node | None
    weight: Node | None = None  # of each row, with a mean of 1 over its split


class RawInput(NamedTuple):
    """One row of an input before scaling, as a caller of an exported model supplies it."""

    shape: tuple[int, ...]
    dtype: str  # NumPy's name for it
    columns: tuple[str, ...] = ()  # what each position of the last axis holds, for tables; NaN is missing
    categories: Mapping[str, tuple[str, ...]] = {}  # such a column holds a value's index here, or the count for others
    texts: tuple[str, ...] = ()  # for a bag of words, the columns that it is made of
    hashes: tuple[int, ...] = ()  # and those of its ids, from 1 on


@dataclass(frozen=True, kw_only=True)
class Preprocessing(ABC):
    """All that was fitted on the training rows. It is stored with a run, and encodes every later file the same way."""

    kind: ClassVar[str]
    settings: ClassVar[tuple[str, ...]]  # the keys of `data:` that apply to this kind, besides the splits

    task: Task
    classes: list[str] = field(default_factory=list)  # as spelt in the data; empty where labels have no names
    class_counts: list[int] = field(default_factory=list)  # of training labels; empty unless they are classes

    @classmethod
    @abstractmethod
    def fit(cls, source: Source, config: DataConfig, task: Task, holdout: Holdout | None) -> Dataset:
        """Read the training source, and fit on the rows that are not held out."""

    @abstractmethod
    def divide(self, source: Source, holdout: Holdout | None, labelled: bool = True) -> Dataset:
        """Encode a source, and hold out the same rows that `fit` would."""

    @abstractmethod
    def variables(self) -> dict[str, int]:
        """The sizes that this data defines, such as `features`, `classes`, `outputs`, `vocab` and `context`."""

    @abstractmethod
    def summary(self) -> list[tuple[str, str]]:
        """What the model is given, as (subject, description) lines. Both may hold users' text."""

    @property
    def class_names(self) -> list[str]:
        """Numbers stand in where the classes have no names. A binary label's two values count as classes."""
        count = 2 if self.task == "binary" else len(self.class_counts)
        return self.classes or [str(label) for label in range(count)]

    def tensor_variables(self) -> dict[str, list[Any]]:
        """Fitted values that a model's `new` may ask for, as it does for `variables`."""
        return {}

    def used_settings(self) -> tuple[str, ...]:
        """Those of `settings` that have an effect on this data."""
        return self.settings

    def configured(self, config: DataConfig) -> Self:
        """With the config's choice of the settings that nothing was fitted to: `csv`, `sheet` and `augment`."""
        chosen: dict[str, Any] = {
            name: getattr(config, name) for name in ("csv", "sheet", "augment") if name in self.settings
        }
        return replace(self, **chosen)

    def defaults_for(self, config: DataConfig) -> DataConfig:
        """The config of a run that starts from this one's weights, with this one's settings where it has none."""
        return config

    def with_inputs_of(self, earlier: Self, warnings: list[str]) -> Self:
        """Preparing its inputs as an earlier model's were."""
        return self

    def with_targets_of(self, earlier: Self, warnings: list[str]) -> Self:
        """Giving each output the meaning that it had in an earlier model, if these targets are among that one's."""
        slots = find_values(self.classes, earlier.classes) if self.classes else range(len(self.class_counts))
        if self.classes and earlier.classes and None in slots:
            warnings.append(
                f"the outputs of `model.init_from` stood for {first_few(earlier.classes, 6)}, "
                f"and now stand for {first_few(self.classes, 6)}; `model.init_skip` can start its head afresh"
            )
        if None in slots or not 0 < len(slots) <= len(earlier.class_counts):
            return self
        counts = dict(zip(slots, self.class_counts))
        class_counts = [counts.get(slot, 0) for slot in range(len(earlier.class_counts))]
        return replace(self, classes=earlier.classes if self.classes else [], class_counts=class_counts)

    def without_counts(self) -> Self:
        """With the number of classes but not their sizes, so that more rows are no reason to compile."""
        return replace(self, class_counts=[0] * len(self.class_counts))

    def for_lengths(self, longest: int) -> Self:
        """For the programs of a split whose rows differ in length, and are at most this long."""
        return self

    def read(self, source: Source | Rows, labelled: bool = True) -> Split:
        """Other rows, in order. Targets are required if `labelled` and training had them, else left out."""
        if isinstance(source, Rows):
            return self._read_rows(source, labelled)
        return self.divide(source, None, labelled).train

    def _read_rows(self, rows: Rows, labelled: bool) -> Split:
        raise TlflowError(f"this model's data ({self.kind}) is read from a file, and not from rows in memory")

    def cell_kinds(self) -> dict[str, CellKind]:
        """The columns that a row in memory has for its inputs."""
        return {}

    @abstractmethod
    def raw_inputs(self) -> dict[str, RawInput]:
        """What `scale` takes."""

    @abstractmethod
    def scale(self, raw: Mapping[str, Node]) -> dict[str, Node]:
        """The model's inputs, from a batch of raw ones."""

    def raw_input_of(self, name: str) -> str | None:
        """The raw input that one of the model's is made from, if any."""
        return name

    def mean_weight(self) -> float | None:
        """Of the training rows, if they have weights."""
        return None

    @abstractmethod
    def raw_target(self) -> RawInput | None:
        """What `scale_target` takes: class numbers, or values in the data's own units."""

    def scale_target(self, raw: Node) -> Node:
        """What the loss takes, from a batch of raw targets."""
        return raw

    def unscale(self, values: Node) -> Node:
        """A batch of predictions or targets in the data's own units."""
        return values

    @abstractmethod
    def gather(self, arrays: Mapping[str, Node], rows: Node, key: Node | None) -> Batch:
        """The batch for these positions in the arrays."""

    def identify(self, source: Source | Rows) -> Iterator[Sequence[str]]:
        """The names of the columns that tell a source's rows apart, and then each row's cells in those columns."""
        return itertools.repeat(())

    def origins(self, split: Split) -> Array | None:
        """Which of its source's rows each row of an unlabelled split stands for, unless that is all, in order."""
        return None

    def output_names(self) -> list[str]:
        """What each of a regression's outputs is, where the data says."""
        return []

    def save(self, folder: Path) -> None:
        write_atomically(folder / PREPROCESSING_FILE, [self.to_text().encode()])

    def to_text(self) -> str:
        """The checksum is of the values, so it holds whatever an editor does to the spaces and line ends."""
        fields = self.to_json()
        return json.dumps(fields | {"checksum": digest_of(fields)}, indent=1)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "kind": self.kind, **asdict(self)}

    @classmethod
    @abstractmethod
    def from_fields(cls, fields: dict[str, Any], folder: Path) -> Self:
        """The inverse of `to_json`, less `format` and `kind`. Whatever else `save` wrote is in `folder`."""


@dataclass(frozen=True)
class SplitSpec:
    """All that a graph may know of a split. Its number of rows is no part of that."""

    preprocessing: Preprocessing
    arrays: dict[str, RawInput]  # a row of each

    def batch(self, arrays: Mapping[str, Node], rows: Node, key: Node | None = None) -> Batch:
        """The graph of a batch, from a node for each of `self.arrays` and a vector of the split's row numbers.

        Training passes a random `key` that differs at each step; without one, nothing is augmented. A row's draws
        depend on the key and the row's number alone. Inputs and targets come out as f32 or i64.
        """
        from tlflow.data import graphs

        positions = graphs.take_rows(arrays["index"], rows) if "index" in arrays else rows
        batch = self.preprocessing.gather(arrays, positions, key)
        if "fold" in arrays:
            batch.inputs[FOLD] = graphs.widen(graphs.take_rows(arrays["fold"], positions))
        return batch


@dataclass(frozen=True)
class Split:
    """Rows to train or evaluate on.

    The arrays are C-contiguous, and may be read-only memory maps. Their first sizes need not be `rows`, or agree.
    An array named `index` gives each row's position in the others. Where rows differ in length, `lengths` has those.
    Under `data.out_of_fold`, the training rows have their `fold`.
    """

    preprocessing: Preprocessing
    arrays: dict[str, Array]
    rows: int
    source: str  # the file or folder, for messages
    fingerprint: str  # changes whenever the source's content does
    warnings: tuple[str, ...] = ()
    aside: Mapping[str, Array] = field(default_factory=dict)  # what else is known of the rows; no program reads it

    def __post_init__(self) -> None:
        if self.rows == 0:
            raise TlflowError("there are no rows to use", Place(self.source), self.warnings)
        if self.rows > MOST_ROWS:
            raise TlflowError(f"there are {self.rows:,} rows; the limit is {MOST_ROWS:,}", Place(self.source))

    @property
    def spec(self) -> SplitSpec:
        rows = {name: RawInput(array.shape[1:], array.dtype.name) for name, array in self.arrays.items()}
        known = self.preprocessing.without_counts()
        return SplitSpec(known if self.lengths is None else known.for_lengths(int(self.lengths.max())), rows)

    @cached_property
    def lengths(self) -> Array | None:
        """Of each row, if they differ."""
        lengths = self.arrays.get("lengths")
        return lengths[self.arrays["index"]] if lengths is not None and "index" in self.arrays else lengths

    def sizes(self, rows: Array | slice = slice(None)) -> dict[str, int]:
        """The run-time sizes that a batch of these rows needs, apart from their number."""
        return {} if self.lengths is None else {PADDED_LENGTH: int(self.lengths[rows].max())}

    def by_length(self) -> Split:
        """With the shortest rows first, so that a pass in order pads its batches very little."""
        if self.lengths is None:
            return self
        order = np.argsort(self.lengths, kind="stable").astype(np.int32)
        index = self.arrays["index"][order] if "index" in self.arrays else order
        return replace(self, arrays=self.arrays | {"index": index})

    @property
    def has_folds(self) -> bool:
        return "fold" in self.arrays

    def without_folds(self) -> Split:
        return replace(self, arrays={name: array for name, array in self.arrays.items() if name != "fold"})

    def out_of_fold(self, seed: int) -> Split:
        """The training rows as a validation split. Of very many, it takes a sample."""
        if self.rows <= _MOST_ROWS_OUT_OF_FOLD:
            return self
        sample = np.sort(row_order(self.rows, seed + 1, 0, _MOST_ROWS_OUT_OF_FOLD))
        arrays = self.arrays | {"index": sample}
        if "weight" in arrays:
            arrays["weight"] = arrays["weight"] / (arrays["weight"][sample].mean() or np.float32(1))
        return replace(self, arrays=arrays, rows=len(sample))

    def position(self, row: int) -> int:
        """Where a row is in the arrays; for array files and tables, that is its index in the user's file."""
        places = self.arrays.get("index", self.arrays.get(FILE_ROW))
        return row if places is None else int(places[row])

    def check_labels(self, outputs: int) -> None:
        """Refuse class numbers that a model with this many outputs cannot predict."""
        fitted = self.preprocessing
        if fitted.classes or "y" not in self.arrays:
            needed = fitted.variables().get("classes", 0)
            if needed > outputs:
                raise TlflowError(
                    f"the data has {needed} classes, but the model has {outputs} outputs",
                    Place(self.source),
                    ["give the model `$classes` as its number of outputs"],
                )
        elif (labels := self.arrays["y"]).max() >= outputs:
            where = np.unravel_index(np.argmax(labels >= outputs), labels.shape)
            raise TlflowError(
                f"label {labels[where]} in row {where[0]} of `y` is out of range: the model has {outputs} outputs",
                Place(self.source),
            )


@dataclass(frozen=True)
class Dataset:
    train: Split
    val: Split | None

    @property
    def preprocessing(self) -> Preprocessing:
        return self.train.preprocessing

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train} | ({"val": self.val} if self.val else {})

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: split.fingerprint for name, split in self.splits.items()}

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for split in self.splits.values() for warning in split.warnings))

    def summary(self) -> list[tuple[str, str]]:
        rows = ", ".join(f"{split.rows:,} {name}" for name, split in self.splits.items())
        if self.val and self.val.has_folds:
            rows = f"{self.train.rows:,} train, {self.val.rows:,} of them validated out of fold"
        parts = self.preprocessing.summary()
        width = min(max(len(name) for name, _ in parts), _WIDEST_ALIGNED_NAME)
        return [("rows", rows), *(("", f"{name:<{width}}  {text}") for name, text in parts)]


def describe_classes(names: list[str], counts: list[int], most: int = 6) -> str:
    if not names or len(names) > most:
        return f"{len(counts):,} classes, of {min(counts):,} to {max(counts):,} labels each"
    return f"{len(counts)} classes: " + ", ".join(f"{name} ({count:,})" for name, count in zip(names, counts))
