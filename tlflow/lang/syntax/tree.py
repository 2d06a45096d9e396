"""The syntax tree. The parser builds it; the checker fills in the fields that say what each part means."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

from tlflow.base.errors import Place

if TYPE_CHECKING:
    from tlflow.lang.checker.contracts import Contract
    from tlflow.lang.definitions import Record, Variable
    from tlflow.lang.types import Type

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def _syntax(cls: _Class) -> _Class:
    return dataclass(eq=False, repr=False)(cls)  # type: ignore[return-value]


@_syntax
class Syntax:
    place: Place

    def children(self) -> Iterator[Syntax]:
        names: tuple[str, ...] = self.__match_args__
        for name in names[1:]:  # what the parser gave, without the checker's notes
            value = getattr(self, name)
            for part in value if isinstance(value, list) else (value,):
                if isinstance(part, Syntax):
                    yield part

    def walk(self) -> Iterator[Syntax]:
        """This node and all below it, in source order."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(list(node.children())))


class Expression(Syntax):
    """Statements are expressions too, whose value is `()`."""

    type: Type
    converted: Type | None = None  # the type that the value takes where it is used, if that needs work


# Types


@_syntax
class Segment(Syntax):
    name: str
    arguments: list[Syntax]  # types; for a tensor also a rank or its `Sizes`


@_syntax
class Path(Expression):
    segments: list[Segment]
    meaning: Any = field(init=False, default=None)  # a variable, function, type or variant

    @property
    def text(self) -> str:
        return "::".join(segment.name for segment in self.segments)


@_syntax
class Sizes(Syntax):
    sizes: list[Expression]


@_syntax
class TupleType(Syntax):
    parts: list[Syntax]


@_syntax
class ArrayType(Syntax):
    element: Syntax
    length: Expression


@_syntax
class FunctionType(Syntax):
    parameters: list[Syntax]
    result: Syntax | None


# Expressions


@_syntax
class Literal(Expression):
    value: bool | int | float | str
    suffix: str = ""  # the type that it was written with, as in `1u8`; `Char` for a character


@_syntax
class Unary(Expression):
    operator: str
    operand: Expression


@_syntax
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression


@_syntax
class Cast(Expression):
    operand: Expression
    target: Syntax
    element: str = field(init=False)  # the name of the type that the value, or each element, becomes


@_syntax
class Range(Expression):
    start: Expression
    stop: Expression
    inclusive: bool = False


@_syntax
class Tuple(Expression):
    parts: list[Expression]


@_syntax
class Brackets(Expression):
    """`[a, b]`: a tensor, or an array where one is expected."""

    parts: list[Expression]


@_syntax
class Repeat(Expression):
    value: Expression
    count: Expression


@_syntax
class Argument(Syntax):
    name: str | None
    value: Expression


@_syntax
class Construct(Expression):
    path: Path
    fields: list[Argument]


@_syntax
class Member(Expression):
    """`owner.name`: a field, a part of a tuple, or the method of a call."""

    owner: Expression
    name: str


@_syntax
class Call(Expression):
    callee: Expression
    arguments: list[Argument]
    target: Any = field(init=False, default=None)  # a function, builtin, struct or variant; None if found at run time
    slots: list[int] = field(init=False, default_factory=list)  # the parameter that each argument fills
    type_arguments: dict[str, Type] = field(init=False, default_factory=dict)


@_syntax
class Index(Expression):
    owner: Expression
    subscripts: list[Expression]


@_syntax
class Propagate(Expression):
    operand: Expression


@_syntax
class Parameter(Syntax):
    name: str
    annotation: Syntax | None
    default: Expression | None = None
    variable: Variable = field(init=False)


@_syntax
class Closure(Expression):
    parameters: list[Parameter]
    result: Syntax | None
    body: Expression
    contract: Contract | None = field(init=False, default=None)


@_syntax
class Generator(Syntax):
    name: str
    source: Expression | None  # without one, the index takes its length from the tensors that it subscripts
    variable: Variable = field(init=False)
    subscripts: list[tuple[Expression, int]] = field(init=False, default_factory=list)  # those tensors, and the axes


@_syntax
class Comprehension(Expression):
    """Also the right side of `let c[i, k] = ...`."""

    outputs: list[Segment]
    generators: list[Generator]
    conditions: list[Expression]
    body: Expression | None


@_syntax
class Aggregate(Expression):
    kind: str
    generator: Generator
    condition: Expression | None
    body: Expression


# Patterns


class Pattern(Syntax):
    pass


@_syntax
class LiteralPattern(Pattern):
    literal: Literal


@_syntax
class Binding(Pattern):
    """A name, or `_`. The checker may find that it names a variant, such as `None`."""

    name: str
    mutable: bool = False
    variable: Variable | None = field(init=False, default=None)
    variant: Record | None = field(init=False, default=None)


@_syntax
class TuplePattern(Pattern):
    parts: list[Pattern]


@_syntax
class FieldPattern(Syntax):
    name: str  # a position, for `E::C(x)`
    pattern: Pattern


@_syntax
class RecordPattern(Pattern):
    """A variant or a struct, with patterns for its fields."""

    path: Path
    fields: list[FieldPattern]
    positional: bool = False


@_syntax
class Alternatives(Pattern):
    options: list[Pattern]


# Statements


@_syntax
class Block(Expression):
    statements: list[Expression]


@_syntax
class Let(Expression):
    pattern: Pattern
    annotation: Syntax | None
    value: Expression
    contract: Contract | None = field(init=False, default=None)
    receiver: Variable | None = field(init=False, default=None)  # the `self` whose fields the contract may name


@_syntax
class Assign(Expression):
    operator: str  # empty for `=`, else the `+` of `+=`
    target: Expression
    value: Expression


@_syntax
class If(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression | None


@_syntax
class Arm(Syntax):
    pattern: Pattern
    guard: Expression | None
    body: Expression


@_syntax
class Match(Expression):
    subject: Expression
    arms: list[Arm]


@_syntax
class While(Expression):
    condition: Expression | None  # none for `loop`
    body: Expression


@_syntax
class For(Expression):
    pattern: Pattern
    source: Expression
    body: Expression


@_syntax
class Jump(Expression):
    keyword: str  # `return`, `break` or `continue`
    value: Expression | None = None


# Items


@_syntax
class Generic(Syntax):
    name: str
    bounds: list[Syntax]


@_syntax
class Function(Syntax):
    name: str
    generics: list[Generic]  # with those of its `where`
    parameters: list[Parameter]
    result: Syntax | None
    body: Block | None


@_syntax
class Struct(Syntax):
    name: str
    generics: list[Generic]
    fields: list[Parameter]


@_syntax
class Enum(Syntax):
    name: str
    generics: list[Generic]
    variants: list[Struct]


@_syntax
class Trait(Syntax):
    name: str
    generics: list[Generic]
    supertraits: list[Syntax]
    methods: list[Function]


@_syntax
class Impl(Syntax):
    generics: list[Generic]
    trait: Syntax | None
    target: Syntax
    methods: list[Function]


@_syntax
class Imported(Syntax):
    name: str
    alias: str


@_syntax
class Import(Syntax):
    module: str
    names: list[Imported]
    everything: bool = False


@_syntax
class Module(Syntax):
    items: list[Syntax]
    script: Block  # the top-level statements
