"""Contractions: cache loops around one register tile, whose sums then pass through the epilogue.

for each block of panels, which stays in the core's own cache:
    for each strip of rows, which stays in the nearest cache:
        for each panel: multiply in registers, then finish the tile row by row
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.cpu.loops import sweep
from tlflow.backends.cpu.packing import Panels
from tlflow.backends.cpu.sharing import Span, share
from tlflow.backends.ir import Register, Type
from tlflow.backends.point import Point
from tlflow.graph import Dim
from tlflow.graph.sizes import from_terms, terms
from tlflow.schedule.axes import unravel
from tlflow.schedule.costs import body_cycles
from tlflow.schedule.nest import Axis, Load
from tlflow.schedule.tiling import ceil_div, extent, roles, scratch_bytes, streams

_UNROLLED_EPILOGUE_CYCLES = 4
_CACHE_LINE = 64


def _at(point: Point, position: Dim, axes: Sequence[Axis]) -> Point:
    return point.at({index: point.size(x) for index, x in unravel(position, axes).items()})


class _Strip(NamedTuple):
    """A tile's rows of the scalar operand."""

    point: Point
    top: Dim  # the first row that it multiplies
    sources: list[tuple[Register, Dim]]  # for each row a pointer, and an offset in the inner axes
    sums: Register


