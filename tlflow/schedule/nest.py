"""The loop nest: an iteration domain, index maps and a scalar body.

A nest names its buffers by slot, so the nests of equal layers are equal values, and are planned and emitted once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim, DType, Shape, Size
from tlflow.graph.passes.decoding import DECODED, SCALED
from tlflow.graph.sizes import REMEMBERED_SIZES, Atom, from_terms, terms

LONGEST_RUN = 32  # terms that one accumulator adds before they join a compensated total
REMEMBERED_NESTS = 2048  # by each function of them that is cached; a large model has some hundred distinct ones

_TYPICAL_SIZE = 64


@lru_cache(REMEMBERED_SIZES)
def estimate(size: Dim) -> int:
    """A size's likely value, for choices that only affect speed."""
    typical = {v: int(min(max(_TYPICAL_SIZE, v.bounds[0]), v.bounds[1])) for v in g.variables(size)}
    return max(0, g.concrete([g.substitute(size, typical)])[0])


class Axis(NamedTuple):
    variable: Size
    extent: Dim


def axis(name: str, extent: Dim) -> Axis:
    return Axis(g.variable(f"${name}", 0, extent - 1), extent)


def extent(axes: Sequence[Axis]) -> Dim:
    return g.product(a.extent for a in axes)


def row_major(axes: Sequence[Axis]) -> Dim:
    """The offset in a dense buffer over these axes."""
    strides = g.row_major_strides([a.extent for a in axes])
    return sum((stride * a.variable for stride, a in zip(strides, axes)), 0)


def with_last(axes: Sequence[Axis], last: Axis) -> tuple[Axis, ...]:
    return (*(a for a in axes if a != last), last)


def lookup(value: int, extent: Dim) -> Size:
    """An index that is data: the body's value of that number."""
    return g.variable(f"#{value}", 0, extent - 1)


def is_index(variable: Size) -> bool:
    """Whether it changes within a nest, as an axis or a lookup does. The others are run-time sizes and counters."""
    return str(variable).startswith(("$", "#"))


def looked_up(index: Size) -> int | None:
    name = str(index)
    return int(name[1:]) if name[0] == "#" else None


@lru_cache(REMEMBERED_SIZES)
def lookups_in(*sizes: Dim) -> tuple[int, ...]:
    return tuple(sorted(k for k in map(looked_up, g.variables(*sizes)) if k is not None))


@dataclass(frozen=True)
class Value:
    """One line of a body. Operands are the numbers of earlier lines."""

    dtype: DType
    operands: tuple[int, ...] = ()
    sizes: tuple[Dim, ...] = ()

    @property
    def sources(self) -> tuple[int, ...]:
        """The lines that it rests on: its operands, and those that its sizes look up."""
        return self.operands + lookups_in(*self.sizes)


@dataclass(frozen=True, kw_only=True)
class Number(Value):
    text: str


@dataclass(frozen=True)
class Index(Value):
    """The value of its one size."""


@dataclass(frozen=True, kw_only=True)
class Load(Value):
    """Its sizes are an offset, then guards: where one is negative nothing is read."""

    slot: int


@dataclass(frozen=True, kw_only=True)
class Apply(Value):
    op: g.Elementwise | g.Cast


@dataclass(frozen=True)
class Guarded(Value):
    """The first operand where all its sizes are nonnegative, else the second."""


@dataclass(frozen=True, kw_only=True)
class Fold(Value):
    """Its operand, combined over the inner axes."""

    monoid: g.Monoid

    @property
    def drifts(self) -> bool:
        """Whether rounding errors grow with the number of terms."""
        return self.dtype.is_float and self.monoid in (g.SUM, g.LOG_SUM_EXP)


class Store(NamedTuple):
    slot: int
    offset: Dim
    value: int


class Tile(NamedTuple):
    """How a contraction is blocked, in BLIS's terms. Registers hold the sums of `rows` by `vectors` vectors."""

    rows: int  # MR
    vectors: int  # NR, in vectors
    cut: int  # the position of the inner axis that blocks of terms divide; they take one step of those before it
    kc: int  # steps of that axis in a block
    mc: int  # row tiles whose sums are kept from one such block to the next; 0 if one block holds all terms
    panels: int  # in a block, which is NC columns wide
    strip: int  # row tiles whose scalars are packed together; 0 if they are read where they lie
    packs: bool  # whether the vector operand is copied to dense panels first
    prefetches: bool  # whether the epilogue's memory is likely to be far away
    defers: bool  # whether the epilogue divides, which a core can do beside the next tile's multiplications
    by_rows: bool  # whether threads share out the rows before the panels


