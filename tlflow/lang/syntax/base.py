"""What all nodes of the syntax tree share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

from tlflow.base.errors import Place
from tlflow.lang.types import Type

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def syntax_node(cls: _Class) -> _Class:
    return dataclass(eq=False, repr=False)(cls)  # type: ignore[return-value]


@syntax_node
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
