"""The state of one function's translation, and the pieces from which every rule builds."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tlflow.base.errors import Place
from tlflow.lang import scalars
from tlflow.lang.analysis import kind_of, wraps_into
from tlflow.lang.frames import site_at
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.base import Rules
from tlflow.lang.syntax.notes import Constraints, Variable
from tlflow.lang.translation.namespace import Namespace
from tlflow.lang.translation.templates import at_line, fill_expression, fill_statements
from tlflow.lang.types import FLOATS, NUMBERS
from tlflow.lang.values import IntegerLiteral

_RULES = Rules[ast.expr | None]()
rule = _RULES.declare  # how one kind of expression is translated: it emits statements, and returns the value, if any


class Ending(NamedTuple):
    """A statement that the rest of its function follows."""

    statement: tree.Expression
    rest: Sequence[tree.Expression]
    has_value: bool


def _may_name_a_container(expression: tree.Expression) -> bool:
    is_read = isinstance(expression, tree.Path | tree.Member | tree.Index)
    return is_read and expression.type.known().name not in ("Tensor", "bool", "String", *NUMBERS)


def local_name(variable: Variable) -> str:
    return f"{variable.name}_{variable.serial}"


class PythonWriter:
    def __init__(self, namespace: Namespace, title: str, has_types: bool = False, blames_caller: bool = False) -> None:
        self.namespace = namespace
        self.staged = namespace.staged  # any scalar may be symbolic, so static types permit no short cuts
        self.title, self._blames_caller = title, blames_caller
        self.has_types = has_types  # whether the function is told what its type parameters stand for
        self.statements: list[ast.stmt] = []
        self.line = 0
        self.on_return: tuple[Constraints, Variable | None] | None = None  # with `self`
        self.unshared: set[Variable] = set()  # shared variables that were passed in by value
        self.on_continue: ast.expr | None = None  # what `continue` returns, in a loop whose body is a function
        self.ending: Ending | None = None
        self._temporaries = 0

    # Python syntax

    def py(self, template: str, **parts: Any) -> ast.expr:
        return fill_expression(template, self.line, parts)

    def emit(self, template: str, **parts: Any) -> None:
        self.statements += fill_statements(template, self.line, parts)

    def constant(self, value: Any) -> ast.expr:
        if value is None or type(value) in (bool, int, float, str):
            return at_line(ast.Constant(value), self.line)  # type: ignore[no-any-return]
        return self.py("NAME", NAME=self.namespace.name_for(value))

    def temporary(self) -> str:
        self._temporaries += 1
        return f"t{self._temporaries}"

    def saved(self, value: ast.expr) -> ast.expr:
        """The value as it is now, in a form that may be read again."""
        if isinstance(value, ast.Constant):
            return value
        name = self.temporary()
        self.emit("NAME = VALUE", NAME=name, VALUE=value)
        return self.py("NAME", NAME=name)

    def named(self, value: ast.expr) -> tuple[ast.expr, str]:
        """An expression that gives the value and leaves it in a variable, and that variable."""
        if isinstance(value, ast.Name):
            return value, value.id
        name = self.temporary()
        return self.py("(NAME := VALUE)", NAME=name, VALUE=value), name

    @contextlib.contextmanager
    def at(self, place: Place, **details: Any) -> Iterator[None]:
        outer, self.line = self.line, len(self.namespace.sites)
        site = site_at(place, self.title)._replace(**details)
        self.namespace.sites.append(site._replace(in_library=True) if self._blames_caller else site)
        yield
        self.line = outer

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[ast.stmt]]:
        """Collect what is emitted, for the body of a statement."""
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    def define(
        self,
        title: str,
        parameters: Sequence[str],
        body: list[ast.stmt],
        defaults: Sequence[ast.expr] = (),
        keywords: Iterable[tuple[str, ast.expr]] = (),
    ) -> ast.expr:
        """Emit a function, and return it. `title` is its name in Python's frames."""
        named = dict(keywords)
        arguments = ast.arguments(
            posonlyargs=[],
            args=[at_line(ast.arg(name), self.line) for name in parameters],
            defaults=list(defaults),
            kwonlyargs=[at_line(ast.arg(name), self.line) for name in named],
            kw_defaults=list(named.values()),
        )
        (definition,) = fill_statements("def _():\n BODY", self.line, {"BODY": body})
        assert isinstance(definition, ast.FunctionDef)
        definition.name, definition.args = title, arguments
        self.statements.append(definition)
        return self.saved(self.py("NAME", NAME=title))

    # TL expressions

    def raw(self, expression: tree.Expression) -> ast.expr:
        with self.at(expression.place):
            return _RULES[type(expression)](self, expression) or self.constant(None)

    def value(self, expression: tree.Expression) -> ast.expr:
        value = self.raw(expression)
        if self.staged and _may_name_a_container(expression):
            with self.at(expression.place):
                value = self.py("rt.current(VALUE)", VALUE=value)
        value = self.observed(expression, value)
        if expression.converted is None:
            return value
        with self.at(expression.place):
            wanted = expression.converted.name
            convert = self.wrapped if wraps_into(expression, wanted) else self.converted
            return convert(value, expression.type.known().name, wanted)

    def observed(self, subject: tree.Expression | Variable, value: ast.expr) -> ast.expr:
        """The value, which is also shown to whoever wants the shapes."""
        if self.namespace.observer is None or subject.type.known().name not in ("Tensor", "i64", "()", "_"):
            return value
        observer = self.constant(self.namespace.observer)
        return self.py("OBSERVER(SUBJECT, VALUE)", OBSERVER=observer, SUBJECT=self.constant(subject), VALUE=value)

    def wrapped(self, value: ast.expr, found: str, wanted: str) -> ast.expr:
        """As `converted`, but an integer that does not fit wraps around."""
        if found == wanted or wanted not in ("u8", "u32", "i32"):
            return self.converted(value, found, wanted)
        return self.py("rt.cast(VALUE, TYPE)", VALUE=self.converted(value, found, "i64"), TYPE=self.constant(wanted))

    def converted(self, value: ast.expr, found: str, wanted: str) -> ast.expr:
        if found == wanted:
            return value
        if not self.staged and wanted in FLOATS and found in ("i64", "f32"):
            return self.py("ONE * VALUE", ONE=f"one_{wanted}", VALUE=value)
        if not self.staged and wanted == "i64" and found in ("u8", "u32", "i32"):
            return self.py("int(VALUE)", VALUE=value)
        return self.py("rt.convert(VALUE, TYPE)", VALUE=value, TYPE=self.constant(wanted))

    def operand(self, expression: tree.Expression) -> ast.expr:
        """A value for a tensor operation or a dynamic operator, where a literal stays recognisable as one."""
        if isinstance(expression, tree.Literal) and not expression.suffix:
            if isinstance(expression.value, float) and kind_of(expression) == "f32":
                return self.constant(expression.value)
            if kind_of(expression) == "i64" and not self.staged:
                return self.constant(IntegerLiteral(scalars.wrap(int(expression.value))))
        return self.value(expression)

    def values(
        self, expressions: Sequence[tree.Expression], how: Callable[[tree.Expression], ast.expr] | None = None
    ) -> list[ast.expr]:
        """Several values, computed in order: where one needs statements, those before it are saved first."""
        found: list[ast.expr] = []
        settled = 0
        for expression in expressions:
            with self.nested() as needed:
                value = (how or self.value)(expression)
            if needed:
                found[settled:], settled = map(self.saved, found[settled:]), len(found)
                self.statements += needed
            found.append(value)
        return found

    def effect(self, expression: tree.Expression) -> None:
        value = self.raw(expression)
        if not isinstance(value, ast.Constant | ast.Name):
            self.statements.append(at_line(ast.Expr(value), value.lineno))

    # Variables

    def is_boxed(self, variable: Variable) -> bool:
        return variable.shared and variable not in self.unshared

    def holder(self, variable: Variable) -> str:
        """The Python variable that holds it: for a shared one, a list of one element."""
        return (
            self.namespace.box_for(variable) if variable.top_level and self.is_boxed(variable) else local_name(variable)
        )

    def read(self, variable: Variable) -> ast.expr:
        return self.py("NAME[0]" if self.is_boxed(variable) else "NAME", NAME=self.holder(variable))

    def declare(self, variable: Variable, value: ast.expr) -> None:
        template = (
            "NAME[:] = [VALUE]" if variable.top_level else "NAME = [VALUE]" if variable.shared else "NAME = VALUE"
        )
        self.emit(template, NAME=self.holder(variable), VALUE=self.observed(variable, value))
