"""Matrices held in fewer bits than f32. Each format says how to encode a matrix, and how to decode it again.

Decoding is a cheap elementwise expression, which a CPU's kernels evaluate as they read (`graph/passes/decoding.py`).
In the integer formats, each group of 32 neighbours in a row has its own scale.
"""

from __future__ import annotations

from collections.abc import Sequence

from tlflow import graph as g
from tlflow.base.formats import GROUP, parts_of
from tlflow.graph import DType, Node
from tlflow.ops.reductions import argmax

# The codes that an int4 group's extreme element may get. Beyond -8 it is clipped, for finer steps among the others.
_EXTREMES = (-9.0, -8.5, -8.25, -8.0, -7.75, -7.5, -7.0, 7.0, 7.5)


def encode(matrix: Node, format: str) -> dict[str, Node]:
    """The parts of an integer format, as `base/formats.py` lists them."""
    rows, columns = matrix.shape
    groups = g.reshape(g.cast(matrix, DType.f32), (rows, columns // GROUP, GROUP))
    return _int8(groups) if format == "int8" else _int4(groups)


def held(name: str, shape: Sequence[int], format: str) -> Node:
    """A matrix of f32, decoded from the inputs that hold its parts."""
    parts = {part: g.input(f"{name}/{part}", own, DType[x]) for part, (own, x) in parts_of(shape, format).items()}
    if format == "bf16":
        return g.cast(parts["values"], DType.f32)
    rows, groups = parts["scales"].shape
    if format == "int8":
        codes = g.reshape(parts["codes"], (rows, groups, GROUP))
    else:
        halves = (rows, groups // 2, 2, GROUP)
        pairs = g.broadcast(g.reshape(parts["codes"], (rows, groups // 2, GROUP)), halves, [0, 1, 3])
        masks, biases = (g.Iota(halves, DType.i16, start, (0, 0, step, 0))() for start, step in ((-16, 31), (0, 8)))
        codes = (g.cast(pairs, DType.i16) & masks) - biases
    scales = g.broadcast(g.reshape(parts["scales"], (*codes.shape[:-1], 1)), codes.shape)
    return g.reshape(g.cast(codes, DType.f32) * g.cast(scales, DType.f32), (rows, groups * GROUP))


def _as_stored(x: Node) -> Node:
    return g.cast(g.cast(x, DType.bf16), DType.f32)


def _steps(x: Node, scales: Node, lowest: int, highest: int) -> Node:
    nearest = g.floor(x / g.select(g.equal(scales, 0), 1, scales) + 0.5)
    return g.minimum(g.maximum(nearest, lowest), highest)


def _over_group(monoid: g.Monoid, x: Node) -> Node:
    return g.reduce(monoid, x, [-1], keep=True)


def _int8(groups: Node) -> dict[str, Node]:
    scales = _as_stored(_over_group(g.MAX, g.absolute(groups)) / 127)
    codes = g.cast(_steps(groups, scales, -127, 127), DType.i8)
    rows, count, _ = groups.shape
    return {"codes": g.reshape(codes, (rows, count * GROUP)), "scales": _for_each_group(scales)}


def _int4(groups: Node) -> dict[str, Node]:
    """Several roundings of each group are tried, each with the scale that fits its codes best, by least squares.

    A byte holds the codes of two neighbouring groups, so that a vector of bytes gives a vector of each. They are cut
    out by masks, which cost less than shifts: the high code stays 16 times too large, and the low one lies 8 too high.
    """
    rows, count, _ = groups.shape
    least, greatest = _over_group(g.MIN, groups), _over_group(g.MAX, groups)
    extremes = g.reshape(g.literal(_EXTREMES, DType.f32), (1, 1, -1, 1))
    each = g.reshape(groups, (rows, count, 1, GROUP))
    trials = _steps(
        each, g.reshape(g.select(greatest > -least, greatest, least), (rows, count, 1, 1)) / extremes, -8, 7
    )
    along, squares = (g.reduce(g.SUM, trials * x, [-1]) for x in (each, trials))
    fits = along / g.maximum(squares, 1)
    best = argmax(fits * along, -1, keep=True)
    scales = _as_stored(g.take(fits, best, 2, batch=2))
    codes = g.reshape(_steps(groups, scales, -8, 7), (rows, count // 2, 2, GROUP))
    pairs = g.cast(16 * g.narrow(codes, 2, 0, 1) + g.narrow(codes, 2, 1, 1) + 8, DType.i8)
    scales = g.reshape(scales, (rows, count // 2, 2)) * g.literal([1 / 16, 1], DType.f32)
    return {"codes": g.reshape(pairs, (rows, count * GROUP // 2)), "scales": _for_each_group(scales)}


def _for_each_group(x: Node) -> Node:
    return g.cast(g.reshape(x, (x.shape[0], g.product(x.shape[1:]))), DType.bf16)
