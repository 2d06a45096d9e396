"""Primitives with no inputs."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array, DType, Number, dtype_of
from tlflow.graph.node import Node, Primitive, Type, concrete
from tlflow.graph.sizes import Dim, Shape


@dataclass(frozen=True)
class Leaf(Primitive):
    shape: Shape
    dtype: DType

    def infer(self, *inputs: Node) -> Type:
        return self.shape, self.dtype


@dataclass(frozen=True)
class Input(Leaf):
    """An array that the caller owns."""

    name: str


@dataclass(frozen=True)
class Constant(Leaf):
    """One value everywhere."""

    value: Number = field(compare=False)
    text: str  # tells -0.0 from 0.0, and makes NaN equal itself

    def reference(self, *inputs: Array) -> Array:
        return np.full(concrete(self.shape), self.dtype.convert(self.value))


@dataclass(frozen=True)
class Literal(Leaf):
    """An array that is stored in the library."""

    array: Array = field(compare=False, repr=False)
    digest: str

    def reference(self, *inputs: Array) -> Array:
        return self.array


@dataclass(frozen=True)
class Iota(Leaf):
    """`start` plus the sum over the axes of index times step."""

    start: Dim
    steps: Shape

    def reference(self, *inputs: Array) -> Array:
        grids = np.indices(concrete(self.shape), sparse=True)
        values = sum((grid * step for grid, step in zip(grids, concrete(self.steps))), np.int64(self.start))  # type: ignore[arg-type]
        return self.dtype.convert(np.broadcast_to(values, concrete(self.shape)))


def input(name: str, shape: Sequence[Dim], dtype: DType = DType.f32) -> Node:
    return Input(tuple(shape), dtype, name)()


def constant(value: Number, shape: Sequence[Dim] = (), dtype: DType | None = None) -> Node:
    dtype = dtype or dtype_of(value)
    if isinstance(value, int) and not isinstance(value, bool) and not dtype.is_float:
        value = (value + 2**63) % 2**64 - 2**63
    exact = dtype.convert(value).item()
    return Constant(tuple(shape), dtype, exact, repr(exact))()


def zeros_like(x: Node) -> Node:
    return constant(0, x.shape, x.dtype)


def literal(values: Any, dtype: DType | None = None) -> Node:
    dtype = dtype or DType(np.asarray(values).dtype.name)
    array = np.array(dtype.convert(values), order="C")
    if array.size == 1:
        return constant(array.item(), array.shape, dtype)
    return Literal(array.shape, dtype, array, hashlib.sha256(array.data).hexdigest()[:32])()


def iota(shape: Sequence[Dim], axis: int = 0, dtype: DType = DType.i64) -> Node:
    """Each element's index along one axis."""
    axis = g.normal_axis(axis, len(shape))
    return Iota(tuple(shape), dtype, 0, tuple(int(k == axis) for k in range(len(shape))))()


def positions(shape: Sequence[Dim], dtype: DType = DType.i64) -> Node:
    """Each element's place in row-major order."""
    return Iota(tuple(shape), dtype, 0, g.row_major_strides(shape))()


def size_value(size: Dim, dtype: DType = DType.i64) -> Node:
    """A size as a scalar."""
    return constant(size, (), dtype) if isinstance(size, int) else Iota((), dtype, size, ())()


def constant_value(node: Node) -> Number | None:
    return node.op.value if isinstance(node.op, Constant) else None
