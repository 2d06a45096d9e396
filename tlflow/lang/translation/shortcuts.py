"""Builtins that inner loops use, as Python expressions, where the static types show that the two mean the same."""

from __future__ import annotations

import ast
import math

from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import NONE, Some
from tlflow.lang.syntax import tree
from tlflow.lang.translation.writer import PythonWriter, kind_of
from tlflow.lang.types import FLOATS
from tlflow.lang.values import SCALAR_CLASSES

_PLAIN = ("i64", "String", "Char")  # these are valid keys, and `str` gives their text

# A, B and C are the arguments, each in a variable.
_ON_MAPS = {
    "HashMap.contains_key": "B in A",
    "HashMap.get": "SOME((A[B],)) if B in A else NONE",
}
_TEMPLATES = {
    "Vec.get": "SOME((A[B],)) if 0 <= B < len(A) else NONE",
    "Vec.pop": "SOME((A.pop(),)) if A else NONE",
    "Vec.is_empty": "not A",
    "Option.is_some": "len(A) == 1",
    "Option.is_none": "not A",
    "Option.unwrap": "A[0] if A else GENERAL(A)",
    "Option.unwrap_or": "A[0] if A else B",
    "Int.min": "A if A <= B else B",
    "Int.max": "A if A >= B else B",
    "Int.abs": "A if A >= 0 else GENERAL(A)",
    "Float.min": "A if A < B else GENERAL(A, B)",
    "Float.max": "A if A > B else GENERAL(A, B)",
}
# Python's own functions are far quicker than NumPy's on one number, but raise an error in place of NaN or infinity.
_NAMED_ALIKE = ("sqrt", "exp", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")
_REAL_FUNCTIONS = {f"Float.{name}": getattr(math, name) for name in _NAMED_ALIKE} | {"Float.ln": math.log}
# They would also lose a float's history, which only a subclass has.
_TRY = "try:\n RESULT = F(X) if type(X) is PLAIN else GENERAL(X)\nexcept ERRORS:\n RESULT = GENERAL(X)"


def shortcut(
    writer: PythonWriter, builtin: Builtin, given: list[tree.Expression], values: list[ast.expr]
) -> ast.expr | None:
    name, kinds = builtin.name, [*map(kind_of, given)]
    if name == "Vec.push":
        return writer.py("A.append(B)", A=values[0], B=values[1])
    if name == "Any.to_string" and kinds[0] in _PLAIN:
        return writer.py("str(A)", A=values[0])
    general = writer.constant(writer.namespace.runtime.implementation(builtin))
    if name in _REAL_FUNCTIONS and kinds[0] in FLOATS:
        x, result = values[0] if isinstance(values[0], ast.Name) else writer.saved(values[0]), writer.temporary()
        function, errors = map(writer.constant, (_REAL_FUNCTIONS[name], (ValueError, OverflowError)))
        plain = writer.constant(SCALAR_CLASSES[kinds[0]])
        writer.emit(_TRY, RESULT=result, F=function, X=x, PLAIN=plain, ERRORS=errors, GENERAL=general)
        return writer.rounded(writer.py("RESULT", RESULT=result), kinds[0])
    has_plain_keys = name.startswith("HashMap.") and given[0].type.known().arguments[0].known().name in _PLAIN
    template = _ON_MAPS.get(name) if has_plain_keys else _TEMPLATES.get(name)
    if template is None and not (has_plain_keys and name == "HashMap.insert"):
        return None
    # A variable may be used as it is, since no expression that follows it can assign it without a statement.
    parts = dict(zip("ABC", (value if isinstance(value, ast.Name) else writer.saved(value) for value in values)))
    if template is None:
        writer.emit("A[B] = C", **parts)
        return writer.constant(None)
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
