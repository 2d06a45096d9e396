"""A text as windows of tokens, each of which predicts the next."""

from __future__ import annotations

import functools
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import write_atomically
from tlflow.data.cache import ArrayWriter, announce, cached, file_digest, reading
from tlflow.data.chat_lines import is_example
from tlflow.data.config import DataConfig, Location, SettingError, Source
from tlflow.data.dataset import Batch, Dataset, Preprocessing, RawInput, Split, Task
from tlflow.data.fetch import fetch, fetch_one, open_unzipped, suffix_of
from tlflow.data.holdout import Holdout
from tlflow.data.tokenizers import Bytes, Characters, FileTokenizer, Tokenizer, UnknownCharacter, code_points

if TYPE_CHECKING:
    from tlflow.graph import Node

TOKENIZER_FILE = "tokenizer.json"
OTHER_TOKENIZER = "`data.tokenizer` is not the one that `model.init_from` was trained with"

_BLOCK = 1 << 20
_UP_TO_LAST_WORD = re.compile(r".*\S(?=\s)", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Text(Preprocessing):
    kind = "text"
    settings: ClassVar[tuple[str, ...]] = ("context", "tokenizer")

    context: int
    vocab: int
    tokens: Literal["chars", "bytes", "file"]
    alphabet: str = ""
    file_digest: str = ""
    file: Path | None = field(default=None, compare=False)  # not stored: a run has its own copy

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        """What `generate` encodes a prompt and decodes its samples with."""
        if self.file:
            return FileTokenizer(self.file)
        return Characters(self.alphabet) if self.tokens == "chars" else Bytes()

    @classmethod
    def fit(cls, source: Source, config: DataConfig, task: Task, holdout: Holdout | None) -> Dataset:
        return cls.of(source, config, task).divide(source, holdout)

    @classmethod
    def of(cls, source: Source, config: DataConfig, task: Task) -> Self:
        if config.context is None:
            raise SettingError("data.context", "must give the number of tokens in a window of text, such as 64")
        if task not in ("classes", "any"):
            raise SettingError("loss", "must be `cross_entropy` or `model` for text, whose targets are the next tokens")
        path = fetch_one(source, "a text")
        if config.tokenizer == "bytes":
            fitted = cls(task=task, context=config.context, vocab=Bytes.size, tokens="bytes")
        elif config.tokenizer is None or config.tokenizer == "chars":
            alphabet = cached(["alphabet", file_digest(path)], lambda _: _alphabet(path)).facts
            fitted = cls(task=task, context=config.context, vocab=len(alphabet), tokens="chars", alphabet=alphabet)
        else:
            file = fetch(config.tokenizer, TOKENIZER_FILE)
            digest = file_digest(file)
            vocab = cached(["vocab", digest], lambda _: FileTokenizer(file).size).facts
            fitted = cls(task=task, context=config.context, vocab=vocab, tokens="file", file_digest=digest, file=file)
        return fitted

    def defaults_for(self, config: DataConfig) -> DataConfig:
        if config.tokenizer or config.target:
            return config
        if self.file and self.file.is_file() and file_digest(self.file) == self.file_digest:
            return replace(config, tokenizer=Location(str(self.file)))
        return replace(config, tokenizer="bytes") if self.tokens == "bytes" else config

    def with_inputs_of(self, earlier: Self, warnings: list[str]) -> Self:
        if self.tokens == earlier.tokens == "chars":
            return replace(self, alphabet=earlier.alphabet, vocab=earlier.vocab)
        if (self.tokens, self.file_digest) != (earlier.tokens, earlier.file_digest):
            warnings.append(OTHER_TOKENIZER)
        return self

    def divide(self, source: Source, holdout: Holdout | None, labelled: bool = True) -> Dataset:
        path = fetch_one(source, "a text")
        digest = file_digest(path)
        key = ["tokens", digest, self.tokens, self.alphabet, self.file_digest]
        tokens = cached(key, functools.partial(self._convert, path)).arrays["tokens"]
        warnings = _mistaken_chat(path)

        def split(part: slice, what: str) -> Split:
            if (count := len(tokens[part])) <= self.context:
                message = f"{what} has {count:,} tokens, but a window of `data.context` needs {self.context + 1:,}"
                raise TlflowError(message, Place(str(path)))
            return Split(self, {"tokens": tokens[part]}, (count - 1) // self.context, str(path), digest, warnings)

        if holdout is None:
            return Dataset(split(slice(None), "the text"), None)
        if not holdout.fold:
            cut = len(tokens) - round(len(tokens) * holdout.fraction)
            return Dataset(split(slice(cut), "the training part"), split(slice(cut, None), holdout.held_part))
        start, stop = (len(tokens) * fold // holdout.folds for fold in (holdout.fold - 1, holdout.fold))
        val, whole = split(slice(start, stop), holdout.held_part), split(slice(None), "the text")
        firsts = np.arange(whole.rows) * self.context
        reach = 2 * self.context  # of a window that has slid forward
        index = np.flatnonzero((firsts + reach <= start) | (firsts >= stop)).astype(np.int32)
        return Dataset(replace(whole, arrays=whole.arrays | {"index": index}, rows=len(index)), val)

    def _convert(self, path: Path, writer: ArrayWriter) -> None:
        announce("Tokenizing", path, path.stat().st_size)
        line = 1
        for text in _blocks(path, exact=self.tokens == "bytes"):
            try:
                ids = self.tokenizer.encode(text)
            except UnknownCharacter as error:
                place = Place(str(path), line + text.count("\n", 0, error.position))
                raise TlflowError(error.message, place, ["`data.tokenizer: bytes` takes any text"]) from None
            writer.append("tokens", ids.astype(np.uint8 if self.vocab <= 256 else np.int32))
            line += text.count("\n")

    def variables(self) -> dict[str, int]:
        return {"vocab": self.vocab, "classes": self.vocab, "outputs": self.vocab, "context": self.context}

    def summary(self) -> list[tuple[str, str]]:
        unit = {"chars": "characters", "bytes": "bytes", "file": "tokens"}[self.tokens]
        return [("text", f"windows of {self.context:,} {unit}, from a vocabulary of {self.vocab:,}")]

    def raw_inputs(self) -> dict[str, RawInput]:
        return {"x": RawInput((self.context,), "int64")}

    def raw_target(self) -> RawInput:
        return self.raw_inputs()["x"]

    def scale(self, raw: Mapping[str, Node]) -> dict[str, Node]:
        return dict(raw)

    def gather(self, arrays: Mapping[str, Node], rows: Node, key: Node | None) -> Batch:
        from tlflow.data import graphs

        starts = graphs.text_starts(arrays["tokens"], rows, self.context, key)
        x, y = (graphs.widen(graphs.windows(arrays["tokens"], starts, self.context, offset)) for offset in (0, 1))
        return Batch({"x": x}, y)

    def save(self, folder: Path) -> None:
        if self.file:
            write_atomically(folder / TOKENIZER_FILE, [self.file.read_bytes()])
        super().save(folder)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "file"}

    @classmethod
    def from_fields(cls, fields: dict[str, Any], folder: Path) -> Self:
        return cls(**fields, file=folder / TOKENIZER_FILE if fields["tokens"] == "file" else None)


def _mistaken_chat(path: Path) -> tuple[str, ...]:
    if suffix_of(path) == ".csv":
        return (f"{path.name} is read as one text, commas and all; to learn its rows, write them as a chat file",)
    with reading(path, EOFError, zlib.error), open_unzipped(path, "rb") as file:
        if not is_example(file.readline(_BLOCK)):
            return ()
    return (f"{path.name} is read as one text, JSON and all; to learn its examples, train on a file named .jsonl",)


def _alphabet(path: Path) -> str:
    present = np.zeros(0x110000, np.bool_)
    for text in _blocks(path, exact=False):
        present[code_points(text)] = True
    return "".join(map(chr, np.flatnonzero(present)))


def _blocks(path: Path, exact: bool) -> Iterator[str]:
    """The text in pieces that end with a word. Unless `exact`, it must be UTF-8, and CRLF reads as a newline."""
    encoding, errors, newline = ("utf-8", "surrogateescape", "") if exact else ("utf-8-sig", "strict", None)
    with (
        reading(path, EOFError, zlib.error),
        open_unzipped(path, "rt", encoding=encoding, errors=errors, newline=newline) as file,
    ):
        try:
            if not (text := file.read(_BLOCK)):
                raise TlflowError("the text is empty", Place(str(path)))
            while more := file.read(_BLOCK):
                cut = match.end() if (match := _UP_TO_LAST_WORD.match(text)) else len(text)
                yield text[:cut]
                text = text[cut:] + more
        except UnicodeDecodeError:
            message = "this is not UTF-8 text: save it as UTF-8, or set `data.tokenizer: bytes`"
            raise TlflowError(message, Place(str(path))) from None
    yield text
