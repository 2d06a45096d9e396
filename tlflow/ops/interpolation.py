"""Resizing the axes of space of `[batch, channels, *space]`, one axis after another."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from tlflow import graph as g
from tlflow.base.errors import did_you_mean
from tlflow.graph import Dim, DType, Node
from tlflow.ops.common import as_float, error, expect_rank, require, shown
from tlflow.ops.convolution import Setting, per_axis

_SPACE_RANKS = {"nearest": None, "linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
_CUBIC_SHARPNESS = -0.75  # the `a` of Keys's kernel, as in PyTorch and OpenCV
_LARGEST_DENOMINATOR = 10_000  # of a scale factor, so that the `f32` 0.7 makes 7 of 10


def interpolate(
    x: Node,
    size: Setting | None = None,
    scale_factor: float | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> Node:
    if mode not in _SPACE_RANKS:
        raise error(f'there is no mode "{mode}"{did_you_mean(mode, _SPACE_RANKS)}; use {", ".join(_SPACE_RANKS)}')
    rank = _SPACE_RANKS[mode]
    expect_rank(x, 2 + (rank or 1), f"for {mode} interpolation, the input", exactly=rank is not None)
    if mode == "nearest" and align_corners:
        raise error("`align_corners` has no meaning for the nearest element")
    ratio = None if scale_factor is None else _as_fraction(scale_factor)
    out = x if mode == "nearest" else as_float(x)
    for axis, length in reversed([*enumerate(_lengths(x, size, ratio), 2)]):
        have = x.shape[axis]
        require(g.at_most(1, length) & g.at_most(1, have), f"cannot resize axis {axis} of {shown(x)} to {length}", x)
        # The distance from one new element to the next, in old ones, as a numerator and a denominator.
        spacing = (ratio.denominator, ratio.numerator) if ratio else (have, length)
        if mode == "nearest":
            out = _nearest(out, axis, length, spacing)
        elif length != have or mode == "bicubic":
            out = _blended(out, axis, _sources(have, length, spacing, align_corners), mode == "bicubic")
    return g.cast(out, x.dtype) if x.dtype.is_half else out


def _as_fraction(scale_factor: float) -> Fraction:
    if not 0 < scale_factor < math.inf:
        raise error(f"the scale factor must be above 0, but is {scale_factor}")
    return Fraction(scale_factor).limit_denominator(_LARGEST_DENOMINATOR)


def _lengths(x: Node, size: Setting | None, ratio: Fraction | None) -> Sequence[Dim]:
    if size is not None and ratio is None:
        return per_axis(size, x.rank - 2, "size")
    if size is None and ratio is not None:
        return [have * ratio.numerator // ratio.denominator for have in x.shape[2:]]
    raise error("`interpolate` takes either a `size` or a `scale_factor`")


def _nearest(x: Node, axis: int, length: Dim, spacing: tuple[Dim, Dim]) -> Node:
    before, have, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(copies := spacing[1] // spacing[0], int) and copies * spacing[0] == spacing[1]:
        repeated = g.broadcast(g.reshape(x, (*before, have, 1, *after)), (*before, have, copies, *after))
        return g.reshape(repeated, (*before, length, *after))
    # In f32, which decides as PyTorch does for a new element that lies on the border of two old ones.
    step = g.size_value(spacing[0], DType.f32) / g.size_value(spacing[1], DType.f32)
    return x if length == have else g.take(x, g.iota([length], dtype=DType.f32) * step, axis)


def _sources(have: Dim, length: Dim, spacing: tuple[Dim, Dim], align_corners: bool) -> Node:
    """Where each new element lies among the old ones."""
    places = g.iota([length], dtype=DType.f64)
    if align_corners:
        return places * (have - 1) / g.largest(length - 1, 1)
    return (places + 0.5) * spacing[0] / spacing[1] - 0.5


def _blended(x: Node, axis: int, sources: Node, is_cubic: bool) -> Node:
    """A weighted sum of the old elements around each source. `take` repeats the edges."""
    below = g.floor(sources)
    terms = []
    for offset in (-1, 0, 1, 2) if is_cubic else (0, 1):
        distance = g.absolute(sources - below - offset)
        weights = g.stored(g.cast(_cubic(distance) if is_cubic else 1 - distance, x.dtype))
        neighbours = g.take(x, g.stored(g.cast(below + offset, DType.i64)), axis)
        terms.append(neighbours * g.broadcast(weights, neighbours.shape, [axis]))
    return functools.reduce(g.add, terms)


def _cubic(d: Node) -> Node:
    a = _CUBIC_SHARPNESS
    return g.select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
