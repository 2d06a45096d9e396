"""Contractions: cache loops around one register tile, whose sums then pass through the epilogue.

    for each block of panels, which stays in L2:
        for each MR rows of the other operand, which stay in L1:
            for each panel: multiply in registers, then finish the tile

A long multiplication runs in as many parts as the tile has rows. Between them it asks for a row of the memory that
the epilogue will need, and may finish a row of the tile before, so that both happen behind the arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.cpu.arranging.costs import body_cycles
from tlflow.backends.cpu.arranging.tiling import roles, scratch_bytes, streams
from tlflow.backends.cpu.emitting.loops import sweep
from tlflow.backends.cpu.emitting.packing import Panels
from tlflow.backends.cpu.emitting.sharing import Span, share
from tlflow.backends.llvm.builder import IrType, Register
from tlflow.backends.llvm.point import Point
from tlflow.graph import Dim
from tlflow.graph.sizes import ceil_div, from_terms, terms
from tlflow.schedule.axes import unravel
from tlflow.schedule.nest import Axis, Load, extent

_UNROLLED_EPILOGUE_CYCLES = 4
_CACHE_LINE = 64


def _at(point: Point, position: Dim, axes: Sequence[Axis]) -> Point:
    return point.at({index: point.size(x) for index, x in unravel(position, axes).items()})


class _Block(NamedTuple):
    """What the panels hold at one time."""

    point: Point
    columns: Span
    kc_block: dict[Axis, Span]  # of the first inner axis, unless they hold all of it


class _Spot(NamedTuple):
    """A tile's place in its block."""

    row_tile: Register
    column: Register


