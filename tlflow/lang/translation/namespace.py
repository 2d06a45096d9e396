"""The globals that all generated code of one program shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from tlflow.base.errors import Place
from tlflow.lang import scalars
from tlflow.lang.analysis import Region
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import FunctionDef, Record
from tlflow.lang.frames import SITES, Site, outside
from tlflow.lang.syntax.notes import Variable


class Runtime(Protocol):
    """The evaluator, which generated code calls `rt`. Translation asks it ahead for what inner loops will call."""

    def method_table(self, name: str) -> dict[type, Callable[..., Any]]: ...

    def implementation(self, builtin: Builtin) -> Callable[..., Any]: ...

    def native_entry(self, region: Region) -> Any: ...


def _refuse_negative(owner: list[Any], index: int) -> int:
    raise outside(index, len(owner))


class Namespace:
    def __init__(self, runtime: Runtime, root: Place, staged: bool) -> None:
        self.runtime, self.staged = runtime, staged
        self.observer: Callable[[Any, Any], Any] | None = None  # of expressions and variables; it gives the value back
        self.sites = [Site(root)]
        self.boxes: dict[Variable, list[Any]] = {}  # the top-level variables that functions use
        self.waiting: list[tuple[str, FunctionDef | Record]] = []  # named by generated code, and not yet translated
        self._names: dict[Any, str] = {}
        self.globals: dict[str, Any] = {
            "__builtins__": {"int": int, "type": type, "range": range, "len": len, "str": str, "iter": iter},
            SITES: self.sites,
            "rt": runtime,
            "new": object.__new__,
            "missing": object(),
            "no_types": {},
            "wrap": scalars.wrap,
            "quotient": scalars.quotient,
            "remainder": scalars.remainder,
            "refuse_negative": _refuse_negative,
            **{f"one_{name}": one for name, one in scalars.ONES.items()},
        }

    def name_for(self, value: Any) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = name = f"k{len(self._names)}"
            self.globals[name] = value
        return self._names[id(value)]

    def box_for(self, variable: Variable) -> str:
        return self.name_for(self.boxes.setdefault(variable, []))

    def code_name(self, item: FunctionDef | Record) -> str:
        """The global that will hold a function, or the check of a struct's sizes."""
        if item not in self._names:
            self._names[item] = f"f{len(self._names)}"
            self.waiting.append((self._names[item], item))
        return self._names[item]
