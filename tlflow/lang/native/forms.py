"""How native code holds each kind of value: as a few words, with all else on the heap."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tlflow.graph import DType
from tlflow.lang.definitions import Enum, Record
from tlflow.lang.native.ir import WORD_BYTES, Pointer, Word

# Where the parts of an object lie, as `heap.ll` has them. A struct's fields start where a Vec's length is.
FIELDS = LENGTH = 32
CAPACITY, ELEMENTS = 40, 48
MOST_WORDS = 63  # of a value; the collector has one bit for each
# The words of a tensor's view, which its sizes follow.
VIEW_DATA, VIEW_IS_WRITABLE, VIEW_SIZES = 0, 1, 2
_CODES: dict[Word, str] = {
    **dict.fromkeys(Pointer, "Q"),
    **{DType.i64: "q", DType.f64: "d", DType.f32: "f4x", DType.i32: "i4x", DType.u32: "I4x"},
    **{DType.u8: "B7x", DType.bool: "?7x"},
}


class Form:
    arguments: tuple[Form, ...] = ()  # those of its type

    @property
    def key(self) -> Any:
        """What its type's methods are filed under."""
        raise NotImplementedError

    @property
    def words(self) -> tuple[Word, ...]:
        raise NotImplementedError

    @property
    def inner(self) -> tuple[Form, ...]:
        return ()

    def walk(self) -> Iterator[Form]:
        found = [self]
        for form in found:
            yield form
            found += [part for part in dict.fromkeys(form.inner) if part not in found]

    @property
    def is_plain(self) -> bool:
        """Whether its words are all of it."""
        return all(isinstance(form, Number | Character | Group | Choice) for form in self.walk())

    @property
    def never_changes(self) -> bool:
        """Whether its words are as good as a deep copy."""
        return all(form.is_plain or form.key == "String" or isinstance(form, Group | Choice) for form in self.walk())

    @cached_property
    def packing(self) -> struct.Struct:
        """Its words as bytes."""
        return struct.Struct("<" + "".join(_CODES[word] for word in self.words))

    @cached_property
    def handle_mask(self) -> int:
        return sum(1 << at for at, word in enumerate(self.words) if word is Pointer.HANDLE)


@dataclass(frozen=True)
class Number(Form):
    dtype: DType

    @cached_property
    def key(self) -> str:
        return self.dtype.name

    @property
    def words(self) -> tuple[Word, ...]:
        return (self.dtype,)


@dataclass(frozen=True)
class Character(Form):
    key = "Char"
    words = (DType.u32,)


@dataclass(frozen=True)
class Range(Form):
    key = "Range"
    words = (DType.i64, DType.i64)


@dataclass(frozen=True)
class Opaque(Form):
    """A value that stays in Python, such as a string. Native code can only pass on its number."""

    name: str
    words = (DType.i64,)

    @property
    def key(self) -> str:
        return self.name


@dataclass(frozen=True)
class TensorView(Form):
    dtype: DType
    rank: int
    key = "Tensor"
    words = (Pointer.ADDRESS,)


@dataclass(frozen=True)
class Group(Form):
    """A tuple, a variant, or a struct whose fields are never assigned, so that a copy is as good as a handle."""

    parts: tuple[Form, ...]
    record: Record | None = None
    arguments: tuple[Form, ...] = ()

    @property
    def key(self) -> Any:
        return self.record or "()"

    @cached_property
    def words(self) -> tuple[Word, ...]:
        return tuple(word for part in self.parts for word in part.words)

    @property
    def inner(self) -> tuple[Form, ...]:
        return self.parts

    def span(self, position: int) -> slice:
        """The words of one part."""
        start = sum(len(part.words) for part in self.parts[:position])
        return slice(start, start + len(self.parts[position].words))


@dataclass(frozen=True)
class Choice(Form):
    """An enum: the variant's number, and then each variant's own words. Those of the others are zero."""

    enum: Enum
    variants: tuple[Group, ...]
    arguments: tuple[Form, ...]

    @property
    def key(self) -> Any:
        return self.enum

    @cached_property
    def layout(self) -> Group:
        return Group((I64, *self.variants))

    @property
    def words(self) -> tuple[Word, ...]:
        return self.layout.words

    @property
    def inner(self) -> tuple[Form, ...]:
        return self.variants

    def tag(self, record: Record) -> int:
        return [variant.record for variant in self.variants].index(record)


@dataclass(frozen=True)
class Text(Form):
    """A string that is not made until Python needs it, as `println` does. Native code holds what it is made of."""

    pieces: Group
    make: Callable[..., Any]
    key = "String"

    @property
    def words(self) -> tuple[Word, ...]:
        return self.pieces.words

    @property
    def inner(self) -> tuple[Form, ...]:
        return (self.pieces,)


class Cell(Form):
    """A struct on the heap, or with no record the box of a top-level variable."""

    content: Group
    words = (Pointer.HANDLE,)

    def __init__(self, record: Record | None, arguments: tuple[Form, ...] = ()) -> None:
        self.record, self.arguments = record, arguments

    @property
    def key(self) -> Any:
        return self.record

    @property
    def inner(self) -> tuple[Form, ...]:
        return (self.content,)


@dataclass(frozen=True)
class Vector(Form):
    element: Form
    key = "Vec"
    words = (Pointer.HANDLE,)

    @property
    def arguments(self) -> tuple[Form, ...]:  # type: ignore[override]
        return (self.element,)

    inner = arguments

    @property
    def stride(self) -> int:
        """Numbers are packed as in an array."""
        if isinstance(self.element, Number):
            return self.element.dtype.bytes
        return WORD_BYTES * max(1, len(self.element.words))


I64, BOOL, UNIT, STRING = Number(DType.i64), Number(DType.bool), Group(()), Opaque("String")