class TiledProduct:
    """Emits one tiled nest."""

    def __init__(self, point: Point, scratch: Register) -> None:
        self.point, self.nest, self.b = point, nest, b = point, point.nest, point.builder
        parts = roles(nest)
        assert parts and nest.tile and nest.along
        self.roles, self.tile, self.along = parts, nest.tile, nest.along
        self.panels = Panels(nest, parts.columns, scratch)
        self.vector, self.width = self.panels.vector, self.panels.width
        self.sums = b.at(scratch, "i8", scratch_bytes(nest)[0])
        rows, count = self.tile.rows, extent(parts.rows)
        self.row_tiles = ceil_div(count, rows)
        self.row_tile, self.row = g.variable("$tile", 0, self.row_tiles - 1), g.variable("$row", 0, rows - 1)
        # A last tile that hangs over the edge moves up to fit, or else repeats the last row.
        self.overhang = -count % rows
        self.top = self.row_tile * rows
        if self.overhang != 0 and isinstance(count, int):
            self.top = g.smallest(self.top, count - rows)
        self.height = rows if isinstance(self.overhang, int) else g.smallest(rows, count - self.top)

    def emit(self, part: Register, parts: Register) -> None:
        b, point = self.b, self.point
        outer = g.variable("$outer", 0, extent(self.roles.outer) - 1)
        batch, panels = extent(self.roles.outer), ceil_div(self.along.extent, self.width)
        if self.tile.by_rows:
            own_outer, own_row_tiles, own_panels = share(point, [batch, self.row_tiles, panels], part, parts)
        else:
            own_outer, own_panels, own_row_tiles = share(point, [batch, panels, self.row_tiles], part, parts)
        b.leave_if(own_row_tiles[0] >= own_row_tiles[1])
        point.hoist()
        end = b.intrinsic("smin", own_panels[1] * self.width, point.size(self.along.extent))
        step = self.tile.panels * self.width
        with b.loop(*own_outer) as member, b.loop(own_panels[0] * self.width, end, step) as first:
            point = _at(point.at({outer: member.index}), outer, self.roles.outer)
            columns = first.index, b.intrinsic("smin", first.index + step, end)
            with self._kc_blocks(point, own_row_tiles) as (row_tiles, kc_block):
                self._block(_Block(point, columns, kc_block), row_tiles)

    @contextmanager
    def _kc_blocks(self, point: Point, row_tiles: Span) -> Iterator[tuple[Span, dict[Axis, Span]]]:
        """MC rows, whose sums fit the scratch memory, and KC steps of the first inner axis, whose panel does."""
        if self.tile.kc == self.nest.inner[0].extent:
            yield row_tiles, {}
            return
        b, length = self.b, point.size(self.nest.inner[0].extent)
        count, depth = g.concrete([self.tile.mc // self.tile.rows, self.tile.kc])
        with b.loop(*row_tiles, count) as block, b.loop(0, b.intrinsic("smax", length, 1), depth) as kc_block:
            some = block.index, b.intrinsic("smin", block.index + count, row_tiles[1])
            yield some, {self.nest.inner[0]: (kc_block.index, b.intrinsic("smin", kc_block.index + depth, length))}

    def _block(self, block: _Block, row_tiles: Span) -> None:
        b = self.b
        if self.tile.packs:
            self.panels.pack(*block)
        # A deferred epilogue finishes the tile before the current one. The first tile has none before it, so it
        # is given one that starts at the block's last column: that one is empty, and finishing it does nothing.
        with b.loop(*row_tiles, 1, [row_tiles[0], block.columns[1]]) as row_tile:
            sources = self._sources(block.point.at({self.row_tile: row_tile.index}))
            kept = (row_tile.index - row_tiles[0]) * (self.tile.rows * self.width if block.kc_block else 0)
            sums = b.at(self.sums, self.vector.element, kept)
            with b.loop(*block.columns, self.width, row_tile.carried) as panel:
                spot = _Spot(row_tile.index, panel.index)
                self._tile(block, spot, _Spot(*panel.carried), sources, sums)
                panel.carried = list(spot)
            row_tile.carried = panel.carried
        if self.tile.defers:
            with b.loop(0, self.tile.rows) as row:
                self._finish_row(block, _Spot(*row_tile.carried), row.index, self.sums)

    def _sources(self, point: Point) -> list[tuple[Register, Dim]]:
        """For each row of a tile, a pointer and an offset in the inner axes. Evenly spaced rows share a pointer."""
        load, inner = self.nest.body[self.roles.scalars], {a.variable for a in self.nest.inner}
        assert isinstance(load, Load)
        bases: dict[Dim, Register] = {}
        sources = []
        for row in range(self.tile.rows):
            offset = g.substitute(load.sizes[0], unravel(self.top + g.smallest(row, self.height - 1), self.roles.rows))
            fixed = from_terms(t for t in terms(offset) if t[0] and inner.isdisjoint(g.variables(from_terms([t]))))
            if fixed not in bases:
                bases[fixed] = self.b.at(point.buffers[load.slot], self.vector.element, point.size(fixed))
            sources.append((bases[fixed], offset - fixed))
        return sources

    def _tile(
        self, block: _Block, spot: _Spot, last: _Spot, sources: list[tuple[Register, Dim]], sums: Register
    ) -> None:
        """The last panel has a narrower tile of its own, where its width is known."""
        b, lanes, columns = self.b, self.nest.lanes, self.along.extent
        vectors = ceil_div(columns, lanes)
        whole, rest = divmod(vectors, self.tile.vectors) if isinstance(vectors, int) else (0, 0)
        is_light = body_cycles(self.nest.body) <= _UNROLLED_EPILOGUE_CYCLES and columns % lanes == 0
        in_registers = (
            is_light and isinstance(self.overhang + columns, int) and not (block.kc_block or self.tile.defers)
        )
        length = block.point.size(self.nest.inner[0].extent)
        start, stop = block.kc_block.get(self.nest.inner[0], (b.constant(0), length))
        widths = [(b.constant(1, IrType("i1")), self.tile.vectors)]
        if rest:
            is_inside = spot.column < whole * self.width
            widths = [(is_inside, self.tile.vectors), (is_inside.equals(0), rest)]
        for condition, count in widths:
            with b.when(condition):
                offsets = [row * self.width + k * lanes for row in range(self.tile.rows) for k in range(count)]
                cells = [b.at(sums, self.vector.element, offset) for offset in offsets]
                totals = [block.point.identity(self.roles.fold, lanes)] * len(cells)
                totals = self._multiply(block, spot, last, sources, totals, (start, stop))
                if block.kc_block:  # each block is summed from zero, so that a long sum does not drift
                    with b.when(start > 0, totals) as joined:
                        earlier = [b.load(self.vector, cell) for cell in cells]
                        joined.carried = [block.point.combine(self.roles.fold, *pair) for pair in zip(earlier, totals)]
                    totals = joined.carried
                if in_registers:
                    self._finish_from_registers(block, spot, totals)
                    continue
                for total, cell in zip(totals, cells):
                    b.store(total, cell)
        if not (in_registers or self.tile.defers):
            with b.when(stop >= length), b.loop(0, self.tile.rows) as row:
                self._finish_row(block, spot, row.index, sums)

    def _multiply(
        self,
        block: _Block,
        spot: _Spot,
        last: _Spot,
        sources: list[tuple[Register, Dim]],
        totals: list[Register],
        span: Span,
    ) -> list[Register]:
        b, element, lanes = self.b, self.vector.element, self.nest.lanes
        count, inner = len(totals) // self.tile.rows, self.nest.inner
        point = block.point.at({self.row_tile: spot.row_tile})

        def visit(here: Point, sums: list[Register]) -> list[Register]:
            source = self.panels.row(here, block.columns[0], spot.column, block.kc_block)
            vectors = [b.load(self.vector, b.at(source, element, k * lanes)) for k in range(count)]
            products: list[Register] = []
            for base, offset in sources:
                scalar = b.splat(b.load(IrType(element), b.at(base, element, here.size(offset))), lanes)
                for vector in vectors:
                    products.append(here.multiply_add(self.roles.fold, sums[len(products)], scalar, vector))
            return products

        if not (self.tile.prefetches or self.tile.defers):
            return sweep(point, inner, visit, totals, block.kc_block)
        step = point.size(ceil_div(self.tile.kc, self.tile.rows))
        with b.loop(0, self.tile.rows, 1, totals) as row:
            if self.tile.prefetches:
                self._prefetch(self._at_row(block, spot, row.index).at({self.along.variable: spot.column}), count)
            if self.tile.defers:
                self._finish_row(block, last, row.index, self.sums)
            begin = span[0] + row.index * step
            row.carried = sweep(
                point, inner, visit, row.carried, {inner[0]: (begin, b.intrinsic("smin", begin + step, span[1]))}
            )
        return row.carried

    def _prefetch(self, point: Point, vectors: int) -> None:
        for slot, offset, dtype in streams(self.nest):
            address = point.address(slot, dtype, offset)
            for line in range(0, vectors * self.nest.lanes * dtype.bytes, _CACHE_LINE):
                self.b.prefetch(self.b.at(address, "i8", line))

    def _at_row(self, block: _Block, spot: _Spot, row: Register) -> Point:
        return _at(block.point.at({self.row_tile: spot.row_tile, self.row: row}), self.top + self.row, self.roles.rows)

    def _owns_row(self, point: Point) -> Register:
        """Whether the point's row exists, and does not belong to the tile above."""
        return (point.size(self.top + self.row - self.row_tile * self.tile.rows) >= 0) & (
            point.size(self.height - self.row) > 0
        )

    def _finish_row(self, block: _Block, spot: _Spot, row: Register, sums: Register) -> None:
        b, point = self.b, self._at_row(block, spot, row)

        def finish(here: Point, _: list[Register]) -> list[Register]:
            cell = row * self.width + here.known[self.along.variable] - spot.column
            here.values[self.roles.fold] = b.load(self.vector, b.at(sums, self.vector.element, cell))
            here.store(self.nest.stores)
            return []

        with b.when(self._owns_row(point)):
            point.hoist()
            span = spot.column, b.intrinsic("smin", spot.column + self.width, block.columns[1])
            sweep(point, [self.along], finish, [], {self.along: span})

    def _finish_from_registers(self, block: _Block, spot: _Spot, totals: list[Register]) -> None:
        b, lanes, count = self.b, self.nest.lanes, len(totals) // self.tile.rows
        for row in range(self.tile.rows):
            point = _at(
                block.point.at({self.row_tile: spot.row_tile, self.row: b.constant(row)}),
                self.top + row,
                self.roles.rows,
            )
            with b.when(self._owns_row(point) | (row >= g.bounds(self.overhang)[1])):
                for k in range(count):
                    here = point.across(spot.column + k * lanes, lanes)
                    here.values[self.roles.fold] = totals[row * count + k]
                    here.store(self.nest.stores)
