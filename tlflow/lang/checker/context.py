"""What the checker knows at one point in the body of a function."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tlflow.lang.checker.declarations import Loader
from tlflow.lang.definitions import SourceModule
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.base import Rules
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import FLOATS, IGNORED, INTEGERS, NUMBER, NUMBERS, Hole, Type, TypeParameter, is_open, unify

_RULES = Rules[Type]()
rule = _RULES.declare  # how one kind of expression is checked: `(context, expression, expected type or None) -> type`


@dataclass
class BodyScope:
    """A function, a closure or the inside of a comprehension: what `return` and `break` cannot leave."""

    kind: str
    result: Type | None
    first_serial: int  # of the variables that are declared inside
    loops: list[bool] = field(default_factory=list)  # for each loop around this point, whether it has a `break`


class Context:
    def __init__(self, loader: Loader, module: SourceModule, type_names: dict[str, Type], body: BodyScope) -> None:
        self.loader, self.module, self.type_names = loader, module, type_names
        self.report = loader.report
        self.variables: ChainMap[str, Variable] = ChainMap()
        self.bodies = [body]

    def resolve(self, annotation: tree.Syntax | None) -> Type:
        return self.loader.resolve(annotation, self.module, self.type_names, infer=True)

    def builtin_name(self, annotation: tree.Syntax | None) -> str:
        return self.loader.builtin_name(annotation, self.module, self.type_names)

    # Variables

    @contextlib.contextmanager
    def scope(self, body: str = "", result: Type | None = None) -> Iterator[None]:
        outer, depth = self.variables, len(self.bodies)
        self.variables = outer.new_child()
        if body:
            self.bodies.append(BodyScope(body, result, next(self.loader.serials)))
        yield
        self.variables = outer
        del self.bodies[depth:]

    def declare(self, name: str, kind: Type, declaration: tree.Syntax, mutable: bool = False) -> Variable:
        variable = self.variables[name] = Variable(name, kind, declaration, next(self.loader.serials), mutable)
        return variable

    def variable(self, name: str) -> Variable | None:
        if name in self.variables:
            return self.variables[name]
        found = self.module.variables.get(name)
        if found:
            found.shared = found.top_level = True
        return found

    # Types

    def infer(self, expression: tree.Expression, expected: Type | None = None) -> Type:
        """The type of an expression. What is expected of it is only a hint."""
        hint = None if expected is None or is_open(expected) else expected.known()
        expression.type = _RULES[type(expression)](self, expression, hint)
        return expression.type.known()

    def check(self, expression: tree.Expression, expected: Type, role: str = "") -> Type:
        found = self.infer(expression, expected)
        self.convert(expression, expected, role)
        return found

    def convert(self, expression: tree.Expression, expected: Type, role: str = "") -> None:
        """Require that an expression, whose type has been found, can be used as `expected`."""
        found, expected = expression.type.known(), expected.known()
        if not fits(found, expected, solve=True):
            hints = []
            if found.name in FLOATS and expected.name in INTEGERS:
                hints.append(f"`as {expected}` truncates toward zero")
            elif found.name == "Tensor" and expected.name in NUMBERS:
                hints.append("`item()` reads a tensor of one element")
            elif found.name in ("Option", "Result") and fits(found.arguments[0], expected):
                hints.append("`unwrap()` gives the value inside")
            elif found.title == expected.title and found.definition is not expected.definition:
                hints += [_origin(kind, side) for kind, side in ((expected, "expected"), (found, "found"))]
            self.report(f"expected {expected}{role and ' for ' + role}, found {found}", expression.place, *hints)
        elif expected.name in NUMBERS and found.name not in (expected.name, "!"):
            expression.converted = expected


def _origin(kind: Type, side: str) -> str:
    syntax = getattr(kind.definition, "syntax", None)
    if isinstance(kind.definition, TypeParameter):
        return f"the {side} `{kind.title}` is a type parameter or a trait"
    return f"the {side} `{kind.title}` is " + (f"defined at {syntax.place}" if syntax else "the language's own")


def callable_type(kind: Type) -> Type | None:
    kind = kind.known()
    bounds: list[Any] = kind.definition.bounds if isinstance(kind.definition, TypeParameter) else [kind]
    return next((bound for bound in bounds if isinstance(bound, Type) and bound.name == "Fn"), None)


def fits(found: Type, expected: Type, solve: bool = False) -> bool:
    """Whether a value of one type can be used as another. Integers widen to floats, but never the reverse."""
    found, expected = found.known(), expected.known()
    if expected is IGNORED:
        return True
    if found.name in NUMBERS and expected.name in NUMBERS:
        return found.name in INTEGERS or expected.name in FLOATS
    if isinstance(found, Hole) and expected.name in ("Number", "Operand", "Shape", "Ints", "Stacked"):
        return True
    if is_open(found) or is_open(expected):
        return unify(found, expected, solve)
    if expected.name == "Operand":
        return found.name == "Tensor" or unify(found, NUMBER)
    if expected.name == "Ints":
        return fits(found, Type("i64")) or fits(found, Type("Shape"))
    if expected.name in ("Shape", "Stacked"):
        element = Type("Tensor") if expected.name == "Stacked" else NUMBER
        return found.name == "Tensor" or (found.name in ("Vec", "Array") and fits(found.arguments[0], element))
    if expected.name == "Fn":
        return unify(callable_type(found) or found, expected, solve)
    if isinstance(expected.definition, TypeParameter) and expected.definition.is_trait:
        return implements(found, expected.definition.bounds[0])
    return unify(found, expected, solve)


def implements(kind: Type, trait: Any) -> bool:
    kind = kind.known()
    if isinstance(kind.definition, TypeParameter):
        return any(trait in bound.lineage() for bound in kind.definition.bounds if not isinstance(bound, Type))
    return is_open(kind) or kind == NUMBER or kind.key in trait.implementers
