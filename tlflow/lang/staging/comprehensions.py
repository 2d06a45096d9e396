"""Comprehensions, index equations and aggregates, staged as whole tensors.

The body is evaluated once. Each index is a scalar whose node has an axis of its own, counted from the last, so
broadcasting does the rest. A sum of a product becomes a contraction.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from string import ascii_letters
from typing import Any, NamedTuple

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError
from tlflow.lang.semantics.tensors import is_tracked, within_limits
from tlflow.lang.staging.branches import heap_of, only_where
from tlflow.lang.staging.symbolic import factors_of, is_size, node_of
from tlflow.lang.staging.tensors import DERIVED, TensorStager
from tlflow.lang.syntax import tree
from tlflow.lang.values import Scalar, Span, Tensor, type_name
from tlflow.ops.einsum import einsum

F32 = g.DType.f32


class Extent(NamedTuple):
    """The values of an index. The first may be a scalar that is known only as the code runs."""

    first: Any
    length: g.Dim


def comprehension(
    stager: TensorStager, node: tree.Comprehension | tree.Aggregate, title: str, sources: list[Any], captured: list[Any]
) -> Any:
    is_nested, since = bool(stager.index_lengths), g.next_serial()
    build = _aggregate if isinstance(node, tree.Aggregate) else _tensor
    result = build(stager, node, title, sources, captured)  # type: ignore[arg-type]
    if node.type.name != "Tensor":
        return Scalar(result)
    if is_nested and isinstance(node, tree.Comprehension):
        rank = result.rank - len(stager.index_lengths)
        if any(size != 1 for size in result.shape[rank:]):
            raise NotStatic("a comprehension cannot depend on the index of another around it")
        result = g.reshape(result, result.shape[:rank])
    within_limits(result.shape)
    # Only reading a tracked tensor's elements counts: a mask that takes its size from a weight is no parameter.
    in_reach = heap_of(stager, sources, captured).cells
    tracked = {cell.value for cell in in_reach if type(cell) is Tensor and cell.history}
    return Tensor(result, DERIVED if is_tracked(result, tracked, since) else None)


def _extent(source: Any) -> Extent:
    if isinstance(source, range | Span):
        return Extent(source.start, g.largest(source.stop - source.start, 0))
    if not isinstance(source, Extent):
        raise TlflowError(f"an index runs over a range, not {type_name(source)}")
    return source


@contextlib.contextmanager
def _indices(stager: TensorStager, extents: Sequence[Extent]) -> Iterator[list[Scalar]]:
    """New indices, whose axes come in this order, before those of the comprehensions around."""
    outer = stager.index_lengths
    stager.index_lengths = [*outer, *(extent.length for extent in reversed(extents))]
    within_limits(tuple(stager.index_lengths))
    indices = []
    for axis, (first, length) in zip(reversed(range(len(stager.index_lengths))), extents):
        shape, steps = (length, *[1] * axis), (1, *[0] * axis)
        if is_size(first):
            indices.append(Scalar(g.Iota(shape, g.DType.i64, first, steps)(), index=(axis, first)))
        else:
            indices.append(Scalar(g.iota(shape) + node_of(first)))
    try:
        yield indices
    finally:
        stager.index_lengths = outer


def _evaluate(stager: TensorStager, node: Any, title: str, captured: list[Any], indices: list[Any]) -> tuple[Any, Any]:
    """Where an element counts, or None for everywhere, and its value."""
    heap = heap_of(stager, captured)
    before = heap.freeze(None)
    printed = len(stager.printed)
    counts, value = stager.translator.element(node, title)(*captured, *indices)
    condition = stager.condition(counts())
    result: tuple[g.Node | None, Any]
    if condition is True:
        result = None, value()
    elif condition is False:
        result = g.constant(False), 0
    else:
        with only_where(holds := node_of(condition)):
            result = holds, value()
    if any(heap.differences(before, heap.freeze(None), "the elements of a comprehension")) or stager.printed[printed:]:
        raise NotStatic("a comprehension cannot print, or change anything outside it")
    stager.stage()
    return result


def _padded(x: g.Node, rank: int) -> g.Node:
    return g.reshape(x, (*[1] * (rank - x.rank), *x.shape))


def _spread(x: g.Node, lengths: Sequence[g.Dim], rank: int) -> g.Node:
    """With the whole length of each new index. The axes of outer indices stay as they are."""
    x = _padded(x, rank)
    return g.broadcast(x, (*lengths, *x.shape[len(lengths) :]))


def _tensor(
    stager: TensorStager, node: tree.Comprehension, title: str, sources: list[Any], captured: list[Any]
) -> g.Node:
    stager.stage()
    outputs = [output.name for output in node.outputs]
    extents = {generator.name: _extent(source) for generator, source in zip(node.generators, sources)}
    names = [name for name in extents if name not in outputs] + outputs
    summed, lengths = len(names) - len(outputs), [extents[name].length for name in names]
    rank = len(stager.index_lengths) + len(names)
    if 0 in lengths:
        return g.constant(0, (*lengths[summed:], *_last_axis(node), *[1] * len(stager.index_lengths)), F32)
    with _indices(stager, [extents[name] for name in names]) as indices:
        by_name = dict(zip(names, indices))
        holds, value = _evaluate(stager, node, title, captured, [by_name[name] for name in extents])

    def total(value: Any) -> g.Node:
        mask = None if holds is None else _padded(holds, rank)
        is_plain_sum = summed and (mask is None or all(size == 1 for size in mask.shape[:summed]))
        if is_plain_sum and (product := _contraction(factors_of(value), lengths[:summed], rank)) is not None:
            product = product if mask is None else g.choose(g.reshape(mask, mask.shape[summed:]), product, 0)
            return _spread(g.cast(product, F32), lengths[summed:], rank - summed)
        terms = node_of(value)
        terms = g.cast(terms, g.promote(terms.dtype, F32))
        terms = _spread(terms if mask is None else g.choose(mask, terms, 0), lengths, rank)
        return g.cast(g.reduce(g.SUM, terms, range(summed)), F32)

    if node.body is not None or len(outputs) == 1:
        return total(value if node.body is not None else by_name[outputs[0]])
    parts = g.broadcast_together([total(by_name[name]) for name in outputs])
    axis = len(outputs)
    return g.concat([g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def _last_axis(node: tree.Comprehension) -> list[int]:
    return [len(node.outputs)] if node.body is None and len(node.outputs) > 1 else []


def _contraction(factors: Sequence[g.Node], summed: Sequence[g.Dim], rank: int) -> g.Node | None:
    """The sum of a product over the first axes, if it is a contraction."""
    shapes = [_padded(factor, rank).shape for factor in factors]
    whole = g.broadcast_shape(shapes)
    if sum(factor.rank > 0 for factor in factors) < 2 or any(a == 1 != b for a, b in zip(whole, summed)):
        return None
    dtype = g.promote(g.common_type(factors), F32)
    letters = ["".join(letter for letter, size in zip(ascii_letters, shape) if size != 1) for shape in (*shapes, whole)]
    kept = "".join(letter for letter in letters.pop() if letter not in ascii_letters[: len(summed)])
    operands = [g.cast(g.reshape(x, [size for size in x.shape if size != 1]), dtype) for x in factors]
    return g.reshape(einsum(f"{','.join(letters)}->{kept}", operands), whole[len(summed) :])


def _aggregate(
    stager: TensorStager, node: tree.Aggregate, title: str, sources: list[Any], captured: list[Any]
) -> g.Node:
    stager.stage()
    (source,) = sources
    if type(source) is Tensor:
        stager.expect_vector(source)
    extent = Extent(0, source.shape[0]) if type(source) is Tensor else _extent(source)
    rank = len(stager.index_lengths) + 1
    holds, value = None, 0
    if extent.length != 0:
        with _indices(stager, [extent]) as (index,):
            item = stager.element(source, [index]) if type(source) is Tensor else index
            holds, value = _evaluate(stager, node, title, captured, [item])
    mask = _spread(g.constant(True) if holds is None else holds, [extent.length], rank)
    count = g.cast(g.reduce(g.SUM, mask, [0]), F32)
    if node.kind == "count":
        return count
    monoid = {"max": g.MAX, "min": g.MIN}.get(node.kind, g.SUM)
    result = g.reduce(monoid, g.choose(mask, g.cast(node_of(value), F32), monoid.identity(F32)), [0])
    return result / count if node.kind == "avg" else result
