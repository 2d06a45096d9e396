"""The builtins that take a position, which a loop is likely to change at every iteration.

Unless it is a literal, the position becomes an argument of the compiled code. Each function here returns None to
leave a call to the builtin itself, as it does a wrong one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tlflow import graph as g
from tlflow.lang.running.memory import Storage, TapeValue
from tlflow.lang.running.operations import kind_of
from tlflow.lang.semantics.evaluator import ValueEvaluator
from tlflow.lang.values import Tensor
from tlflow.ops import creation, indexing


def _size(x: Any, axis: Any, position: Any) -> int | None:
    """The length of the axis, if there is one and the position is a plain variable."""
    is_valid = type(position) is int and type(x) is Tensor and -len(x.shape) <= axis < len(x.shape)
    return x.value.shape[axis] if is_valid else None


def _offset(first: int, highest: int) -> Tensor | int:
    return Tensor(TapeValue(kind_of((), g.DType.i64, highest), Storage(first))) if highest else 0


def _part(runner: ValueEvaluator, x: Tensor, axis: int, size: int, first: int, length: int, step: int = 1) -> Any:
    highest = size - 1 - (length - 1) * step if length else 0
    return runner.compute(g.narrow, x, int(axis), _offset(first, highest), int(length), int(step))


def _narrow(runner: ValueEvaluator, x: Tensor, axis: int, start: int, length: int) -> Any:
    if (size := _size(x, axis, start)) is None:
        return None
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        return runner.compute(g.narrow, x, int(axis), first, int(length))  # which says what is wrong
    return _part(runner, x, axis, size, first, length)


def _select(runner: ValueEvaluator, x: Tensor, axis: int, index: int) -> Any:
    if (size := _size(x, axis, index)) is None:
        return None
    at = _offset(index % size, size - 1) if -size <= index < size else index
    return runner.compute(indexing.select, x, int(axis), at)


def _slice(runner: ValueEvaluator, x: Tensor, axis: int, start: int, length: int) -> Any:
    if (size := _size(x, axis, start)) is None:
        return None
    first = slice(start, None).indices(size)[0]
    return _part(runner, x, axis, size, first, max(0, min(length, size - first)))


def _slice_rows(runner: ValueEvaluator, x: Tensor, start: int, length: int) -> Any:
    return _slice(runner, x, 0, start, length)


def _slice_range(runner: ValueEvaluator, x: Tensor, axis: int, start: int, end: int, step: int) -> Any:
    if (size := _size(x, axis, start)) is None or step == 0:
        return None
    if step < 0:
        return _slice_range(runner, runner.compute(g.flip, x, int(axis)), axis, -1 - start, -1 - end, -step)
    positions = range(size)[start:end:step]
    return _part(runner, x, axis, size, positions.start, len(positions), step)


def _shifted_range(start: g.Node, span: int, step: int) -> g.Node:
    return creation.arange(0, span, step) + start


def _arange(runner: ValueEvaluator, start: Any, end: Any, step: Any) -> Any:
    if type(start) is not int or not isinstance(end, int) or not isinstance(step, int):
        return None
    return runner.compute(_shifted_range, runner.operand(start), end - start, int(step))


# By the builtin's name and its number of parameters.
WITH_OFFSETS: dict[tuple[str, int], Callable[..., Any]] = {
    ("Tensor.narrow", 4): _narrow,
    ("Tensor.select", 3): _select,
    ("slice", 3): _slice_rows,
    ("Tensor.slice", 3): _slice_rows,
    ("Tensor.slice", 4): _slice,
    ("Tensor.slice", 5): _slice_range,
    ("Tensor::arange", 3): _arange,
}
