"""Sorting and selection along an axis. Equal elements keep their order, and NaN counts as the largest.

Each way of finding the order gives indices alone. The values are gathered at those, which is all that a gradient sees.
"""

from __future__ import annotations

import itertools

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node, Size
from tlflow.ops.arithmetic import is_nan
from tlflow.ops.common import axis_of, error, expect_rank, require, shown
from tlflow.ops.shapes import move_axis

_LONGEST_COUNTED = 128  # comparing all pairs of so few is quicker than a network's loop
_MOST_SELECTED, _LARGEST_SELECTED_SHARE = 128, 1 / 16  # beyond either, a pass for each is slower than sorting all
_LEVELS = (0, 4, 8, 12, 16, 20, 30)  # a symbolic length is sorted as if it were 2 to the next of these powers


def sort(x: Node, axis: Dim = -1, descending: bool = False) -> tuple[Node, Node]:
    """The values, and where each was."""
    expect_rank(x, 1, "a tensor to sort")
    return top(x, x.shape[axis_of(x, axis)], axis, descending)


def argsort(x: Node, axis: Dim = -1, descending: bool = False) -> Node:
    return sort(x, axis, descending)[1]


def top(x: Node, count: Dim, axis: Dim = -1, largest: bool = True) -> tuple[Node, Node]:
    """The `count` largest or smallest values, the most extreme first, and where each was."""
    expect_rank(x, 1, "a tensor to take the top of")
    if x.dtype.is_complex:
        raise error("complex numbers have no order; take `abs()` or `real()` first", x)
    along, last = axis_of(x, axis), x.rank - 1
    rows, size = move_axis(x, along, last), x.shape[along]
    require(g.at_most(0, count) & g.at_most(count, size), f"cannot take {count} from axis {along} of {shown(x)}", x)
    require(g.at_most(size, 2 ** _LEVELS[-1]), f"at most {2 ** _LEVELS[-1]:,} elements can be sorted", x)
    if count == 0:
        return g.narrow(x, along, 0, 0), g.cast(g.narrow(x, along, 0, 0), DType.i64)
    keys = g.stop_gradient(rows)
    longest = g.bounds(size)[1]
    if g.bounds(count)[1] <= min(_MOST_SELECTED, longest * _LARGEST_SELECTED_SHARE):
        order = _by_selection(keys, count, largest)
    else:
        whole_order = _by_counting if longest <= _LONGEST_COUNTED else _by_network
        order = g.narrow(whole_order(keys, largest), last, 0, count)
    order = g.composite("order", g.cast(order, DType.i64), [keys], settings=[largest])
    return move_axis(g.take(rows, order, last, last), last, along), move_axis(order, last, along)


def _precedes(a: Node, place_a: Node, b: Node, place_b: Node, descending: bool) -> Node:
    low, high = (b, a) if descending else (a, b)
    is_tie = g.equal(a, b) | (is_nan(a) & is_nan(b))
    return (is_tie & (place_a < place_b)) | (~is_tie & ((low < high) | is_nan(high)))


def _by_counting(keys: Node, descending: bool) -> Node:
    """An element's rank is the number of those that precede it."""
    last, pairs = keys.rank - 1, (*keys.shape, keys.shape[-1])
    other, own = g.broadcast(keys, pairs, range(keys.rank)), g.broadcast(keys, pairs, [*range(last), last + 1])
    is_before = _precedes(other, g.iota(pairs, -2, DType.i32), own, g.iota(pairs, -1, DType.i32), descending)
    ranks = g.reduce(g.SUM, g.cast(is_before, DType.i32), [last])
    places = g.iota(keys.shape, last, DType.i32)
    return g.scatter(g.zeros_like(places), ranks, places, last, last, adds=False)


def _by_selection(keys: Node, count: Dim, descending: bool) -> Node:
    """Each pass takes the first of the best elements that are left."""
    last, size = keys.rank - 1, g.size_value(keys.shape[-1], DType.i32)
    extreme = g.MAX if descending else g.MIN

    def take_next(counter: Size, carried: list[Node]) -> list[Node]:
        order, is_left = carried
        places = g.iota(keys.shape, last, DType.i32)
        numbers = g.select(is_left & ~is_nan(keys), keys, extreme.identity(keys.dtype))
        is_best = g.equal(keys, g.reduce(extreme, numbers, [last], keep=True))
        # A NaN queues a whole row ahead of the best numbers, or behind them.
        queue = g.select(is_best, places, places - size if descending else places + size)
        first = g.reduce(g.MIN, g.select(is_left & (is_best | is_nan(keys)), queue, DType.i32.highest), [last])
        first = g.select(first < 0, first + size, g.select(first < size, first, first - size))
        is_other = g.not_equal(places, g.broadcast(first, keys.shape, range(last)))
        return [g.scatter(order, g.size_value(counter), first, last, adds=False), is_left & is_other]

    nothing = g.constant(0, (*keys.shape[:-1], count), DType.i32)
    return g.loop(count, [nothing, g.constant(True, keys.shape)], take_next, hoists=False)[0]


def _by_network(keys: Node, descending: bool) -> Node:
    """Batcher's bitonic sorter, in the form where every comparison puts the earlier element at the lower place.

    Level `l` merges runs of `2^(l-1)`: each place meets its mirror image, and then those at half the distance, a
    quarter and so on. A partner beyond the end would lose every comparison, so no padding is needed.
    """
    last, size = keys.rank - 1, keys.shape[-1]
    masks = [
        (1 << level) - 1 if bit == level - 1 else 1 << bit
        for level in range(1, _LEVELS[-1] + 1)
        for bit in reversed(range(level))
    ]

    def exchange(counter: Size, carried: list[Node]) -> list[Node]:
        own = g.iota([size], dtype=DType.i32)
        partner = own ^ g.take(g.literal(masks, DType.i32), g.size_value(counter))
        partner = g.select(partner < g.size_value(size, DType.i32), partner, own)
        key, place = carried
        other_key, other_place = (g.take(x, partner, last) for x in carried)
        stays = g.equal(_precedes(key, place, other_key, other_place, descending), own < partner)
        return [g.select(stays, key, other_key), g.select(stays, place, other_place)]

    return g.loop(_stage_count(size), [keys, g.iota(keys.shape, last, DType.i32)], exchange)[1]


def _stage_count(size: Dim) -> Dim:
    """Further stages change nothing, so a symbolic length needs only a bound."""

    def through(level: int) -> int:
        return level * (level + 1) // 2

    if isinstance(size, int):
        return through((size - 1).bit_length())
    steps = itertools.pairwise(_LEVELS)
    return sum(((through(high) - through(low)) * g.at_most(2**low + 1, size).indicator for low, high in steps), 0)
