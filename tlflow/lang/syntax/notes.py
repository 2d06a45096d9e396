"""What the checker notes on the tree: the variables, and what annotations state about tensors."""

from __future__ import annotations

from dataclasses import dataclass, field

from tlflow.base.errors import Place
from tlflow.lang.syntax.base import Expression, Syntax
from tlflow.lang.types import Type

EACH = -1  # in a route: every element of a Vec, or the value of an Option


@dataclass(eq=False)
class Variable:
    name: str
    type: Type
    declaration: Syntax
    serial: int  # tells it from others of its name
    mutable: bool = False
    shared: bool = False  # a closure assigns it, or it is at the top level and a function uses it
    top_level: bool = False


@dataclass(eq=False)
class Claim:
    """What one `Tensor<...>` states."""

    subject: int  # which of the annotated values it is about
    route: tuple[int, ...]  # from that value, through tuples, to the tensor
    title: str  # the subject, in a message
    place: Place
    element: str | None
    rank: int | None
    sizes: list[Expression | None] | None  # None for `_`


@dataclass
class Solution:
    """A size variable, and the size that gives its value."""

    variable: Variable
    claim: Claim
    axis: int


@dataclass
class Constraints:
    """What the annotations of some values, such as a function's parameters, state together."""

    claims: list[Claim]
    fields: dict[Variable, int] = field(default_factory=dict)  # names that stand for fields of `self`, by position
    solutions: list[Solution] = field(default_factory=list)
