"""Contractions: cache loops around one register tile, whose sums then pass through the epilogue.

    for each NC columns, and each MC rows, whose sums wait in scratch memory:
        for each KC terms: pack a block of panels, which stays in L2
            for each strip of rows: pack it
                for each MR rows, which stay in L1:
                    for each panel: multiply in registers, and after the last terms finish the tile

A long multiplication runs in as many parts as the tile has rows. Between them it asks for a row of the memory that
the epilogue will need, and may finish a row of the tile before, so that both happen behind the arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.cpu.arranging.costs import body_cycles
from tlflow.backends.cpu.arranging.tiling import roles, scratch_bytes, streams
from tlflow.backends.cpu.emitting.loops import CACHE_LINE, sweep
from tlflow.backends.cpu.emitting.packing import Panels, Sources, Strip
from tlflow.backends.cpu.emitting.sharing import Range, Span, share
from tlflow.backends.llvm.builder import I1, IrType, Register
from tlflow.backends.llvm.point import Point
from tlflow.graph import Dim
from tlflow.graph.sizes import ceil_div, from_terms, terms
from tlflow.schedule.axes import unravel
from tlflow.schedule.nest import Axis, Load, extent

_UNROLLED_EPILOGUE_CYCLES = 4
_PIECE = g.variable("$piece", 0)  # which block it is along the axis that is cut
# What a thread pays for the operand that it does not split: packing a panel, in row tiles, and reading rows, in panels.
_ROW_TILES_IN_A_PACKING, _PANELS_IN_A_READING = 3, 1


def _at(point: Point, position: Dim, axes: Sequence[Axis]) -> Point:
    return point.at({index: point.size(x) for index, x in unravel(position, axes).items()})


# The addresses of a tile's scalars, for the term at a point.
_Scalars = Callable[[Point], list[Register]]


class _Block(NamedTuple):
    """What the panels hold at one time."""

    point: Point
    columns: Span
    row_tiles: Span
    kc_block: dict[Axis, Span]  # of the inner axis that is cut, unless they hold all terms
    is_first: Register  # of the blocks that make up these sums
    is_last: Register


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
        self.terms, room = nest.inner[self.tile.cut :], scratch_bytes(nest)
        self.sums = b.at(scratch, "i8", room.panels)
        rows, count = self.tile.rows, extent(parts.rows)
        self.row_tiles = ceil_div(count, rows)
        self.row_tile, self.row = g.variable("$tile", 0, self.row_tiles - 1), g.variable("$row", 0, rows - 1)
        self.strip = Strip(nest, self.vector.element, b.at(self.sums, "i8", room.sums), self.row_tile)
        # A last tile that hangs over the edge moves up to fit, or else repeats the last row.
        self.overhang = -count % rows
        self.top = self.row_tile * rows
        if self.overhang != 0 and isinstance(count, int):
            self.top = g.smallest(self.top, count - rows)
        self.height = rows if isinstance(self.overhang, int) else g.smallest(rows, count - self.top)

    def emit(self, part: Register, parts: Register) -> None:
        b, point = self.b, self.point
        outer = g.variable("$outer", 0, extent(self.roles.outer) - 1)
        batch = extent(self.roles.outer)
        rows = Range(self.row_tiles, _ROW_TILES_IN_A_PACKING)
        columns = Range(ceil_div(self.along.extent, self.width), _PANELS_IN_A_READING)
        if self.tile.by_rows:
            own_outer, own_row_tiles, own_panels = share(point, [Range(batch), rows, columns], part, parts)
        else:
            own_outer, own_panels, own_row_tiles = share(point, [Range(batch), columns, rows], part, parts)
        b.leave_if(own_row_tiles[0] >= own_row_tiles[1])
        point.hoist()
        end = b.intrinsic("smin", own_panels[1] * self.width, point.size(self.along.extent))
        with (
            b.loop(*own_outer) as member,
            self._pieces((own_panels[0] * self.width, end), self.tile.panels * self.width) as own_columns,
            self._pieces(own_row_tiles, self.tile.mc) as row_tiles,
        ):
            point = _at(point.at({outer: member.index}), outer, self.roles.outer)
            with self._kc_blocks(point, own_columns, row_tiles) as block:
                self._block(block)

    @contextmanager
    def _pieces(self, span: Span, length: int) -> Iterator[Span]:
        """A loop over the pieces of a span. A length of 0 leaves it whole."""
        if not length:
            yield span
            return
        with self.b.loop(*span, length) as loop:
            yield loop.index, self.b.intrinsic("smin", loop.index + length, span[1])

    @contextmanager
    def _kc_blocks(self, point: Point, columns: Span, row_tiles: Span) -> Iterator[_Block]:
        """An empty sum still has one block, which finishes its results."""
        b, kc, before, cut = self.b, self.tile.kc, self.nest.inner[: self.tile.cut], self.terms[0]
        if not self.tile.mc:
            yield _Block(point, columns, row_tiles, {}, b.constant(1, I1), b.constant(1, I1))
            return
        along_cut = ceil_div(cut.extent, kc)
        count = g.largest(extent(before) * along_cut, 1)
        number = g.variable("$block", 0, count - 1)
        length = point.size(cut.extent * g.smallest(extent(before), 1))
        with b.loop(0, point.size(count)) as loop:
            point = _at(point.at({number: loop.index}), number, [*before, Axis(_PIECE, along_cut)])
            start = point.known[_PIECE] * kc
            kc_block = {cut: (start, b.intrinsic("smin", start + kc, length))}
            is_last = point.size(count - 1 - number).equals(0)
            yield _Block(point, columns, row_tiles, kc_block, loop.index.equals(0), is_last)

    def _block(self, block: _Block) -> None:
        b, (first, end) = self.b, block.row_tiles
        if self.tile.packs:
            self.panels.pack(block.point, block.columns, block.kc_block)
        # A deferred epilogue finishes the tile before the current one. The first tile has none before it, so it
        # is given one that starts at the block's last column: that one is empty, and finishing it does nothing.
        with b.loop(first, end, 1, [first, block.columns[1]]) as row_tile:
            scalars = self._scalars(block, row_tile.index)
            with b.loop(*block.columns, self.width, row_tile.carried) as panel:
                spot = _Spot(row_tile.index, panel.index)
                self._tile(block, spot, _Spot(*panel.carried), scalars)
                panel.carried = list(spot)
            row_tile.carried = panel.carried
        if self.tile.defers:
            with b.when(block.is_last), b.loop(0, self.tile.rows) as row:
                self._finish_row(block, _Spot(*row_tile.carried), row.index)

    def _scalars(self, block: _Block, row_tile: Register) -> _Scalars:
        """The first tile of a strip packs the whole of it."""
        b, element = self.b, self.vector.element
        if not self.tile.strip:
            sources = self._sources(block.point.at({self.row_tile: row_tile}))
            return lambda here: [b.at(base, element, here.size(offset)) for base, offset in sources]
        within = (row_tile - block.row_tiles[0]) % self.tile.strip
        with b.when(within.equals(0)):
            row_tiles = row_tile, b.intrinsic("smin", row_tile + self.tile.strip, block.row_tiles[1])
            self.strip.pack(block.point, row_tiles, block.kc_block, self._sources)

        def packed(here: Point) -> list[Register]:
            first = self.strip.scalars(here, within, block.kc_block)
            return [b.at(first, element, row) for row in range(self.tile.rows)]

        return packed

    def _sums(self, block: _Block, spot: _Spot) -> Register:
        """Where a tile's sums wait, for the next block or for the epilogue."""
        if not self.tile.mc:
            return self.sums
        columns = (spot.row_tile - block.row_tiles[0]) * (self.tile.panels * self.width) + spot.column
        return self.b.at(self.sums, self.vector.element, (columns - block.columns[0]) * self.tile.rows)

    def _sources(self, point: Point) -> Sources:
        """Evenly spaced rows share a pointer."""
        load, inner = self.nest.body[self.roles.scalars], {a.variable for a in self.nest.inner}
        assert isinstance(load, Load)
        bases: dict[Dim, Register] = {}
        sources = []
        for row in range(self.tile.rows):
            offset = g.substitute(load.sizes[0], unravel(self.top + g.smallest(row, self.height - 1), self.roles.rows))
            fixed = from_terms(t for t in terms(offset) if t[0] and inner.isdisjoint(g.variables(from_terms([t]))))
            if fixed not in bases:
                bases[fixed] = point.advanced(point.buffers[load.slot], self.vector.element, fixed)
            sources.append((bases[fixed], offset - fixed))
        return sources

    def _tile(self, block: _Block, spot: _Spot, last: _Spot, scalars: _Scalars) -> None:
        """The last panel has a narrower tile of its own, where its width is known."""
        b, lanes, columns = self.b, self.nest.lanes, self.along.extent
        vectors = ceil_div(columns, lanes)
        whole, rest = divmod(vectors, self.tile.vectors) if isinstance(vectors, int) else (0, 0)
        is_light = body_cycles(self.nest.body) <= _UNROLLED_EPILOGUE_CYCLES and columns % lanes == 0
        in_registers = (
            is_light and isinstance(self.overhang + columns, int) and not (block.kc_block or self.tile.defers)
        )
        sums, widths = self._sums(block, spot), [(b.constant(1, I1), self.tile.vectors)]
        if rest:
            is_inside = spot.column < whole * self.width
            widths = [(is_inside, self.tile.vectors), (is_inside.equals(0), rest)]
        for condition, count in widths:
            with b.when(condition):
                offsets = [row * self.width + k * lanes for row in range(self.tile.rows) for k in range(count)]
                cells = [b.at(sums, self.vector.element, offset) for offset in offsets]
                totals = [block.point.identity(self.roles.fold, lanes)] * len(cells)
                for cell in cells[:: CACHE_LINE * 8 // (self.vector.bits * lanes)] if block.kc_block else ():
                    b.prefetch(cell)
                totals = self._multiply(block, spot, last, scalars, totals)
                if block.kc_block:  # each block is summed from zero, so that a long sum does not drift
                    with b.when(block.is_first.equals(0), totals) as joined:
                        earlier = [b.load(self.vector, cell) for cell in cells]
                        joined.carried = [block.point.combine(self.roles.fold, *pair) for pair in zip(earlier, totals)]
                    totals = joined.carried
                if in_registers:
                    self._finish_from_registers(block, spot, totals)
                    continue
                for total, cell in zip(totals, cells):
                    b.store(total, cell)
        if not (in_registers or self.tile.defers):
            with b.when(block.is_last), b.loop(0, self.tile.rows) as row:
                self._finish_row(block, spot, row.index)

    def _multiply(
        self, block: _Block, spot: _Spot, last: _Spot, scalars: _Scalars, totals: list[Register]
    ) -> list[Register]:
        b, element, lanes = self.b, self.vector.element, self.nest.lanes
        count, inner = len(totals) // self.tile.rows, self.terms
        point = block.point.at({self.row_tile: spot.row_tile})

        def visit(here: Point, sums: list[Register]) -> list[Register]:
            source = self.panels.row(here, block.columns[0], spot.column, block.kc_block)
            vectors = [b.load(self.vector, b.at(source, element, k * lanes)) for k in range(count)]
            products: list[Register] = []
            for address in scalars(here):
                scalar = b.splat(b.load(IrType(element), address), lanes)
                for vector in vectors:
                    products.append(here.multiply_add(self.roles.fold, sums[len(products)], scalar, vector))
            return products

        if not (self.tile.prefetches or self.tile.defers):
            return sweep(point, inner, visit, totals, block.kc_block)
        step = point.size(ceil_div(self.tile.kc, self.tile.rows))
        span = block.kc_block.get(inner[0]) or (b.constant(0), point.size(inner[0].extent))
        with b.loop(0, self.tile.rows, 1, totals) as row:
            with b.when(block.is_last):
                if self.tile.prefetches:
                    self._prefetch(self._at_row(block, spot, row.index).at({self.along.variable: spot.column}), count)
                if self.tile.defers:
                    self._finish_row(block, last, row.index)
            begin = span[0] + row.index * step
            row.carried = sweep(
                point, inner, visit, row.carried, {inner[0]: (begin, b.intrinsic("smin", begin + step, span[1]))}
            )
        return row.carried

    def _prefetch(self, point: Point, vectors: int) -> None:
        for slot, offset, dtype in streams(self.nest):
            address = point.address(slot, dtype, offset)
            for line in range(0, vectors * self.nest.lanes * dtype.bytes, CACHE_LINE):
                self.b.prefetch(self.b.at(address, "i8", line))

    def _at_row(self, block: _Block, spot: _Spot, row: Register) -> Point:
        return _at(block.point.at({self.row_tile: spot.row_tile, self.row: row}), self.top + self.row, self.roles.rows)

    def _owns_row(self, point: Point) -> Register:
        """Whether the point's row exists, and does not belong to the tile above."""
        return (point.size(self.top + self.row - self.row_tile * self.tile.rows) >= 0) & (
            point.size(self.height - self.row) > 0
        )

    def _finish_row(self, block: _Block, spot: _Spot, row: Register) -> None:
        b, point, sums = self.b, self._at_row(block, spot, row), self._sums(block, spot)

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
            with b.when(b.constant(1, I1) if row >= g.bounds(self.overhang)[1] else self._owns_row(point)):
                for k in range(count):
                    here = point.across(spot.column + k * lanes, lanes)
                    here.values[self.roles.fold] = totals[row * count + k]
                    here.store(self.nest.stores)
