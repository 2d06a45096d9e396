"""The commands that only a GPU's schedule has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim, Shape, Size
from tlflow.graph.sizes import ceil_div
from tlflow.schedule.commands import Buffer, Kernel, Stage
from tlflow.schedule.nest import Load, Nest, extent, looked_up, lookups_in

WARP = 32
USUAL_BLOCK = 256
LARGEST_BLOCK = 1024


@dataclass(frozen=True, kw_only=True)
class LimitedNest(Nest):
    """Each result has one thread, which takes as many inner steps as a value says. With none, it stores nothing."""

    limit: int

    def __str__(self) -> str:
        return super().__str__().replace("\n", f", up to #{self.limit}\n", 1)


@dataclass(eq=False)
class Launch(Kernel):
    """A grid of blocks. They share out the results of one stage, or each runs all the stages on its chunk.

    In each nest, `lanes` threads work on one result, and `along` is the axis that neighbouring threads run along.
    """

    chunk: Size | None = None
    chunks: Dim = 1
    threads: int = WARP  # in a block

    @property
    def blocks(self) -> Dim:
        nest = self.stages[0].nest
        return self.chunks if self.chunk else groups(nest, self.threads)

    @property
    def heading(self) -> str:
        chunks = f" for {self.chunk} < {self.chunks}" if self.chunk else ""
        return f"kernel{chunks} in {self.blocks} blocks of {self.threads}"


class Matrix(NamedTuple):
    """Where an operand lies in its buffer, in elements."""

    start: Dim
    leading: Dim  # from one row to the next, or with `is_transposed` from one column to the next
    is_transposed: bool
    batch_strides: Shape


@dataclass(eq=False, kw_only=True)
class MatrixProduct(Kernel):
    """`c[m, n] = a[m, k] @ b[k, n]` for each element of a batch, by the vendor's library."""

    extents: tuple[Dim, Dim, Dim]  # m, n and k
    batch: Shape
    operands: Sequence[tuple[Buffer, Matrix]]  # a, b and c

    @property
    def heading(self) -> str:
        batch = f" for {g.format_shape(self.batch)}" if self.batch else ""
        return f"matrix product {g.format_shape(self.extents)}{batch}"


@dataclass(eq=False, kw_only=True)
class Checking(Stage):
    """Keeps the record of one check, which is its last buffer."""

    message: str
    site: int  # counts the checks in the order in which they were scheduled


def groups(nest: Nest, threads: int) -> Dim:
    """How many blocks, or iterations of one block, cover the results."""
    return ceil_div(extent(nest.axes), threads // nest.lanes)


def derived(stage: Stage, nest: Nest, buffers: Sequence[Buffer], label: str = "") -> Stage:
    """A stage for another nest on these buffers, less the values and buffers that its stores do not need."""
    needed = {store.value for store in nest.stores}
    needed.update(lookups_in(*(store.offset for store in nest.stores)))
    for number, value in reversed(list(enumerate(nest.body))):
        if number in needed:
            needed.update(value.sources)
    numbers = {old: new for new, old in enumerate(sorted(needed))}
    slots: dict[int, int] = {}

    def renumbered(size: Dim) -> Dim:
        found = {v: k for v in g.variables(size) if (k := looked_up(v)) is not None}
        return g.substitute(size, {v: renumbered_lookup(v, numbers[k]) for v, k in found.items()})

    body = []
    for value in (nest.body[number] for number in numbers):
        value = replace(value, operands=tuple(numbers[k] for k in value.operands))
        body.append(replace(value, slot=slots.setdefault(value.slot, len(slots))) if isinstance(value, Load) else value)
    stores = [x._replace(slot=slots.setdefault(x.slot, len(slots)), value=numbers[x.value]) for x in nest.stores]
    nest = replace(nest, body=tuple(body), stores=tuple(stores)).mapped(renumbered, nest.axes, nest.inner)
    label = f"{label} of {stage.label}" if label else stage.label
    return Stage(nest, tuple(buffers[slot] for slot in slots), label, stage.place)


def renumbered_lookup(variable: Size, number: int) -> Size:
    assert variable.atom
    return g.variable(f"#{number}", 0, variable.atom.operands[1])
