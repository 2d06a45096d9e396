"""Checking subscripts that cut a part out of a tensor, such as `x[0, 1:-1:2]`."""

from __future__ import annotations

from tlflow.lang.checker.context import Context, rule
from tlflow.lang.checker.paths import starts_at_variable
from tlflow.lang.syntax import tree
from tlflow.lang.types import I64, NUMBER, TENSOR, UNKNOWN, Type, is_open


def as_slice(context: Context, subscript: tree.Expression) -> tree.Slice | None:
    """The parser takes `start::step` for a path, as only the meaning of its first name tells the two apart."""
    if not isinstance(subscript, tree.Path) or len(subscript.segments) != 2:
        return None
    start, step = (tree.Path(segment.place, [segment]) for segment in subscript.segments)
    return tree.Slice(subscript.place, start, None, step) if starts_at_variable(context, subscript) else None


def check_slicing(context: Context, index: tree.Index, owner: Type) -> Type:
    for subscript in index.subscripts:
        context.check(subscript, NUMBER, "a subscript")
    for extra in [subscript for subscript in index.subscripts if isinstance(subscript, tree.OtherAxes)][1:]:
        context.report("only one subscript may be `...`", extra.place)
    if owner.name != "Tensor" and not is_open(owner):
        return context.report(f"only a tensor can be sliced, not {owner}", index.place)
    return TENSOR


@rule(tree.Slice)
def _slice(context: Context, span: tree.Slice, expected: Type | None) -> Type:
    for role, part in (("start", span.start), ("end", span.stop), ("step", span.step)):
        if part:
            context.check(part, I64, f"the {role} of a slice")
    return UNKNOWN


@rule(tree.OtherAxes)
def _other_axes(context: Context, subscript: tree.OtherAxes, expected: Type | None) -> Type:
    return UNKNOWN
