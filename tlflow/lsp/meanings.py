"""What the name at a position stands for, and what else could stand there."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tlflow.base.errors import Place
from tlflow.lang.builtins import builtin_table, receiver_families
from tlflow.lang.checker.annotations import BUILTIN_TYPES
from tlflow.lang.checker.context import BodyScope, Context
from tlflow.lang.checker.paths import instantiate, members_of, methods_of, prelude_methods
from tlflow.lang.checker.prelude import prelude_files
from tlflow.lang.definitions import PRELUDE, Record, SourceModule, Trait
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import Type
from tlflow.lsp.analysis import Analysis

_NAMED = (tree.Segment, tree.Member, tree.Binding, tree.Parameter, tree.Generator, tree.Imported, tree.Import)
_ITEMS = (tree.Function, tree.Struct, tree.Enum, tree.Trait)


class Field(NamedTuple):
    name: str
    type: Type
    record: Record | None  # none for a part of a tuple


class Spot:
    """A name in the text, with the nodes around it from the module inwards."""

    def __init__(self, analysis: Analysis, module: SourceModule, route: list[tree.Syntax]) -> None:
        self.analysis, self.route, self.node = analysis, route, route[-1]
        self._module, self._loader = module, analysis.loader
        self._function = next((one for one in analysis.loader.program.functions if one.syntax in route), None)
        type_names = self._function.type_names if self._function else {}
        self._context = Context(analysis.loader, module, type_names, BodyScope("the editor", None, 0))

    @staticmethod
    def at(analysis: Analysis, line: int, column: int) -> Spot | None:
        """A position just after a name is still on it."""
        routes = (
            [route for route in _routes(analysis.module.syntax) if _covers(route[-1], line, column)]
            if analysis.module
            else []
        )
        if not (analysis.module and routes):
            return None
        return Spot(analysis, analysis.module, max(routes, key=lambda route: (route[-1].place.column, len(route))))

    @property
    def meaning(self) -> Any:
        """A variable, a field, an item, a module, a constant, a type, the overloads of a builtin, or None."""
        node, parent = self.node, self.route[-2]
        if isinstance(node, tree.Segment) and isinstance(parent, tree.Path):
            if node is parent.segments[-1] and parent.meaning is not None:
                return parent.meaning
            return self.alternatives().get(node.name)
        if isinstance(node, tree.Import | tree.Imported):
            return self._module.names.get(node.module if isinstance(node, tree.Import) else node.alias)
        if isinstance(node, tree.Function):
            return self._function
        return getattr(node, "variable", None) or self.alternatives().get(getattr(node, "name", ""))

    @property
    def expression(self) -> tree.Syntax:
        """That whose value the name gives: for a function's, the call."""
        whole = self.route[:-1] if isinstance(self.node, tree.Segment) else self.route
        return whole[-2] if isinstance(whole[-2], tree.Call) and whole[-2].callee is whole[-1] else whole[-1]

    def alternatives(self) -> dict[str, Any]:
        node, parent = self.node, self.route[-2]
        if isinstance(node, tree.Member):
            return self._members(node.owner.type.known()) if hasattr(node.owner, "type") else {}
        if isinstance(node, tree.Imported) and isinstance(parent, tree.Import):
            return self._inside(self._module.names.get(parent.module))
        if isinstance(node, tree.Parameter) and isinstance(parent, tree.Struct):
            owner = self._module.find(parent.name)
            return self._fields(owner.type) if isinstance(owner, Record) else {}
        if isinstance(node, tree.Argument) and isinstance(parent, tree.Construct):
            return self._fields(parent.type.known()) if hasattr(parent, "type") else {}
        if isinstance(parent, tree.Path) and isinstance(node, tree.Segment) and node is not parent.segments[0]:
            prefix = tree.Path(parent.place, parent.segments[: parent.segments.index(node)])
            return self._inside(self._loader.find(prefix, self._module)) or members_of(self._context, prefix)[0]
        return self._in_scope()

    def _inside(self, holder: Any) -> dict[str, Any]:
        return (
            holder.visible()
            if isinstance(holder, SourceModule)
            else holder.methods
            if isinstance(holder, Trait)
            else {}
        )

    def _fields(self, owner: Type) -> dict[str, Any]:
        if isinstance(record := owner.definition, Record):
            return {name: Field(name, kind, record) for name, kind in instantiate(record, owner)[1].items()}
        return {str(at): Field(str(at), kind, None) for at, kind in enumerate(owner.arguments) if owner.name == "()"}

    def _members(self, owner: Type) -> dict[str, Any]:
        """Later ones win, as in the checker."""
        builtins = {
            name.partition(".")[2]: overloads
            for family in reversed(receiver_families(owner))
            for name, overloads in builtin_table().items()
            if name.startswith(f"{family}.")
        }
        declared = prelude_methods(self._context, owner) | methods_of(self._context, owner)
        methods = {name: method for name, method in declared.items() if method.signature.is_method}
        is_called = isinstance(self.expression, tree.Call)
        return builtins | (self._fields(owner) | methods if is_called else methods | self._fields(owner))

    def _in_scope(self) -> dict[str, Any]:
        spaces = [name.partition("::")[0] for name in builtin_table() if "::" in name]
        names: dict[str, Any] = {name: Type(name) for name in (*BUILTIN_TYPES, *spaces, *prelude_files())}
        names |= {name: overloads for name, overloads in builtin_table().items() if name.isidentifier()}
        names |= PRELUDE | self._module.visible() | self._context.type_names
        names |= self._module.variables if self._function else {}
        for outer, inner in itertools.pairwise(self.route):
            names |= {variable.name: variable for variable in self._declared(outer, inner)}
        return names

    def _declared(self, outer: tree.Syntax, inner: tree.Syntax) -> Iterator[Variable]:
        """The variables that a node gives one of its children."""
        declarers: list[Any] = []
        match outer:
            case tree.Block(statements=statements):
                earlier = statements[: statements.index(inner)]  # type: ignore[arg-type]
                declarers = [statement.pattern for statement in earlier if isinstance(statement, tree.Let)]
            case tree.Function() | tree.Closure():
                declarers = outer.parameters
            case tree.For() | tree.Arm() if inner is not getattr(outer, "source", None):
                declarers = [outer.pattern]
            case tree.Comprehension():
                declarers = outer.generators
            case tree.Aggregate():
                declarers = [outer.generator]
        if isinstance(outer, tree.Function) and self._function and (constraints := self._function.on_entry):
            yield from (*constraints.fields, *(solution.variable for solution in constraints.solutions))
        for declarer in declarers:
            nodes = declarer.walk() if isinstance(declarer, tree.Pattern) else [declarer]
            yield from filter(None, (getattr(node, "variable", None) for node in nodes))


def _routes(module: tree.Module) -> Iterator[list[tree.Syntax]]:
    pending: list[list[tree.Syntax]] = [[module]]
    while pending:
        yield (route := pending.pop())
        pending += [[*route, child] for child in route[-1].children()]


def _covers(node: tree.Syntax, line: int, column: int) -> bool:
    is_named = isinstance(node, (*_NAMED, *_ITEMS)) or (isinstance(node, tree.Argument) and node.name is not None)
    return is_named and node.place.line == line and 0 <= column - node.place.column <= node.place.width


def definition_of(meaning: Any) -> Place | None:
    match meaning:
        case Variable():
            return meaning.declaration.place
        case Field(record=Record(syntax=tree.Struct(fields=fields))):
            return next(field.place for field in fields if field.name == meaning.name)
        case SourceModule():
            return Place(str(meaning.path), 1, 1, width=0)
        case Type():
            return definition_of(meaning.definition)
    syntax = getattr(meaning, "syntax", None)
    return syntax.place if syntax else None
