"""Text to token ids and back: by characters, by bytes, or by a `tokenizer.json`."""

from __future__ import annotations

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError, install_advice
from tlflow.data.cache import cached, file_digest, reading

_SURROGATE = re.compile("[\ud800-\udfff]")


class UnknownCharacter(TlflowError):
    def __init__(self, character: str, position: int) -> None:
        super().__init__(f"the character {character!r} is not in the training text, so it has no token")
        self.position = position


class Marks(NamedTuple):
    """The ids that an encoder wants around a text and after it, and how many ids there are."""

    first: int
    last: int
    padding: int
    vocab: int


class Tokenizer(ABC):
    @abstractmethod
    def encode(self, text: str) -> Array:
        """The text's ids, as i32, with no special token added."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Ids that end in the middle of a character give U+FFFD there, until the rest follows."""

    @property
    def opening(self) -> list[int]:
        """The special tokens that a model expects before a text, unless a chat template has written them."""
        return []


class Characters(Tokenizer):
    """`alphabet` is sorted."""

    def __init__(self, alphabet: str) -> None:
        self._alphabet = alphabet
        self._ids = np.full(ord(alphabet[-1]) + 2, -1, np.int32)  # the last stands for every later character
        self._ids[code_points(alphabet)] = np.arange(len(alphabet))

    def encode(self, text: str) -> Array:
        ids = self._ids.take(code_points(text), mode="clip")
        if (ids < 0).any():
            position = int(np.argmin(ids))
            raise UnknownCharacter(text[position], position)
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self._alphabet[token] if token < len(self._alphabet) else "\ufffd" for token in ids)


class Bytes(Tokenizer):
    size = 256

    def encode(self, text: str) -> Array:
        return np.frombuffer(text.encode(errors="surrogateescape"), np.uint8).astype(np.int32)

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(min(int(token), 255) for token in ids).decode(errors="replace")


class FileTokenizer(Tokenizer):
    """A `tokenizer.json` of the `tokenizers` library."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @functools.cached_property
    def _tokenizer(self) -> Any:
        try:
            import tokenizers
        except ImportError:
            message = f"a tokenizer.json needs the tokenizers package; {install_advice('text')}"
            raise TlflowError(message, Place(str(self._path))) from None
        with reading(self._path, Exception, what="this tokenizer"):  # the library raises the base class
            tokenizer: Any = tokenizers.Tokenizer.from_file(str(self._path))
            # transformers cannot be installed beside tokenizers 1, so the version before it must work too.
            if not hasattr(tokenizer, "compile"):
                tokenizer.no_padding()
                tokenizer.no_truncation()
                return tokenizer
            tokenizer.padding = tokenizer.truncation = None
            return tokenizer.compile()

    @property
    def size(self) -> int:
        """One more than the largest id."""
        return int(max(self._tokenizer.get_vocab().values())) + 1

    def encode(self, text: str) -> Array:
        if not text.isascii() and _SURROGATE.search(text):
            raise TlflowError("the text is not valid UTF-8, so this tokenizer cannot read it")
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        return np.array(encoding.ids, np.int32)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(map(int, ids)), skip_special_tokens=False))

    @property
    def opening(self) -> list[int]:
        marked: list[int] = list(self._tokenizer.encode("a", add_special_tokens=True).ids)
        plain = self.encode("a")
        return marked[: marked.index(plain[0])] if plain.size else []

    def marks(self) -> Marks:
        around = self._tokenizer.encode("", add_special_tokens=True).ids
        padding = [found for token in ("[PAD]", "<pad>") if (found := self._tokenizer.token_to_id(token)) is not None]
        if len(around) != 2 or not padding:
            message = "an encoder's tokenizer must put a token at each end of a text, and have [PAD] or <pad>"
            raise TlflowError(message, Place(str(self._path)))
        return Marks(int(around[0]), int(around[1]), padding[0], self.size)


def marks_of(file: Path) -> Marks:
    """From the cache, since a large tokenizer takes a second to load."""
    return Marks(*cached(["marks", file_digest(file)], lambda _: FileTokenizer(file).marks()).facts)


def code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", errors="surrogatepass"), "<u4")
