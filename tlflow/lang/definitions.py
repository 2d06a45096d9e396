"""What the names of a program stand for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tlflow.base.dependencies import Dependencies
from tlflow.base.errors import Place
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Constraints, Variable
from tlflow.lang.types import DECLARED, UNIT, Type, TypeParameter


class StructValue:
    """A value of a struct, as a sequence of its fields. Each struct has a subclass, with a slot for each field."""

    __slots__: tuple[str, ...] = ()
    record: ClassVar[Record]

    def __init__(self, fields: Iterable[Any] = ()) -> None:
        self.fill(fields)

    def fill(self, fields: Iterable[Any]) -> None:
        for slot, value in zip(self.__slots__, fields):
            setattr(self, slot, value)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, slot) for slot in self.__slots__)

    def __len__(self) -> int:
        return len(self.__slots__)

    def __getitem__(self, position: int) -> Any:
        return getattr(self, self.__slots__[position])

    def __setitem__(self, position: int, value: Any) -> None:
        setattr(self, self.__slots__[position], value)


class Variant(tuple[Any, ...]):
    """A value of an enum: its fields, in order. Each variant has a subclass."""

    __slots__ = ()
    record: ClassVar[Record]

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and super().__eq__(other)

    __hash__ = tuple.__hash__


@dataclass(eq=False)
class Record:
    """A struct, or one variant of an enum."""

    name: str
    generics: list[TypeParameter]
    fields: dict[str, Type] = field(default_factory=dict)
    enum: Enum | None = None
    syntax: tree.Struct | None = None
    constraints: Constraints | None = None

    @property
    def type(self) -> Type:
        return self.enum.type if self.enum else Type(DECLARED, tuple(one.type for one in self.generics), self)

    @property
    def title(self) -> str:
        return f"{self.enum.name}::{self.name}" if self.enum and PRELUDE.get(self.name) is not self else self.name

    @cached_property
    def values(self) -> Any:
        """The class of this record's values."""
        slots = () if self.enum else tuple(f"field{at}" for at in range(len(self.fields)))
        return type("Value", (Variant if self.enum else StructValue,), {"record": self, "__slots__": slots})

    @property
    def place(self) -> Place | None:
        return self.syntax.place if self.syntax else None

    def position(self, name: str) -> int:
        return list(self.fields).index(name)


@dataclass(eq=False)
class Enum:
    name: str
    generics: list[TypeParameter]
    variants: dict[str, Record] = field(default_factory=dict)
    syntax: tree.Enum | None = None  # none for those of the language itself

    @property
    def type(self) -> Type:
        return self.of(*(one.type for one in self.generics))

    def of(self, *arguments: Type) -> Type:
        return Type(DECLARED if self.syntax else self.name, arguments, self)


@dataclass(eq=False)
class Parameter:
    name: str
    type: Type
    required: bool = True
    variadic: bool = False
    default: Any = None  # of a builtin; a TL function computes its own


@dataclass(eq=False)
class FunctionSignature:
    parameters: list[Parameter]  # a method's first is `self`
    result: Type = UNIT
    generics: list[TypeParameter] = field(default_factory=list)  # with those of its `impl`

    @property
    def is_method(self) -> bool:
        return bool(self.parameters) and self.parameters[0].name == "self"

    @property
    def without_self(self) -> list[Parameter]:
        return self.parameters[1:] if self.is_method else self.parameters


@dataclass(eq=False)
class FunctionDef:
    name: str  # `Linear::new`
    syntax: tree.Function
    module: SourceModule
    type_names: dict[str, Type]  # `Self` and the type parameters
    signature: FunctionSignature
    on_entry: Constraints | None = None
    on_return: Constraints | None = None

    @property
    def place(self) -> Place:
        return self.syntax.place

    @cached_property
    def callees(self) -> set[FunctionDef]:
        """The functions that it calls by name."""
        calls = (node for node in self.syntax.walk() if isinstance(node, tree.Call))
        return {call.target for call in calls if isinstance(call.target, FunctionDef)}

    @property
    def belongs_to_trait(self) -> bool:
        return "Self" in self.type_names and isinstance(self.type_names["Self"].definition, TypeParameter)


