"""Builtins that loops over maps and strings use, which stay in Python, as Python's own expressions."""

from __future__ import annotations

import ast

from tlflow.lang.analysis import kind_of
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import NONE, Some
from tlflow.lang.syntax import tree
from tlflow.lang.translation.writer import PythonWriter

_PLAIN = ("i64", "String", "Char")  # these are valid keys, and `str` gives their text

# A, B and C are the arguments, each in a variable.
_ON_MAPS = {
    "HashMap.contains_key": "B in A",
    "HashMap.get": "SOME((A[B],)) if B in A else NONE",
}
_TEMPLATES = {
    "Vec.get": "SOME((A[B],)) if 0 <= B < len(A) else NONE",
    "Vec.pop": "SOME((A.pop(),)) if A else NONE",
    "Option.is_some": "len(A) == 1",
    "Option.unwrap": "A[0] if A else GENERAL(A)",
    "Option.unwrap_or": "A[0] if A else B",
}


def shortcut(
    writer: PythonWriter, builtin: Builtin, given: list[tree.Expression], values: list[ast.expr]
) -> ast.expr | None:
    name = builtin.name
    if name == "Any.to_string" and kind_of(given[0]) in _PLAIN:
        return writer.py("str(A)", A=values[0])
    has_plain_keys = name.startswith("HashMap.") and given[0].type.known().arguments[0].known().name in _PLAIN
    template = _ON_MAPS.get(name) if has_plain_keys else _TEMPLATES.get(name)
    if template is None and not (has_plain_keys and name == "HashMap.insert"):
        return None
    # A variable may be used as it is, since no expression that follows it can assign it without a statement.
    parts = dict(zip("ABC", (value if isinstance(value, ast.Name) else writer.saved(value) for value in values)))
    if template is None:
        writer.emit("A[B] = C", **parts)
        return writer.constant(None)
    general = writer.constant(writer.namespace.runtime.implementation(builtin))
    return writer.py(template, SOME=writer.constant(Some), NONE=writer.constant(NONE), GENERAL=general, **parts)


def fused_lookup(writer: PythonWriter, call: tree.Call) -> ast.expr | None:
    """`map.get(key).unwrap_or(default)`, which needs no Option on the way."""
    inner = getattr(call.callee, "owner", None)
    names = [getattr(getattr(node, "target", None), "name", "") for node in (inner, call)]
    if names != ["HashMap.get", "Option.unwrap_or"] or not isinstance(inner, tree.Call):
        return None
    assert isinstance(inner.callee, tree.Member)
    key, default = inner.arguments[0].value, call.arguments[0].value
    if kind_of(key) not in _PLAIN or not isinstance(default, tree.Literal | tree.Path):
        return None
    entries, wanted, otherwise = writer.values([inner.callee.owner, key, default])
    return writer.py("A.get(B, C)", A=entries, B=wanted, C=otherwise)
