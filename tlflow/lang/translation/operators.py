"""Translating operators. Where static types allow, they become Python's own; else the evaluator decides."""

from __future__ import annotations

import ast

from tlflow.lang.analysis import kind_of
from tlflow.lang.scalars import COMPARISONS
from tlflow.lang.syntax import tree
from tlflow.lang.translation.writer import PythonWriter, rule
from tlflow.lang.types import BOOL, DECLARED, FLOATS, INTEGERS, NUMBERS

_RING = ("+", "-", "*")
_PLAIN_NUMBERS = {"i64", *FLOATS}


def _is_pythons(writer: PythonWriter, symbol: str, left: str, right: str) -> bool:
    kinds = {left, right}
    if writer.staged:
        return False
    if symbol in COMPARISONS:
        return kinds <= set(NUMBERS) or kinds <= {"String", "Char"} or kinds == {"bool"}
    if kinds == {"i64"}:
        return True
    if left == right and left in INTEGERS:  # NumPy's narrow integers wrap as TL's do
        return symbol in (*_RING, "&", "|", "^")
    if kinds <= _PLAIN_NUMBERS:
        return symbol in (*_RING, "/")
    return kinds == {"String"} or (kinds == {"bool"} and symbol in ("&", "|", "^"))


def _wrapped(writer: PythonWriter, value: ast.expr) -> ast.expr:
    # Python compares integers of up to 30 bits fastest.
    first, name = writer.named(value)
    return writer.py("X if FIRST < 1073741823 and X > -1073741823 else wrap(X)", FIRST=first, X=name)


def dynamic(method: str, *kinds: str) -> str:
    """The evaluator's method for an operator. If an operand may be of a declared type, it first looks for an `impl`."""
    return f"overloaded_{method}" if {DECLARED, "_"} & set(kinds) else method


def _widened(kind: str) -> str:
    return "i64" if kind in INTEGERS else kind


def operation(writer: PythonWriter, symbol: str, left: ast.expr, right: ast.expr, kinds: tuple[str, str]) -> ast.expr:
    is_shift = symbol in ("<<", ">>")
    is_mixed = set(kinds) <= set(NUMBERS) and set(kinds) & _PLAIN_NUMBERS and set(kinds) - _PLAIN_NUMBERS
    if is_mixed and not writer.staged and not is_shift:  # the narrow integer acts as an i64
        wide = _widened(kinds[0]), _widened(kinds[1])
        (left, right), kinds = (writer.converted(*side) for side in zip((left, right), kinds, wide)), wide
    is_valid_shift = is_shift and isinstance(right, ast.Constant) and right.value in range(64)
    if not _is_pythons(writer, symbol, *kinds) or (is_shift and not is_valid_shift):
        return writer.py(
            f"rt.{dynamic('binary', *kinds)}(SYMBOL, A, B)", SYMBOL=writer.constant(symbol), A=left, B=right
        )
    if kinds == ("i64", "i64") and symbol in ("/", "%"):
        pythons, exact = ("//", "quotient") if symbol == "/" else ("%", "remainder")
        if not (isinstance(right, ast.Constant) and isinstance(right.value, int) and right.value > 0):
            return writer.py(f"{exact}(A, B)", A=left, B=right)
        first, a = writer.named(left)
        return writer.py(f"A {pythons} B if FIRST >= 0 else {exact}(A, B)", FIRST=first, A=a, B=right)
    value = writer.py(f"A {symbol} B", A=left, B=right)
    return _wrapped(writer, value) if kinds == ("i64", "i64") and symbol in (*_RING, "<<") else value


def operands(writer: PythonWriter, sides: list[tree.Expression], kinds: tuple[str, str]) -> list[ast.expr]:
    return writer.values(sides, writer.value if set(kinds) <= set(NUMBERS) else writer.operand)


def test(writer: PythonWriter, condition: tree.Expression) -> ast.expr:
    """A condition as Python's `if` takes it."""
    if not writer.staged and isinstance(condition, tree.Binary) and kind_of(condition) == "bool":
        with writer.at(condition.place):
            return _binary(writer, condition, only_tested=True)
    value = writer.value(condition)
    if kind_of(condition) == "bool" and not writer.staged:
        return value
    with writer.at(condition.place):
        return writer.py("rt.truth(VALUE)", VALUE=value)


def _short_circuit(writer: PythonWriter, binary: tree.Binary) -> ast.expr:
    is_and = binary.operator == "&&"
    if writer.staged:
        decided = tree.Literal(binary.place, not is_and)
        right = tree.Cast(binary.right.place, binary.right, decided)
        right.element = "condition"
        branch = tree.If(binary.place, binary.left, *((right, decided) if is_and else (decided, right)))
        decided.type = right.type = branch.type = BOOL
        return writer.value(branch)
    left = test(writer, binary.left)
    with writer.nested() as needed:
        value = test(writer, binary.right)
    if not needed:
        return writer.py("A and B" if is_and else "A or B", A=left, B=value)
    name = writer.temporary()
    template = f"NAME = LEFT\nif {'' if is_and else 'not '}NAME:\n NEEDED\n NAME = RIGHT"
    writer.emit(template, NAME=name, LEFT=left, NEEDED=needed, RIGHT=value)
    return writer.py("NAME", NAME=name)


@rule(tree.Binary)
def _binary(writer: PythonWriter, binary: tree.Binary, only_tested: bool = False) -> ast.expr:
    symbol, kinds = binary.operator, (kind_of(binary.left), kind_of(binary.right))
    if symbol in ("&&", "||"):
        value = _short_circuit(writer, binary)
        is_python_bool = writer.staged
    else:
        left, right = operands(writer, [binary.left, binary.right], kinds)
        value = operation(writer, symbol, left, right, kinds)
        is_python_bool = not (isinstance(value, ast.Compare) and set(kinds) & (set(NUMBERS) - {"i64"}))
    return value if is_python_bool or only_tested else writer.py("True if VALUE else False", VALUE=value)


@rule(tree.Unary)
def _unary(writer: PythonWriter, unary: tree.Unary) -> ast.expr:
    value, kind = writer.value(unary.operand), "" if writer.staged else kind_of(unary.operand)
    if kind == "bool":
        return writer.py("not VALUE", VALUE=value)
    if kind in _PLAIN_NUMBERS and unary.operator == "-":
        negated = writer.py("-VALUE", VALUE=value)
        return _wrapped(writer, negated) if kind == "i64" else negated
    return writer.py(
        f"rt.{dynamic('unary', kind_of(unary.operand))}(SYMBOL, VALUE)",
        SYMBOL=writer.constant(unary.operator),
        VALUE=value,
    )


@rule(tree.Cast)
def _cast(writer: PythonWriter, cast: tree.Cast) -> ast.expr:
    value, found, wanted = writer.value(cast.operand), kind_of(cast.operand), cast.element
    if wanted == "Tensor":
        return value
    if (found in INTEGERS and wanted in NUMBERS) or (found in FLOATS and wanted in FLOATS):
        return writer.wrapped(value, found, wanted)
    return writer.py("rt.cast(VALUE, TYPE)", VALUE=value, TYPE=writer.constant(wanted))