@dataclass(frozen=True)
class Nest:
    """For each point of `axes`, in any order, the body runs over `inner` in order; the stores follow."""

    axes: tuple[Axis, ...]
    inner: tuple[Axis, ...]
    body: tuple[Value, ...]
    stores: tuple[Store, ...]
    stores_inside: bool = False  # stores happen at every inner point, and a fold gives its running value
    along: Axis | None = None  # the axis in vector lanes: the last of `axes` or of `inner`
    lanes: int = 1
    tile: Tile | None = None
    invariant: frozenset[int] = frozenset()  # the slots that the loop around it, if any, does not change

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.axes, self.inner, self.body, self.stores, self.along))

    def sizes(self) -> Iterator[Dim]:
        for value in self.body:
            yield from value.sizes
        for store in self.stores:
            yield store.offset

    def mapped(self, change: Callable[[Dim], Dim], axes: tuple[Axis, ...], inner: tuple[Axis, ...]) -> Nest:
        """The nest over other axes, with every index changed."""
        body = tuple(replace(x, sizes=tuple(map(change, x.sizes))) if x.sizes else x for x in self.body)
        stores = tuple(store._replace(offset=change(store.offset)) for store in self.stores)
        return replace(self, axes=axes, inner=inner, body=body, stores=stores)

    @cached_property
    def depends(self) -> tuple[frozenset[Size], ...]:
        """The variables that each value depends on."""
        found: list[frozenset[Size]] = []
        for value in self.body:
            found.append(g.variables(*value.sizes).union(*[found[k] for k in value.sources]))
            if isinstance(value, Fold):
                found[-1] |= {a.variable for a in self.axes + self.inner}
                found[-1] -= set() if self.stores_inside else {a.variable for a in self.inner}
        return tuple(found)

    def slope(self, size: Dim, index: Size) -> Dim | None:
        """How much a size grows with an index, if that is always the same."""
        direct = g.variables(size)
        if any(index in self.depends[k] for k in lookups_in(size)):
            return None
        parts = g.linear_in(size, index) if index in direct else (0, size)
        return parts[0] if parts else None

    def lane_slope(self, size: Dim) -> Dim | None:
        """The same from lane to lane. A vector starts at a multiple of its lanes, so a coarser quotient is constant."""
        if self.along is None:
            return 0
        if (slope := self.slope(size, index := self.along.variable)) is not None or self.lanes == 1:
            return slope

        def is_same_in_all_lanes(atom: Atom) -> bool:
            return atom.kind == "floor" and atom.operands[0] == index and atom.operands[1] % self.lanes == 0

        varying = (term for term in terms(size) if not (term[0] and all(map(is_same_in_all_lanes, term[0]))))
        return self.slope(from_terms(varying), index)

    @cached_property
    def accesses(self) -> tuple[tuple[int, Dim], ...]:
        """The slot and offset of each load, then of each store."""
        loads = [(x.slot, x.sizes[0]) for x in self.body if isinstance(x, Load)]
        return (*loads, *((store.slot, store.offset) for store in self.stores))

    @cached_property
    def fold(self) -> int | None:
        """The number of its fold. It has one at most."""
        return next((number for number, value in enumerate(self.body) if isinstance(value, Fold)), None)

    @cached_property
    def drifts(self) -> bool:
        return any(isinstance(value, Fold) and value.drifts for value in self.body)

    @cached_property
    def factors(self) -> tuple[int, int, int] | None:
        """If this is a contraction: its fold, and the two loads that it multiplies, of which one may be decoded."""
        if self.fold is None or self.stores_inside:
            return None
        term = self.body[self.body[self.fold].operands[0]]
        if not isinstance(term, Apply) or len(term.operands) != 2 or term.dtype not in (DType.f32, DType.f64):
            return None
        a, b = term.operands
        is_read = all(isinstance(self.body[k], Load) or self.is_decoded(k) for k in (a, b))
        plain = is_read and all(len(load.sizes) == 1 for k in (a, b) for load in self.loads_of(k))
        indirect = any(looked_up(v) is not None for k in (a, b) for v in self.depends[k])
        return (self.fold, a, b) if plain and not indirect and self.body[a].dtype is term.dtype else None

    @cached_property
    def scaled_integers(self) -> tuple[int, int] | None:
        """If this sums integers times a scale that is the same along its last inner axis: those two values."""
        if self.fold is None or self.stores_inside:
            return None
        term = self.body[self.body[self.fold].operands[0]]
        if not (isinstance(term, Apply) and term.op is SCALED):
            return None
        converted, scale = term.operands
        return None if self.inner[-1].variable in self.depends[scale] else (self.body[converted].operands[0], scale)

    def is_decoded(self, number: int) -> bool:
        return isinstance(value := self.body[number], Apply) and value.op is DECODED

    def expression(self, number: int) -> list[Value]:
        """A value, and all that it rests on."""
        needed = {number}
        for k in range(number, -1, -1):
            needed.update(self.body[k].sources if k in needed else ())
        return [self.body[k] for k in sorted(needed)]

    def loads_of(self, number: int) -> list[Load]:
        return [value for value in self.expression(number) if isinstance(value, Load)]

    @cached_property
    def points(self) -> Dim:
        return extent(self.axes + self.inner)

    def with_value(self, number: int, value: Value) -> Nest:
        return replace(self, body=(*self.body[:number], value, *self.body[number + 1 :]))

    def storing(self, results: OpenResults, layout: tuple[Axis, ...]) -> tuple[Nest, Shape]:
        """With these results stored densely, their axes in that order; and the stride that each axis then has."""
        strides = dict(zip(layout, g.row_major_strides([a.extent for a in layout])))
        stores = tuple(Store(slot, row_major(layout), value) for slot, value in results)
        return replace(self, stores=self.stores + stores), tuple(strides[a] for a in self.axes)

    def by_stride(self, axes: tuple[Axis, ...], offset: Dim) -> tuple[Axis, ...]:
        """The axes in the order in which they lie in memory at that offset. Those with no stride come first."""

        def stride(a: Axis) -> float:
            slope = self.slope(offset, a.variable)
            return max(estimate(slope), estimate(-slope)) if slope else math.inf

        return tuple(sorted(axes, key=stride, reverse=True))

    def in_memory_order(self) -> Nest:
        """With the axes in the order of the results, and the inner ones in that of the largest operand that has all."""

        def say(offset: Dim) -> tuple[bool, int]:
            used = [a for a in self.axes + self.inner if a.variable in g.variables(offset)]
            return set(self.inner) <= set(used), estimate(extent(used))

        inner, loads = self.inner, [value.sizes[0] for value in self.body if isinstance(value, Load)]
        if loads and not self.stores_inside:
            inner = self.by_stride(inner, max(loads, key=say))
        return replace(self, axes=self.by_stride(self.axes, self.stores[-1].offset), inner=inner)

    def __str__(self) -> str:
        spans = (", ".join(f"{a.variable} < {a.extent}" for a in part) for part in (self.axes, self.inner))
        head = "for " + "; then ".join(filter(None, spans)) if self.axes or self.inner else "once"
        if self.along:
            head += f"  [{self.along.variable} in {self.lanes} lanes{f', {self.tile}' if self.tile else ''}]"
        lines = [f"#{k}: {x.dtype} = {_describe(x)}" for k, x in enumerate(self.body)]
        lines += [f"@{store.slot}[{store.offset}] = #{store.value}" for store in self.stores]
        return "\n  ".join([head, *lines])


OpenResults = tuple[tuple[int, int], ...]  # the slot and the value of each result whose layout is still to be chosen


class Arrangement(NamedTuple):
    """A back end's choice for a nest."""

    nest: Nest
    strides: Shape  # of the open results, along the axes that the nest had
    cycles: float = 0


def _describe(value: Value) -> str:
    operands = ", ".join(f"#{k}" for k in value.operands)
    match value:
        case Number():
            return value.text
        case Load():
            return f"@{value.slot}[{value.sizes[0]}]" + "".join(f" if {guard} >= 0" for guard in value.sizes[1:])
        case Apply():
            return f"{value.op.label}({operands})"
        case Fold():
            return f"fold {value.monoid}({operands})"
        case Guarded():
            return f"either({operands}) by " + " and ".join(f"{guard} >= 0" for guard in value.sizes)
    return str(value.sizes[0])
