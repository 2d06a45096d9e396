"""Long reductions with few results, in two levels, so that threads can share the first.

The parts follow from the shapes alone, which keeps the bits the same on any number of threads.
"""

from __future__ import annotations

import string
from collections import Counter
from dataclasses import replace

from tlflow import graph as g
from tlflow.graph.node import Node
from tlflow.graph.passes.rewriting import rule
from tlflow.graph.sizes import Dim

_BEST_PARTS = 16
_MOST_PARTS = 48
_LONG_SLICE = 1024  # terms at one index of an axis, which are then worth a result of their own
_FEW_RESULTS = 1024  # of a reduction; a contraction's come a tile at a time, so it counts eight times as many as few
_LEAST_TERMS = 1 << 16


def _parts(extent: Dim, terms: Dim, shortest: int) -> int:
    """How many equal parts an axis gives, if each result is to keep `shortest` of its terms in each."""
    if not isinstance(extent, int) or not isinstance(terms, int) or not extent:
        return 1
    options = [parts for parts in range(2, min(_MOST_PARTS, terms // shortest) + 1) if extent % parts == 0]
    return min(options, key=lambda parts: (parts % 2, abs(parts - _BEST_PARTS)), default=1)


def _divided(x: Node, axis: int, parts: int) -> Node:
    return g.Reshape((*x.shape[:axis], parts, x.shape[axis] // parts, *x.shape[axis + 1 :]))(x)


def _is_long(results: Dim, terms: Dim, scale: int) -> bool:
    return g.bounds(results)[1] <= _FEW_RESULTS * scale and g.bounds(results * terms)[0] >= _LEAST_TERMS * scale


@rule(g.Reduce)
def split_reduction(node: Node, op: g.Reduce, users: Counter[Node]) -> Node | None:
    source = node.inputs[0]
    terms = g.product(source.shape[axis] for axis in op.axes)
    first = next((axis for axis in op.axes if source.shape[axis] != 1), None)
    # Behind an axis that is kept, the results are apart in memory already. That also ends the splitting.
    if first is None or g.product(source.shape[:first]) != 1 or not _is_long(node.count, terms, 1):
        return None
    extent, others = source.shape[first], tuple(axis for axis in op.axes if axis != first)
    if (parts := _parts(extent, terms, 64)) > 1:
        partial = g.Reduce(op.monoid, tuple(axis + (axis >= first) for axis in op.axes))(_divided(source, first, parts))
    elif g.bounds(g.product(source.shape[axis] for axis in others))[0] >= _LONG_SLICE:
        partial = g.Reduce(op.monoid, others)(source)
    elif isinstance(extent, int) and extent > _LONG_SLICE and (rest := extent % _BEST_PARTS):
        spans = (0, extent - rest), (extent - rest, rest)
        return op.monoid.combine(*(op(g.narrow(source, first, *span)) for span in spans))
    else:
        return None
    return g.Reduce(op.monoid, (first - sum(axis < first for axis in op.axes),))(partial)


@rule(g.Contract)
def split_contraction(node: Node, op: g.Contract, users: Counter[Node]) -> Node | None:
    extents = op.extents(*node.inputs)
    terms = g.product(extents[letter] for letter in op.summed)
    first = next((letter for letter in op.summed if extents[letter] != 1), None)
    is_batched = any(c in op.left and c in op.right and op.left.index(c) == 0 for c in op.out)
    # A tile needs long parts. Without one, as in a depthwise filter's gradient, short ones keep the terms in the cache.
    has_tile = not any(set(own) <= set(other) for own, other in ((op.left, op.right), (op.right, op.left)))
    shortest = 512 if has_tile else 32
    if first is None or is_batched or g.bounds(terms)[0] < 8 * shortest or not _is_long(node.count, terms, 8):
        return None
    if (parts := _parts(extents[first], terms, shortest)) == 1:
        return None
    part = next(letter for letter in string.ascii_letters if letter not in extents)
    a, b = (_divided(x, own.index(first), parts) for x, own in zip(node.inputs, (op.left, op.right)))
    left, right = (own.replace(first, part + first) for own in (op.left, op.right))
    return g.Reduce(op.semiring.plus, (0,))(replace(op, left=left, right=right, out=part + op.out)(a, b))


SPLITTING = (split_reduction, split_contraction)
