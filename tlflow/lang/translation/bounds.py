"""The bound that a `while` states by counting, as `while i < 100 && error > tolerance { ...; i += 1; }` does."""

from __future__ import annotations

from collections.abc import Iterator

from tlflow.lang.syntax import tree
from tlflow.lang.translation.writer import kind_of

_MIRRORED = {">": "<", ">=": "<="}


def stated_bound(condition: tree.Expression, body: tree.Expression) -> tree.Expression | None:
    """An expression for the most iterations that are left."""
    nodes = [*condition.walk(), *body.walk()]
    if not isinstance(body, tree.Block) or any(isinstance(node, tree.Jump) for node in nodes):
        return None
    assignments = [node for node in nodes if isinstance(node, tree.Assign)]
    for counter, symbol, limit in _comparisons(condition):
        steps = [x for x in assignments if _is_same(x.target, counter)]
        is_counted = len(steps) == 1 and steps[0] in body.statements and _counts_up(steps[0])
        is_fixed = all(_stays(part, assignments) for part in limit.walk())
        if is_counted and is_fixed and kind_of(counter) == kind_of(limit) == "i64":
            left = _operation("-", limit, counter)
            return left if symbol == "<" else _operation("+", left, _one(counter))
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


def _counts_up(step: tree.Assign) -> bool:
    match step:
        case tree.Assign(operator="+", value=tree.Literal(value=int(amount))):
            return amount > 0
        case tree.Assign(
            operator="", value=tree.Binary(operator="+", left=left, right=tree.Literal(value=int(amount)))
        ):
            return amount > 0 and _is_same(left, step.target)
    return False


def _stays(part: tree.Syntax, assignments: list[tree.Assign]) -> bool:
    """Whether a part of the limit is sure to be the same in every iteration."""
    if isinstance(part, tree.Member):
        return not any(isinstance(x.target, tree.Member) and x.target.name == part.name for x in assignments)
    is_arithmetic = isinstance(part, tree.Path | tree.Segment | tree.Literal | tree.Binary)
    return is_arithmetic and not any(_is_same(x.target, part) for x in assignments)


def _operation(symbol: str, left: tree.Expression, right: tree.Expression) -> tree.Expression:
    result = tree.Binary(left.place, symbol, left, right)
    result.type = left.type
    return result


def _one(like: tree.Expression) -> tree.Expression:
    one = tree.Literal(like.place, 1)
    one.type = like.type
    return one