@dataclass(eq=False)
class Trait:
    name: str
    generics: list[TypeParameter]
    methods: dict[str, FunctionDef] = field(default_factory=dict)
    supertraits: list[Trait] = field(default_factory=list)
    implementers: set[Any] = field(default_factory=set)  # the keys of their types
    syntax: tree.Trait | None = None

    @cached_property
    def type(self) -> Type:
        """`dyn Trait`: a value of any type that implements it."""
        return TypeParameter(self.name, [self]).type

    def lineage(self) -> list[Trait]:
        found = [self]
        for trait in found:
            found += [parent for parent in trait.supertraits if parent not in found]
        return found


class Constant(NamedTuple):
    """A named number, such as `f32::MAX`."""

    value: Any
    type: Type


@dataclass(eq=False)
class SourceModule:
    path: Path
    syntax: tree.Module
    is_prelude: bool = False  # it adds to the language's own types, and no program imports it
    names: dict[str, Any] = field(default_factory=dict)  # its own items and those that it imports by name
    opened: list[SourceModule] = field(default_factory=list)  # by `use m::*`
    variables: dict[str, Variable] = field(default_factory=dict)  # of its top-level statements
    yielding: set[str] = field(default_factory=set)  # its names that never hide those of another opened module

    def visible(self) -> dict[str, Any]:
        names: dict[str, Any] = {}
        for module in self.opened:
            names |= module.visible()
        return names | self.names

    def find(self, name: str) -> Any:
        return self._find(name, or_yielding=False) or self._find(name, or_yielding=True)

    def _find(self, name: str, or_yielding: bool) -> Any:
        if name in self.names and (or_yielding or name not in self.yielding):
            return self.names[name]
        return next((found for module in reversed(self.opened) if (found := module._find(name, or_yielding))), None)


@dataclass(eq=False)
class CheckedProgram:
    """A checked source file, and everything that it imports."""

    modules: list[SourceModule] = field(default_factory=list)  # each after those that it imports
    functions: list[FunctionDef] = field(default_factory=list)
    methods: dict[Any, dict[str, FunctionDef]] = field(default_factory=dict)  # by the key of their type
    prelude_methods: dict[Any, dict[str, FunctionDef]] = field(default_factory=dict)  # as far as they are loaded
    operators: dict[tuple[Any, str], list[FunctionDef]] = field(default_factory=dict)  # by the left key and the symbol
    dependencies: Dependencies = field(default_factory=Dependencies)  # its sources, and the files that staging reads

    @property
    def root(self) -> SourceModule:
        return self.modules[-1]

    def method(self, key: Any, name: str) -> FunctionDef | None:
        return self.methods.get(key, {}).get(name) or self.prelude_methods.get(key, {}).get(name)


def _enum(name: str, generics: str, **variants: str) -> Enum:
    parameters = {letter: TypeParameter(letter, []) for letter in generics}
    enum = Enum(name, list(parameters.values()))
    for variant, held in variants.items():
        enum.variants[variant] = Record(variant, enum.generics, {"0": parameters[held].type} if held else {}, enum)
    return enum


OPTION = _enum("Option", "T", Some="T", **{"None": ""})
RESULT = _enum("Result", "TE", Ok="T", Err="E")
DEVICE = _enum("Device", "", Auto="", Cpu="", Cuda="")
SEMIRING = _enum("Semiring", "", MaxPlus="", MinPlus="", MaxTimes="", LogSumExp="", Boolean="")
PRELUDE: dict[str, Enum | Record] = {
    **{enum.name: enum for enum in (OPTION, RESULT, DEVICE, SEMIRING)},
    **OPTION.variants,
    **RESULT.variants,
}

Some, Ok, Err = (OPTION.variants["Some"].values, RESULT.variants["Ok"].values, RESULT.variants["Err"].values)
NONE = OPTION.variants["None"].values()
