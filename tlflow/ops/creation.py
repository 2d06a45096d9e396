"""New tensors: constant, evenly spaced and random."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node, Operand
from tlflow.ops.common import as_element, error, fixed, require


def valid_shape(shape: Sequence[Dim]) -> Sequence[Dim]:
    for size in shape:
        require(g.at_most(0, size), f"a size cannot be negative, as in {g.format_shape(shape)}")
    return shape


def full(shape: Sequence[Dim], value: Operand, dtype: DType = DType.f32) -> Node:
    return g.broadcast(as_element(value, dtype), valid_shape(shape))


def eye(size: Dim, dtype: DType = DType.f32) -> Node:
    shape = valid_shape([size, size])
    return g.cast(g.equal(g.iota(shape, 0), g.iota(shape, 1)), dtype)


def arange(start: Dim, end: Dim, step: Dim = 1) -> Node:
    stride = fixed(step, "the step")
    if stride == 0:
        raise error("the step must not be 0")
    return g.Iota((g.largest(-((start - end) // stride), 0),), DType.i64, start, (stride,))()


def float_range(start: float, end: float, step: float = 1.0) -> Node:
    if step == 0 or not math.isfinite(steps := (end - start) / step):
        raise error(f"cannot go from {start} to {end} in steps of {step}")
    # An f32 step such as 0.1 is not exact, and its error must not add an element at `end`.
    count = max(math.ceil(steps * (1 - 2**-22)), 0)
    return g.cast(g.iota([count], dtype=DType.f64) * step + start, DType.f32)


def linspace(start: Operand, end: Operand, count: Dim) -> Node:
    """Both ends are exact."""
    fraction = g.iota(valid_shape([count]), dtype=DType.f64) / g.largest(count - 1, 1)
    return g.cast((1 - fraction) * start + fraction * end, DType.f32)


def uniform(key: Node, shape: Sequence[Dim], rows: g.BatchRows | None = None) -> Node:
    """f32 values in [0, 1). See `random_bits` for `rows`."""
    bits = g.random_bits(key, valid_shape(shape), rows)
    return g.cast(g.cast(bits >> 8, DType.i32), DType.f32) * 2.0**-24


def normal(key: Node, shape: Sequence[Dim], rows: g.BatchRows | None = None) -> Node:
    """Standard normal f32 values, by the Box-Muller transform."""
    radius, turn = (uniform(g.fold_key(key, part), shape, rows) for part in range(2))
    return g.sqrt(-2 * g.log(1 - radius)) * g.cos(2 * math.pi * turn)


def dropout(x: Node, p: float, key: Node, rows: g.BatchRows | None = None) -> Node:
    if not 0 <= p <= 1:
        raise error(f"a dropout probability must be from 0 to 1, but is {p}")
    if p == 0:
        return x
    return g.select(uniform(key, x.shape, rows) >= p, x * (1 / (1 - p) if p < 1 else 0.0), 0)
