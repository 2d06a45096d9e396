"""Scaled dot-product attention on `[..., positions, width]`.

This is its meaning, with the whole matrix of weights. The result and its gradients stay marked as composites, so that
`tiled_attention` can replace them once the sizes and the target are known.
"""

from __future__ import annotations

from functools import partial

from tlflow import graph as g
from tlflow.graph import DType, Gradients, Node
from tlflow.ops.common import as_float, error, expect_rank, in_full_precision, require, shown
from tlflow.ops.reductions import softmax, total
from tlflow.ops.scores import baseline, finite_floor, inverse, is_in_the_past, masked, product, scale
from tlflow.ops.tiled_attention import Tiled, is_long

_HIGHER_ORDER_TILE = 256


@in_full_precision
def attention(q: Node, k: Node, v: Node, causal: bool = False, mask: Node | None = None) -> Node:
    """With `causal`, the queries are the last positions of the keys, and each sees none after its own.

    A mask says which scores count, or is added to them. A query that sees no key gives zeros.
    """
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
    masks = [] if mask is None else [_spread(mask, (*batch, q.shape[-2], k.shape[-2]), dtype)]
    value = product("ts,sd->td", _weights(causal, q, k, *masks), v)
    return g.composite("attention", value, [q, k, v, *masks], partial(_rule, causal), [causal])


def _spread(mask: Node, shape: g.Shape, dtype: DType) -> Node:
    if mask.dtype is not DType.bool and (mask.dtype.is_complex or not mask.dtype.is_float):
        message = f"the mask must be `bool`, true where a key counts, or floats to add to the scores, not {mask.dtype}"
        raise error(message, mask)
    message = f"the mask {shown(mask)} must broadcast to the scores {g.format_shape(shape)}"
    if mask.rank > len(shape):
        raise error(message, mask)
    for own, size in zip(mask.shape[::-1], shape[::-1]):
        if own != 1:
            g.unify(own, size, message, [mask])
    return g.broadcast(g.cast(mask, dtype) if mask.dtype.is_float else mask, shape)


def _weights(causal: bool, q: Node, k: Node, mask: Node | None = None) -> Node:
    scores = product("td,sd->ts", q, k) * scale(q)
    if mask is not None:
        scores = masked(scores, mask)
    if causal:
        scores = masked(scores, is_in_the_past(scores.shape, k.shape[-2] - q.shape[-2]))
    if mask is None:
        return softmax(scores)
    peak = g.maximum(g.reduce(g.MAX, scores, [-1], keep=True), finite_floor(scores.dtype))
    shares = g.exp(scores - g.stop_gradient(peak))
    return shares * inverse(total(shares, -1, keep=True))


def _rule(causal: bool, grad: Node, out: Node, q: Node, k: Node, v: Node, *masks: Node) -> Gradients:
    weights, excess = _weights(causal, q, k, *masks), product("td,sd->ts", grad, v) - baseline(grad, out)
    of_products = weights * (excess * scale(q))
    found = (
        product("ts,sd->td", of_products, k),
        product("ts,td->sd", of_products, q),
        product("ts,td->sd", weights, grad),
    )
    operands = [grad, out, q, k, v, *masks]
    rules = [partial(_higher_rule, causal, n) if is_long(q) else None for n in range(len(found))]
    marked = [g.composite("attention_gradient", x, operands, rules[n], [causal, n]) for n, x in enumerate(found)]
    return *marked, *(weights * excess for _ in masks)


def _higher_rule(
    causal: bool, number: int, seed: Node, value: Node, grad: Node, out: Node, *operands: Node
) -> Gradients:
    """Through the tiles, since the plain form would keep all scores. Each operand gets a fresh node."""
    leaves = [g.After()(x, seed) if x.dtype.is_float else x for x in (grad, *operands)]
    tiled = Tiled(_HIGHER_ORDER_TILE, causal, *leaves[1:]).gradients(leaves[0])[number]
    of_grad, *others = g.gradients([tiled], [seed], leaves)
    return of_grad, None, *others
