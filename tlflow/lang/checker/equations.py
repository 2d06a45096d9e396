"""Reading `let c = a[i, j] * b[j, k];` by Einstein's convention: an index that a product repeats is summed."""

from __future__ import annotations

from collections import Counter

from tlflow.lang.checker.context import Context
from tlflow.lang.syntax import tree

_ARITHMETIC = (tree.Binary, tree.Unary, tree.Cast, tree.Call, tree.Argument, tree.Member, tree.Index)
_HINT = "name the result's axes, as in `let c[i, k] = ...`"


def as_index_equation(context: Context, value: tree.Expression) -> tree.Expression:
    """Comprehensions, if the value's subscripts are names that mean nothing yet. One alone is taken for a slip."""
    if len(_indices(context, value)) < 2:
        return value
    counts = [_counts(context, term) for term in _terms(value)]
    outputs = sorted({name for count in counts for name in count if count[name] == 1})  # as `einsum` orders them
    if all(times == 1 for count in counts for times in count.values()):
        return _comprehension(value, outputs)
    if any({name for name in count if count[name] == 1} != set(outputs) for count in counts):
        context.report("the terms of this sum leave different indices free", value.place, _HINT)
        return _comprehension(value, outputs)
    return _term_by_term(value, outputs)


def _indices(context: Context, node: tree.Syntax) -> list[str]:
    """In the order in which they are written, with repeats."""
    found: list[str] = []
    for child in node.children() if isinstance(node, _ARITHMETIC) else ():
        is_subscript = isinstance(node, tree.Index) and child is not node.owner
        if is_subscript and isinstance(child, tree.Path) and not child.segments[1:]:
            found += [] if context.variable(child.text) else [child.text]
        else:
            found += _indices(context, child)
    return found


def _terms(value: tree.Expression) -> list[tree.Expression]:
    if isinstance(value, tree.Binary) and value.operator in ("+", "-"):
        return [*_terms(value.left), *_terms(value.right)]
    return [value]


def _counts(context: Context, term: tree.Syntax) -> Counter[str]:
    """How many of a product's factors use each index."""
    match term:
        case tree.Index():
            return Counter(_indices(context, term))
        case tree.Unary(operator="-", operand=operand):
            return _counts(context, operand)
        case tree.Binary(operator="*" | "/", left=left, right=right):
            return _counts(context, left) + _counts(context, right)
    counts: Counter[str] = Counter()
    for part in term.children() if isinstance(term, _ARITHMETIC) else ():
        counts |= _counts(context, part)
    if repeated := [name for name, times in counts.items() if times > 1]:
        context.report(f"it is unclear whether `{repeated[0]}` is summed inside this or outside", term.place, _HINT)
    return Counter(counts.keys())


def _comprehension(body: tree.Expression, outputs: list[str]) -> tree.Comprehension:
    return tree.Comprehension(body.place, [tree.Segment(body.place, name, []) for name in outputs], [], [], body)


def _term_by_term(value: tree.Expression, outputs: list[str]) -> tree.Expression:
    if isinstance(value, tree.Binary) and value.operator in ("+", "-"):
        left, right = (_term_by_term(side, outputs) for side in (value.left, value.right))
        return tree.Binary(value.place, value.operator, left, right)
    return _comprehension(value, outputs)
