"""When two spellings are one column's name, or one category or class."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence


def name_key(name: str) -> str:
    """What two spellings of one column's name share."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def canonical(text: str) -> str:
    """A category as it is compared and stored."""
    return unicodedata.normalize("NFC", text.strip().replace("\r\n", "\n"))


def likeness(text: str) -> str:
    """What spellings share that a person would take for one value: `Pro` and `pro.`, or `1` and `1.0`."""
    return re.sub(r"\.0*$", "", " ".join(unicodedata.normalize("NFKC", text).casefold().split()))


class Vocabulary:
    """Finds a text's index among known values: as it is spelt, or else that of the only one like it."""

    def __init__(self, known: Sequence[str]) -> None:
        self._exact = {value: index for index, value in enumerate(known)}
        self._alike: dict[str, int | None] = {}
        for value, index in self._exact.items():
            self._alike[likeness(value)] = None if likeness(value) in self._alike else index

    def find(self, text: str) -> int | None:
        return self._exact[text] if text in self._exact else self._alike.get(likeness(text))


def find_values(texts: Sequence[str], known: Sequence[str]) -> list[int | None]:
    return [*map(Vocabulary(known).find, texts)]


def lookalikes(values: Sequence[str]) -> list[tuple[str, str]]:
    first: dict[str, str] = {}
    return [(twin, value) for value in values if (twin := first.setdefault(likeness(value), value)) != value]
