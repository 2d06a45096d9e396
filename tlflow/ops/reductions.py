"""Sums, extremes, moments and softmax. `axes` is one axis, several, or None for all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from tlflow import graph as g
from tlflow.graph import Dim, DType, Gradients, Node
from tlflow.graph.primitives.elementwise import softmax_share
from tlflow.ops.arithmetic import absolute, power, squared_magnitude
from tlflow.ops.common import axis_of, in_full_precision, require, shown

Axes: TypeAlias = "Dim | Sequence[Dim] | None"


def _listed(x: Node, axes: Axes) -> list[int]:
    if axes is None:
        return list(range(x.rank))
    return [axis_of(x, axis) for axis in (axes if isinstance(axes, Sequence) else [axes])]


def _count(x: Node, axes: Axes) -> Dim:
    return g.product(x.shape[axis] for axis in _listed(x, axes))


def _extreme(monoid: g.Monoid, x: Node, axes: Axes, keep: bool) -> Node:
    require(g.at_most(1, _count(x, axes)), f"{shown(x)} has no element to take the {monoid.name} of", x)
    return g.reduce(monoid, x, _listed(x, axes), keep)


def total(x: Node, axes: Axes = None, keep: bool = False) -> Node:
    return g.reduce(g.SUM, x, _listed(x, axes), keep)


def product(x: Node, axes: Axes = None, keep: bool = False) -> Node:
    return g.reduce(g.PRODUCT, x, _listed(x, axes), keep)


def largest(x: Node, axes: Axes = None, keep: bool = False) -> Node:
    return _extreme(g.MAX, x, axes, keep)


def smallest(x: Node, axes: Axes = None, keep: bool = False) -> Node:
    return _extreme(g.MIN, x, axes, keep)


@in_full_precision
def mean(x: Node, axes: Axes = None, keep: bool = False) -> Node:
    return total(x, axes, keep) / _count(x, axes)


def mean_and_centred(x: Node, axes: Axes) -> tuple[Node, Node]:
    """The mean, with its axes kept, and the tensor less the mean. Equal elements give exactly 0.

    A norm divides by the spread, which blows up any rounding error in the mean. So the mean is subtracted in two
    parts: a rounded one, then the rest. A sum in f64 gives both parts of an f32 mean in one pass; f64 takes two.
    """
    wide = g.cast(x, g.promote(x.dtype, DType.f64))
    wide_mean = mean(wide, axes, keep=True)
    rounded = g.stop_gradient(g.cast(wide_mean, x.dtype))
    shifted = x - rounded
    rest = mean(shifted, axes, keep=True) if wide is x else g.cast(wide_mean - rounded, x.dtype)
    return rounded + rest, shifted - rest


@in_full_precision
def variance(x: Node, axes: Axes = None, keep: bool = False, correction: Dim = 1) -> Node:
    _, centred = mean_and_centred(x, axes)
    return total(squared_magnitude(centred), axes, keep) / g.largest(_count(x, axes) - correction, 0)


@in_full_precision
def deviation(x: Node, axes: Axes = None, keep: bool = False, correction: Dim = 1) -> Node:
    """Equal elements get the gradient 0, and not NaN."""
    spread = variance(x, axes, keep, correction)
    is_zero = g.equal(spread, 0)
    return g.select(is_zero, 0, g.sqrt(g.select(is_zero, 1, spread)))


@in_full_precision
def norm(x: Node, order: float = 2.0, axes: Axes = None, keep: bool = False) -> Node:
    """Of the elements as one vector. A zero gets the gradient 0, and not NaN."""
    if math.isinf(order):
        return (largest if order > 0 else smallest)(absolute(x), axes, keep)
    if order == 0:
        return g.cast(total(g.not_equal(x, 0), axes, keep), x.dtype.real)
    if order == 1:
        return total(absolute(x), axes, keep)
    powers = squared_magnitude(x) if order == 2 else _power_of_magnitude(absolute(x), order)
    return _power_of_magnitude(total(powers, axes, keep), 1 / order)


def _power_of_magnitude(x: Node, exponent: float) -> Node:
    is_zero = g.equal(x, 0)
    return g.select(is_zero, 0 if exponent > 0 else math.inf, power(g.select(is_zero, 1, x), exponent))


def _first_extreme(monoid: g.Monoid, x: Node, axis: Dim | None, keep: bool) -> Node:
    if axis is None:
        x, axis = g.reshape(x, [x.count]), 0
    along = axis_of(x, axis)
    wins = g.equal(x, _extreme(monoid, x, along, keep=True)) | g.not_equal(x, x)
    # Narrow indices fill a vector as floats do.
    dtype = DType.i32 if g.bounds(x.shape[along])[1] < 2**31 else DType.i64
    places = g.select(wins, g.iota(x.shape, along, dtype), dtype.highest)
    return g.cast(g.reduce(g.MIN, places, [along], keep), DType.i64)


def argmax(x: Node, axis: Dim | None = None, keep: bool = False) -> Node:
    """The first of equals; a NaN wins."""
    return _first_extreme(g.MAX, x, axis, keep)


def argmin(x: Node, axis: Dim | None = None, keep: bool = False) -> Node:
    return _first_extreme(g.MIN, x, axis, keep)


def cumulative_sum(x: Node, axis: Dim) -> Node:
    return g.cumulative_sum(x, axis_of(x, axis))


@in_full_precision
def log_sum_exp(x: Node, axes: Axes = None, keep: bool = False) -> Node:
    chosen = _listed(x, axes)
    peak = g.reduce(g.MAX, x, chosen, keep=True)
    shift = g.select(g.absolute(peak) < math.inf, peak, 0)
    value = shift + g.log(total(g.exp(x - shift), chosen, keep=True))

    def rule(grad: Node, value: Node, x: Node) -> Gradients:
        return [softmax_share(grad, value, x)]

    kept = g.composite("log_sum_exp", value, [x], rule, [tuple(chosen)])
    return kept if keep else g.reshape(kept, [size for axis, size in enumerate(x.shape) if axis not in chosen])


def below_peak(x: Node, axis: int) -> Node:
    """Shifted so that no exponential overflows."""
    return x - g.reduce(g.MAX, x, [axis], keep=True)


@in_full_precision
def softmax(x: Node, axis: Dim = -1) -> Node:
    along = axis_of(x, axis)
    weights = g.exp(below_peak(x, along))

    def rule(grad: Node, value: Node, x: Node) -> Gradients:
        return [value * (grad - total(grad * value, along, keep=True))]

    return g.composite("softmax", weights * (1 / total(weights, along, keep=True)), [x], rule, [along])


@in_full_precision
def log_softmax(x: Node, axis: Dim = -1) -> Node:
    along = axis_of(x, axis)
    shifted = below_peak(x, along)

    def rule(grad: Node, value: Node, x: Node) -> Gradients:
        return [grad - g.exp(value) * total(grad, along, keep=True)]

    return g.composite("log_softmax", shifted - g.log(total(g.exp(shifted), along, keep=True)), [x], rule, [along])
