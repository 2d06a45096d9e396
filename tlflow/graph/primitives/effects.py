"""Primitives that reach outside the graph: run-time checks, printing, and calls of foreign routines."""

from __future__ import annotations

import ctypes
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array, DType
from tlflow.graph.context import current_stage
from tlflow.graph.node import Node, Primitive, Type
from tlflow.graph.sizes import Shape, product


@dataclass(frozen=True)
class Check(Primitive):
    """Fails where its first input, a row, is not negative. The second is the offending value."""

    message: str

    def infer(self, *inputs: Node) -> Type:
        return (), DType.bool

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0] < 0)


def check(holds: Node, value: Node, message: str) -> None:
    """End the call unless all of `holds` is true. `{row}` and `{value}` in the message tell of the first exception."""
    stage = current_stage()
    if stage.predicate is not None:
        holds = holds | ~stage.predicate
    holds, value = g.broadcast_together([g.cast(holds, DType.bool), value])
    if holds.count == 0:
        return
    if holds.rank:
        positions = g.positions(holds.shape)
        first = g.reduce(g.MIN, g.select(holds, holds.count, positions))
        row = g.select(first < holds.count, g.quotient(first, product(holds.shape[1:])), -1)
        value = g.reduce(g.SUM, g.select(g.equal(positions, first), value, 0))
    else:
        row = g.select(holds, -1, 0)
    stage.checks.append(Check(message)(row, g.cast(value, DType.f64)))


@dataclass(frozen=True)
class Print(Primitive):
    """Where its first input is true, shows each of the others between two of the pieces of text."""

    pieces: tuple[str, ...]

    def infer(self, *inputs: Node) -> Type:
        return (), DType.bool

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(True)


def print_values(pieces: Sequence[str], values: Sequence[Node]) -> None:
    stage = current_stage()
    is_reached = g.constant(True) if stage.predicate is None else stage.predicate
    shown = [g.cast(x, DType.f32) if x.dtype.is_half else x for x in values]
    stage.checks.append(Print(tuple(pieces))(is_reached, *shown))


class MultiOutput(Primitive):
    """A primitive with several results, which `Result` picks from."""

    def infer(self, *inputs: Node) -> Type:
        return (), DType.f32


@dataclass(frozen=True)
class Result(Primitive):
    """A result has the type of the input in the same position, which it begins as."""

    position: int

    def infer(self, *inputs: Node) -> Type:
        source = inputs[0].inputs[self.position]
        return source.shape, source.dtype

    def reference(self, *inputs: Sequence[Array]) -> Array:
        return inputs[0][self.position]


@dataclass(frozen=True)
class External(MultiOutput):
    """A routine with Fortran's convention, called once for each element of `batch` on copies of the inputs."""

    library: str  # "module:function", where the function returns the library's path
    symbol: str
    batch: Shape
    strings: int  # arguments that are one character, each with a hidden length at the end

    def reference(self, *inputs: Array) -> list[Array]:
        routine = getattr(ctypes.CDLL(str(pkgutil.resolve_name(self.library)())), self.symbol)
        copies = [np.array(x, order="C") for x in inputs]
        for at in np.ndindex(g.concrete(self.batch)):
            pointers = [ctypes.c_void_p(x[(*at, ...)].ctypes.data) for x in copies]
            routine(*pointers, *[ctypes.c_size_t(1)] * self.strings)
        return copies


def external(library: str, symbol: str, operands: Sequence[Node], batch: Shape = (), strings: int = 0) -> list[Node]:
    """The operands as a routine leaves them. Each begins with the `batch` axes and is passed by address, row-major."""
    assert all(x.shape[: len(batch)] == batch for x in operands)
    call = External(library, symbol, batch, strings)(*operands)
    return [Result(position)(call) for position in range(len(operands))]
