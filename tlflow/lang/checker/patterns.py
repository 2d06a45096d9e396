"""Checking patterns, and finding a value that a set of them misses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tlflow.base.errors import did_you_mean
from tlflow.lang.checker.context import Context
from tlflow.lang.checker.paths import find_path, instantiate
from tlflow.lang.definitions import NONE, Record
from tlflow.lang.syntax import tree
from tlflow.lang.types import UNKNOWN, Hole, Type, unify

Row = list[tree.Pattern | None]  # None matches anything


def check_pattern(context: Context, pattern: tree.Pattern, subject: Type) -> None:
    """Check that a pattern suits a value's type, and declare its variables."""
    kind, parts = subject, []
    match pattern:
        case tree.Binding(name=name):
            if pattern.is_none:
                kind = instantiate(NONE.record)[0]
            elif name != "_":
                pattern.variable = context.declare(name, subject, pattern, pattern.mutable)
                enum = subject.known().definition
                if name in getattr(enum, "variants", ()):
                    context.report(f"this would bind a new variable; write `{enum.name}::{name}`", pattern.place)
        case tree.LiteralPattern():
            kind = context.infer(pattern.literal, subject)
        case tree.TuplePattern():
            kind = Type("()", tuple(Hole() for _ in pattern.parts))
            parts = list(zip(pattern.parts, kind.arguments))
        case tree.RecordPattern():
            kind, fields = _record_pattern(context, pattern)
            parts = [(field.pattern, fields.get(field.name, UNKNOWN)) for field in pattern.fields]
        case tree.Alternatives():
            parts = [(option, subject) for option in pattern.options]
    if not unify(kind, subject):
        context.report(f"this pattern is for {kind}, but the value is {subject}", pattern.place)
    for part, part_type in parts:
        check_pattern(context, part, part_type)
    if isinstance(pattern, tree.Alternatives) and any(getattr(node, "variable", None) for node in pattern.walk()):
        context.report("patterns joined by `|` cannot bind names", pattern.place)


def _record_pattern(context: Context, pattern: tree.RecordPattern) -> tuple[Type, dict[str, Type]]:
    record, owner = find_path(context, pattern.path)
    if not isinstance(record, Record):
        if record is not None:
            context.report(f"`{pattern.path.text}` is not a struct or a variant", pattern.place)
        return UNKNOWN, {}
    kind, fields = instantiate(record, owner)
    if pattern.positional:
        if len(pattern.fields) != len(fields):
            context.report(f"`{record.title}` has {len(fields)} fields, not {len(pattern.fields)}", pattern.place)
        for field, name in zip(pattern.fields, fields):
            field.name = name
    else:
        for field in pattern.fields:
            if field.name not in fields:
                suggestion = did_you_mean(field.name, fields)
                context.report(f"`{record.title}` has no field `{field.name}`{suggestion}", field.place)
    pattern.path.meaning = record
    return kind, fields


def uncovered(patterns: Sequence[tree.Pattern]) -> str | None:
    """A value that none of the patterns matches, as text. The method is Maranget's test of usefulness."""
    missing = _missing([[pattern] for pattern in patterns], 1)
    return missing[0] if missing else None


def _missing(rows: list[Row], width: int) -> list[str] | None:
    if not rows:
        return ["_"] * width
    if any(all(_head(pattern)[0] is None for pattern in row) for row in rows):
        return None
    split = [(*_head(option), row[1:]) for row in rows for option in _options(row[0])]
    cases = _cases(next((head for head, _, _ in split if head is not None), None))
    for case, arity in cases:
        kept = [[*(parts or [None] * arity)[:arity], *rest] for head, parts, rest in split if head in (None, case)]
        if (missing := _missing([row for row in kept if len(row) == arity + width - 1], arity + width - 1)) is not None:
            return [_show(case, missing[:arity]), *missing[arity:]]
    if cases:
        return None
    missing = _missing([rest for head, _, rest in split if head is None], width - 1)
    return None if missing is None else ["_", *missing]


def _options(pattern: tree.Pattern | None) -> Row:
    if isinstance(pattern, tree.Alternatives):
        return [inner for option in pattern.options for inner in _options(option)]
    return [pattern]


def _head(pattern: tree.Pattern | None) -> tuple[Any, Row]:
    """What a pattern requires of the value itself, if anything, and the patterns for the value's parts."""
    match pattern:
        case tree.Binding():
            return (NONE.record if pattern.is_none else None), []
        case tree.LiteralPattern(literal=tree.Literal(value=value)):
            return (str(value).lower() if isinstance(value, bool) else pattern), []
        case tree.TuplePattern():
            return len(pattern.parts), list(pattern.parts)
        case tree.RecordPattern(path=tree.Path(meaning=Record() as record)):
            given = {field.name: field.pattern for field in pattern.fields}
            return record, [given.get(name) for name in record.fields]
        case tree.Alternatives():
            return pattern, []
    return None, []


def _cases(head: Any) -> list[tuple[Any, int]]:
    """Every form that a value like this can take, with its number of parts; nothing if they are endless."""
    if isinstance(head, Record):
        return [(record, len(record.fields)) for record in (head.enum.variants.values() if head.enum else [head])]
    if isinstance(head, str):
        return [("true", 0), ("false", 0)]
    return [(head, head)] if isinstance(head, int) else []


def _show(case: Any, parts: list[str]) -> str:
    title = case.title if isinstance(case, Record) else case if isinstance(case, str) else ""
    return f"{title}({', '.join(parts)})" if parts else title or "()"
