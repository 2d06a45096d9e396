"""TL's values, as Python holds them.

An `i64` is an `int`, the other numbers are NumPy scalars, `()` is None, a Vec or an array is a list and a HashMap is a
dict. A Python `float` is a literal on its way into a tensor operation, where it takes the tensor's precision. While
a model is staged, an integer may also be a `Size`, a `bool` a `Condition`, and any scalar a `Scalar`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError
from tlflow.lang.definitions import OPTION, StructValue, Variant
from tlflow.lang.followed import FOLLOWED_NAMES


class Char(str):
    __slots__ = ()


class IntegerLiteral(int):
    """An integer literal on its way into a tensor operation, which may be compiled for that very value."""

    __slots__ = ()


class GradientLeaf:
    """The history of a tensor at which tracking starts."""

    __slots__ = ("__weakref__", "gradient", "link")

    def __init__(self) -> None:
        self.gradient: Tensor | None = None
        self.link = LeafLink(self)
        self.link.warning = None


class LeafLink(weakref.ref[GradientLeaf]):
    """How other histories name a leaf. Only its handle keeps the leaf, and with it the gradient."""

    __slots__ = ("warning",)
    warning: TlflowError | None  # given when a gradient arrives
    __hash__, __eq__ = object.__hash__, object.__eq__  # as they were, once the leaf is gone


class Tensor:
    """A handle. Its value never changes; an update in place points the handle at a new one."""

    __slots__ = ("history", "value")

    def __init__(self, value: Any, history: Any = None) -> None:
        self.value = value  # has a `shape` and a `dtype`; what else it is depends on the evaluator
        self.history = history  # true if it is tracked; see `running.provisional` for one that is false

    @property
    def shape(self) -> g.Shape:
        return self.value.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> g.DType:
        return self.value.dtype  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"Tensor<{self.dtype}, {g.format_shape(self.shape)}>"


def source_of(tensor: Tensor) -> Any:
    """The tensor's history, as a later one holds it."""
    return tensor.history.link if type(tensor.history) is GradientLeaf else tensor.history


@dataclass(eq=False)
class Scalar:
    """A scalar that only the compiled code will know. In a comprehension, its node has an axis for each index."""

    node: g.Node
    index: tuple[int, g.Dim] | None = None  # where it is one index plus an offset: that axis, and its first value
    factors: tuple[g.Node, ...] = ()  # where it is a product


class Span(NamedTuple):
    """A range with a symbolic end; other ranges are Python's."""

    start: g.Dim
    stop: g.Dim


@dataclass(eq=False)
class Rows:
    """In a Vec, what a loop of symbolic length has pushed: tensors along a first axis. None while that loop runs."""

    stacked: g.Node | None


def has_rows(value: Any) -> bool:
    return type(value) is list and Rows in map(type, value)


@dataclass(eq=False)
class BoundMethod:
    receiver: Any
    call: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.call(self.receiver, *arguments)


SCALAR_CLASSES: dict[str, Any] = {
    "i64": int,
    "f32": np.float32,
    "f64": np.float64,
    "i32": np.int32,
    "u32": np.uint32,
    "u8": np.uint8,
    "bool": bool,
}
BYTES = [*np.arange(256, dtype=np.uint8)]  # shared, so that a Vec<u8> takes one pointer for each element
NUMBER_NAMES = (
    {cls: name for name, cls in SCALAR_CLASSES.items()} | {float: "f32", IntegerLiteral: "i64"} | FOLLOWED_NAMES
)
_TYPE_NAMES = NUMBER_NAMES | {
    str: "String",
    Char: "Char",
    list: "Vec",
    dict: "HashMap",
    tuple: "()",
    type(None): "()",
    Tensor: "Tensor",
    range: "Range",
    Span: "Range",
    g.Size: "i64",
    g.Condition: "bool",
}


def type_key(value: Any) -> Any:
    """What the methods of this value's type are filed under."""
    if isinstance(value, StructValue | Variant):
        return value.record.enum or value.record
    return value.node.dtype.name if isinstance(value, Scalar) else _TYPE_NAMES.get(type(value), "Fn")


def type_name(value: Any) -> str:
    key = type_key(value)
    return key if isinstance(key, str) else str(key.name)


def parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    """What a value holds, each with the piece that it adds to a dotted path."""
    if isinstance(value, Variant) and value.record.enum is OPTION:
        yield from (("", part) for part in value)
    elif isinstance(value, StructValue | Variant):
        yield from zip(value.record.fields, value)
    elif isinstance(value, list | tuple):
        yield from ((str(at), part) for at, part in enumerate(value))
    elif isinstance(value, dict):
        yield from ((str(key), part) for key, part in value.items())


def by_path(value: Any, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """A value and everything in it, by dotted path. A struct that holds itself is not entered again."""
    if id(value) not in above:
        yield path, value
        for name, part in parts_of(value):
            yield from by_path(part, ".".join(filter(None, (path, name))), (*above, id(value)))


def tensors_by_path(value: Any) -> dict[str, Tensor]:
    return {path: part for path, part in by_path(value) if isinstance(part, Tensor)}


def captured_by(value: Any) -> dict[str, Any]:
    """The variables of a closure. Any other value has none."""
    return getattr(value, "__kwdefaults__", None) or {}


def map_leaves(value: Any, change: Callable[[Any], Any], in_closures: bool = False) -> Any:
    """A deep copy, with `change` applied to all that is no container. What was shared stays shared."""
    copies: dict[int, Any] = {}

    def copy(part: Any) -> Any:
        if id(part) in copies:
            return copies[id(part)]
        if isinstance(part, list | StructValue):
            fresh = copies[id(part)] = type(part)()
            (fresh.fill if isinstance(fresh, StructValue) else fresh.extend)(map(copy, part))
        elif isinstance(part, dict):
            entries = copies[id(part)] = {}
            entries.update((key, copy(inner)) for key, inner in part.items())
        elif isinstance(part, tuple) and not isinstance(part, Span):
            return type(part)(map(copy, part))
        elif isinstance(part, Tensor):
            copies[id(part)] = change(part)
        elif in_closures and isinstance(part, BoundMethod):
            return BoundMethod(copy(part.receiver), part.call)
        elif in_closures and captured_by(part):
            closure = copies[id(part)] = FunctionType(part.__code__, part.__globals__, closure=part.__closure__)
            closure.__kwdefaults__ = copy(captured_by(part))
        else:
            return change(part)
        return copies[id(part)]

    try:
        return copy(value)
    finally:
        copies.clear()  # `copy` refers to itself, so it would hold these until the next collection


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    return map_leaves(value, lambda part: change(part) if isinstance(part, Tensor) else part)


SYMBOLIC = (g.Size, g.Condition, Scalar)


def hashable(key: Any) -> Any:
    """The value, if a HashMap can have it as a key."""
    if isinstance(key, tuple):
        for part in key:
            hashable(part)
    elif isinstance(key, SYMBOLIC):
        raise NotStatic("a key of a HashMap must be known before the model runs", key)
    elif isinstance(key, list | dict | StructValue | Tensor):
        raise TlflowError(f"a {type_name(key)} can change, so it cannot be a key of a HashMap")
    return key
