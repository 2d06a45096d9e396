"""The pieces that attention is made of, whether it takes all scores at once or a tile at a time."""

from __future__ import annotations

import math

import numpy as np

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node
from tlflow.ops.products import batch_letters
from tlflow.ops.reductions import total


def product(spec: str, a: Node, b: Node) -> Node:
    """A contraction of the last two axes."""
    batch = batch_letters(a.rank - 2)
    return g.contract(batch + spec.replace(",", "," + batch).replace("->", "->" + batch), a, b)


def scale(q: Node) -> Node | float:
    width = q.shape[-1]
    return 1 / math.sqrt(max(width, 1)) if isinstance(width, int) else 1 / g.sqrt(g.size_value(width, q.dtype))


def masked(scores: Node, mask: Node) -> Node:
    return g.select(mask, scores, -math.inf) if mask.dtype is DType.bool else scores + mask


def is_in_the_past(shape: g.Shape, lead: Dim, steps: tuple[int, int] = (1, -1)) -> Node:
    """For a matrix of scores whose first query comes `lead` positions after its first key."""
    return g.Iota(shape[-2:], DType.i32, lead, steps)() >= 0


def finite_floor(dtype: DType) -> float:
    """A peak to subtract where all scores are masked, since infinity would leave NaN."""
    return float(np.finfo(dtype.storage).min)


def inverse(divisor: Node) -> Node:
    """Of softmax's divisor, which is 0 where all scores are masked."""
    return 1 / g.select(g.equal(divisor, 0), 1, divisor)


def baseline(grad: Node, out: Node) -> Node:
    """Softmax's sum over the keys equals this sum over the width, which leaves the scores' gradient elementwise."""
    return total(grad * out, -1, keep=True)
