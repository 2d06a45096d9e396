"""YAML as a tree of untyped text in which every value knows its place.

YAML's own guesses (`no` is false, `1e-3` is text, `010` is 8) never apply: the schema types each scalar later.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tlflow.base.errors import Place, TlflowError

MOST_BYTES = 1 << 20
MOST_VALUES = 100_000  # with every alias expanded
MOST_DEPTH = 32

_NULLS = ("", "~", "null", "Null", "NULL")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u3000]")
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Item(NamedTuple):
    """One YAML value. In a mapping, `place` is that of its key."""

    value: str | list[Item] | dict[str, Item]
    place: Place
    folder: Path  # that its paths are relative to
    quoted: bool = False
    is_override: bool = False

    @property
    def is_null(self) -> bool:
        return self.value in _NULLS and not self.quoted


def read_document(path: Path) -> Item:
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise TlflowError(f"cannot read the config {path}: {error.strerror}") from None
    if len(raw) > MOST_BYTES:
        raise TlflowError(f"a config is at most {MOST_BYTES >> 20} MiB; is this the right file?", Place(str(path)))
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        place = Place(str(path), raw.count(b"\n", 0, error.start) + 1)
        raise TlflowError("this is not UTF-8 text; save the config as UTF-8", place) from None
    return parse_document(text, path)


def parse_document(text: str, path: Path) -> Item:
    return _Composer(text, Place(str(path)), path.absolute().parent).document()


def read_override(text: str, place: Place) -> Item:
    """The value of a `KEY=VALUE`. Only lists, mappings and quoted text go through YAML, so `*.bias` needs no quotes."""
    if text.lstrip().startswith(("[", "{", '"', "'")):
        return _Composer(text, place, Path.cwd(), is_override=True).document()
    return Item(text.strip(), place, Path.cwd(), is_override=True)


class _Composer:
    """Builds items from the parser's events, within the limits."""

    def __init__(self, text: str, origin: Place, folder: Path, is_override: bool = False) -> None:
        self.origin, self.folder, self.is_override = origin, folder, is_override
        self.text = text
        self.lines = text.splitlines()
        self.events: Iterator[Any] = yaml.parse(text, _PARSER)
        self.anchors: dict[str, tuple[Item, int]] = {}
        self.values = 0

    def document(self) -> Item:
        try:
            roots = [self._item(next(self.events), 0) for e in self.events if isinstance(e, yaml.DocumentStartEvent)]
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except (yaml.YAMLError, UnicodeError):
            line = next(
                (n for n, text in enumerate(self.text.split("\n"), 1) if not "".join(text.split()).isprintable()), 0
            )
            place = self.origin if self.is_override else self.origin._replace(line=line)
            raise TlflowError("YAML cannot hold this control character; save the config as UTF-8", place) from None
        roots = [root for root in roots if not root.is_null]
        if len(roots) > 1:
            raise TlflowError("a config is one YAML document; remove the `---` before this line", roots[1].place)
        return roots[0] if roots else Item({}, self.origin, self.folder)

    def _place(self, mark: Any, width: int = 1) -> Place:
        if self.is_override or mark is None:
            return self.origin
        text = self.lines[mark.line] if mark.line < len(self.lines) else ""
        return Place(self.origin.file, mark.line + 1, mark.column + 1, text[:400], width)

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> TlflowError:
        place = self._place(error.problem_mark)
        context = error.context or ""
        notes = []
        if odd := _ODD_SPACE.search(self.text):
            line = self.text.count("\n", 0, odd.start()) + 1
            notes.append(f"line {line} has the space U+{ord(odd[0]):04X}, which YAML takes for text; type a plain one")
        if place.text.startswith("```"):
            notes.append("this line is a Markdown fence; remove it")
        elif "alias" in context:
            notes.append('a pattern that starts with `*` needs quotes: "*.bias"')
        elif "\t" in place.text:
            notes.append("YAML indents with spaces, never tabs")
        elif context and error.context_mark and not self.is_override:
            notes.append(f"{context} that starts on line {error.context_mark.line + 1}")
        return TlflowError(f"invalid YAML: {error.problem}", place, notes)

    def _count(self, values: int, place: Place) -> None:
        self.values += values
        if self.values > MOST_VALUES:
            raise TlflowError(f"a config holds at most {MOST_VALUES:,} values, with its aliases expanded", place)

    def _item(self, event: Any, depth: int) -> Item:
        place = self._place(event.start_mark, max(1, len(getattr(event, "value", ""))))
        if depth > MOST_DEPTH:
            raise TlflowError(f"a config nests at most {MOST_DEPTH} levels deep", place)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise TlflowError(f'no anchor `&{event.anchor}` above; for a pattern, write "*{event.anchor}"', place)
            item, size = self.anchors[event.anchor]
            self._count(size, place)
            return item
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise TlflowError(f"YAML tags such as `{event.tag}` have no meaning here; remove it", place)
        before = self.values
        self._count(1, place)
        value: str | list[Item] | dict[str, Item]
        if isinstance(event, yaml.ScalarEvent):
            value = event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = list(self._children(depth))
        else:
            value = self._mapping(depth)
        item = Item(value, place, self.folder, bool(getattr(event, "style", "") or event.tag), self.is_override)
        if event.anchor:
            self.anchors[event.anchor] = item, self.values - before
        return item

    def _children(self, depth: int) -> Iterator[Item]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self._item(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Item]:
        entries: dict[str, Item] = {}
        children = self._children(depth)
        for key, item in zip(children, children):
            if not isinstance(key.value, str):
                raise TlflowError("a key must be plain text", key.place)
            if key.value in entries:
                first = entries[key.value].place
                raise TlflowError(f"`{key.value}` is set twice", key.place, [f"it is first set at {first}"])
            entries[key.value] = item._replace(place=key.place)
        if merge := entries.pop("<<", None):
            for base in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(base.value, dict):
                    raise TlflowError("`<<` merges mappings only", merge.place)
                entries = base.value | entries
        return entries
