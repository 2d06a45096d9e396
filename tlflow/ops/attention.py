"""Scaled dot-product attention on `[..., positions, width]`.

Few queries make one matrix of weights, which the gradient reuses. Many queries go through a loop in blocks, and the
gradient computes each block's weights again, so memory grows with the length and not with its square.
"""

from __future__ import annotations

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim, DType, Gradients, Node, Size
from tlflow.ops.common import as_float, expect_rank, in_full_precision, require, shown, with_rules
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
    rules = {"attention": partial(_block_rule, causal), "attention_log_totals": partial(_log_totals_rule, causal)}
    return with_rules(rules, _in_blocks(q, k, v, causal), [q, k, v], [causal])[0]


def attend_at_once(q: Node, k: Node, v: Node, causal: bool) -> tuple[Node, Node]:
    """The result and the whole matrix of weights, for operands of one type and batch."""
    weights = softmax(_scores(q, k, k.shape[-2] - q.shape[-2] if causal else None))
    return _product("ts,sd->td", weights, v), weights


def _product(spec: str, a: Node, b: Node) -> Node:
    batch = batch_letters(a.rank - 2)
    return g.contract(batch + spec.replace(",", "," + batch).replace("->", "->" + batch), a, b)


def _scale(q: Node) -> Node | float:
    width = q.shape[-1]
    return 1 / math.sqrt(max(width, 1)) if isinstance(width, int) else 1 / g.sqrt(g.size_value(width, q.dtype))


def _scores(q: Node, k: Node, first_position: Dim | None) -> Node:
    """Causal if the first query's position among the keys is given."""
    scores = _product("td,sd->ts", q, k) * _scale(q)
    if first_position is not None:
        keys_behind = g.Iota(scores.shape[-2:], DType.i32, first_position, (1, -1))()
        scores = g.select(keys_behind >= 0, scores, -math.inf)
    return scores


def _gradients(grad: Node, baseline: Node, q: Node, k: Node, v: Node, weights: Node) -> list[Node]:
    of_scores = weights * ((_product("td,sd->ts", grad, v) - baseline) * _scale(q))
    return [
        _product("ts,sd->td", of_scores, k),
        _product("ts,td->sd", of_scores, q),
        _product("ts,td->sd", weights, grad),
    ]


def _baseline(grad: Node, out: Node) -> Node:
    """Softmax's sum over the keys equals this sum over the width, which leaves the scores' gradient elementwise."""
    return total(grad * out, -1, keep=True)


def _whole_rule(grad: Node, out: Node, q: Node, k: Node, v: Node, weights: Node) -> Gradients:
    return *_gradients(grad, _baseline(grad, out), q, k, v, weights), None


class _Part(NamedTuple):
    """The blocks of queries that one loop takes, and how many keys they can see."""

    first: Dim
    blocks: Dim
    seen: Dim

    def block(self, iteration: Size, q: Node, k: Node, causal: bool) -> tuple[Node, Node, Node]:
        """A block's rows, queries and scores. Rows past the end clamp, and so repeat the last query."""
        count, start = q.shape[-2], (self.first + iteration) * BLOCK
        rows = g.Iota((g.smallest(BLOCK, count),), DType.i64, start, (1,))()
        queries = g.take(q, rows, -2)
        return rows, queries, _scores(queries, self.visible(k), k.shape[-2] - count + start if causal else None)

    def visible(self, x: Node) -> Node:
        """Made inside a loop that does not hoist it, this is a view and takes no memory."""
        return g.narrow(x, -2, 0, self.seen)


def _parts(q: Node, k: Node, causal: bool) -> list[_Part]:
    count, keys = q.shape[-2], k.shape[-2]
    blocks = (count + BLOCK - 1) // BLOCK
    if not (causal and isinstance(count, int) and isinstance(blocks, int)):
        return [_Part(0, blocks, keys)]
    edges = [*range(0, blocks, math.ceil(blocks / _CAUSAL_PARTS)), blocks]
    return [_Part(first, end - first, keys - max(0, count - end * BLOCK)) for first, end in pairwise(edges)]


def _in_blocks(q: Node, k: Node, v: Node, causal: bool) -> list[Node]:
    """The result, and for each query the log of softmax's divisor, which turns scores into weights in one step."""

    def attend(part: _Part, iteration: Size, results: list[Node]) -> list[Node]:
        rows, _, scores = part.block(iteration, q, k, causal)
        peak = g.reduce(g.MAX, scores, [-1], keep=True)
        shares = g.exp(scores - peak)
        divisor = g.maximum(total(shares, -1, keep=True), 1)  # the peak's own share is 1, if there is any key
        found = _product("ts,sd->td", shares, part.visible(v)) * (1 / divisor), peak + g.log(divisor)
        return [g.scatter(whole, rows, own, -2, adds=False) for whole, own in zip(results, found)]

    results = [g.constant(0, (*q.shape[:-1], width), q.dtype) for width in (v.shape[-1], 1)]
    for part in _parts(q, k, causal):
        results = g.loop(part.blocks, results, partial(attend, part), hoists=False)
    return results


def _block_rule(causal: bool, grad: Node, out: Node, log_totals: Node, q: Node, k: Node, v: Node) -> Gradients:
    return _block_gradients(causal, grad, _baseline(grad, out), log_totals, q, k, v)


def _log_totals_rule(causal: bool, grad: Node, out: Node, log_totals: Node, q: Node, k: Node, v: Node) -> Gradients:
    """Only a gradient of a gradient needs it. Each score gets its weight's share, as it does of a baseline."""
    of_q, of_k, _ = _block_gradients(causal, g.zeros_like(out), -grad, log_totals, q, k, v)
    return of_q, of_k, None


def _block_gradients(
    causal: bool, grad: Node, baseline: Node, log_totals: Node, q: Node, k: Node, v: Node
) -> list[Node]:
    def attend(part: _Part, iteration: Size, sums: list[Node]) -> list[Node]:
        rows, queries, scores = part.block(iteration, q, k, causal)
        weights = g.exp(scores - g.take(log_totals, rows, -2))
        weights = g.select(g.broadcast(rows < q.shape[-2], weights.shape, [-2]), weights, 0)
        own = [g.take(x, rows, -2) for x in (grad, baseline)]
        of_q, of_k, of_v = _gradients(own[0], own[1], queries, part.visible(k), part.visible(v), weights)
        return [g.scatter(sums[0], rows, of_q, -2), sums[1] + of_k, sums[2] + of_v]

    parts = _parts(q, k, causal)
    of_q, *of_seen = (g.zeros_like(x) for x in (q, parts[0].visible(k), parts[0].visible(v)))
    for part in parts:
        of_seen = [g.pad(x, -2, 0, part.seen - x.shape[-2]) for x in of_seen]
        of_q, *of_seen = g.loop(part.blocks, [of_q, *of_seen], partial(attend, part), hoists=False)
    return [of_q, *of_seen]
