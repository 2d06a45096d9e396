"""Narrow weights are read as they lie.

A contraction's operands are normally in memory as f32. One that is a cheap expression of narrower inputs is marked
instead, and is then never stored: a matrix-vector product decodes it in its loop, and a tile as it packs its panels.

A matrix-vector product with integer codes would spend its time turning them into floats. So the vector is rounded to 16
bits instead, which errs far less than the codes do, and the products are taken and added as integers.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from tlflow import graph as g
from tlflow.graph.node import Node
from tlflow.graph.passes.rewriting import rule

DECODED = g.Elementwise("decoded", lambda x: x, cost=0)
SCALED = g.Elementwise("scaled", np.multiply)  # its first operand is converted from i32s of which any four add up

_LEAST_ELEMENTS = 1 << 12  # fewer stay in the L1 cache when they are stored
_MOST_NODES = 24
_MOST_COST = 8
_PARTS = (g.Input, g.Constant, g.Iota, g.Reshape, g.Transpose, g.Broadcast, g.Cast, g.Elementwise)


def is_decoding(node: Node) -> bool:
    if node.dtype is not g.DType.f32 or g.bounds(node.count)[0] < _LEAST_ELEMENTS:
        return False
    parts, pending = set[Node](), [node]
    while pending:
        parts.add(part := pending.pop())
        if len(parts) > _MOST_NODES or not isinstance(part.op, _PARTS) or part.op is DECODED:
            return False
        pending += [x for x in part.inputs if x not in parts]
    inputs = [x for x in parts if isinstance(x.op, g.Input)]
    is_narrow = all(x.dtype.bytes < node.dtype.bytes for x in inputs)
    is_whole = any(2 * g.bounds(x.count)[0] >= g.bounds(node.count)[1] for x in inputs)  # and no mere broadcast
    return is_narrow and is_whole and sum(x.op.cost for x in parts if isinstance(x.op, g.Elementwise)) <= _MOST_COST


@rule(g.Contract, g.Take)
def decode_in_place(node: Node, op: g.Contract | g.Take, users: Counter[Node]) -> Node | None:
    """For one operand at most, since a tile broadcasts the other straight from memory."""
    operands = list(node.inputs)
    if any(x.op is DECODED for x in operands) or not (found := [k for k, x in enumerate(operands) if is_decoding(x)]):
        return None
    largest = max(found, key=lambda k: g.bounds(operands[k].count)[0])
    operands[largest] = Node(DECODED, (operands[largest],))
    return op(*operands)


@rule(g.Contract)
def integer_product(node: Node, op: g.Contract, users: Counter[Node]) -> Node | None:
    x, weight = node.inputs
    is_one_row = len(op.right) == 2 and op.summed == op.right[1] == op.left[-1] and x.count == x.shape[-1]
    if not (is_one_row and op.semiring is g.ARITHMETIC and isinstance(weight.op, g.Reshape) and is_decoding(weight)):
        return None
    values = weight.inputs[0]
    if values.op is not g.multiply or values.shape[0] != weight.shape[0] or not (codes := _codes(values.inputs[0])):
        return None
    step = g.reduce(g.MAX, g.absolute(x)) / g.DType.i16.highest
    rounded = g.cast(g.floor(x * (1 / g.select(g.equal(step, 0), 1, step)) + 0.5), g.DType.i16)
    spread = g.broadcast(g.reshape(rounded, values.shape[1:]), values.shape)
    products = g.cast(Node(DECODED, codes), g.DType.i32) * g.cast(spread, g.DType.i32)
    terms = Node(SCALED, (g.cast(products, g.DType.f32), Node(DECODED, values.inputs[1:])))
    return g.reshape(g.reduce(g.SUM, terms, range(1, terms.rank)) * step, node.shape)


def _codes(factor: Node) -> tuple[Node, ...]:
    """The small integers that a factor is converted from, if it is. Only `ops/narrow.py` makes any `i16`."""
    is_converted = isinstance(factor.op, g.Cast) and factor.inputs[0].dtype in (g.DType.i8, g.DType.i16)
    return factor.inputs if is_converted else ()
