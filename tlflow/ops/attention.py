"""Scaled dot-product attention on `[..., positions, width]`.

Few queries make one matrix of weights, which the gradient reuses. Many queries go through a loop in blocks, and the
gradient computes each block's weights again, so memory grows with the length and not with its square.
"""

from __future__ import annotations

import math
from functools import partial

from tlflow import graph as g
from tlflow.graph import Dim, DType, Gradients, Node, Size
from tlflow.ops.common import as_float, expect_rank, in_full_precision, require, shown
from tlflow.ops.products import batch_letters
from tlflow.ops.reductions import softmax, total

MOST_QUERIES_AT_ONCE = 256
BLOCK = 128
_CAUSAL_PARTS = 4  # they skip three eighths of the scores, and each has kernels of its own


@in_full_precision
def attention(q: Node, k: Node, v: Node, causal: bool = False) -> Node:
    """With `causal`, the queries are the last positions of the keys, and each sees none after its own."""
    for x, what in ((q, "queries"), (k, "keys"), (v, "values")):
        expect_rank(x, 2, f"the {what}")
    batch = g.broadcast_shape([x.shape[:-2] for x in (q, k, v)], [q, k, v])
    g.unify(q.shape[-1], k.shape[-1], f"the queries {shown(q)} and the keys {shown(k)} must be equally wide", [q, k])
    g.unify(k.shape[-2], v.shape[-2], f"the keys {shown(k)} and the values {shown(v)} must be equally many", [k, v])
    if causal:
        message = f"causal attention needs a key for each query, but has queries {shown(q)} and keys {shown(k)}"
        require(g.at_most(q.shape[-2], k.shape[-2]), message, q, k)
    dtype = g.common_type([q, as_float(k), as_float(v)])
    q, k, v = (g.broadcast(g.cast(x, dtype), (*batch, *x.shape[-2:])) for x in (q, k, v))
    if g.bounds(q.shape[-2])[1] <= MOST_QUERIES_AT_ONCE:
        value, weights = attend_at_once(q, k, v, causal)
        return g.composite("attention", value, [q, k, v, weights], _whole_rule, [causal])
    parts = _causal_parts(q, k, v) if causal else [(q, k, v)]
    rule = partial(_block_rule, causal)
    return g.concat([g.composite("attention", _in_blocks(*part, causal), part, rule, [causal]) for part in parts], -2)


def attend_at_once(q: Node, k: Node, v: Node, causal: bool) -> tuple[Node, Node]:
    """The result and the whole matrix of weights, for operands of one type and batch."""
    weights = _weights(q, k, k.shape[-2] - q.shape[-2] if causal else None)
    return _product("ts,sd->td", weights, v), weights


def _product(spec: str, a: Node, b: Node) -> Node:
    batch = batch_letters(a.rank - 2)
    return g.contract(batch + spec.replace(",", "," + batch).replace("->", "->" + batch), a, b)


def _scale(q: Node) -> Node | float:
    width = q.shape[-1]
    return 1 / math.sqrt(max(width, 1)) if isinstance(width, int) else 1 / g.sqrt(g.size_value(width, q.dtype))


def _weights(q: Node, k: Node, first_position: Dim | None) -> Node:
    """Causal if the first query's position among the keys is given."""
    scores = _product("td,sd->ts", q, k) * _scale(q)
    if first_position is not None:
        keys_behind = g.Iota(scores.shape[-2:], DType.i32, first_position, (1, -1))()
        scores = g.select(keys_behind >= 0, scores, -math.inf)
    return softmax(scores)


def _gradients(grad: Node, out: Node, q: Node, k: Node, v: Node, weights: Node) -> list[Node]:
    # Softmax's sum over the keys equals a sum over the width, which leaves the scores' gradient elementwise.
    of_scores = weights * ((_product("td,sd->ts", grad, v) - total(grad * out, -1, keep=True)) * _scale(q))
    return [
        _product("ts,sd->td", of_scores, k),
        _product("ts,td->sd", of_scores, q),
        _product("ts,td->sd", weights, grad),
    ]


def _whole_rule(grad: Node, out: Node, q: Node, k: Node, v: Node, weights: Node) -> Gradients:
    return *_gradients(grad, out, q, k, v, weights), None


def _causal_parts(q: Node, k: Node, v: Node) -> list[tuple[Node, Node, Node]]:
    """Runs of queries, each with just the keys and values that it can see."""
    count, keys = q.shape[-2], k.shape[-2]
    if not isinstance(count, int):
        return [(q, k, v)]
    step = BLOCK * math.ceil(count / (BLOCK * _CAUSAL_PARTS))
    parts = []
    for start in range(0, count, step):
        length = min(step, count - start)
        seen = keys - count + start + length
        parts.append((g.narrow(q, -2, start, length), g.narrow(k, -2, 0, seen), g.narrow(v, -2, 0, seen)))
    return parts


def _block_count(q: Node) -> Dim:
    return (q.shape[-2] + BLOCK - 1) // BLOCK


def _block(turn: Size, q: Node, k: Node, causal: bool) -> tuple[Node, Node, Node]:
    """A block's rows, queries and weights. Rows past the end clamp, and so repeat the last query."""
    count = q.shape[-2]
    rows = g.Iota((g.smallest(BLOCK, count),), DType.i64, turn * BLOCK, (1,))()
    queries = g.take(q, rows, -2)
    return rows, queries, _weights(queries, k, k.shape[-2] - count + turn * BLOCK if causal else None)


def _in_blocks(q: Node, k: Node, v: Node, causal: bool) -> Node:
    def attend(turn: Size, carried: list[Node]) -> list[Node]:
        rows, _, weights = _block(turn, q, k, causal)
        return [g.scatter(carried[0], rows, _product("ts,sd->td", weights, v), -2, adds=False)]

    return g.loop(_block_count(q), [g.constant(0, (*q.shape[:-1], v.shape[-1]), q.dtype)], attend)[0]


def _block_rule(causal: bool, grad: Node, out: Node, q: Node, k: Node, v: Node) -> Gradients:
    def attend(turn: Size, sums: list[Node]) -> list[Node]:
        rows, queries, weights = _block(turn, q, k, causal)
        own = g.take(grad, rows, -2)
        own = g.select(g.broadcast(rows < q.shape[-2], own.shape, [-2]), own, 0)
        of_q, of_k, of_v = _gradients(own, g.take(out, rows, -2), queries, k, v, weights)
        return [g.scatter(sums[0], rows, of_q, -2), sums[1] + of_k, sums[2] + of_v]

    return g.loop(_block_count(q), [g.zeros_like(x) for x in (q, k, v)], attend)
