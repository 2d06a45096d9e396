"""Register tiles and cache blocks for a contraction, after BLIS.

A contraction is read as a matrix product whose columns are the nest's last axis. A *tile* of MR rows by NR columns
keeps its sums in registers. For each term it loads NR columns of one operand as vectors, broadcasts MR scalars of the
other, and multiplies every pair, so that a few loads feed many multiplications. The vectors come from a *panel*: the
NR columns of KC terms, packed densely if the operand does not lie that way. A block of panels stays in the L2 cache
while all the rows pass over it. The scalars are packed too, a *strip* of rows at a time, if their terms lie far apart.

KC decides how a sum rounds, so it follows from the shapes alone. The other block sizes come from the L2 cache.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.cpu.arranging.costs import STORE_IN_LOADS, VECTOR_UNITS, access_cycles, body_cycles
from tlflow.backends.cpu.targets import Target
from tlflow.graph import Dim
from tlflow.graph.sizes import ceil_div
from tlflow.schedule.nest import REMEMBERED_NESTS, Apply, Axis, Load, Nest, Tile, Value, estimate, extent, is_index

MOST_UNROLLED = 4  # iterations of a last inner axis; unrolled, they keep more operands in registers

# A tile's shape.
_MOST_ROWS = 14  # with two vectors, that fills 32 registers
_MOST_VECTORS = 6
_MOST_POINTERS = 8  # rows that are not evenly spaced need a general register each
_UNROLLING_SHARE = 4  # an unrolled inner axis gets one register in this many

# A tile's cycles. The small numbers are fitted, and only break ties between shapes that keep the multipliers busy.
_FMA_LATENCY = 4
_LOAD_PORTS = 2
_VECTOR_FROM_L2 = 2  # a panel streams from there
_LOADS_IN_A_STALL = 12  # each load takes a little from the multipliers
_TERM_OVERHEAD = 0.2  # counting and branching
_TILE_OVERHEAD = 12  # entering and leaving the loop over the terms
_UNEVEN_ROW_OVERHEAD = 4  # working out one row's own pointer
_UNEVEN_PANELS = 1.03  # they take more code, and threads cannot share them equally

# Packing one vector of a panel, in cycles.
_COPIED_VECTOR = 2
_TRANSPOSED_VECTOR = 5
_TILES_WORTH_PACKING = 4  # that pass over a scattered panel, before a dense copy repays itself
_ROWS_WORTH_ANY_PACKING = 128  # of an operand that the L1 cache cannot hold whole
_LEAST_TRANSPOSED_SHARE = 4  # a square is transposed whole, so at least one part in this many should be of use

# Blocks.
_MC = 1024  # rows whose sums wait in scratch memory for the next KC block
_KC = 512  # terms, so that a tile's scalars stay in any L1 cache; a long sum's rounding error is that of one block
_KC_OF_STRIPS = 256  # fewer leave room for more panels, and so each strip is packed less often
_CACHED_PANEL_BYTES = 16 << 10  # half of the smallest L1 cache
_WIDEST_VECTOR = 16
_FAR_STEP = 16  # elements from one term to the next, from which on each has a cache line of its own
_COLLIDING_STEP = 512  # from this on, a tile's terms crowd into few sets of the caches
_COLUMNS_WORTH_A_STRIP = 128
_TERMS_TO_HIDE_A_ROW = 4  # the least for each row of a tile, if a prefetch or an epilogue is to run beside them
_DIVIDING = (g.divide, g.sqrt, g.tanh, g.erf)  # these wait for the divider, and leave the multipliers idle


class Roles(NamedTuple):
    """A contraction as a matrix product whose columns are the nest's last axis."""

    fold: int
    scalars: int  # the load that is the same for all columns
    columns: int  # the other load
    outer: tuple[Axis, ...]  # a batch of such products
    rows: tuple[Axis, ...]  # the axes that `columns` is the same for


def roles(nest: Nest) -> Roles | None:
    assert nest.factors
    fold, a, b = nest.factors
    along = nest.axes[-1].variable
    if (along in nest.depends[a]) == (along in nest.depends[b]):
        return None
    scalars, columns = (b, a) if along in nest.depends[a] else (a, b)
    if nest.is_decoded(scalars):
        return None
    rows = tuple(x for x in nest.axes if x.variable not in nest.depends[columns])
    outer = tuple(x for x in nest.axes[:-1] if x not in rows)
    if _shortest_step(nest, scalars) >= _FAR_STEP:  # then the rows of a tile should share their cache lines
        rows = nest.by_stride(rows, nest.body[scalars].sizes[0])
    return Roles(fold, scalars, columns, outer, rows)


