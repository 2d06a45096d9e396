"""The bound that a `while` states by counting, as `while i < 100 && error > tolerance { ...; i += 1; }` does."""

from __future__ import annotations

from collections.abc import Iterator

from tlflow.lang.analysis import kind_of
from tlflow.lang.syntax import tree

_MIRRORED = {">": "<", ">=": "<="}


def stated_bound(condition: tree.Expression, body: tree.Expression) -> tree.Expression | None:
    """An expression for the most iterations that are left."""
    nodes = [*condition.walk(), *body.walk()]
    if not isinstance(body, tree.Block) or any(isinstance(node, tree.Jump) for node in nodes):
        return None
    assignments = [node for node in nodes if isinstance(node, tree.Assign)]

    def approaches(counter: tree.Expression, sign: str, limit: tree.Expression) -> bool:
        steps = [x for x in assignments if _is_same(x.target, counter)]
        is_counted = len(steps) == 1 and steps[0] in body.statements and _counts(steps[0], sign)
        return is_counted and all(_stays(part, assignments) for part in limit.walk())

    for low, symbol, high in _comparisons(condition):
        if kind_of(low) == kind_of(high) == "i64" and (approaches(low, "+", high) or approaches(high, "-", low)):
            left = _operation("-", high, low)
            return left if symbol == "<" else _operation("+", left, _one(low))
    return None


def _comparisons(condition: tree.Expression) -> Iterator[tuple[tree.Expression, str, tree.Expression]]:
    """Those that must all hold, each with its lower side first."""
    match condition:
        case tree.Binary(operator="&&", left=left, right=right):
            yield from _comparisons(left)
            yield from _comparisons(right)
        case tree.Binary(operator="<" | "<=" as symbol, left=left, right=right):
            yield left, symbol, right
        case tree.Binary(operator=">" | ">=" as symbol, left=left, right=right):
            yield right, _MIRRORED[symbol], left


def _is_same(a: tree.Syntax, b: tree.Syntax) -> bool:
    return isinstance(a, tree.Path) and isinstance(b, tree.Path) and a.meaning is b.meaning


def _counts(step: tree.Assign, sign: str) -> bool:
    match step:
        case tree.Assign(operator=symbol, value=tree.Literal(value=int(amount))):
            return symbol == sign and amount > 0
        case tree.Assign(
            operator="", value=tree.Binary(operator=symbol, left=left, right=tree.Literal(value=int(amount)))
        ):
            return symbol == sign and amount > 0 and _is_same(left, step.target)
    return False


def _stays(part: tree.Syntax, assignments: list[tree.Assign]) -> bool:
    """Whether a part of the limit is sure to be the same in every iteration."""
    if isinstance(part, tree.Member):
        return not any(isinstance(x.target, tree.Member) and x.target.name == part.name for x in assignments)
    if isinstance(part, tree.Call):
        return isinstance(part.callee, tree.Member) and part.callee.name == "dim"
    is_arithmetic = isinstance(part, tree.Path | tree.Segment | tree.Literal | tree.Unary | tree.Binary | tree.Argument)
    return is_arithmetic and not any(_is_same(x.target, part) for x in assignments)


def _operation(symbol: str, left: tree.Expression, right: tree.Expression) -> tree.Expression:
    result = tree.Binary(left.place, symbol, left, right)
    result.type = left.type
    return result


def _one(like: tree.Expression) -> tree.Expression:
    one = tree.Literal(like.place, 1)
    one.type = like.type
    return one
