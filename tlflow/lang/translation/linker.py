"""The Python functions of one program, translated when they are first needed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tlflow.base.errors import Place
from tlflow.lang import scalars
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.checker.declarations import STANDARD_LIBRARY
from tlflow.lang.definitions import Function, Module, Record, Variable
from tlflow.lang.syntax import tree
from tlflow.lang.translation import calls, control, expressions, functions, operators  # noqa: F401 (for their rules)
from tlflow.lang.translation.frames import SITES, Site, outside
from tlflow.lang.translation.writer import Writer
from tlflow.lang.values import Constant

if TYPE_CHECKING:
    from tlflow.lang.evaluation.evaluator import Evaluator


def _refuse_negative(owner: list[Any], index: int) -> int:
    raise outside(index, len(owner))


class Linker:
    def __init__(self, evaluator: Evaluator, staged: bool) -> None:
        self.staged = staged
        self.program = evaluator.program
        self.sites = [Site(Place(str(self.program.root.path)))]
        self.boxes: dict[Variable, list[Any]] = {}  # the top-level variables that functions use
        self._evaluator = evaluator
        self._names: dict[Any, str] = {}
        self._waiting: list[tuple[str, Function | Record]] = []
        self._parts: dict[tree.Syntax, Callable[..., Any]] = {}
        self._globals: dict[str, Any] = {
            "__builtins__": {"int": int, "type": type, "range": range, "len": len, "str": str},
            SITES: self.sites,
            "rt": evaluator,
            "new": object.__new__,
            "missing": object(),
            "no_types": {},
            "wrap": scalars.wrap,
            "quotient": scalars.quotient,
            "remainder": scalars.remainder,
            "truncate": scalars.truncate,
            "refuse_negative": _refuse_negative,
            **{f"one_{name}": one for name, one in scalars.ONES.items()},
        }

    def name_for(self, value: Any) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = name = f"k{len(self._names)}"
            self._globals[name] = value
        return self._names[id(value)]

    def box_for(self, variable: Variable) -> str:
        return self.name_for(self.boxes.setdefault(variable, []))

    def integer_constant(self, number: int) -> Constant:
        return Constant(scalars.wrap(number))

    def code_name(self, item: Function | Record) -> str:
        """The global that will hold a function, or the check of a struct's sizes."""
        if item not in self._names:
            self._names[item] = f"f{len(self._names)}"
            self._waiting.append((self._names[item], item))
        return self._names[item]

    def methods_named(self, name: str) -> dict[type, Callable[..., Any]]:
        return self._evaluator.method_table(name)

    def implementation(self, builtin: Builtin) -> Callable[..., Any]:
        return self._evaluator.implementation(builtin)

    def function(self, function: Function | Record) -> Callable[..., Any]:
        name = self.code_name(function)
        self._translate_waiting()
        return self._globals[name]  # type: ignore[no-any-return]

    def script(self, module: Module, statements: Sequence[tree.Expression]) -> Callable[[], Any]:
        writer = self._writer("", module.syntax.place)
        return self._load(writer, functions.script(writer, module, statements))

    def element(self, node: tree.Comprehension | tree.Aggregate, title: str) -> Callable[..., Any]:
        """The function that gives one element of a comprehension."""
        if node not in self._parts:
            writer = self._writer(title, node.place)
            self._parts[node] = self._load(writer, functions.element(writer, node))
        return self._parts[node]

    def _writer(self, title: str, place: Place, has_types: bool = False) -> Writer:
        return Writer(self, title, place.file.startswith(str(STANDARD_LIBRARY)), has_types)

    def _load(self, writer: Writer, function: ast.expr) -> Callable[..., Any]:
        loaded = self._execute(writer, function)
        self._translate_waiting()
        return loaded

    def _execute(self, writer: Writer, function: ast.expr) -> Callable[..., Any]:
        assert isinstance(function, ast.Name)
        defined: dict[str, Callable[..., Any]] = {}
        exec(compile(ast.Module(writer.statements, []), "<tl>", "exec"), self._globals, defined)
        return defined[function.id]

    def _translate_waiting(self) -> None:
        while self._waiting:
            name, item = self._waiting.pop()
            if isinstance(item, Function):
                writer = self._writer(item.name, item.place, bool(item.signature.generics))
                self._globals[name] = self._execute(writer, functions.function(writer, item))
            else:
                writer = Writer(self, item.name, in_library=True)  # a mistake belongs to whoever builds the struct
                self._globals[name] = self._execute(writer, functions.struct_check(writer, item))
