"""A table with a column of text, for an encoder. Each text is tokenized once, and padded only in its batch."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import write_atomically
from tlflow.base.wording import counted, first_few
from tlflow.data.cache import Appender, ArrayWriter, cached, file_digest
from tlflow.data.config import ColumnKind, DataConfig, Location, SettingError, Source
from tlflow.data.dataset import Batch, CellKind, Dataset, RawInput, Split, Task
from tlflow.data.fetch import fetch, fetch_one, suffix_of
from tlflow.data.holdout import Holdout
from tlflow.data.matching import name_key
from tlflow.data.rows import Rows
from tlflow.data.tables.columns import Column
from tlflow.data.tables.csv_file import open_text
from tlflow.data.tables.opening import open_table
from tlflow.data.tables.table import Table
from tlflow.data.text import OTHER_TOKENIZER, TOKENIZER_FILE
from tlflow.data.tokenizers import FileTokenizer, Marks, marks_of

if TYPE_CHECKING:
    from tlflow.data.tables.cells import Cells, Chunk
    from tlflow.data.tables.file_cells import FileCells
    from tlflow.data.tables.values import Reader, Values
    from tlflow.graph import Node

_SHORTEST_CONTEXT = 3  # a token between the first mark and the last
_SHORT_CONTEXT = 256  # a program for longer texts takes attention in tiles, which slows short ones
_BETWEEN_CELLS = re.compile(r'[,;\t|"]')


@dataclass(frozen=True, kw_only=True)
class Sentences(Table):
    """The splits share the array `tokens`. A row has its start there as `x`, and its length."""

    kind = "sentences"
    settings = ("target", "columns", "csv", "sheet", "context", "tokenizer")

    text: str = ""  # the column; where nothing was trained, each file shows its own
    stated: dict[str, ColumnKind] = field(default_factory=dict)  # `data.columns`, which helps to find it
    positions: int = 0  # such a model's limit for the context
    context: int = 0
    marks: Marks = Marks(0, 0, 0, 0)  # noqa: RUF009 (it is a tuple)
    file_digest: str = ""
    file: Path | None = field(default=None, compare=False)  # not stored: a run has its own copy

    def with_tokenizer(self, file: Path, context: int) -> Self:
        return replace(self, context=context, marks=marks_of(file), file_digest=file_digest(file), file=file)

    def configured(self, config: DataConfig) -> Self:
        """A model that was not trained here is fitted to nothing, so the config may also say what to read."""
        chosen = super().configured(config)
        if self.text:
            return chosen
        if _context(config) > self.positions:
            raise SettingError("data.context", f"is {config.context}, but this model has {self.positions} positions")
        if self.classes:
            chosen = replace(chosen, targets=[Column(name, "category") for name in config.targets[:1]])
        return replace(chosen, stated=config.columns, context=_context(config))

    @classmethod
    def _fitted(cls, path: Path, config: DataConfig, task: Task, holdout: Holdout | None) -> tuple[Self, list[str]]:
        assert config.tokenizer is not None
        file, context = fetch(config.tokenizer, TOKENIZER_FILE), _context(config)
        fitted, warnings = super()._fitted(path, config, task, holdout)
        return fitted.with_tokenizer(file, context), warnings

    @classmethod
    def _draft(cls, values: Values[FileCells], config: DataConfig, task: Task) -> tuple[Self, list[str]]:
        from tlflow.data.tables.inference import text_roles

        roles = text_roles(values, config)
        [text] = [name for name, role in roles.items() if role == "text"]
        draft, warnings = super()._draft(
            values, replace(config, columns=config.columns | roles | {text: "ignore"}, inputs={}), task
        )
        return replace(draft, text=text), warnings + _unread(text, roles, config.columns)

    def with_inputs_of(self, earlier: Self, warnings: list[str]) -> Self:
        if earlier.file_digest != self.file_digest:
            warnings.append(OTHER_TOKENIZER)
        return self

    def for_lengths(self, longest: int) -> Self:
        return replace(self, context=min(self.context, _SHORT_CONTEXT)) if longest <= _SHORT_CONTEXT else self

    def divide(self, source: Source, holdout: Holdout | None, labelled: bool = True) -> Dataset:
        path = fetch_one(source, "a table")
        if labelled and not self.text and not self.targets:
            if self.classes:
                raise TlflowError("name the column that holds the classes, with `--set data.target=COLUMN`")
            raise TlflowError("this model predicts no classes, so there is nothing to evaluate; use `tlflow predict`")
        if not labelled and self._holds_lines(path):
            return Dataset(self._read_lines(path), None)
        table, warnings = self._for_table(path, labelled)
        dataset = Table.divide(table, source, holdout, labelled)
        return replace(dataset, train=replace(dataset.train, warnings=(*warnings, *dataset.train.warnings)))

    def _read_rows(self, rows: Rows, labelled: bool) -> Split:
        return Table._read_rows(self._with_text, rows, labelled)

    @functools.cached_property
    def _with_text(self) -> Self:
        [column] = self.cell_kinds()
        return replace(self, text=column)

    def cell_kinds(self) -> dict[str, CellKind]:
        stated = (name for name, kind in self.stated.items() if kind == "text")
        return {self.text or next(stated, "text"): "text"}

    def _for_table(self, path: Path, labelled: bool) -> tuple[Self, list[str]]:
        """With a column of text, which a model that was not trained here has to find; and warnings."""
        if self.text:
            return self, []
        from tlflow.data.tables.inference import text_roles

        targets = tuple(self.output_names()) if labelled else ()
        with open_table(path, self.csv, self._column_names(), self.sheet, is_later=True) as values:
            roles = text_roles(
                values, DataConfig(Location(str(path)), target=targets, columns=self.stated, csv=self.csv)
            )
        [text] = [name for name, role in roles.items() if role == "text"]
        ids = [name for name, role in roles.items() if role == "id"]
        return replace(self, text=text, ids=ids), _unread(text, roles, self.stated)

    def _holds_lines(self, path: Path) -> bool:
        """Whether a file has a text on each line. A table may end in .txt too, but then its header names the column."""
        if suffix_of(path) != ".txt":
            return False
        with open_text(path, self.csv.encoding) as file:
            return not self.text or name_key(self.text) not in map(name_key, _BETWEEN_CELLS.split(file.readline()))

    def _lines(self, path: Path) -> list[str]:
        with open_text(path, self.csv.encoding) as file:
            lines = [line.strip() for line in file]
        while lines and not lines[-1]:  # any other blank line keeps its row
            lines.pop()
        return lines

    def _read_lines(self, path: Path) -> Split:
        def convert(writer: ArrayWriter) -> list[str]:
            if not (lines := self._lines(path)):
                raise TlflowError("the file holds no text", Place(str(path)))
            faults: Counter[str] = Counter()
            for name, array in self._tokenize(lines, faults, writer).items():
                writer.append(name, array)
            return [f"{path.name}: {warning}" for warning in self._fault_warnings(faults)]

        digest = file_digest(path)
        arrays, warnings = cached(["lines", self.to_json(), digest], convert)
        return Split(self, arrays, len(arrays["x"]), str(path), digest, tuple(warnings))

    def _column_names(self) -> list[str]:
        return [name for name in (self.text, *self.stated, *super()._column_names()) if name]

    def _text_readers(self, values: Values[Cells]) -> dict[str, Reader]:
        return {self.text: values.reader(self.text, "category")}

    def _stored(
        self, chunk: Chunk, readers: dict[str, Reader], faults: Counter[str], used: Array, writer: Appender
    ) -> dict[str, Array]:
        cells = chunk.values[readers[self.text].cell].tolist()
        return self._tokenize([(cell or "") if is_used else None for cell, is_used in zip(cells, used)], faults, writer)

    @functools.cached_property
    def _tokenizer(self) -> FileTokenizer:
        assert self.file is not None
        return FileTokenizer(self.file)

    def _tokenize(self, texts: Sequence[str | None], faults: Counter[str], writer: Appender) -> dict[str, Array]:
        """Writes the tokens, and gives each text's start and length. `None` stands for a row that is left out."""
        room, first = self.context - 2, writer.rows("tokens")
        lengths = np.zeros(len(texts), np.int32)
        runs = [np.empty(0, np.int32)]
        for row, text in enumerate(texts):
            if text is not None:
                ids = self._tokenizer.encode(text)
                faults.update(cut=int(len(ids) > room), empty=int(not text))
                runs.append(np.concatenate([[self.marks.first], ids[:room], [self.marks.last]], dtype=np.int32))
                lengths[row] = len(runs[-1])
        writer.append("tokens", np.concatenate(runs))
        return {"x": first + np.cumsum(lengths, dtype=np.int64) - lengths, "lengths": lengths}

    def text_at(self, split: Split, position: int) -> str:
        """As the model read it."""
        start, length = (int(split.arrays[name][position]) for name in ("x", "lengths"))
        return self._tokenizer.decode(split.arrays["tokens"][start + 1 : start + length - 1].tolist())

    def _fault_warnings(self, faults: Counter[str]) -> list[str]:
        warnings = []
        if faults["cut"]:
            warnings.append(f"cutting {counted(faults['cut'], 'text')} to the {self.context} tokens of `data.context`")
        if faults["empty"]:
            warnings.append(f"the model gets {counted(faults['empty'], 'empty text')}")
        return warnings

    def variables(self) -> dict[str, int]:
        return self._target_variables() | {"vocab": self.marks.vocab, "context": self.context}

    def summary(self) -> list[tuple[str, str]]:
        return [(self.text, f"text, of at most {self.context:,} tokens"), *super().summary()]

    def raw_inputs(self) -> dict[str, RawInput]:
        return {"x": RawInput((self.context,), "int64")}

    def scale(self, raw: Mapping[str, Node]) -> dict[str, Node]:
        return dict(raw)

    def gather(self, arrays: Mapping[str, Node], rows: Node, key: Node | None) -> Batch:
        from tlflow.data import graphs

        starts, lengths = (graphs.take_rows(arrays[name], rows) for name in ("x", "lengths"))
        ids = graphs.padded(arrays["tokens"], starts, lengths, self.context, self.marks.padding)
        return self._batch({"x": ids}, arrays, rows)

    def identify(self, source: Source | Rows) -> Iterator[Sequence[str]]:
        if isinstance(source, Rows):
            return super().identify(source)
        path = fetch_one(source, "a table")
        if self._holds_lines(path):
            return iter([()] * (1 + len(self._lines(path))))
        table, _ = self._for_table(path, labelled=False)
        return Table.identify(table, source)

    def origins(self, split: Split) -> Array | None:
        return split.arrays.get("index")

    def save(self, folder: Path) -> None:
        assert self.file is not None
        write_atomically(folder / TOKENIZER_FILE, [self.file.read_bytes()])
        super().save(folder)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "file"}

    @classmethod
    def from_fields(cls, fields: dict[str, Any], folder: Path) -> Self:
        return super().from_fields(fields | {"marks": Marks(*fields["marks"]), "file": folder / TOKENIZER_FILE}, folder)


def _context(config: DataConfig) -> int:
    if config.context is None or config.context < _SHORTEST_CONTEXT:
        message = f"must give the most tokens of a text, such as 128, and at least {_SHORTEST_CONTEXT}"
        raise SettingError("data.context", message)
    return config.context


def _unread(text: str, roles: Mapping[str, ColumnKind], stated: Collection[str]) -> list[str]:
    """A warning of the columns that are left out, unless the config has left them out."""
    keys = set(map(name_key, stated))
    others = [f"`{name}`" for name, role in roles.items() if role == "ignore" and name_key(name) not in keys]
    return [f"the model reads only `{text}`, and not {first_few(others, 6)}"] if others else []
