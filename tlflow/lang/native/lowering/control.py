"""Blocks, patterns and control flow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tlflow import graph as g
from tlflow.lang.analysis import changed_by, has_value, kind_of, reachable
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import NONE, Record
from tlflow.lang.native import ir
from tlflow.lang.native.forms import Choice, Group, Range, Vector
from tlflow.lang.native.ir import Diverged, Label
from tlflow.lang.native.lowering import numbers, objects, tensors
from tlflow.lang.native.lowering.body import NOTHING, Body, Join, Value, either, number, rule
from tlflow.lang.native.lowering.numbers import value_of
from tlflow.lang.syntax import tree
from tlflow.lang.types import DECLARED, NEVER


@rule(tree.Block)
def _block(body: Body, block: tree.Block) -> Value:
    for statement in block.statements[: -1 if has_value(block) else None]:
        body.raw(statement)
    return value_of(body, block.statements[-1]) if has_value(block) else NOTHING


@rule(tree.Let)
def _let(body: Body, let: tree.Let) -> Value:
    value = value_of(body, let.value)
    if let.constraints:
        tensors.enforce(body, let.constraints, [value], of_arguments=False)
    _match_pattern(body, let.pattern, value, None)
    return NOTHING


def _match_pattern(body: Body, pattern: tree.Pattern, value: Value, otherwise: Label | None) -> None:
    """Bind its variables. Where it does not match, go to the label; with none, it always does."""

    def require(holds: ir.Atom) -> None:
        if otherwise:
            body.jump_unless(holds, otherwise)

    def as_record(record: Record) -> Value:
        if value.form.key is not (record.enum or record):
            body.refuse("a pattern for such a value")
        if not isinstance(value.form, Choice):
            return value
        require(body.apply(g.equal, value.part(0).atom, tag := value.form.tag(record)))
        return value.part(tag + 1)

    match pattern:
        case tree.Binding() if pattern.is_none:
            as_record(NONE.record)
        case tree.Binding() if pattern.variable:
            body.declare(pattern.variable, value)
        case tree.LiteralPattern():
            require(numbers.operate(body, "==", value, value_of(body, pattern.literal)).atom)
        case tree.TuplePattern():
            if not (isinstance(value.form, Group) and len(value.form.parts) == len(pattern.parts)):
                body.refuse("a pattern for such a value")
            for position, part in enumerate(pattern.parts):
                _match_pattern(body, part, value.part(position), otherwise)
        case tree.RecordPattern(path=tree.Path(meaning=record)):
            fields = as_record(record)
            for field in pattern.fields:
                _match_pattern(body, field.pattern, body.field(fields, record.position(field.name)), otherwise)
        case tree.Alternatives() if otherwise:
            matched = Label()
            for option in pattern.options:
                _match_pattern(body, option, value, onward := Label())
                body.emit(ir.Jump(matched))
                body.emit(onward)
            body.emit(ir.Jump(otherwise))
            body.emit(matched)


def _side(body: Body, whole: tree.Expression, side: tree.Expression | None) -> Value:
    if side and has_value(whole):
        return value_of(body, side)
    if side:
        body.raw(side)
    return NOTHING


@rule(tree.If)
def _if(body: Body, branch: tree.If) -> Value:
    condition = body.condition(value_of(body, branch.condition))
    return either(
        body, condition, lambda: _side(body, branch, branch.then), lambda: _side(body, branch, branch.otherwise)
    )


@rule(tree.Match)
def _match(body: Body, match: tree.Match) -> Value:
    subject, join = value_of(body, match.subject), Join(body)
    for arm in match.arms:
        onward = Label()

        def take(arm: tree.Arm = arm, onward: Label = onward) -> Value:
            _match_pattern(body, arm.pattern, subject, onward)
            if arm.guard:
                body.jump_unless(body.condition(value_of(body, arm.guard)), onward)
            return _side(body, match, arm.body)

        join.arrive(take)
        body.emit(onward)
    with contextlib.suppress(Diverged):
        body.stop(_never_reached)
    return join.value()


def _never_reached() -> None:
    raise AssertionError("the checker has shown that control never gets here")


@rule(tree.Propagate)
def _propagate(body: Body, propagate: tree.Propagate) -> Value:
    value = value_of(body, propagate.operand)
    with body.unless(objects.succeeded(body, value)):
        body.leave_with_failure(value)
    return objects.content(value)


# Loops


@contextlib.contextmanager
def _inside_loop(body: Body, onward: Label, end: Label) -> Iterator[None]:
    body.loops.append((onward, end))
    try:
        yield
    finally:
        body.loops.pop()


@rule(tree.While)
def _while(body: Body, loop: tree.While) -> Value:
    head, end = Label(), Label()
    body.emit(ir.Jump(head))
    body.emit(head)
    with _inside_loop(body, head, end), body.leading_to(head):
        if loop.condition:
            body.jump_unless(body.condition(value_of(body, loop.condition)), end)
        body.raw(loop.body)
    body.emit(end)
    if loop.type.known() == NEVER:
        body.stop(_never_reached)
    return NOTHING


@rule(tree.For)
def _for(body: Body, loop: tree.For) -> Value:
    source = value_of(body, loop.source)
    if isinstance(source.form, Vector) and any(map(_may_change_a_vec, reachable(loop.body))):
        source = objects.snapshot(body, source)
    return run_over(body, loop, source)


def run_over(body: Body, loop: tree.For, source: Value) -> Value:
    if not isinstance(source.form, Range | Vector):
        body.refuse("a loop over a tensor")
    is_range = isinstance(source.form, Range)
    start, stop = source.atoms if is_range else (ir.i64(0), objects.length(body, source))
    with body.counting(start, stop) as (at, onward, end), _inside_loop(body, onward, end):
        item = number(*body.copied([at])) if is_range else objects.element(body, source, at)
        _match_pattern(body, loop.pattern, item, None)
        body.raw(loop.body)
    return NOTHING


def _may_change_a_vec(node: tree.Syntax) -> bool:
    if isinstance(node, tree.Call):
        is_unknown = node.target is None or getattr(node.target, "belongs_to_trait", False)
        return is_unknown or (isinstance(node.target, Builtin) and node.target.name in objects.CHANGING)
    if isinstance(node, tree.Assign) and isinstance(changed_by(node), tree.Index):
        return True
    # An operator on a declared type may call a method.
    is_operator = isinstance(node, tree.Binary | tree.Unary | tree.Index | tree.Assign)
    return is_operator and any(
        isinstance(x, tree.Expression) and kind_of(x) in (DECLARED, "_") for x in node.children()
    )


@rule(tree.Jump)
def _jump(body: Body, jump: tree.Jump) -> Value:
    if jump.keyword == "return":
        body.leave(value_of(body, jump.value) if jump.value else NOTHING)
    onward, end = body.loops[-1]
    body.emit(ir.Jump(end if jump.keyword == "break" else onward))
    raise Diverged
