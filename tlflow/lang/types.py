"""Static types. They are gradual: `UNKNOWN` fits anything, and a tensor's shape is left to staging."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

# The `name` of every type that TL code declares. No word is spelt so, and so no such type is taken for a builtin one.
DECLARED = "<declared>"


@dataclass(frozen=True)
class Type:
    name: str
    arguments: tuple[Type, ...] = ()  # of a function, its parameters and then its result
    definition: Any = None  # the struct, enum or type parameter

    def known(self) -> Type:
        """This type, or what inference has found it to be."""
        return self

    @property
    def key(self) -> Any:
        """What methods are filed under."""
        return self.definition or self.name

    @property
    def title(self) -> str:
        """The name that a program calls it by."""
        return str(self.definition.name) if self.definition else self.name

    def __str__(self) -> str:
        parts = [str(argument) for argument in self.arguments]
        if self.name == "()":
            return f"({', '.join(parts)})"
        if self.name == "Fn":
            return f"Fn({', '.join(parts[:-1])}) -> {parts[-1]}"
        if self.name == "Array":
            return f"[{parts[0]}; _]"
        return f"{self.title}<{', '.join(parts)}>" if parts and self.name != "Tensor" else self.title


class Hole(Type):
    """A type that inference has yet to find, such as the element of an empty Vec."""

    def __init__(self) -> None:
        super().__init__("_")
        self.solution: list[Type]
        object.__setattr__(self, "solution", [])

    def known(self) -> Type:
        return self.solution[0].known() if self.solution else self

    def __str__(self) -> str:
        return str(self.known()) if self.solution else "_"


class Projection(Type):
    """An associated type, such as `C::Item`. It is open until the type that it belongs to is known."""

    def __init__(self, owner: Type, look_up: Callable[[Type], Type | None]) -> None:
        super().__init__("_", (owner,), None)
        self.look_up: Callable[[Type], Type | None]
        object.__setattr__(self, "look_up", look_up)

    def known(self) -> Type:
        found = self.look_up(self.arguments[0].known())
        return found.known() if found else self

    def __str__(self) -> str:
        return "_" if self.known() is self else str(self.known())


@dataclass(eq=False)
class TypeParameter:
    name: str
    bounds: list[Any]  # traits, and function types

    @property
    def type(self) -> Type:
        return Type(DECLARED, (), self)

    @property
    def is_trait(self) -> bool:
        """Whether it is a trait's name used as a type, which stands for any implementer at each use."""
        return bool(self.bounds) and getattr(self.bounds[0], "type", None) == self.type


INTEGERS = ("u8", "u32", "i32", "i64")
FLOATS = ("f32", "f64")
NUMBERS = INTEGERS + FLOATS
ELEMENTS = (*NUMBERS, "bool", "i8", "bf16", "f16", "c32", "c64")
INTEGER_RANGES = {
    "u8": range(2**8),
    "u32": range(2**32),
    "i32": range(-(2**31), 2**31),
    "i64": range(-(2**63), 2**63),
}

I64, F32, BOOL, STRING, CHAR = Type("i64"), Type("f32"), Type("bool"), Type("String"), Type("Char")
TENSOR, RANGE, UNIT = Type("Tensor"), Type("Range"), Type("()")
NUMBER = Type("Number")  # an element of a tensor, whose type is found when the program runs
UNKNOWN = Type("_")
NEVER = Type("!")  # of `return` and `panic`
IGNORED = Type("ignored")  # what is expected of a statement


def promote(left: str, right: str) -> str:
    """The type of mixed arithmetic: float over integer, and wide over narrow."""
    return "i64" if {left, right} == {"u32", "i32"} else max(left, right, key=NUMBERS.index)


def is_open(kind: Type) -> bool:
    """Whether nothing can be said about this type's values."""
    return kind.known().name in ("_", "!")


def substitute(kind: Type, values: Mapping[Any, Type]) -> Type:
    kind = kind.known()
    if kind.definition in values:
        return values[kind.definition]
    if not kind.arguments:
        return kind
    if isinstance(kind, Projection):
        return Projection(substitute(kind.arguments[0], values), kind.look_up)
    return Type(kind.name, tuple(substitute(argument, values) for argument in kind.arguments), kind.definition)


def unify(left: Type, right: Type, solve: bool = True) -> bool:
    """Whether the two can be one type. With `solve`, holes are filled to make them so."""
    left, right = left.known(), right.known()
    if left is right or NEVER in (left, right):
        return True
    for hole, other in ((left, right), (right, left)):
        if isinstance(hole, Hole):
            if _contains(other, hole):
                return False
            if solve:
                hole.solution.append(other)
            return True
    if is_open(left) or is_open(right):
        return True
    if NUMBER in (left, right):
        return {left.name, right.name} <= {"Number", "bool", *NUMBERS}
    if left.key != right.key:
        return False
    if left.name == "Tensor":
        return True
    return len(left.arguments) == len(right.arguments) and all(
        unify(a, b, solve) for a, b in zip(left.arguments, right.arguments)
    )


def _contains(kind: Type, hole: Hole) -> bool:
    kind = kind.known()
    if isinstance(kind, Projection):
        return False
    return kind is hole or any(_contains(argument, hole) for argument in kind.arguments)
