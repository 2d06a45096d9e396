"""Structs and Vecs on the heap, and the builtins of Vecs and Options."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from tlflow import graph as g
from tlflow.graph import DType
from tlflow.lang.native import ir
from tlflow.lang.native.forms import CAPACITY, ELEMENTS, LENGTH, Cell, Choice, Form, Group, Vector
from tlflow.lang.native.ir import HEAP, WORD_BYTES, Atom, Pointer, i64
from tlflow.lang.native.lowering.body import NOTHING, Body, Value, either, number
from tlflow.lang.native.lowering.numbers import are_equal, constant
from tlflow.lang.semantics.evaluator import inside

BUILTINS: dict[str, Callable[..., Value]] = {}  # each takes the body and the arguments
CHANGING = {f"Vec.{name}" for name in ("push", "pop", "set", "insert", "remove", "extend", "clear", "reverse")}


def _builtin(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def declare(lowering: Callable[..., Value]) -> Callable[..., Value]:
        BUILTINS.update(dict.fromkeys(names, lowering))
        return lowering

    return declare


def _run_out() -> NoReturn:
    raise MemoryError


def _new(body: Body, form: Form, content: Form, stride: int, body_bytes: int) -> Value:
    handle = body.call_c(Pointer.HANDLE, "tl_new", HEAP, i64(content.handle_mask), i64(stride), i64(body_bytes))
    body.guard(body.apply(g.not_equal, body.cast(handle, DType.i64), 0), _run_out)
    return Value(form, [handle])


def new_struct(body: Body, form: Form, fields: Sequence[Value]) -> Value:
    if isinstance(form, Group):
        return Value(form, [atom for value, part in zip(fields, form.parts) for atom in body.expect(value, part)])
    assert isinstance(form, Cell)
    struct = _new(body, form, form.content, 0, WORD_BYTES * len(form.content.words))
    for position, value in enumerate(fields):
        body.set_field(struct, position, value)
    return struct


def new_vec(body: Body, form: Form, items: Sequence[Value] = ()) -> Value:
    assert isinstance(form, Vector)
    vec = _new(body, form, form.element, form.stride, ELEMENTS + WORD_BYTES - LENGTH)
    for item in items:
        push(body, vec, item)
    return vec


# Elements


def _vector(body: Body, vec: Value) -> Vector:
    if not isinstance(vec.form, Vector):
        body.refuse("a Vec whose type is found only as the program runs")
    return vec.form


def length(body: Body, vec: Value) -> Atom:
    return body.load(DType.i64, body.offset(vec.atom, LENGTH), (_vector(body, vec), LENGTH))


def _set_length(body: Body, vec: Value, count: Atom) -> None:
    body.emit(ir.Store(count, body.offset(vec.atom, LENGTH), (vec.form, LENGTH)))


def _address(body: Body, vec: Value, at: Atom) -> Atom:
    elements = body.load(Pointer.ADDRESS, body.offset(vec.atom, ELEMENTS), (vec.form, ELEMENTS))
    return body.offset(elements, at, _vector(body, vec).stride)


def element(body: Body, vec: Value, at: Atom) -> Value:
    """It must be there."""
    return body.load_words(
        _vector(body, vec).element, _address(body, vec, at), lambda word: (vec.form, "element", word)
    )


def _put(body: Body, vec: Value, at: Atom, value: Value) -> None:
    atoms = body.expect(value, _vector(body, vec).element)
    body.store_words(atoms, _address(body, vec, at), lambda word: (vec.form, "element", word))


def _checked(body: Body, at: Value, count: Atom) -> Atom:
    body.guard(body.is_below(at.atom, count), inside, at, number(count))
    return at.atom


def _grow_to(body: Body, vec: Value, count: Atom) -> None:
    capacity = body.load(DType.i64, body.offset(vec.atom, CAPACITY), (vec.form, CAPACITY))
    with body.unless(body.apply(g.less_equal, count, capacity)):
        body.guard(body.call_c(DType.bool, "tl_reserve", HEAP, vec.atom, count), _run_out)
    _set_length(body, vec, count)


def _move(body: Body, target: Value, to: Atom, source: Value, start: Atom, count: Atom) -> None:
    size = body.apply(g.multiply, count, _vector(body, target).stride)
    body.call_c(Pointer.ADDRESS, "memmove", _address(body, target, to), _address(body, source, start), size)


def subscript(body: Body, vec: Value, at: Value) -> Value:
    return element(body, vec, _checked(body, at, length(body, vec)))


@_builtin("Vec.set")
def set_element(body: Body, vec: Value, at: Value, value: Value) -> Value:
    _put(body, vec, _checked(body, at, length(body, vec)), value)
    return NOTHING


def repeated(body: Body, form: Form, value: Value, count: Value) -> Value:
    body.guard(body.apply(g.less_equal, 0, count.atom), lambda given: body.evaluator.repeat(None, given), count)
    vec = new_vec(body, form)
    if can_share := value.form.never_changes:
        _grow_to(body, vec, count.atom)
    with body.counting(i64(0), count.atom) as (at, _, _):
        if can_share:
            _put(body, vec, at, value)
        else:  # the collector must never see an element that is not yet there
            push(body, vec, clone(body, value))
    return vec


@_builtin("Any.clone")
def clone(body: Body, value: Value) -> Value:
    """Only one object deep, since what is shared further in must stay shared."""
    if value.form.never_changes:
        return value
    if isinstance(value.form, Vector) and value.form.element.never_changes:
        return snapshot(body, value)
    if isinstance(value.form, Cell) and value.form.content.never_changes:
        return new_struct(body, value.form, [body.field(value, at) for at in range(len(value.form.content.parts))])
    return body.refuse("a copy of a value with handles inside")


def snapshot(body: Body, vec: Value) -> Value:
    _extend(body, copy := new_vec(body, vec.form), vec)
    return copy


# The builtins of Vecs


@_builtin("Vec.len")
def _len(body: Body, vec: Value) -> Value:
    return number(length(body, vec))


@_builtin("Vec.is_empty")
def _is_empty(body: Body, vec: Value) -> Value:
    return number(body.apply(g.equal, length(body, vec), 0))


@_builtin("Vec.push")
def push(body: Body, vec: Value, value: Value) -> Value:
    _grow_to(body, vec, body.apply(g.add, count := length(body, vec), 1))
    _put(body, vec, count, value)
    return NOTHING


@_builtin("Vec.get")
def _get(body: Body, vec: Value, at: Value) -> Value:
    form = body.unit.forms.option(_vector(body, vec).element)
    is_there = body.is_below(at.atom, length(body, vec))
    return either(
        body, is_there, lambda: body.variant(form, 0, [element(body, vec, at.atom)]), lambda: body.variant(form, 1)
    )


@_builtin("Vec.pop")
def _pop(body: Body, vec: Value) -> Value:
    last = _get(body, vec, number(at := body.apply(g.subtract, length(body, vec), 1)))
    _set_length(body, vec, body.apply(g.maximum, at, 0))
    return last


@_builtin("Vec.insert")
def _insert(body: Body, vec: Value, at: Value, value: Value) -> Value:
    longer = body.apply(g.add, count := length(body, vec), 1)
    _checked(body, at, longer)
    _grow_to(body, vec, longer)
    _move(body, vec, body.apply(g.add, at.atom, 1), vec, at.atom, body.apply(g.subtract, count, at.atom))
    _put(body, vec, at.atom, value)
    return NOTHING


@_builtin("Vec.remove")
def _remove(body: Body, vec: Value, at: Value) -> Value:
    value = subscript(body, vec, at)
    _set_length(body, vec, shorter := body.apply(g.subtract, length(body, vec), 1))
    _move(body, vec, at.atom, vec, body.apply(g.add, at.atom, 1), body.apply(g.subtract, shorter, at.atom))
    return value


@_builtin("Vec.extend")
def _extend(body: Body, vec: Value, other: Value) -> Value:
    body.expect(other, vec.form)
    count, more = length(body, vec), length(body, other)
    _grow_to(body, vec, body.apply(g.add, count, more))
    _move(body, vec, count, other, i64(0), more)
    return NOTHING


@_builtin("Vec.clear")
def _clear(body: Body, vec: Value) -> Value:
    _vector(body, vec)
    _set_length(body, vec, i64(0))
    return NOTHING


@_builtin("Vec.reverse")
def _reverse(body: Body, vec: Value) -> Value:
    count = length(body, vec)
    with body.counting(i64(0), body.apply(g.shift_right, count, 1)) as (low, _, _):
        high = body.apply(g.subtract, body.apply(g.subtract, count, 1), low)
        first, second = element(body, vec, low), element(body, vec, high)
        _put(body, vec, low, second)
        _put(body, vec, high, first)
    return NOTHING


@_builtin("Vec.contains")
def _contains(body: Body, vec: Value, value: Value) -> Value:
    found = body.copied(constant(False, DType.bool).atoms)
    with body.counting(i64(0), length(body, vec)) as (at, onward, end):
        body.jump_unless(are_equal(body, element(body, vec, at), value), onward)
        body.move(found, constant(True, DType.bool).atoms)
        body.emit(ir.Jump(end))
        raise ir.Diverged
    return number(found[0])


# The builtins of Options and Results, whose first variant is the good one


def succeeded(body: Body, value: Value) -> Atom:
    if not isinstance(value.form, Choice):
        body.refuse("an Option whose type is found only as the program runs")
    return body.apply(g.equal, value.part(0).atom, 0)


def content(value: Value) -> Value:
    return value.part(1).part(0)


@_builtin("Option.is_some", "Result.is_ok")
def _is_good(body: Body, value: Value) -> Value:
    return number(succeeded(body, value))


@_builtin("Option.is_none", "Result.is_err")
def _is_bad(body: Body, value: Value) -> Value:
    return number(body.apply(g.not_equal, succeeded(body, value), constant(True, DType.bool).atom))


@_builtin("Option.unwrap_or", "Result.unwrap_or")
def _unwrap_or(body: Body, value: Value, default: Value) -> Value:
    return either(body, succeeded(body, value), lambda: content(value), lambda: default)


@_builtin("Box::new")
def _box(body: Body, value: Value) -> Value:
    return value
