"""JSON Lines of conversations, completions or texts, as rows of tokens in which only the answers are targets."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.data.cache import ArrayWriter, CacheEntry, announce, cached, file_digest, reading
from tlflow.data.chat_lines import Passage, fields_of, passages_of
from tlflow.data.chat_template import SETTINGS_FILES, ChatTemplate, read_chat_template, read_ending
from tlflow.data.config import DataConfig, SettingError, Source
from tlflow.data.dataset import POSITIONS, Batch, Dataset, Split, Task
from tlflow.data.fetch import fetch_beside, fetch_one, open_unzipped
from tlflow.data.holdout import Holdout
from tlflow.data.packing import pack
from tlflow.data.text import Text

if TYPE_CHECKING:
    from tlflow.graph import Node

_SKIPPED = -1  # the target of a token that the loss leaves out
_PADDING = {"tokens": 0, "targets": _SKIPPED, "positions": 0}
_BLOCK_TOKENS = 1 << 18


@dataclass(frozen=True, kw_only=True)
class Chat(Text):
    kind = "chat"
    settings = ("context", "tokenizer", "pack")

    pack: bool
    chat_template: ChatTemplate | None
    opening: list[int]  # the special tokens around a text that has no template
    ending: list[int]

    @classmethod
    def fit(cls, source: Source, config: DataConfig, task: Task, holdout: Holdout | None) -> Dataset:
        if config.tokenizer in (None, "chars"):
            raise SettingError("data.tokenizer", "must be `bytes`, a tokenizer.json or hf://owner/name for a chat file")
        text = Text.of(source, config, task)
        template, ending = None, []
        if text.file:
            assert config.tokenizer is not None
            folder = fetch_beside(config.tokenizer, text.file, SETTINGS_FILES)
            template, ending = read_chat_template(folder), read_ending(folder, text.tokenizer)
        shared = {each.name: getattr(text, each.name) for each in fields(text)}
        fitted = cls(**shared, pack=config.pack, chat_template=template, opening=text.tokenizer.opening, ending=ending)
        return fitted.divide(source, holdout)

    @classmethod
    def from_fields(cls, fields: dict[str, Any], folder: Path) -> Self:
        template = fields["chat_template"] and ChatTemplate(**fields["chat_template"])
        return super().from_fields(fields | {"chat_template": template}, folder)

    def divide(self, source: Source, holdout: Holdout | None, labelled: bool = True) -> Dataset:
        path = fetch_one(source, "a chat file")
        digest = file_digest(path)
        key = ["examples", digest, self.to_json()]
        examples = cached(key, functools.partial(self._tokenize, path))
        warnings = self._describe_cuts(path, **examples.facts)
        if "lines" not in examples.arrays:
            raise TlflowError("there are no examples to use", Place(str(path)), warnings)
        lines, line_of = np.unique(examples.arrays["lines"], return_inverse=True)

        def split(part: str, chosen: Array) -> Split:
            rows = cached([key, holdout, part], functools.partial(self._lay_out, examples, np.flatnonzero(chosen)))
            return Split(self, rows.arrays, len(rows.arrays["tokens"]), str(path), digest, warnings)

        if holdout is None:
            return Dataset(split("all", np.ones(len(line_of), np.bool_)), None)
        groups = _groups(path, lines, holdout.split_by) if holdout.split_by else None
        held = holdout.held(np.zeros(len(lines), np.int64), groups)[line_of]
        return Dataset(split("train", ~held), split("val", held))

    def _tokenize(self, path: Path, writer: ArrayWriter) -> dict[str, Any]:
        """Writes the examples end to end, with each one's length and line."""
        announce("Tokenizing", path, path.stat().st_size)
        block: dict[str, list[int]] = {"tokens": [], "targets": [], "lengths": [], "lines": []}

        def flush() -> None:
            for name, values in block.items():
                if values:
                    writer.append(name, np.array(values, np.int32))
                    values.clear()

        count, cut, dropped = 0, [], 0
        for line, ids, counts in self._examples(path):
            count += 1
            if len(ids) > self.context + 1:
                cut.append(line)
            targets = np.where(counts, ids, _SKIPPED)[1 : self.context + 1]
            if not (counted := np.flatnonzero(targets != _SKIPPED)).size:
                dropped += 1
                continue
            length = int(counted[-1]) + 1
            block["tokens"] += ids[:length].tolist()
            block["targets"] += targets[:length].tolist()
            block["lengths"].append(length)
            block["lines"].append(line)
            if len(block["tokens"]) >= _BLOCK_TOKENS:
                flush()
        flush()
        return {"count": count, "cut": len(cut), "first_cut": min(cut, default=0), "dropped": dropped}

    def _examples(self, path: Path) -> Iterator[tuple[int, Array, Array]]:
        """Each one's line, its ids, and which of those count."""
        with (
            reading(path, EOFError, zlib.error),
            open_unzipped(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file,
        ):
            for number, line in enumerate(file, 1):
                try:
                    for passage in passages_of(line, self.chat_template) if line.strip() else ():
                        yield number, *self._encode(passage)
                except TlflowError as error:
                    error.place = error.place or Place(str(path), number)
                    raise

    def _encode(self, passage: Passage) -> tuple[Array, Array]:
        """The text is encoded whole, since a token may straddle the start of an answer. Such a token counts."""
        encode = self.tokenizer.encode
        ids = encode(passage.text)
        counts = np.zeros(len(ids), np.bool_)
        for start, end in passage.answers:
            last = len(ids) if end == len(passage.text) else len(encode(passage.text[:end]))
            counts[_shared_length(ids, encode(passage.text[:start])) : last] = True
        if passage.is_plain:
            opening, ending = self.opening, self.ending
            ids = np.concatenate([np.array(opening, np.int32), ids, np.array(ending, np.int32)])
            counts = np.concatenate([np.zeros(len(opening), np.bool_), counts, np.ones(len(ending), np.bool_)])
        return ids, counts

    def _describe_cuts(self, path: Path, count: int, cut: int, first_cut: int, dropped: int) -> tuple[str, ...]:
        warnings = []
        if cut:
            warnings.append(
                f"{path.name}: cut {cut:,} of {count:,} examples to the {self.context:,} tokens of `data.context`; "
                f"the first is on line {first_cut:,}"
            )
        if dropped:
            warnings.append(f"{path.name}: left out {dropped:,} of {count:,} examples, which keep no token to learn")
        return tuple(warnings)

    def _lay_out(self, examples: CacheEntry, chosen: Array, writer: ArrayWriter) -> None:
        ends = np.cumsum(examples.arrays["lengths"], dtype=np.int64)
        lengths = dict(zip(chosen.tolist(), examples.arrays["lengths"][chosen].tolist()))
        rows = pack(lengths, self.context) if self.pack else [[example] for example in lengths]
        rows.sort(key=min)  # so that `train.shuffle: false` keeps near the file's order
        step = max(1, _BLOCK_TOKENS // self.context)
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            block = {name: np.full((len(some), self.context), fill, np.int32) for name, fill in _PADDING.items()}
            for number, row in enumerate(some):
                taken = np.concatenate([np.arange(ends[x] - lengths[x], ends[x]) for x in row])
                block["positions"][number, : len(taken)] = np.concatenate([np.arange(lengths[x]) for x in row])
                for name in ("tokens", "targets"):
                    block[name][number, : len(taken)] = examples.arrays[name][taken]
            for name, array in block.items():
                writer.append(name, array)

    def summary(self) -> list[tuple[str, str]]:
        layout = "examples packed into rows" if self.pack else "one example in each row"
        return [("chat", f"{layout} of {self.context:,} tokens, from a vocabulary of {self.vocab:,}")]

    def gather(self, arrays: Mapping[str, Node], rows: Node, key: Node | None) -> Batch:
        from tlflow.data import graphs

        x, y, positions = (graphs.widen(graphs.take_rows(arrays[name], rows)) for name in _PADDING)
        return Batch({"x": x, POSITIONS: positions} if self.pack else {"x": x}, y)


def _shared_length(ids: Array, start: Array) -> int:
    length = min(len(ids), len(start))
    differing = np.flatnonzero(ids[:length] != start[:length])
    return int(differing[0]) if differing.size else length


def _groups(path: Path, lines: Array, key: str) -> Array:
    """For each of these lines, a number for the value of its key."""
    wanted, values = set(lines.tolist()), []
    with reading(path), open_unzipped(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if number in wanted:
                if key not in (fields := fields_of(line)):
                    raise TlflowError(f"this line has no `{key}` (`data.split_by`)", Place(str(path), number))
                values.append(str(fields[key]))
    return np.unique(values, return_inverse=True)[1]
