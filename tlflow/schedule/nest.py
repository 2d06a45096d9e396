"""The loop nest: an iteration domain, index maps and a scalar body.

A nest names its buffers by slot, so the nests of equal layers are equal values, and are planned and emitted once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim, DType, Size
from tlflow.graph.sizes import REMEMBERED_SIZES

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


def lookup(value: int, extent: Dim) -> Size:
    """An index that is data: the body's value of that number."""
    return g.variable(f"#{value}", 0, extent - 1)


def looked_up(index: Size) -> int | None:
    name = str(index)
    return int(name[1:]) if name[0] == "#" else None


@lru_cache(REMEMBERED_SIZES)
def _lookups(indices: frozenset[Size]) -> tuple[int, ...]:
    return tuple(sorted(k for k in map(looked_up, indices) if k is not None))


@dataclass(frozen=True)
class Value:
    """One line of a body. Operands are the numbers of earlier lines."""

    dtype: DType
    operands: tuple[int, ...] = ()
    sizes: tuple[Dim, ...] = ()

    @property
    def sources(self) -> tuple[int, ...]:
        """The lines that it rests on: its operands, and those that its sizes look up."""
        return self.operands + _lookups(g.variables(*self.sizes))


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
    """How a contraction fills registers: `rows` scalars of one operand times `vectors` vectors of the other."""

    rows: int
    vectors: int
    depth: Dim  # steps of the first inner axis between two packings
    block: Dim  # rows of sums kept meanwhile
    panels: int  # how many each strip of rows meets in turn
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
        if any(index in self.depends[k] for k in _lookups(direct)):
            return None
        parts = g.linear_in(size, index) if index in direct else (0, size)
        return parts[0] if parts else None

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
        """If this is a contraction: its fold, and the two loads that it multiplies."""
        if self.fold is None or self.stores_inside:
            return None
        term = self.body[self.body[self.fold].operands[0]]
        if not isinstance(term, Apply) or len(term.operands) != 2 or term.dtype not in (DType.f32, DType.f64):
            return None
        a, b = term.operands
        plain = all(isinstance(self.body[k], Load) and len(self.body[k].sizes) == 1 for k in (a, b))
        indirect = any(looked_up(v) is not None for k in (a, b) for v in self.depends[k])
        return (self.fold, a, b) if plain and not indirect and self.body[a].dtype is term.dtype else None

    @cached_property
    def points(self) -> Dim:
        return g.product(a.extent for a in self.axes + self.inner)

    def __str__(self) -> str:
        spans = (", ".join(f"{a.variable} < {a.extent}" for a in part) for part in (self.axes, self.inner))
        head = "for " + "; then ".join(filter(None, spans)) if self.axes or self.inner else "once"
        if self.along:
            head += f"  [{self.along.variable} in {self.lanes} lanes{f', {self.tile}' if self.tile else ''}]"
        lines = [f"#{k}: {x.dtype} = {_describe(x)}" for k, x in enumerate(self.body)]
        lines += [f"@{store.slot}[{store.offset}] = #{store.value}" for store in self.stores]
        return "\n  ".join([head, *lines])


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
