"""Contractions on bf16 operands with f32 sums.

One f32 word holds two bf16 numbers, from the two halves of a summed axis, and the semiring multiplies such words
pair by pair. Pairing halves, and not neighbours, is elementwise work in any layout, and everything that tiles, packs
and transposes f32 serves unchanged.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array, DType
from tlflow.graph.node import Node
from tlflow.graph.passes.rewriting import rule

_LEAST_REUSE = 32  # converting an element pays only if it then takes part in this many products


def _pair(low: Array, high: Array) -> Array:
    first, second = (DType.bf16.encode(DType.bf16.convert(x)).astype(np.uint32) for x in (low, high))
    return np.asarray(first | second << 16).view(np.float32)


def _dot_pairs(a: Array, b: Array) -> Array:
    words = a.view(np.uint32), b.view(np.uint32)
    low, high = [(w << 16).view(np.float32) for w in words], [(w >> 16 << 16).view(np.float32) for w in words]
    return np.asarray(low[0] * low[1] + high[0] * high[1])


PAIR = g.Elementwise("pair", _pair, domain="float", cost=2)
DOT_PAIRS = g.Elementwise("dot_pairs", _dot_pairs, domain="float", cost=2)
PAIRED = g.Semiring("paired", g.SUM, DOT_PAIRS)


def _paired(x: Node, axis: int) -> Node | None:
    """Half as long on that axis. Windows and padding along other axes are put back on afterwards."""
    op = x.op
    if isinstance(op, g.Windows):
        inner = _paired(x.inputs[0], axis) if axis not in (op.axis, x.rank - 1) else None
        return None if inner is None else op(inner)
    half = (*x.shape[:axis], x.shape[axis] // 2, *x.shape[axis + 1 :])
    if isinstance(op, g.Pad) and x.inputs[0].shape[axis] == x.shape[axis] and g.constant_value(x.inputs[1]) == 0:
        inner = _paired(x.inputs[0], axis)
        return None if inner is None else replace(op, shape=half)(inner, x.inputs[1])
    starts = ([start if k == axis else 0 for k in range(x.rank)] for start in (0, half[axis]))
    return Node(PAIR, tuple(g.Slice(half, tuple(start), (1,) * x.rank)(x) for start in starts))


@rule(g.Contract)
def contract_pairs(node: Node, op: g.Contract, users: Counter[Node]) -> Node | None:
    if op.semiring is not g.ARITHMETIC or node.dtype is not DType.f32:
        return None
    extents = op.extents(*node.inputs)
    for own in (op.left, op.right):
        if g.bounds(g.product(size for letter, size in extents.items() if letter not in own))[1] < _LEAST_REUSE:
            return None
    # The innermost axis first: its halves lie close together, and so stay with one thread.
    for letter in reversed(op.summed):
        if extents[letter] % 2 == 0:
            a, b = (_paired(x, own.index(letter)) for x, own in zip(node.inputs, (op.left, op.right)))
            if a is not None and b is not None:
                return replace(op, semiring=PAIRED)(a, b)
    return None
