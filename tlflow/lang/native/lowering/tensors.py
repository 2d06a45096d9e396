"""A tensor's elements and sizes, through a view of the array that holds them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tlflow import graph as g
from tlflow.graph import DType
from tlflow.lang.native import ir
from tlflow.lang.native.forms import VIEW_DATA, VIEW_IS_WRITABLE, VIEW_SIZES, TensorView
from tlflow.lang.native.ir import WORD_BYTES, Atom, Immediate, Pointer
from tlflow.lang.native.lowering.body import NOTHING, Body, Value, either, number
from tlflow.lang.native.lowering.numbers import converted, value_of
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Claim, Constraints


def _view(body: Body, tensor: Value) -> TensorView:
    if not isinstance(tensor.form, TensorView):
        body.refuse("a tensor whose type is found only as the program runs")
    return tensor.form


def _word(body: Body, tensor: Value, at: int, word: ir.Word = DType.i64) -> Atom:
    return body.load(word, body.offset(tensor.atom, at, WORD_BYTES), "views")


def size(body: Body, tensor: Value, axis: Value) -> Value:
    rank = _view(body, tensor).rank
    if not (isinstance(axis.atom, Immediate) and -rank <= axis.atom.value < rank):
        body.refuse("an axis that is not a literal")
    return number(_word(body, tensor, VIEW_SIZES + int(axis.atom.value) % rank))


def length(body: Body, tensor: Value) -> Value:
    return size(body, tensor, number(ir.i64(0)))


def _locate(body: Body, tensor: Value, subscripts: Sequence[Value]) -> tuple[Atom, Atom]:
    """Whether the element is there, and its address."""
    view = _view(body, tensor)
    if len(subscripts) != view.rank:
        body.refuse("subscripts that do not match the tensor's rank")
    is_inside: Atom = Immediate(True, DType.bool)
    position: Atom = ir.i64(0)
    for axis, subscript in enumerate(subscripts):
        at, count = converted(body, subscript, DType.i64).atom, _word(body, tensor, VIEW_SIZES + axis)
        is_inside = body.apply(g.bit_and, is_inside, body.is_below(at, count))
        position = body.apply(g.add, body.apply(g.multiply, position, count), at)
    return is_inside, body.offset(_word(body, tensor, VIEW_DATA, Pointer.ADDRESS), position, view.dtype.bytes)


def element(body: Body, tensor: Value, *subscripts: Value) -> Value:
    is_inside, address = _locate(body, tensor, subscripts)
    body.guard(is_inside, body.evaluator.index, tensor, *subscripts)
    return number(body.load(dtype := _view(body, tensor).dtype, address, dtype))


def set_element(body: Body, tensor: Value, subscripts: Sequence[Value], value: Value) -> None:
    """Python does the first write, which copies an array that others share."""
    is_inside, address = _locate(body, tensor, subscripts)
    is_writable = body.cast(_word(body, tensor, VIEW_IS_WRITABLE), DType.bool)
    dtype = _view(body, tensor).dtype
    body.unit.changed.add(tensor.form)

    def in_place() -> Value:
        body.emit(ir.Store(converted(body, value, dtype).atom, address, dtype))
        return NOTHING

    def in_python() -> Value:
        return body.ask(body.evaluator.store, [value, tensor, *subscripts])

    either(body, body.apply(g.bit_and, is_inside, is_writable), in_place, in_python)


def enforce(body: Body, constraints: Constraints, subjects: Sequence[Value], of_arguments: bool) -> None:
    """Hold tensors to their annotations, and bind the size variables."""
    for claim in constraints.claims:
        view = _view(body, subjects[claim.subject])
        if constraints.fields or claim.element not in (None, view.dtype.name) or claim.rank not in (None, view.rank):
            body.refuse("a tensor that its annotation converts or may refuse")
    for solution in constraints.solutions:
        if not isinstance((solution.claim.sizes or [])[solution.axis], tree.Path):
            body.refuse("a size that must be solved for")
        body.declare(solution.variable, size(body, subjects[solution.claim.subject], number(ir.i64(solution.axis))))
    for claim in constraints.claims:
        tensor, stated = subjects[claim.subject], claim.sizes or []
        sizes = [value_of(body, formula) if formula else NOTHING for formula in stated]
        expect = functools.partial(_expect, body, claim, of_arguments)
        for axis in (axis for axis, formula in enumerate(stated) if formula):
            found = size(body, tensor, number(ir.i64(axis)))
            body.guard(body.apply(g.equal, found.atom, sizes[axis].atom), expect, tensor, *sizes)


def _expect(body: Body, claim: Claim, of_arguments: bool, tensor: object, *sizes: object) -> None:
    body.evaluator.constraints.expect(tensor, claim, sizes, of_arguments)
