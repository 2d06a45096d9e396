"""Questions about a checked piece of code that both engines ask."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from tlflow.base.errors import Place
from tlflow.lang.definitions import CheckedProgram, FunctionDef
from tlflow.lang.locations import STANDARD_LIBRARY
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import NEVER, UNIT, Hole, Type


@dataclass(eq=False)
class Region:
    """Code at whose start Python may hand over to native code: a loop, a `let`, or a whole function."""

    start: tree.Expression | FunctionDef
    title: str  # of the function that it is in
    inputs: list[Variable]
    assigned: list[Variable] = field(default_factory=list)  # those of them that the loop assigns
    may_return: bool = True  # not if Python has more to do then, such as checking the result's sizes
    rest: list[tree.Expression] | None = None  # what follows, if the function ends with that
    rest_has_value: bool = False

    @property
    def syntax(self) -> tree.Syntax:
        return self.start.syntax if isinstance(self.start, FunctionDef) else self.start


def kind_of(expression: tree.Expression) -> str:
    """The name of the expression's static type."""
    return (expression.converted or expression.type).known().name


def has_value(expression: tree.Expression) -> bool:
    return expression.type.known() not in (UNIT, NEVER)


def wraps_into(expression: tree.Expression, kind: str) -> bool:
    """A literal widens `hash * 31` to i64. A result that goes back into the type of `hash` wraps as that does."""
    pending = [expression]
    while pending:
        part = pending.pop()
        if part.type.known().name == kind:
            return True
        if isinstance(part, tree.Binary):
            pending += [part.left, part.right]
    return False


def free_variables(*parts: tree.Syntax) -> list[Variable]:
    """The variables that these use but do not declare."""
    nodes = [node for part in parts for node in part.walk()]
    used = [node.meaning if isinstance(node, tree.Path) else getattr(node, "receiver", None) for node in nodes]
    inside = set(nodes)
    return list(dict.fromkeys(v for v in used if isinstance(v, Variable) and v.declaration not in inside))


def changed_by(assign: tree.Assign) -> tree.Expression:
    """The variable, field or element that gets a new value. A tuple is a value, so it is whatever holds that."""
    target = assign.target
    while isinstance(target, tree.Member) and kind_of(target.owner) == "()":
        target = target.owner
    return target


def assigned_variables(*parts: tree.Syntax) -> list[Variable]:
    """Those of the free variables that these assign."""
    targets = [changed_by(node) for part in parts for node in part.walk() if isinstance(node, tree.Assign)]
    assigned = {target.meaning for target in targets if isinstance(target, tree.Path)}
    return [variable for variable in free_variables(*parts) if variable in assigned]


def reachable(code: tree.Syntax) -> Iterator[tree.Syntax]:
    """The nodes of this code, and of the functions that it calls by name."""
    bodies, seen = [code], {code}
    for node in (node for body in bodies for node in body.walk()):
        yield node
        if isinstance(node, tree.Call) and isinstance(node.target, FunctionDef) and node.target.syntax not in seen:
            seen.add(node.target.syntax)
            bodies.append(node.target.syntax)


def is_recursive(function: FunctionDef) -> bool:
    found: set[FunctionDef] = set()
    pending = [function]
    while pending and function not in found:
        callees = pending.pop().callees - found
        found |= callees
        pending += callees
    return function in found


def first_untyped(program: CheckedProgram) -> Place | None:
    """Where the program's own code first has a value that could be of any type."""

    def is_untyped(kind: Type) -> bool:
        kind = kind.known()  # no value has a type that inference never had to find
        return (kind.name == "_" and not isinstance(kind, Hole)) or any(map(is_untyped, kind.arguments))

    own = (module for module in program.modules if not module.path.is_relative_to(STANDARD_LIBRARY))
    nodes = (
        node for module in own for node in module.syntax.walk() if not isinstance(node, tree.Slice | tree.OtherAxes)
    )
    return next((node.place for node in nodes if hasattr(node, "type") and is_untyped(node.type)), None)
