"""What all nodes of the syntax tree share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

from tlflow.base.errors import Place
from tlflow.lang.types import Type

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")


@dataclass_transform(eq_default=False, field_specifiers=(field,))
class _Fields:
    """Every subclass is a dataclass that is compared by identity."""

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, repr=False)(cls)


class Syntax(_Fields):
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

    type: Type = field(init=False)
    converted: Type | None = field(init=False, default=None)  # the type that it takes where it is used, if another


class Rules(dict[type, Callable[..., _Result]]):
    """A function for each kind of node."""

    def declare(self, kind: type[Syntax]) -> Callable[[_Function], _Function]:
        def decorate(function: _Function) -> _Function:
            self[kind] = function
            return function

        return decorate
