"""A table, one example a row. It is converted once into a matrix of raw values, which the step standardises."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.base.wording import counted, first_few
from tlflow.data.cache import Appender, ArrayCollector, ArrayWriter, announce, cached, digest_of, file_digest
from tlflow.data.config import AugmentConfig, CsvConfig, DataConfig, ImageConfig, SettingError, Source
from tlflow.data.dataset import (
    FILE_ROW,
    Batch,
    CellKind,
    Dataset,
    Preprocessing,
    RawInput,
    Split,
    Task,
    describe_classes,
)
from tlflow.data.fetch import fetch_one, suffix_of
from tlflow.data.holdout import Holdout
from tlflow.data.matching import find_values, name_key
from tlflow.data.rows import SOURCE, Rows
from tlflow.data.tables.bags import BagTally
from tlflow.data.tables.columns import Column, Feature, Tally, describe_numbers
from tlflow.data.tables.doubts import column_warnings
from tlflow.data.tables.encoder import ColumnEncoder
from tlflow.data.tables.feeds import Feeds, stored_name
from tlflow.data.tables.labels import LabelList
from tlflow.data.tables.leaks import leak_warnings
from tlflow.data.tables.opening import open_table, readers_of, table_file, values_of
from tlflow.data.tables.weights import read_weights, with_mean_one

if TYPE_CHECKING:
    from tlflow.data.image_files import ImageFiles
    from tlflow.data.tables.cells import Cells, Chunk
    from tlflow.data.tables.file_cells import FileCells
    from tlflow.data.tables.values import Reader, Values
    from tlflow.graph import Node

PLAIN_SETTINGS = ("target", "columns", "max_categories", "csv", "sheet", "split_by")

_IMAGE_SETTINGS = ("image", "augment")
_NUMBERS_LISTED = 12


@dataclass(frozen=True, kw_only=True)
class Table(Preprocessing):
    kind = "table"
    settings: ClassVar[tuple[str, ...]] = (*PLAIN_SETTINGS, "inputs", *_IMAGE_SETTINGS)

    csv: CsvConfig
    sheet: str | None = None
    columns: list[Column] = field(default_factory=list)
    targets: list[Column] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    feeds: Feeds = field(default_factory=Feeds)
    weight: Column | None = None
    label_list: LabelList | None = None  # the one column that the targets come from
    augment: AugmentConfig = field(default_factory=AugmentConfig)

    @classmethod
    def fit(cls, source: Source, config: DataConfig, task: Task, holdout: Holdout | None) -> Dataset:
        path = table_file(source)
        fitted, warnings = cls._fitted(path, config, task, holdout)
        # Images can change while their table does not, so their shapes are no part of its entry in the cache.
        if files := fitted._image_files(path):
            images = {name: image.fitted(files[name]) for name, image in fitted.feeds.images.items()}
            fitted = replace(fitted, feeds=replace(fitted.feeds, images=images), augment=config.augment)
        dataset = fitted.divide(source, holdout)
        if cls.kind == "table" and "y" in (arrays := dataset.train.arrays):
            names = [name for column in fitted.columns for name in column.raw_names]
            leaks = leak_warnings(names, arrays["x"], arrays["y"], bool(fitted.classes))
            key = ["leaks", fitted.to_json(), dataset.train.fingerprint, holdout]
            warnings = [*warnings, *cached(key, lambda _: list(leaks)).facts]
        return replace(dataset, train=replace(dataset.train, warnings=(*warnings, *dataset.train.warnings)))

    @classmethod
    def _fitted(cls, path: Path, config: DataConfig, task: Task, holdout: Holdout | None) -> tuple[Self, list[str]]:
        def convert(_: ArrayWriter) -> dict[str, Any]:
            announce("Fitting on", path, path.stat().st_size)
            needed = {name_key(name) for name in (*config.targets, config.time, config.group, config.split_by) if name}
            unused = {name for name, kind in config.columns.items() if kind in ("ignore", "id")}
            unused = {name for name in unused if name_key(name) not in needed}
            expected = [*config.targets, *config.columns, *config.inputs.values()]
            with open_table(path, config.csv, expected, config.sheet, lambda name: name not in unused) as values:
                summary = [f"{path.name}: {warning}" for warning in _summary_warnings(values)]
                try:
                    fitted, warnings = cls._fit(values, config, task, holdout)
                except TlflowError as error:
                    error.notes += summary
                    raise
            return {"fields": asdict(replace(fitted, sheet=config.sheet)), "warnings": [*summary, *warnings]}

        settings = {name: value for name, value in asdict(config).items() if name in (*cls.settings, "arguments")}
        facts = cached(["fit", cls.kind, file_digest(path), suffix_of(path), settings, task, holdout], convert).facts
        return cls.from_fields(facts["fields"], path), facts["warnings"]

    @classmethod
    def _draft(cls, values: Values[FileCells], config: DataConfig, task: Task) -> tuple[Self, list[str]]:
        """The columns and their roles, with nothing fitted yet; and warnings."""
        from tlflow.data.tables.inference import infer_schema

        roles = infer_schema(values, config, task)._asdict()
        inputs, warnings = roles.pop("inputs"), roles.pop("warnings")
        return cls(task=task, csv=config.csv, columns=inputs, **roles), warnings

    @classmethod
    def _fit(
        cls, values: Values[FileCells], config: DataConfig, task: Task, holdout: Holdout | None
    ) -> tuple[Self, list[str]]:
        draft, warnings = cls._draft(values, config, task)
        columns = {column.name: column for column in (*draft.columns, *draft._target_columns(), *draft._weights())}
        readers = readers_of(values, list(columns.values())) | draft._text_readers(values)
        bags = {name: BagTally(bag, readers) for name, bag in draft.feeds.bags.items()}
        tallies = {name: Tally(column, readers[name]) for name, column in columns.items()}
        counts = np.zeros(len(draft.classes), np.int64)
        for chunk, targets, training, _ in draft._scan(values, readers, holdout, labelled=True):
            for tally in tallies.values():
                tally.add(chunk, training)
            for bag in bags.values():
                bag.add(chunk, training)
            if draft.classes:
                counts += np.bincount(targets[training, 0].astype(np.int64), minlength=len(counts))
        fitted = {name: draft._finish(name, tally, config) for name, tally in tallies.items()}
        inputs = [fitted[column.name] for column in draft.columns if fitted[column.name].raw_names]
        if not inputs and not draft.feeds.column_names and cls.kind != "sentences":
            raise TlflowError("no column is left for the model to read", values.cells.header_place, warnings)

        warnings += column_warnings(fitted, tallies, draft.classes)
        targets_fitted = draft.targets if draft.classes or draft.label_list else [fitted[x.name] for x in draft.targets]
        return replace(
            draft,
            columns=inputs,
            targets=targets_fitted,
            class_counts=counts.tolist(),
            feeds=replace(draft.feeds, bags={name: bag.fitted() for name, bag in bags.items()}),
            weight=draft.weight and fitted[draft.weight.name],
        ), warnings

    def used_settings(self) -> tuple[str, ...]:
        return tuple(name for name in self.settings if self.feeds.images or name not in _IMAGE_SETTINGS)

    def defaults_for(self, config: DataConfig) -> DataConfig:
        image = next((image.config for image in self.feeds.images.values()), config.image)
        return replace(config, image=image) if config.image == ImageConfig() else config

    def _finish(self, name: str, tally: Tally, config: DataConfig) -> Column:
        return tally.fitted(config.max_categories)

    def with_inputs_of(self, earlier: Self, warnings: list[str]) -> Self:
        known = set(map(name_key, earlier.input_names()))
        if new := [f"`{name}`" for name in self.input_names() if name_key(name) not in known]:
            warnings.append(f"leaving out {first_few(new, 6)}, which `model.init_from` was not trained on")
        if leaked := [name for name in Table.output_names(self) if name_key(name) in known and self.kind != "series"]:
            raise SettingError("data.target", f"names `{leaked[0]}`, which is an input column of `model.init_from`")
        ids = [name for name in self.ids if name_key(name) not in known]
        return replace(self, columns=earlier.columns, feeds=earlier.feeds, ids=ids)

    def with_targets_of(self, earlier: Self, warnings: list[str]) -> Self:
        if self.classes or earlier.classes:
            return super().with_targets_of(earlier, warnings)
        ours, theirs = (sorted(name_key(column.name) for column in table.targets) for table in (self, earlier))
        if ours == theirs:
            return replace(self, targets=earlier.targets)
        if ours and theirs:
            warnings.append(f"`model.init_from` predicted {first_few(earlier.output_names(), 6)}, not these targets")
        return self

    def divide(self, source: Source, holdout: Holdout | None, labelled: bool = True) -> Dataset:
        path = table_file(source)
        digest = file_digest(path)

        def convert(writer: ArrayWriter) -> list[str]:
            announce("Converting", path, path.stat().st_size)
            grouping = [holdout.split_by] if holdout and holdout.split_by else []
            with self.open(path, [*self._column_names(), *grouping]) as values:
                known = {*self.classes, *(value for column in self.columns for value in column.values)}
                return [*_summary_warnings(values, known), *self._convert(values, writer, holdout, labelled)]

        arrays, warnings = cached(["rows", self.to_json(), digest, suffix_of(path), holdout, labelled], convert)
        fingerprint = digest
        for name, files in self._image_files(path).items():
            arrays[stored_name(name)], content = self.feeds.images[name].pixels(files)
            fingerprint, warnings = digest_of([fingerprint, content]), [*warnings, *files.depth_warnings()]
        about = str(path), fingerprint, [f"{path.name}: {warning}" for warning in warnings]
        val = self._split(arrays, "val", *about) if holdout and holdout.holds_rows else None
        return Dataset(self._split(arrays, "train", *about), val)

    def _read_rows(self, rows: Rows, labelled: bool) -> Split:
        values, collector = values_of(rows, self.csv), ArrayCollector()
        warnings = self._convert(values, collector, None, labelled)
        arrays = collector.arrays()
        for name, image in self.feeds.images.items():
            arrays[stored_name(name)] = image.read(rows, values.cells.position(image.name))
        return self._split(arrays, "train", SOURCE, "", warnings)

    def _split(self, arrays: dict[str, Array], name: str, source: str, fingerprint: str, warnings: list[str]) -> Split:
        """An array's name may begin with that of its split, or with `aside`."""
        parts: dict[str, dict[str, Array]] = {}
        for key, array in arrays.items():
            part, _, short = key.rpartition(".")
            parts.setdefault(part or name, {})[short] = array
        own = parts[name]
        if self.weight and "weight" in own:
            own["weight"] = with_mean_one(own["weight"], self.weight.name, source)
        rows = len(own.get("index", own["x"]))
        return Split(self, own, rows, source, fingerprint, tuple(warnings), parts.get("aside", {}))

    def open(self, path: Path, used: Sequence[str]) -> contextlib.AbstractContextManager[Values[FileCells]]:
        """A later file, of which only the `used` columns need be read."""
        keys = set(map(name_key, used))
        return open_table(
            path, self.csv, self._column_names(), self.sheet, lambda name: name_key(name) in keys, is_later=True
        )

    def _image_files(self, path: Path) -> dict[str, ImageFiles]:
        """By argument."""
        return {
            name: image.listed(path, [asdict(self.csv), self.sheet], lambda: self.open(path, self.feeds.column_names))
            for name, image in self.feeds.images.items()
        }

    def cell_kinds(self) -> dict[str, CellKind]:
        kinds: dict[str, CellKind] = {column.name: column.kind for column in self.columns}
        kinds |= dict.fromkeys(self.feeds.text_columns, "text")
        return kinds | {image.name: "image" for image in self.feeds.images.values()}

    def input_names(self) -> list[str]:
        """Of the columns that the model reads."""
        return [*(column.name for column in self.columns), *self.feeds.column_names]

    def _column_names(self) -> list[str]:
        return [*self.input_names(), *(column.name for column in (*self._target_columns(), *self._weights()))]

    def _target_columns(self) -> list[Column]:
        """As the file has them."""
        return [Column(self.label_list.name, "category")] if self.label_list else self.targets

    def _weights(self) -> list[Column]:
        return [self.weight] if self.weight else []

    def _convert(self, values: Values[Cells], writer: Appender, holdout: Holdout | None, labelled: bool) -> list[str]:
        encoder = ColumnEncoder(self.columns, values)
        weights = [column for column in self._weights() if labelled and values.cells.find(column.name) is not None]
        labels = [*self._target_columns(), *weights] if labelled else []
        readers = encoder.readers | self._text_readers(values) | readers_of(values, labels)
        faults: Counter[str] = Counter()
        unlabelled = values.cells.rows
        for chunk, targets, *parts in self._scan(values, readers, holdout, labelled):
            used = parts[0] | parts[1]
            inputs = {"x": encoder.encode(chunk, used)} | self._stored(chunk, readers, faults, used, writer)
            if weights:
                inputs["weight"] = read_weights(readers[weights[0].name], chunk, used)
            for name, rows in zip(("train", "val"), parts):
                unlabelled -= int(np.count_nonzero(rows))
                for key, array in inputs.items():
                    writer.append(f"{name}.{key}", array[rows])
                if targets.shape[1] and self._predicts_class_numbers:
                    writer.append(f"{name}.y", targets[rows, 0].astype(np.int32))
                elif targets.shape[1]:
                    writer.append(f"{name}.y", targets[rows].astype(np.float32))
        if holdout and holdout.out_of_fold:
            writer.append("train.fold", holdout.training_folds(*self._strata_and_groups(values, holdout)))
        warnings = encoder.warnings() + self._fault_warnings(faults)
        if self.weight and labelled and not weights:
            warnings.append(f"there is no column `{self.weight.name}`, so all rows weigh the same")
        if unlabelled:
            warnings.append(f"leaving out {counted(unlabelled, 'row')} with no target")
        return warnings

    def _text_readers(self, values: Values[Cells]) -> dict[str, Reader]:
        return {name: values.reader(name, "text") for name in self.feeds.text_columns}

    def _stored(
        self, chunk: Chunk, readers: dict[str, Reader], faults: Counter[str], used: Array, writer: Appender
    ) -> dict[str, Array]:
        """The further arrays that have a row for each of the chunk's. What the splits share goes to the writer."""
        arrays = {stored_name(name): bag.encode(chunk, readers) for name, bag in self.feeds.bags.items()}
        return arrays | {FILE_ROW: np.arange(chunk.first, chunk.first + chunk.rows, dtype=np.int32)}

    def _fault_warnings(self, faults: Counter[str]) -> list[str]:
        """Of what `_stored` has counted."""
        return []

    def _scan(
        self, values: Values[Cells], readers: dict[str, Reader], holdout: Holdout | None, labelled: bool
    ) -> Iterator[tuple[Chunk, Array, Array, Array]]:
        """Each chunk, its targets, and which of its rows are for training and for validation."""
        targets = [readers[column.name] for column in self._target_columns()] if labelled else []
        is_held = holdout.held(*self._strata_and_groups(values, holdout)) if holdout and holdout.holds_rows else None
        for chunk, found, usable in self._with_targets(values, list(readers.values()), targets):
            held = np.zeros(chunk.rows, np.bool_)
            if is_held is not None:
                held[usable], is_held = np.split(is_held, [np.count_nonzero(usable)])
            yield chunk, found, usable & ~held, held

    def _with_targets(
        self, values: Values[Cells], wanted: list[Reader], targets: list[Reader]
    ) -> Iterator[tuple[Chunk, Array, Array]]:
        """Each chunk, its targets, and which of its rows have them all."""
        for chunk in values.cells.chunks(expression for reader in wanted for expression in reader.expressions):
            found = np.column_stack([np.empty((chunk.rows, 0)), *(self._read_target(x, chunk) for x in targets)])
            yield chunk, found, np.asarray(~np.isnan(found).any(axis=1))

    def _strata_and_groups(self, values: Values[Cells], holdout: Holdout) -> tuple[Array, Array | None]:
        """Of the rows that have their targets, as `Holdout` takes them."""
        targets = list(readers_of(values, self._target_columns()).values())
        grouping = [values.reader(holdout.split_by, "category")] if holdout.split_by else []
        strata, groups = [], []
        numbers: dict[str, int] = {}
        for chunk, found, usable in self._with_targets(values, targets + grouping, targets):
            strata.append((found[usable, 0] if self.classes else np.zeros(np.count_nonzero(usable))).astype(np.int32))
            for texts, indices in (reader.distinct(chunk) for reader in grouping):
                groups.append(np.array([numbers.setdefault(text, len(numbers)) for text in texts])[indices[usable]])
        return np.concatenate(strata), np.unique(np.concatenate(groups), return_inverse=True)[1] if groups else None

    def _read_target(self, reader: Reader, chunk: Chunk) -> Array:
        if self.label_list:
            return self.label_list.read(reader, chunk)
        if not self.classes:
            numbers = reader.measures(chunk)[""]
            if self.task == "binary" and (outside := (numbers < 0) | (numbers > 1)).any():
                message = f"column `{reader.name}` holds {numbers[outside][0]:g}, but binary targets are from 0 to 1"
                raise reader.cells.error(chunk.first + int(np.argmax(outside)), message, column=reader.name)
            return numbers
        texts, indices = reader.distinct(chunk)
        labels = find_values(texts, self.classes)
        for index, (text, label) in enumerate(zip(texts, labels)):
            if text and label is None:
                message = f"`{text}` in column `{reader.name}` is not a class of the training data"
                notes = [f"its classes: {first_few(self.classes, 12)}"]
                raise reader.cells.error(chunk.first + int(np.argmax(indices == index)), message, notes, reader.name)
        return np.array([label if text else np.nan for text, label in zip(texts, labels)])[indices]

    @property
    def _predicts_class_numbers(self) -> bool:
        return bool(self.classes) and self.task != "binary"

    @property
    def standardised_targets(self) -> list[Feature]:
        is_regression = not self.classes and self.task != "binary"
        return [column.features(source)[0] for source, column in enumerate(self.targets)] if is_regression else []

    def features(self) -> list[Feature]:
        return self.feeds.features(self.columns)

    def variables(self) -> dict[str, int]:
        return self.feeds.variables(self.columns) | self._target_variables()

    def tensor_variables(self) -> dict[str, list[Any]]:
        numbers = {at: feature.scaled_quantiles() for at, feature in enumerate(self.features()) if not feature.is_flag}
        return self.feeds.idf() | {"numbers": list(numbers), "quantiles": list(numbers.values())}

    def _target_variables(self) -> dict[str, int]:
        found = {}
        if self.classes:
            found["classes"] = len(self.classes)
        if self.targets:
            found["outputs"] = len(self.classes) if self._predicts_class_numbers else len(self.targets)
        return found

    def summary(self) -> list[tuple[str, str]]:
        inputs = [column for column in self.columns if column not in self.targets]
        lines = [(column.name, column.describe()) for column in inputs]
        numbers = [column for column in inputs if column.kind == "number"]
        if len(numbers) > _NUMBERS_LISTED:
            others = [line for line, column in zip(lines, inputs) if column.kind != "number"]
            lines = [(f"{numbers[0].name} ... {numbers[-1].name}", describe_numbers(numbers)), *others]
        lines += self.feeds.summary()
        lines += [(column.name, f"weight, mean {self.mean_weight():.4g}") for column in self._weights()]
        lines += [(name, "id") for name in self.ids]
        if self.label_list:
            return [*lines, (self.label_list.name, f"target: {self.label_list.describe()}")]
        for column in self.targets:
            what = describe_classes(self.classes, self.class_counts) if self.classes else column.describe()
            lines.append((column.name, f"target: {what}"))
        return lines

    def raw_inputs(self) -> dict[str, RawInput]:
        names = tuple(name for column in self.columns for name in column.raw_names)
        categories = {column.name: tuple(column.values) for column in self.columns if column.is_indexed}
        row = {"x": RawInput((len(names),), "float32", names, categories)} if names else {}
        return row | self.feeds.raw_inputs()

    def raw_input_of(self, name: str) -> str | None:
        if name in (*self.feeds.bags, *self.feeds.images):
            return name
        return "x" if self.columns or not self.feeds.column_names else None

    def mean_weight(self) -> float | None:
        return self.weight.scales[""].mean if self.weight else None

    def scale(self, raw: Mapping[str, Node]) -> dict[str, Node]:
        return self.feeds.scale(self.columns, raw)

    def raw_target(self) -> RawInput | None:
        if self._predicts_class_numbers:
            return RawInput((), "int64")
        names = tuple(self.output_names())
        return RawInput((len(names),), "float32", names) if names else None

    def scale_target(self, raw: Node) -> Node:
        from tlflow.data.tables import scaling

        targets = self.standardised_targets
        return scaling.table_features(raw, targets) if targets else raw

    def unscale(self, values: Node) -> Node:
        from tlflow.data.tables import scaling

        targets = self.standardised_targets
        return scaling.restore_units(values, targets) if targets else values

    def gather(self, arrays: Mapping[str, Node], rows: Node, key: Node | None) -> Batch:
        from tlflow.data import graphs

        raw = {"x": graphs.take_rows(arrays["x"], rows)} if self.columns else {}
        return self._batch(self.scale(raw | self.feeds.gather(arrays, rows, self.augment, key)), arrays, rows)

    def _batch(self, inputs: dict[str, Node], arrays: Mapping[str, Node], rows: Node) -> Batch:
        from tlflow.data import graphs

        target = self.scale_target(graphs.widen(graphs.take_rows(arrays["y"], rows))) if "y" in arrays else None
        return Batch(inputs, target, graphs.take_rows(arrays["weight"], rows) if "weight" in arrays else None)

    def identify(self, source: Source | Rows) -> Iterator[Sequence[str]]:
        if isinstance(source, Rows):
            yield from self._identities(values_of(source, self.csv).cells)
        else:
            with self.open(fetch_one(source, "a table"), self._identifying()) as values:
                yield from self._identities(values.cells)

    def _identities(self, cells: Cells) -> Iterator[Sequence[str]]:
        found = {name: at for name in self._identifying() if (at := cells.find(name)) is not None}
        yield list(found)
        for chunk in cells.chunks(f"c{position}" for position in found.values()):
            columns = [column.tolist() for column in chunk.values.values()]
            yield from ([column[row] or "" for column in columns] for row in range(chunk.rows))

    def _identifying(self) -> list[str]:
        return self.ids

    def output_names(self) -> list[str]:
        return [column.name for column in self.targets]

    @classmethod
    def from_fields(cls, fields: dict[str, Any], folder: Path) -> Self:
        csv: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in fields["csv"].items()
        }
        parts: dict[str, Any] = {
            role: [Column.from_json(column) for column in fields[role]] for role in ("columns", "targets")
        }
        parts["csv"] = CsvConfig(**csv)
        if "feeds" in fields:  # an older run has none of these
            parts["feeds"], parts["augment"] = Feeds.from_json(fields["feeds"]), AugmentConfig(**fields["augment"])
            parts["weight"] = fields["weight"] and Column.from_json(fields["weight"])
            parts["label_list"] = fields["label_list"] and LabelList(**fields["label_list"])
        return cls(**fields | parts)


def _summary_warnings(values: Values[FileCells], categories: Collection[str] = ()) -> list[str]:
    from tlflow.data.tables.summaries import summary_warnings

    return summary_warnings(values, categories)
