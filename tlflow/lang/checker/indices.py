"""Checking comprehensions, index equations and aggregates, and finding where each index gets its length."""

from __future__ import annotations

from collections.abc import Sequence

from tlflow.lang.checker.context import Context, rule
from tlflow.lang.checker.expressions import check_condition
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import F32, I64, NUMBER, RANGE, TENSOR, Type


@rule(tree.Comprehension)
def _comprehension(context: Context, node: tree.Comprehension, expected: Type | None) -> Type:
    inside = [*node.conditions, *([node.body] if node.body else [])]
    names = [generator.name for generator in node.generators]
    for generator in node.generators:
        assert generator.source is not None
        paths = [path for path in generator.source.walk() if isinstance(path, tree.Path)]
        if index := next((path for path in paths if path.text in names and not context.variable(path.text)), None):
            hint = f"run over the whole range, with a condition such as `{generator.name} < {index.text}`"
            context.report(f"a range cannot depend on the index `{index.text}`", index.place, hint)
        else:
            context.check(generator.source, RANGE, "a generator")
    lists: list[Sequence[tree.Segment | tree.Generator]] = [node.outputs, node.generators]
    for listed in lists:
        for at, one in enumerate(listed):
            if one.name in [earlier.name for earlier in listed[:at]]:
                context.report(f"the index `{one.name}` is named twice", one.place)

    parts = [part for expression in inside for part in expression.walk()]
    bound = {part.name for part in parts if isinstance(part, tree.Binding | tree.Generator | tree.Parameter)}
    bound |= {one.name for part in parts if isinstance(part, tree.Comprehension) for one in part.outputs}
    subscripts = [
        (subscript, part.owner, axis)
        for part in parts
        if isinstance(part, tree.Index) and not part.is_slicing
        for axis, subscript in enumerate(part.subscripts)
        if isinstance(subscript, tree.Path) and len(subscript.segments) == 1
    ]
    implied = {output.name: output.place for output in node.outputs}
    for subscript, _, _ in subscripts:
        if subscript.text not in bound and not context.variable(subscript.text):
            implied.setdefault(subscript.text, subscript.place)
    node.generators += [tree.Generator(place, name, None) for name, place in implied.items() if name not in names]

    with context.scope("a comprehension"):
        first_serial = context.bodies[-1].first_serial
        for generator in node.generators:
            generator.variable = context.declare(generator.name, I64, generator)
        for condition in node.conditions:
            check_condition(context, condition)
        if node.body:
            context.check(node.body, NUMBER, "an element")
    for generator in node.generators:
        if generator.source is None:
            generator.subscripts = [
                (owner, axis)
                for subscript, owner, axis in subscripts
                if subscript.meaning is generator.variable and _is_from_outside(owner, first_serial)
            ]
            if not generator.subscripts:
                hint = f"subscript a tensor with it alone, or add `{generator.name} <- 0..n`"
                context.report(f"nothing gives the length of the index `{generator.name}`", generator.place, hint)
    return TENSOR


def _is_from_outside(expression: tree.Expression, first_serial: int) -> bool:
    meanings = [getattr(node, "meaning", None) for node in expression.walk()]
    return all(meaning.serial < first_serial for meaning in meanings if isinstance(meaning, Variable))


@rule(tree.Aggregate)
def _aggregate(context: Context, node: tree.Aggregate, expected: Type | None) -> Type:
    generator = node.generator
    assert generator.source is not None
    is_range = context.infer(generator.source) == RANGE
    if not is_range:
        context.convert(generator.source, TENSOR, f"`{node.kind}`")
    with context.scope("a comprehension"):
        generator.variable = context.declare(generator.name, I64 if is_range else NUMBER, generator)
        if node.condition:
            check_condition(context, node.condition)
        context.check(node.body, NUMBER, "an element")
    is_number = context.bodies[-1].kind == "a comprehension" or expected == F32
    return F32 if is_number else TENSOR
