"""Random integers: evenly from a range, or by weights."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node, Size
from tlflow.ops.common import as_float, error, expect_rank, require, shown
from tlflow.ops.creation import uniform, valid_shape
from tlflow.ops.reductions import total
from tlflow.ops.sorting import top

_HALF_A_STEP = 2.0**-25  # of `uniform`, whose values may be 0


def integers(key: Node, low: Dim, high: Dim, shape: Sequence[Dim], rows: g.BatchRows | None = None) -> Node:
    """i64 values in `low..high`, as the remainder of 63 random bits."""
    require(g.at_most(low + 1, high), f"there is no integer from {low} up to {high}")
    if g.bounds(high - low)[0] > DType.i64.highest:
        raise error(f"the range from {low} up to {high} must hold fewer than 2^63 integers")
    upper, lower = (g.cast(g.random_bits(g.fold_key(key, k), valid_shape(shape), rows), DType.i64) for k in range(2))
    bits, span = (upper << 31) ^ lower, high - low
    return bits - g.quotient(bits, span) * span + low


def multinomial(key: Node, weights: Node, count: Dim, replacement: bool, rows: g.BatchRows | None = None) -> Node:
    """`count` indices into the last axis, each as likely as its share of the weights."""
    expect_rank(weights, 1, "the weights")
    if weights.dtype.is_complex:
        raise error(f"the weights must be real, not {weights.dtype}", weights)
    require(g.at_most(1, count), f"cannot draw {count} samples")
    require(g.at_most(1, weights.shape[-1]), f"there is nothing to draw from in {shown(weights)}", weights)
    weights = as_float(weights)
    is_valid = (weights >= 0) & (weights < math.inf)
    g.check(is_valid, weights, "a weight must be finite and not negative, but one in row {row} is {value}")
    possible = total(weights > 0, -1)
    if replacement:
        g.check(possible > 0, possible, "the weights of a row are all 0")
        return _by_bisection(key, weights, count, rows)
    message = f"without replacement, cannot draw {count} samples from"
    require(g.at_most(count, weights.shape[-1]), f"{message} {weights.shape[-1]} weights", weights)
    g.check(possible >= count, possible, f"{message} {{value}} weights above 0")
    # Each index arrives after an exponential wait whose rate is its weight. The first to arrive are the sample.
    waits = _HALF_A_STEP - g.log1p(-uniform(key, weights.shape, rows))
    return top(g.log(weights) - g.log(waits), count)[1]


def _by_bisection(key: Node, weights: Node, count: Dim, rows: g.BatchRows | None) -> Node:
    """Finds how many of the running sums are at most a random share of the whole."""
    last, size = weights.rank - 1, weights.shape[-1]
    sums = g.cumulative_sum(g.cast(weights, DType.f64), last)
    whole, shape = g.narrow(sums, last, size - 1, 1), (*weights.shape[:-1], count)
    if rows:
        rows = rows._replace(like=whole if rows.size in g.variables(*whole.shape) else None)
    targets = g.cast(uniform(key, shape, rows), DType.f64) * whole
    bits = int(min(g.bounds(size)[1], 2**40)).bit_length()

    def halve(counter: Size, carried: list[Node]) -> list[Node]:
        further = carried[0] + (g.constant(1 << bits - 1) >> g.size_value(counter))
        # Beyond the end, `take` gives the whole, which no target reaches.
        return [g.select(g.take(sums, further - 1, last, last) <= targets, further, carried[0])]

    return g.loop(bits, [g.constant(0, shape)], halve)[0]
