"""`x[0, 1:-1:2]`, which is a call of `select` or `slice` for each subscript, and assignment to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.lang.builtins import builtin_table
from tlflow.lang.semantics.evaluator import ValueEvaluator
from tlflow.lang.semantics.tensors import as_tensor
from tlflow.lang.values import IntegerLiteral
from tlflow.ops.common import as_element, fixed

Call = Callable[..., Any]  # of a builtin, in the evaluator's own way

_WHOLE = slice(None)


def read(evaluator: ValueEvaluator, call: Call, owner: Any, subscripts: Sequence[Any]) -> Any:
    part = evaluator.copy(as_tensor(owner))
    (select,), (*_, slice_range) = (builtin_table()[name] for name in ("Tensor.select", "Tensor.slice"))
    # From the last axis on, so that dropping one leaves the numbers of those to come.
    for axis, subscript in reversed([*enumerate(_by_axis(part.shape, subscripts))]):
        if type(subscript) is not slice:
            part = call(select, part, axis, subscript)
        elif subscript != _WHOLE:
            part = call(slice_range, part, axis, *_bounds(evaluator, subscript, part.shape[axis]))
    return part


def write(evaluator: ValueEvaluator, call: Call, owner: Any, subscripts: Sequence[Any], new: Any) -> None:
    places = read(evaluator, call, evaluator.compute(g.positions, as_tensor(owner).shape), subscripts)
    evaluator.overwrite(owner, evaluator.compute(_written, owner, places, evaluator.operand(new)))


def _written(x: g.Node, places: g.Node, new: g.Operand) -> g.Node:
    dtype = g.common_type([x, new])
    if (dtype.is_float and not x.dtype.is_float) or (dtype.is_complex and not x.dtype.is_complex):
        raise TlflowError(f"a slice of a tensor of {x.dtype} cannot take values of {dtype}")
    return g.reshape(g.scatter(g.reshape(x, [x.count]), places, as_element(new, x.dtype), adds=False), x.shape)


def _by_axis(shape: g.Shape, subscripts: Sequence[Any]) -> list[Any]:
    given = sum(subscript is not ... for subscript in subscripts)
    if given > len(shape):
        raise TlflowError(
            f"a tensor of shape {g.format_shape(shape)} takes at most {len(shape)} subscripts, not {given}"
        )
    others = [_WHOLE] * (len(shape) - given)
    return [each for subscript in subscripts for each in (others if subscript is ... else [subscript])]


def _bounds(evaluator: ValueEvaluator, span: slice, size: g.Dim) -> tuple[Any, Any, int]:
    step = 1 if span.step is None else fixed(evaluator.as_size(span.step), "a slice's step")
    first, end = (0, size) if step > 0 else (-1, -size - 1)
    return IntegerLiteral(first) if span.start is None else span.start, end if span.stop is None else span.stop, step
