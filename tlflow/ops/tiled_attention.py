"""Attention over many queries, a tile of scores at a time, so that memory grows with the length and not its square.

This is FlashAttention's plan. Each block of queries passes over the blocks of keys with a running softmax: where the
peak score rises, what was summed before fades. The gradient computes each tile again from the final peaks and
divisors. Under `causal`, tiles that lie wholly in the future are skipped.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node, Size
from tlflow.graph.passes.rewriting import transform
from tlflow.graph.sizes import ceil_div
from tlflow.ops.reductions import total
from tlflow.ops.scores import baseline, finite_floor, inverse, is_in_the_past, masked, product, scale

_MOST_QUERIES_AT_ONCE = 256  # up to here the gradient had better reuse the weights
_WHOLE_VECTORS = 16


def is_long(queries: Node) -> bool:
    return g.bounds(queries.shape[-2])[1] > _MOST_QUERIES_AT_ONCE


def is_attention(node: Node) -> bool:
    return isinstance(node.op, g.Composite) and node.op.name in ("attention", "attention_gradient")


def tile_attention(function: g.Function, side: int) -> g.Function:
    """A tile has at most `side` queries and as many keys. A result and its gradients share their loops."""
    tiled: Callable[..., Tiled] = cache(partial(Tiled, side))
    gradients: Callable[..., list[Node]] = cache(Tiled.gradients)

    def visit(node: Node, _: Node) -> Node:
        if not isinstance(op := node.op, g.Composite):
            return node
        with g.staging() as stage:
            stage.place = node.place
            match op.name, op.settings, node.inputs[1:]:
                case "attention", (causal,), (q, *others) if is_long(q):
                    return tiled(causal, q, *others).forward[0]
                case "attention_gradient", (causal, number), (grad, _, q, *others) if is_long(q):
                    return gradients(tiled(causal, q, *others), grad)[int(number)]
        return node

    return transform(function, visit, partial(tile_attention, side=side))


@dataclass(frozen=True)
class _Blocks:
    """Equal blocks of positions. Where the last hangs over the end, it repeats the last position."""

    length: Dim
    size: int

    @staticmethod
    def of(length: Dim, most: int) -> _Blocks:
        if not isinstance(length, int) or not length:
            return _Blocks(length, most)
        even = ceil_div(length, ceil_div(length, most))
        return _Blocks(length, ceil_div(even, _WHOLE_VECTORS) * _WHOLE_VECTORS)

    @property
    def count(self) -> Dim:
        return ceil_div(self.length, self.size)

    @property
    def is_ragged(self) -> bool:
        return self.length % self.size != 0

    def positions(self, block: Dim) -> Node:
        return g.Iota((self.size,), DType.i64, block * self.size, (1,))()

    def part(self, x: Node, block: Dim, axis: int = -2) -> Node:
        return (
            g.take(x, self.positions(block), axis)
            if self.is_ragged
            else g.narrow(x, axis, block * self.size, self.size)
        )

    def trimmed(self, x: Node, block: Dim, axis: int, fill: float = 0) -> Node:
        """A block with `fill` where it hangs over."""
        if not self.is_ragged:
            return x
        left = g.Iota((self.size,), DType.i32, self.length - block * self.size, (-1,))()
        return g.select(g.broadcast(left > 0, x.shape, [axis]), x, fill)

    def added(self, whole: Node, block: Dim, x: Node, axis: int = -2) -> Node:
        return g.scatter(whole, self.positions(block), self.trimmed(x, block, axis), axis)


class Tiled:
    def __init__(self, side: int, causal: bool, q: Node, k: Node, v: Node, mask: Node | None = None) -> None:
        self.causal, self.q, self.k, self.v, self.mask = causal, q, k, v, mask
        self.queries, self.keys = _Blocks.of(q.shape[-2], side), _Blocks.of(k.shape[-2], side)
        self.lead = k.shape[-2] - q.shape[-2]  # the first query's position among the keys

    @cached_property
    def forward(self) -> list[Node]:
        """The result, and for each query the peak score and the inverse of softmax's divisor."""
        rows, dtype = self.q.shape[:-1], self.q.dtype
        results = [g.constant(0, shape, dtype) for shape in ((*rows, self.v.shape[-1]), rows, rows)]
        return g.loop(self.queries.count, results, self._attend, hoists=False)

    def _attend(self, i: Size, results: list[Node]) -> list[Node]:
        """Keys run down a tile and queries across it. So each query has a lane, and only they need transposing."""
        queries = self.queries.part(self.q, i) * scale(self.q)
        rows, dtype = queries.shape[:-1], queries.dtype

        def across(x: Node, shape: g.Shape) -> Node:
            return g.broadcast(x, shape, [*range(x.rank - 1), x.rank])

        def add_keys(j: Size, running: list[Node]) -> list[Node]:
            mixed, old_peak, divisor = running
            scores = self._visible(product("sd,td->st", self.keys.part(self.k, j), queries), i, j, keys_axis=-2)
            peak = g.maximum(old_peak, g.reduce(g.MAX, scores, [-2]))
            shares, fade = g.exp(scores - across(peak, scores.shape)), g.exp(old_peak - peak)
            mixed = mixed * _column(fade) + product("st,sd->td", shares, self.keys.part(self.v, j))
            return [mixed, peak, divisor * fade + total(shares, -2)]

        seen = self.keys.count
        if self.causal:
            seen = g.smallest(seen, ceil_div(self.lead + (i + 1) * self.queries.size, self.keys.size))
        nothing = g.constant(0, (*rows, self.v.shape[-1]), dtype)
        start = [nothing, g.constant(finite_floor(dtype), rows, dtype), g.constant(0, rows, dtype)]
        mixed, peak, divisor = g.loop(seen, start, add_keys, hoists=False)
        found = mixed * _column(inverse(divisor)), peak, inverse(divisor)
        return [self.queries.added(whole, i, own, len(rows) - 1) for whole, own in zip(results, found)]

    def gradients(self, grad: Node) -> list[Node]:
        """Of the queries, keys and values. The divisors go into `grad`, which is narrower than the scores."""
        out, peaks, inverses = self.forward
        grad = grad * _column(inverses)
        baselines = baseline(grad, out)

        def of_keys(j: Size, sums: list[Node]) -> list[Node]:
            keys, values = self.keys.part(self.k, j) * scale(self.q), self.keys.part(self.v, j)
            first = g.largest(j * self.keys.size - self.lead, 0) // self.queries.size if self.causal else 0

            def add_queries(iteration: Size, own: list[Node]) -> list[Node]:
                i = self.queries.count - 1 - iteration
                queries, rows, peak, base = (self.queries.part(x, i) for x in (self.q, grad, _column(peaks), baselines))
                shares = g.exp(self._visible(product("td,sd->ts", queries, keys), i, j, keys_axis=-1) - peak)
                shares = self.queries.trimmed(shares, i, -2)
                of_scores = shares * (product("td,sd->ts", rows, values) - base)
                return [
                    self.queries.added(own[0], i, product("ts,sd->td", of_scores, keys)),
                    own[1] + product("ts,td->sd", of_scores, queries),
                    own[2] + product("ts,td->sd", shares, rows),
                ]

            start = [sums[0], g.zeros_like(keys), g.zeros_like(values)]
            of_q, of_k, of_v = g.loop(self.queries.count - first, start, add_queries, hoists=False)
            found = zip(sums[1:], (of_k * scale(self.q), of_v))
            return [of_q, *(self.keys.added(whole, j, own) for whole, own in found)]

        return g.loop(self.keys.count, [g.zeros_like(x) for x in (self.q, self.k, self.v)], of_keys, hoists=False)

    def _visible(self, scores: Node, i: Dim, j: Dim, keys_axis: int) -> Node:
        is_turned = keys_axis == -2
        if self.mask is not None:
            mask = self.keys.part(self.queries.part(_afresh(self.mask), i), j, -1)
            *batch, down, across = range(mask.rank)
            scores = masked(scores, g.transpose(mask, (*batch, across, down)) if is_turned else mask)
        if self.causal:
            lead = self.lead + i * self.queries.size - j * self.keys.size
            scores = masked(scores, is_in_the_past(scores.shape, lead, (-1, 1) if is_turned else (1, -1)))
        return self.keys.trimmed(scores, j, keys_axis, -math.inf)


def _column(x: Node) -> Node:
    return g.reshape(x, (*x.shape, 1))


def _afresh(mask: Node) -> Node:
    """The mask's expression made again, down to what is smaller than a matrix of scores.

    A loop stores what it takes from outside. Made inside, a mask such as a sliding window is never stored whole.
    """

    def is_passed(node: Node) -> bool:
        is_cheap = isinstance(node.op, g.Elementwise | g.Cast | g.View | g.Composite) and not isinstance(
            node.op, g.After
        )
        return not is_cheap or not g.is_nonnegative(node.count - g.product(mask.shape[-2:]))

    return g.copied(mask, is_passed)