class Product:
    """Emits one tiled nest."""

    def __init__(self, point: Point, scratch: Register) -> None:
        self.point, self.nest, self.b = point, nest, b = point, point.nest, point.builder
        parts = roles(nest)
        assert parts and nest.tile and nest.along
        self.roles, self.tile, self.along = parts, nest.tile, nest.along
        self.panels = Panels(nest, parts.columns, scratch)
        self.vector, self.width = self.panels.vector, self.panels.width
        self.sums = b.at(scratch, "i8", scratch_bytes(nest)[0])
        self.row_count = extent(parts.rows)
        self.strips = ceil_div(self.row_count, self.tile.rows)
        self.number = g.variable("$strip", 0, self.strips - 1)
        self.is_blocked = self.tile.depth != nest.inner[0].extent

    def emit(self, part: Register, parts: Register) -> None:
        b, point, order = self.b, self.point, -1 if self.tile.by_rows else 1
        outer = g.variable("$outer", 0, extent(self.roles.outer) - 1)
        counts = [ceil_div(self.along.extent, self.width), self.strips][::order]
        own_outer, *own = share(point, [extent(self.roles.outer), *counts], part, parts)
        own_panels, own_strips = own[::order]
        b.leave_if(own_strips[0] >= own_strips[1])
        point.hoist()
        end = b.intrinsic("smin", own_panels[1] * self.width, point.size(self.along.extent))
        step = self.tile.panels * self.width
        with b.loop(*own_outer) as batch, b.loop(own_panels[0] * self.width, end, step) as block:
            point = _at(point.at({outer: batch.index}), outer, self.roles.outer)
            columns = block.index, b.intrinsic("smin", block.index + step, end)
            with self._stretches(point, own_strips) as (strips, stretch):
                if self.tile.packs:
                    self.panels.pack(point, columns, stretch)
                with b.loop(*strips) as number:
                    strip = self._strip(point.at({self.number: number.index}), number.index - strips[0])
                    with b.loop(*columns, self.width) as panel:
                        self._tile(strip, block.index, panel.index, stretch)

    @contextmanager
    def _stretches(self, point: Point, strips: Span) -> Iterator[tuple[Span, dict[Axis, Span]]]:
        """Strips whose sums fit the scratch, and a stretch of the first inner axis whose panel does."""
        if not self.is_blocked:
            yield strips, {}
            return
        b, length = self.b, point.size(self.nest.inner[0].extent)
        count, depth = g.concrete([self.tile.block // self.tile.rows, self.tile.depth])
        with b.loop(*strips, count) as block, b.loop(0, b.intrinsic("smax", length, 1), depth) as stretch:
            some = block.index, b.intrinsic("smin", block.index + count, strips[1])
            yield some, {self.nest.inner[0]: (stretch.index, b.intrinsic("smin", stretch.index + depth, length))}

    def _strip(self, point: Point, in_block: Register) -> _Strip:
        """The last strip moves up to fit, or else repeats the last row. The epilogue leaves those rows out."""
        b, rows, load = self.b, self.tile.rows, self.nest.body[self.roles.scalars]
        assert isinstance(load, Load)
        top, last = self.number * rows, self.row_count - 1
        if self.row_count % rows == 0:
            last = top + rows
        elif isinstance(self.row_count, int):
            top = g.smallest(top, self.row_count - rows)
            last = top + rows
        inner = {a.variable for a in self.nest.inner}
        bases: dict[Dim, Register] = {}  # rows that are a constant apart share one pointer
        sources = []
        for row in range(rows):
            offset = g.substitute(load.sizes[0], unravel(g.smallest(top + row, last), self.roles.rows))
            fixed = from_terms(t for t in terms(offset) if t[0] and inner.isdisjoint(g.variables(from_terms([t]))))
            if fixed not in bases:
                bases[fixed] = b.at(point.buffers[load.slot], self.vector.element, point.size(fixed))
            sources.append((bases[fixed], offset - fixed))
        sums = b.at(self.sums, self.vector.element, in_block * (rows * self.width if self.is_blocked else 0))
        return _Strip(point, top, sources, sums)

    def _tile(self, strip: _Strip, first: Register, column: Register, stretch: dict[Axis, Span]) -> None:
        """The last panel has a narrower tile of its own, where its width is known."""
        b, lanes, columns = self.b, self.nest.lanes, self.along.extent
        vectors = ceil_div(columns, lanes)
        whole, rest = divmod(vectors, self.tile.vectors) if isinstance(vectors, int) else (0, 0)
        is_light = body_cycles(self.nest.body) <= _UNROLLED_EPILOGUE_CYCLES and columns % lanes == 0
        in_registers = is_light and isinstance(self.row_count + columns, int) and not stretch
        variants = [(column < whole * self.width, self.tile.vectors), (column >= whole * self.width, rest)]
        for condition, count in variants if rest else [(column >= 0, self.tile.vectors)]:
            with b.when(condition):
                cells = [
                    b.at(strip.sums, self.vector.element, row * self.width + k * lanes)
                    for row in range(self.tile.rows)
                    for k in range(count)
                ]
                totals = [strip.point.identity(self.roles.fold, lanes)] * len(cells)
                if stretch:
                    with b.when(stretch[self.nest.inner[0]][0] > 0, totals) as resumed:
                        resumed.carried = [b.load(self.vector, cell) for cell in cells]
                    totals = resumed.carried
                totals = self._multiply(strip, first, column, stretch, totals)
                if in_registers:
                    self._finish_from_registers(strip, column, totals)
                    continue
                for total, cell in zip(totals, cells):
                    b.store(total, cell)
        if not in_registers:
            length = strip.point.size(self.nest.inner[0].extent)
            with b.when(stretch.get(self.nest.inner[0], (length, length))[1] >= length):
                self._finish(strip, column)

    def _multiply(
        self, strip: _Strip, first: Register, column: Register, stretch: dict[Axis, Span], totals: list[Register]
    ) -> list[Register]:
        b, point, element, lanes = self.b, strip.point, self.vector.element, self.nest.lanes
        count, inner = len(totals) // self.tile.rows, self.nest.inner

        def turn(here: Point, sums: list[Register]) -> list[Register]:
            source = self.panels.row(here, first, column, stretch)
            vectors = [b.load(self.vector, b.at(source, element, k * lanes)) for k in range(count)]
            products: list[Register] = []
            for base, offset in strip.sources:
                scalar = b.splat(b.load(Type(element), b.at(base, element, here.size(offset))), lanes)
                for vector in vectors:
                    products.append(here.multiply_add(self.roles.fold, sums[len(products)], scalar, vector))
            return products

        if not self.tile.prefetches:
            return sweep(point, inner, turn, totals, stretch)
        # Memory that the epilogue needs is asked for a row at a time, so that it arrives behind the arithmetic.
        start, stop = stretch.get(inner[0]) or (b.constant(0), point.size(inner[0].extent))
        step = point.size(ceil_div(self.tile.depth, self.tile.rows))
        with b.loop(0, self.tile.rows, 1, totals) as row:
            self._prefetch(self._row(strip, row.index).at({self.along.variable: column}), count)
            begin = start + row.index * step
            span = begin, b.intrinsic("smin", begin + step, stop)
            row.carried = sweep(point, inner, turn, row.carried, {inner[0]: span})
        return row.carried

    def _prefetch(self, point: Point, vectors: int) -> None:
        for slot, offset, dtype in streams(self.nest):
            address = point.address(slot, dtype, offset)
            for line in range(0, vectors * self.nest.lanes * dtype.bytes, _CACHE_LINE):
                self.b.prefetch(self.b.at(address, "i8", line))

    def _row(self, strip: _Strip, number: Register) -> Point:
        row = g.variable("$row", 0, self.tile.rows - 1)
        return _at(strip.point.at({row: number}), strip.top + row, self.roles.rows)

    def _finish(self, strip: _Strip, column: Register) -> None:
        b, point, rows = self.b, strip.point, self.tile.rows
        own = self.number * rows - strip.top, g.smallest(rows, self.row_count - strip.top)
        span = column, b.intrinsic("smin", column + self.width, point.size(self.along.extent))
        with b.loop(*map(point.size, own)) as row:

            def finish(here: Point, _: list[Register]) -> list[Register]:
                cell = row.index * self.width + here.known[self.along.variable] - column
                here.values[self.roles.fold] = b.load(self.vector, b.at(strip.sums, self.vector.element, cell))
                here.store(self.nest.stores)
                return []

            point = self._row(strip, row.index)
            point.hoist()
            sweep(point, [self.along], finish, [], {self.along: span})

    def _finish_from_registers(self, strip: _Strip, column: Register, totals: list[Register]) -> None:
        b, lanes, count = self.b, self.nest.lanes, len(totals) // self.tile.rows
        repeated = strip.point.size(self.number * self.tile.rows - strip.top)
        for row in range(self.tile.rows):
            point = _at(strip.point, strip.top + row, self.roles.rows)
            with b.when(repeated < row + 1):
                for k in range(count):
                    here = point.across(column + k * lanes, lanes)
                    here.values[self.roles.fold] = totals[row * count + k]
                    here.store(self.nest.stores)
