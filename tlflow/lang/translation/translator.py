"""The Python functions of one program, translated when they are first needed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from tlflow.base.errors import Place
from tlflow.lang.definitions import CheckedProgram, FunctionDef, Record, SourceModule
from tlflow.lang.syntax import tree
from tlflow.lang.translation import calls, control, expressions, functions, operators  # noqa: F401 (for their rules)
from tlflow.lang.translation.namespace import Namespace, Runtime
from tlflow.lang.translation.writer import PythonWriter


class Translator:
    def __init__(self, program: CheckedProgram, runtime: Runtime, staged: bool) -> None:
        self._namespace = Namespace(runtime, Place(str(program.root.path)), staged)
        self.boxes = self._namespace.boxes
        self._parts: dict[tree.Syntax, Callable[..., Any]] = {}

    def observe(self, observer: Callable[[Any, Any], Any]) -> None:
        self._namespace.observer = observer

    def function(self, function: FunctionDef | Record) -> Callable[..., Any]:
        name = self._namespace.code_name(function)
        self._translate_waiting()
        return self._namespace.globals[name]  # type: ignore[no-any-return]

    def script(self, module: SourceModule, statements: Sequence[tree.Expression]) -> Callable[[], Any]:
        writer = PythonWriter(self._namespace, "")
        return self._load(writer, functions.script(writer, module, statements))

    def element(self, node: tree.Comprehension | tree.Aggregate, title: str) -> Callable[..., Any]:
        """The function that gives one element of a comprehension."""
        if node not in self._parts:
            writer = PythonWriter(self._namespace, title)
            self._parts[node] = self._load(writer, functions.element(writer, node))
        return self._parts[node]

    def _load(self, writer: PythonWriter, function: ast.expr) -> Callable[..., Any]:
        loaded = self._execute(writer, function)
        self._translate_waiting()
        return loaded

    def _execute(self, writer: PythonWriter, function: ast.expr) -> Callable[..., Any]:
        assert isinstance(function, ast.Name)
        defined: dict[str, Callable[..., Any]] = {}
        exec(compile(ast.Module(writer.statements, []), "<tl>", "exec"), self._namespace.globals, defined)
        return defined[function.id]

    def _translate_waiting(self) -> None:
        while self._namespace.waiting:
            name, item = self._namespace.waiting.pop()
            if isinstance(item, FunctionDef):
                writer = PythonWriter(self._namespace, item.name, bool(item.signature.generics))
                self._namespace.globals[name] = self._execute(writer, functions.function(writer, item))
            else:
                # A mistake belongs to whoever builds the struct.
                writer = PythonWriter(self._namespace, item.name, blames_caller=True)
                self._namespace.globals[name] = self._execute(writer, functions.struct_check(writer, item))