def _shortest_step(nest: Nest, load: int) -> int:
    """The least distance between two terms of an operand."""
    slopes = [nest.slope(nest.body[load].sizes[0], a.variable) for a in nest.inner]
    return min((max(estimate(slope), estimate(-slope)) for slope in slopes if slope), default=0)


def tiled(nest: Nest, target: Target) -> tuple[Nest, float] | None:
    """The nest with its best tile, and the cycles that it then takes. None if a tile would share no loads."""
    if not nest.inner or (parts := roles(nest)) is None or not parts.rows or not estimate(nest.points):
        return None
    product = _Product(nest, parts, target)
    return replace(product.nest, tile=product.tile()), product.cycles()


class _Product:
    """One matrix product of `m` rows, `n` columns and `k` terms, with the best shape of tile for it."""

    def __init__(self, nest: Nest, parts: Roles, target: Target) -> None:
        self.parts, self.target = parts, target
        self.along, self.load = nest.axes[-1], nest.body[parts.columns]
        self.nest = replace(nest, along=self.along, lanes=target.vector_bytes // self.load.dtype.bytes)
        self.is_decoded = nest.is_decoded(parts.columns)
        self.batch, self.m = estimate(extent(parts.outer)), estimate(extent(parts.rows))
        self.n, self.k = estimate(self.along.extent), estimate(extent(nest.inner))
        self.vectors = ceil_div(self.n, self.nest.lanes)
        registers = target.registers
        if estimate(nest.inner[-1].extent) <= MOST_UNROLLED:
            registers -= registers // _UNROLLING_SHARE
        self.shape = _best_shape(self.m, self.vectors, self.k, _evenly_spaced_rows(parts.rows), registers)
        self.panel_row_bytes = self.shape.vectors * target.vector_bytes
        inner = {a.variable for a in nest.inner}
        self.epilogue = [value for value, depends in zip(nest.body, nest.depends) if not depends & inner]

    def tile(self) -> Tile:
        rows, l2_bytes, packs_rows = self.shape.rows, self.target.l2_bytes, self._packs_rows()
        cut, kc = _kc_block(self.nest.inner, _KC_OF_STRIPS if packs_rows else _KC)
        terms = max(1, estimate(kc * extent(self.nest.inner[cut + 1 :])))
        is_one_block = cut == 0 and kc == self.nest.inner[0].extent
        # Half of the L2 cache is for the panels, and an eighth for a strip. The rest is for what streams through.
        across = ceil_div(self.along.extent, self.shape.vectors * self.nest.lanes)
        panels = _evenly(across, l2_bytes // 2 // (terms * self.panel_row_bytes))
        row_tiles = ceil_div(extent(self.parts.rows), rows)
        strip = _evenly(row_tiles, l2_bytes // 8 // (terms * rows * self.load.dtype.bytes))
        results_streamed = self.m * self.n * len(streams(self.nest))
        can_hide = kc >= _TERMS_TO_HIDE_A_ROW * rows
        divides = any(isinstance(value, Apply) and value.op in _DIVIDING for value in self.epilogue)
        return Tile(
            rows,
            self.shape.vectors,
            cut,
            kc,
            mc=0 if is_one_block else _evenly(row_tiles, _MC // rows),
            panels=panels,
            strip=strip if packs_rows else 0,
            packs=self._packs(),
            prefetches=can_hide and self.batch * results_streamed * g.DType.f32.bytes > l2_bytes // 4,
            defers=can_hide and divides,
            # Each thread reads all of the operand that is not shared out, and results had best stay with their rows.
            by_rows=self.k * self.n < self.k * self.m + results_streamed // 2,
        )

    def cycles(self) -> float:
        nest, cycles = self.nest, self.shape.cycles
        if self._packs() and not self._is_packed_ahead():
            cycles += self.vectors * self.k * self._packing_cycles()
        offsets = [value.sizes[0] for value in self.epilogue if isinstance(value, Load)]
        offsets += STORE_IN_LOADS * [store.offset for store in nest.stores]
        finishing = body_cycles(self.epilogue) + sum(access_cycles(nest, offset, self.target) for offset in offsets)
        return self.batch * (cycles + self.m * self.vectors * finishing)

    def _packs(self) -> bool:
        """The operand serves as it lies if it has whole, dense vectors, and is either near or seldom read."""
        if self.is_decoded:
            return True
        nest, offset = self.nest, self.load.sizes[0]
        width = self.shape.vectors * nest.lanes
        is_ragged = self.along.extent % (nest.lanes if isinstance(self.along.extent, int) else width) != 0
        if is_ragged or nest.slope(offset, self.along.variable) != 1:
            return True
        is_scattered = nest.slope(offset, nest.inner[-1].variable) != width
        is_large = self.k * self.panel_row_bytes > _CACHED_PANEL_BYTES or (
            self.m >= _ROWS_WORTH_ANY_PACKING and self.k * self.n * self.load.dtype.bytes > 2 * _CACHED_PANEL_BYTES
        )
        return is_scattered and is_large and self.m > _TILES_WORTH_PACKING * self.shape.rows

    def _is_packed_ahead(self) -> bool:
        is_invariant = isinstance(self.load, Load) and self.load.slot in self.nest.invariant
        return is_invariant and all(map(is_index, g.variables(*self.load.sizes)))

    def _packing_cycles(self) -> float:
        """For each vector of a panel."""
        if self.is_decoded:
            reading = by_terms(self.nest) or self.nest
            loads = sum(access_cycles(reading, x.sizes[0], self.target) for x in reading.loads_of(self.parts.columns))
            moving = _COPIED_VECTOR if reading is self.nest else _COPIED_VECTOR + _TRANSPOSED_VECTOR
            return moving + loads + body_cycles(reading.expression(self.parts.columns))
        if dense := transposed_axes(self.nest, self.load):
            squares = estimate(ceil_div(extent(dense), self.nest.lanes))
            return _TRANSPOSED_VECTOR * squares * self.nest.lanes / estimate(extent(dense))
        return _COPIED_VECTOR + access_cycles(self.nest, self.load.sizes[0], self.target)

    def _packs_rows(self) -> bool:
        step = _shortest_step(self.nest, self.parts.scalars)
        is_large = self.k >= _KC_OF_STRIPS and self.m > _TILES_WORTH_PACKING * self.shape.rows
        return is_large and step >= (_FAR_STEP if self.n >= _COLUMNS_WORTH_A_STRIP else _COLLIDING_STEP)


def _kc_block(inner: tuple[Axis, ...], most_terms: int) -> tuple[int, int]:
    """The inner axis that blocks cut, and their steps along it. A little more than a block is not worth cutting."""
    terms = 1  # in one step
    for position, a in reversed(list(enumerate(inner))):
        most = max(1, most_terms // terms)
        if not isinstance(a.extent, int):
            return position, _evenly(a.extent, most)
        if 2 * terms * a.extent > 3 * most_terms:
            unit = _WIDEST_VECTOR if terms == 1 else 1  # so that packing finds whole vectors along the terms
            return position, unit * _evenly(ceil_div(a.extent, unit), most // unit)
        terms *= a.extent
    return 0, estimate(inner[0].extent)


def _evenly(count: Dim, most: int) -> int:
    """The size of the fewest equal blocks that cover a count. A run-time count gets the largest blocks."""
    if not isinstance(count, int):
        return int(max(1, min(most, g.bounds(count)[1])))
    return ceil_div(count, ceil_div(count, max(1, most)))


def _evenly_spaced_rows(rows: tuple[Axis, ...]) -> int | None:
    """How many rows in a run lie a constant apart, so that one pointer reaches them all. None if all do."""
    last = rows[-1].extent
    if not isinstance(last, int):
        return 1
    return last if len(rows) > 1 else None


class _Shape(NamedTuple):
    cycles: float  # of the whole product's multiplications
    rows: int
    vectors: int


@lru_cache(REMEMBERED_NESTS)
def _best_shape(m: int, vectors: int, k: int, run: int | None, registers: int) -> _Shape:
    """Of all tiles that fit the registers. A ragged edge costs a whole tile, so the best often divides the product."""

    def is_even(rows: int) -> bool:
        return run is None or run % rows == 0

    def fits(rows: int, width: int) -> bool:
        sums, operands = rows * width, width + 1
        has_pointers = rows <= _MOST_POINTERS or is_even(rows) or (rows == m and run != 1)
        return sums + operands <= registers and has_pointers

    def tile_cycles(rows: int, width: int) -> float:
        sums = rows * width
        bottleneck = max(sums / VECTOR_UNITS, (rows + width) / _LOAD_PORTS, _FMA_LATENCY, _VECTOR_FROM_L2 * width)
        term = bottleneck + (rows + width) / _LOADS_IN_A_STALL + _TERM_OVERHEAD
        return k * term + _TILE_OVERHEAD + sums + (0 if is_even(rows) else _UNEVEN_ROW_OVERHEAD * rows)

    def shape(rows: int, width: int) -> _Shape:
        panels, rest = divmod(vectors, width)
        across = panels * tile_cycles(rows, width) + (tile_cycles(rows, rest) if rest else 0)
        return _Shape(ceil_div(m, rows) * across * (_UNEVEN_PANELS if rest else 1), rows, width)

    heights, widths = range(1, min(m, _MOST_ROWS) + 1), range(1, min(vectors, _MOST_VECTORS) + 1)
    return min(shape(rows, width) for rows in heights for width in widths if fits(rows, width))


def streams(nest: Nest) -> list[tuple[int, Dim, g.DType]]:
    """Slot, offset and type of each tensor that the epilogue walks through, a result at a time."""
    axes = {a.variable for a in nest.axes}
    loads = [(x.slot, x.sizes[0], x.dtype) for x in nest.body if isinstance(x, Load)]
    stores = [(store.slot, store.offset, nest.body[store.value].dtype) for store in nest.stores]
    known = axes | g.variables(*(a.extent for a in nest.axes))
    return [
        (slot, offset, dtype)
        for slot, offset, dtype in dict.fromkeys(loads + stores)
        if axes <= g.variables(offset) <= known and nest.slope(offset, nest.axes[-1].variable) == 1
    ]


def transposed_axes(nest: Nest, load: Value) -> tuple[Axis, ...]:
    """The last inner axes, where a panel is best made by transposing: the operand is dense along them."""
    offset = load.sizes[0]
    if nest.slope(offset, nest.axes[-1].variable) in (None, 1) or load.dtype is not g.DType.f32:
        return ()
    dense: tuple[Axis, ...] = ()
    for a in reversed(nest.inner):
        if nest.slope(offset, a.variable) != extent(dense):
            break
        dense = (a, *dense)
    return dense if estimate(extent(dense)) >= nest.lanes // _LEAST_TRANSPOSED_SHARE else ()


def by_terms(nest: Nest) -> Nest | None:
    """The nest with vectors along its terms, if it decodes an operand that is dense along those and not its columns."""
    parts = roles(nest)
    if not (parts and nest.is_decoded(parts.columns)):
        return None
    turned = replace(nest, along=nest.inner[-1], tile=None)

    def is_dense(form: Nest) -> bool:
        return all(form.lane_slope(load.sizes[0]) in (0, 1) for load in form.loads_of(parts.columns))

    return turned if is_dense(turned) and not is_dense(nest) else None


def block_terms(nest: Nest) -> int:
    assert nest.tile
    return estimate(nest.tile.kc * extent(nest.inner[nest.tile.cut + 1 :]))


def panel_rows(nest: Nest) -> int:
    """Transposing writes whole squares, and so may run past a panel's last row."""
    return block_terms(nest) + nest.lanes


class Scratch(NamedTuple):
    """The bytes that each thread needs for a tiled nest, in the order in which they lie."""

    panels: int = 0
    sums: int = 0
    strip: int = 0
    decoded: int = 0  # a vector's columns, before they are transposed


def scratch_bytes(nest: Nest) -> Scratch:
    if nest.tile is None or nest.fold is None:
        return Scratch()
    tile, element_bytes = nest.tile, nest.body[nest.fold].dtype.bytes
    row_bytes = tile.vectors * nest.lanes * element_bytes
    return Scratch(
        panels=panel_rows(nest) * tile.panels * row_bytes if tile.packs else 0,
        sums=max(1, tile.mc * tile.panels) * tile.rows * row_bytes,
        strip=tile.strip * tile.rows * block_terms(nest) * element_bytes,
        decoded=nest.lanes * panel_rows(nest) * element_bytes if by_terms(nest) else 0,
    )
