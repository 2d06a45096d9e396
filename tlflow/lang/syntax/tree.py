"""The syntax tree. The parser builds it; the checker fills in the fields that say what each part means."""

from __future__ import annotations

from dataclasses import field
from typing import Any

from tlflow.lang.syntax.base import Expression as Expression
from tlflow.lang.syntax.base import Syntax as Syntax
from tlflow.lang.syntax.notes import Constraints, Variable
from tlflow.lang.types import Type

# Types


class Segment(Syntax):
    name: str
    arguments: list[Syntax]  # types; for a tensor also a rank or its `Sizes`


class Path(Expression):
    segments: list[Segment]
    meaning: Any = field(init=False, default=None)  # a variable, function, type, variant or constant

    @property
    def text(self) -> str:
        return "::".join(segment.name for segment in self.segments)


class Sizes(Syntax):
    sizes: list[Expression]


class TupleType(Syntax):
    parts: list[Syntax]


class ArrayType(Syntax):
    element: Syntax
    length: Expression


class FunctionType(Syntax):
    parameters: list[Syntax]
    result: Syntax | None


# Expressions


class Literal(Expression):
    value: bool | int | float | str
    suffix: str = ""  # the type that it was written with, as in `1u8`; `Char` for a character
    is_bits: bool = False  # written in hexadecimal, octal or binary


class Unary(Expression):
    operator: str
    operand: Expression


class Binary(Expression):
    operator: str
    left: Expression
    right: Expression


class Cast(Expression):
    operand: Expression
    target: Syntax
    element: str = field(init=False)  # the name of the type that the value, or each element, becomes


class Range(Expression):
    start: Expression
    stop: Expression
    inclusive: bool = False


class Tuple(Expression):
    parts: list[Expression]


class Brackets(Expression):
    """`[a, b]`: a tensor, or an array where one is expected."""

    parts: list[Expression]


class Repeat(Expression):
    value: Expression
    count: Expression


class Argument(Syntax):
    name: str | None
    value: Expression


class Construct(Expression):
    path: Path
    fields: list[Argument]


class Member(Expression):
    """`owner.name`: a field, a part of a tuple, or the method of a call."""

    owner: Expression
    name: str


class Call(Expression):
    callee: Expression
    arguments: list[Argument]
    target: Any = field(init=False, default=None)  # a function, builtin, struct or variant; None if found at run time
    slots: list[int] = field(init=False, default_factory=list)  # the parameter that each argument fills
    type_arguments: dict[str, Type] = field(init=False, default_factory=dict)


class Slice(Expression):
    """The subscript `start:stop:step`."""

    start: Expression | None
    stop: Expression | None
    step: Expression | None = None


class OtherAxes(Expression):
    """The subscript `...`."""


class Index(Expression):
    owner: Expression
    subscripts: list[Expression]

    @property
    def is_slicing(self) -> bool:
        """Whether it gives a part of a tensor, and not one element."""
        return any(isinstance(subscript, Slice | OtherAxes) for subscript in self.subscripts)


class Propagate(Expression):
    operand: Expression


class Parameter(Syntax):
    name: str
    annotation: Syntax | None
    default: Expression | None = None
    variable: Variable = field(init=False)


class Closure(Expression):
    parameters: list[Parameter]
    result: Syntax | None
    body: Expression
    constraints: Constraints | None = field(init=False, default=None)


class Generator(Syntax):
    name: str
    source: Expression | None  # without one, the index takes its length from the tensors that it subscripts
    variable: Variable = field(init=False)
    subscripts: list[tuple[Expression, int]] = field(init=False, default_factory=list)  # those tensors, and the axes


class Comprehension(Expression):
    """Also the right side of `let c[i, k] = ...`."""

    outputs: list[Segment]
    generators: list[Generator]
    conditions: list[Expression]
    body: Expression | None


class Aggregate(Expression):
    kind: str
    generator: Generator
    condition: Expression | None
    body: Expression


# Patterns


class Pattern(Syntax):
    pass


class LiteralPattern(Pattern):
    literal: Literal


class Binding(Pattern):
    """A name, `_`, or `None`: the one variant that is written without its enum or any fields."""

    name: str
    mutable: bool = False
    variable: Variable | None = field(init=False, default=None)

    @property
    def is_none(self) -> bool:
        return self.name == "None"


class TuplePattern(Pattern):
    parts: list[Pattern]


class FieldPattern(Syntax):
    name: str  # a position, for `E::C(x)`
    pattern: Pattern


class RecordPattern(Pattern):
    """A variant or a struct, with patterns for its fields."""

    path: Path
    fields: list[FieldPattern]
    positional: bool = False


class Alternatives(Pattern):
    options: list[Pattern]


# Statements


class Block(Expression):
    statements: list[Expression]


class Let(Expression):
    pattern: Pattern
    annotation: Syntax | None
    value: Expression
    constraints: Constraints | None = field(init=False, default=None)
    receiver: Variable | None = field(init=False, default=None)  # the `self` whose fields the constraints may name


class Assign(Expression):
    operator: str  # empty for `=`, else the `+` of `+=`
    target: Expression
    value: Expression


class If(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression | None


class Arm(Syntax):
    pattern: Pattern
    guard: Expression | None
    body: Expression


class Match(Expression):
    subject: Expression
    arms: list[Arm]


class While(Expression):
    condition: Expression | None  # none for `loop`
    body: Expression


class For(Expression):
    pattern: Pattern
    source: Expression
    body: Expression


class Jump(Expression):
    keyword: str  # `return`, `break` or `continue`
    value: Expression | None = None


# Items


class Generic(Syntax):
    name: str
    bounds: list[Syntax]


class Function(Syntax):
    name: str
    generics: list[Generic]  # with those of its `where`
    parameters: list[Parameter]
    result: Syntax | None
    body: Block | None


class AssociatedType(Syntax):
    name: str
    value: Syntax | None  # none in a trait


class Struct(Syntax):
    name: str
    generics: list[Generic]
    fields: list[Parameter]


class Enum(Syntax):
    name: str
    generics: list[Generic]
    variants: list[Struct]


class Trait(Syntax):
    name: str
    generics: list[Generic]
    supertraits: list[Syntax]
    methods: list[Function]
    types: list[AssociatedType]


class Impl(Syntax):
    generics: list[Generic]
    trait: Syntax | None
    target: Syntax
    methods: list[Function]
    types: list[AssociatedType]


class Imported(Syntax):
    name: str
    alias: str


class Import(Syntax):
    module: str
    names: list[Imported]
    everything: bool = False


class Module(Syntax):
    items: list[Syntax]
    script: Block  # the top-level statements
