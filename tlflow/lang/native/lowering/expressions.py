"""Literals, names, operators, fields, subscripts and assignments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import DType
from tlflow.lang import scalars
from tlflow.lang.analysis import kind_of
from tlflow.lang.definitions import Constant, Record
from tlflow.lang.native.forms import I64, STRING, Cell, Character, Group, Number, Range, TensorView, Vector
from tlflow.lang.native.ir import Immediate
from tlflow.lang.native.lowering import numbers, objects, tensors
from tlflow.lang.native.lowering.body import NOTHING, Body, Value, either, grouped, rule
from tlflow.lang.native.lowering.calls import construct, overloaded
from tlflow.lang.native.lowering.numbers import constant, value_of
from tlflow.lang.overloading import INDEX, SET_INDEX, unary_symbol
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import NUMBERS


@rule(tree.Literal)
def _literal(body: Body, literal: tree.Literal) -> Value:
    name = literal.type.known().name
    if isinstance(literal.value, str):
        is_character = name == "Char"
        return (
            Value(Character(), [Immediate(ord(literal.value), DType.u32)])
            if is_character
            else body.constant(literal.value, STRING)
        )
    return constant(scalars.cast(literal.value, name), DType[name])


@rule(tree.Path)
def _path(body: Body, path: tree.Path) -> Value:
    match meaning := path.meaning:
        case Variable():
            return body.read(meaning)
        case Constant():
            return constant(meaning.value, DType[meaning.type.name])
        case Record():
            return construct(body, body.form(path.type), meaning, {})
    return body.refuse("a function as a value")


@rule(tree.Range)
def _range(body: Body, span: tree.Range) -> Value:
    (start,), (stop,) = (body.expect(value_of(body, end), I64) for end in (span.start, span.stop))
    return Value(Range(), [start, body.apply(g.add, stop, 1) if span.inclusive else stop])


@rule(tree.Tuple)
def _tuple(body: Body, group: tree.Tuple) -> Value:
    value = grouped([value_of(body, part) for part in group.parts])
    body.bounded(value.form)
    return value


@rule(tree.Brackets)
def _brackets(body: Body, brackets: tree.Brackets) -> Value:
    if kind_of(brackets) == "Tensor":
        body.refuse("work on whole tensors")
    return objects.new_vec(body, body.form(brackets.type), [value_of(body, part) for part in brackets.parts])


@rule(tree.Repeat)
def _repeat(body: Body, repeat: tree.Repeat) -> Value:
    value, count = value_of(body, repeat.value), value_of(body, repeat.count)
    return objects.repeated(body, Vector(value.form), value, count)


# Operators


def _operands(body: Body, sides: Sequence[tree.Expression], values: list[Value]) -> list[Value]:
    """Beside an `f64` whose type only the running program knows, a literal keeps all its digits."""
    if Number(DType.f64) not in (value.form for value in values) or all(kind_of(side) in NUMBERS for side in sides):
        return values
    return [
        constant(side.value, DType.f64)
        if isinstance(side, tree.Literal) and kind_of(side) == "f32" and not side.suffix
        else value
        for side, value in zip(sides, values)
    ]


def operation(body: Body, symbol: str, a: Value, b: Value) -> Value:
    if symbol == "!=" and (equal := overloaded(body, "==", a, b)):
        return numbers.operate_on_one(body, "!", equal)
    if symbol == "+" and {a.form.key, b.form.key} <= {"String", "Char"}:
        return body.text(functools.partial(scalars.operate, symbol), [a, b])
    return overloaded(body, symbol, a, b) or numbers.operate(body, symbol, a, b)


@rule(tree.Binary)
def _binary(body: Body, binary: tree.Binary) -> Value:
    left = value_of(body, binary.left)
    if binary.operator not in ("&&", "||"):
        operands = _operands(body, [binary.left, binary.right], [left, value_of(body, binary.right)])
        return operation(body, binary.operator, *operands)
    sides = [lambda: value_of(body, binary.right), lambda: left]
    return either(body, body.condition(left), *(sides if binary.operator == "&&" else reversed(sides)))


@rule(tree.Unary)
def _unary(body: Body, unary: tree.Unary) -> Value:
    value = value_of(body, unary.operand)
    return overloaded(body, unary_symbol(unary.operator), value) or numbers.operate_on_one(body, unary.operator, value)


@rule(tree.Cast)
def _cast(body: Body, cast: tree.Cast) -> Value:
    value = value_of(body, cast.operand)
    if cast.element == "Char":
        return numbers.as_character(body, value)
    if cast.element not in (*NUMBERS, "bool"):
        body.refuse("work on whole tensors")
    return numbers.cast(body, value, DType[cast.element])


# Places


class _Place(NamedTuple):
    read: Callable[[], Value]
    write: Callable[[Value], object]


def _place(body: Body, node: tree.Expression) -> _Place:
    """Computes its owner and its subscripts, once."""
    if isinstance(node, tree.Path) and isinstance(variable := node.meaning, Variable):
        return _Place(lambda: body.read(variable), lambda new: body.assign(variable, new))
    if isinstance(node, tree.Member):
        return _member(body, node)
    if isinstance(node, tree.Index):
        return _element(body, value_of(body, node.owner), [value_of(body, one) for one in node.subscripts])
    value = value_of(body, node)
    return _Place(lambda: value, lambda new: None)


def _member(body: Body, member: tree.Member) -> _Place:
    with body.at(member.owner.place):
        holder = _place(body, member.owner)
        owner = holder.read()
    form = owner.form
    record = form.record if isinstance(form, Cell | Group) else None
    names = list(record.fields) if record else [*map(str, range(len(form.inner)))] if isinstance(form, Group) else []
    if member.name not in names:
        body.refuse(f"`.{member.name}` of such a value")
    position = names.index(member.name)

    def write(new: Value) -> None:
        if isinstance(form, Cell):
            body.unit.changed.add(form)
            body.set_field(owner, position, new)
        else:
            assert isinstance(form, Group)
            atoms = list(owner.atoms)
            atoms[form.span(position)] = body.expect(new, form.parts[position])
            holder.write(Value(form, atoms))

    return _Place(lambda: body.field(owner, position), write)


def _element(body: Body, owner: Value, subscripts: list[Value]) -> _Place:
    if isinstance(owner.form, TensorView):
        return _Place(
            lambda: tensors.element(body, owner, *subscripts),
            lambda new: tensors.set_element(body, owner, subscripts, new),
        )
    if isinstance(owner.form, Vector) and len(subscripts) == 1:
        at = numbers.converted(body, subscripts[0], DType.i64)

        def write(new: Value) -> None:
            body.unit.changed.add(owner.form)
            objects.set_element(body, owner, at, new)

        return _Place(lambda: objects.subscript(body, owner, at), write)
    what = f"a subscript of a {getattr(owner.form.key, 'name', owner.form.key)}"
    return _Place(
        lambda: overloaded(body, INDEX, owner, *subscripts) or body.refuse(what),
        lambda new: overloaded(body, SET_INDEX, owner, *subscripts, new) or body.refuse(what),
    )


@rule(tree.Member)
@rule(tree.Index)
def _read(body: Body, node: tree.Member | tree.Index) -> Value:
    return _place(body, node).read()


@rule(tree.Assign)
def _assign(body: Body, assign: tree.Assign) -> Value:
    target, symbol, value = assign.target, assign.operator, value_of(body, assign.value)
    with body.at(target.place):
        place = _place(body, target)
        old = place.read() if symbol else NOTHING
    if symbol and overloaded(body, f"{symbol}=", old, value):
        value = old
    elif symbol:
        value = operation(body, symbol, *_operands(body, [target, assign.value], [old, value]))
        value = numbers.wrapped(body, value, DType[kind_of(target)]) if kind_of(target) in NUMBERS else value
    with body.at(target.place):
        place.write(value)
    return NOTHING
