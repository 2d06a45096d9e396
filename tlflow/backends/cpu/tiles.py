"""Contractions: packing and cache loops around one register tile, whose sums then pass through the epilogue."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tlflow import graph as g
from tlflow.backends import arithmetic
from tlflow.backends.cpu.loops import sweep
from tlflow.backends.cpu.sharing import Span, share_grid
from tlflow.backends.ir import POINTER, Builder, Register, Type
from tlflow.backends.point import Point
from tlflow.graph import Dim, Size
from tlflow.graph.sizes import from_terms, terms
from tlflow.schedule.costs import body_cycles
from tlflow.schedule.nest import Apply, Axis, Load
from tlflow.schedule.tiling import extent, roles, scratch_bytes

_UNROLLED_EPILOGUE_CYCLES = 24


def _unravel(position: Dim, axes: Sequence[Axis]) -> dict[Size, Dim]:
    indices: dict[Size, Dim] = {}
    for a in reversed(axes[1:]):
        position, indices[a.variable] = position // a.extent, position % a.extent
    return indices | {a.variable: position for a in axes[:1]}


def _ceil(size: Dim, step: int) -> Dim:
    return (size + step - 1) // step


class Product:
    """Emits one tiled nest."""

    def __init__(self, point: Point, scratch: Register) -> None:
        self.nest, self.b = nest, b = point.nest, point.builder
        parts = roles(nest)
        assert parts and nest.tile and nest.along
        self.roles, self.tile, self.along = parts, nest.tile, nest.along
        scalars, columns = nest.body[parts.scalars], nest.body[parts.columns]
        assert isinstance(scalars, Load) and isinstance(columns, Load)
        self.scalars, self.columns = scalars, columns
        self.vector = Type(arithmetic.memory_element(columns.dtype), nest.lanes)
        self.width = self.tile.vectors * nest.lanes
        self.row_count = extent(parts.rows)
        self.is_blocked = self.tile.depth != nest.inner[0].extent
        self.is_ragged = self.along.extent % self.width != 0
        self.panel, self.sums = scratch, b.at(scratch, "i8", scratch_bytes(nest)[0])
        self.point = point

    def emit(self, part: Register, parts: Register) -> None:
        b, point = self.b, self.point
        panels = _ceil(self.along.extent, self.width)
        tasks = extent(self.roles.outer) * panels
        counts = [point.size(tasks), point.size(_ceil(self.row_count, self.tile.rows))]
        order = -1 if self.tile.by_rows else 1
        own_tasks, own_tiles = share_grid(b, *counts[::order], part, parts)[::order]  # type: ignore[call-arg]
        b.leave_if(own_tiles[0] >= own_tiles[1])
        point.hoist()
        task = g.variable("$task", 0, tasks - 1)
        with b.loop(*own_tasks) as loop:
            point = point.at({task: loop.index})
            point = point.at({index: point.size(x) for index, x in _unravel(task // panels, self.roles.outer).items()})
            first = point.size(task % panels * self.width)
            with self._blocks(point, own_tiles) as (tiles, depths):
                if self.tile.packs:
                    self._pack(point, first, depths)
                with b.loop(*tiles) as tile:
                    self._tile(point, first, depths, tile.index, tile.index - tiles[0])

    @contextmanager
    def _blocks(self, point: Point, tiles: Span) -> Iterator[tuple[Span, Span | None]]:
        """Tiles whose sums fit the scratch, and a stretch of the first inner axis whose panel does."""
        if not self.is_blocked:
            yield tiles, None
            return
        b, length = self.b, point.size(self.nest.inner[0].extent)
        count, depth = g.concrete([self.tile.block // self.tile.rows, self.tile.depth])
        with b.loop(*tiles, count) as block, b.loop(0, b.intrinsic("smax", length, 1), depth) as stretch:
            some_tiles = block.index, b.intrinsic("smin", block.index + count, tiles[1])
            yield some_tiles, (stretch.index, b.intrinsic("smin", stretch.index + depth, length))

    def _spans(self, depths: Span | None) -> dict[Axis, Span]:
        return {self.nest.inner[0]: depths} if depths else {}

    def _panel_row(self, point: Point, depths: Span | None) -> Register:
        """Where the panel holds the columns for the point's inner indices."""
        inner = self.nest.inner
        strides = [stride * self.width for stride in g.row_major_strides([a.extent for a in inner])]
        position = point.size(sum((stride * a.variable for stride, a in zip(strides, inner)), 0))
        return self.b.at(
            self.panel, self.vector.element, position - depths[0] * point.size(strides[0]) if depths else position
        )

    def _pack(self, point: Point, first: Register, depths: Span | None) -> None:
        b, lanes, (*outer, last) = self.b, self.nest.lanes, self.nest.inner
        offset, end = self.columns.sizes[0], point.size(self.along.extent)
        across = self.nest.slope(offset, self.along.variable)

        def copy(here: Point, _: list[Register]) -> list[Register]:
            row = self._panel_row(here, depths)
            for column in range(0, self.width, lanes):
                vector = here.across(first + column, lanes, end if self.is_ragged else None).value(self.roles.columns)
                b.store(vector, b.at(row, self.vector.element, column))
            return []

        def transpose(here: Point, _: list[Register]) -> list[Register]:
            assert across is not None
            start, stop = self._spans(depths).get(last) or (b.constant(0), here.size(last.extent))
            with b.loop(0, self.width, lanes) as column, b.loop(start, stop, lanes) as down:
                corner = here.at({last.variable: down.index, self.along.variable: first + column.index})
                source = corner.address(self.columns.slot, self.columns.dtype, offset)
                target = b.at(self._panel_row(corner, depths), self.vector.element, column.index)
                sides = end - first - column.index, stop - down.index
                b.run("tl.transpose", source, here.size(across), *sides, target, self.width)
            return []

        if across not in (None, 1) and self.nest.slope(offset, last.variable) == 1 and self.vector.element == "float":
            sweep(point, outer, transpose, [], self._spans(depths))
        else:
            sweep(point, self.nest.inner, copy, [], self._spans(depths))

    def _tile(self, point: Point, first: Register, depths: Span | None, number: Register, in_block: Register) -> None:
        b, rows = self.b, self.tile.rows
        tile = g.variable("$tile", 0, _ceil(self.row_count, rows) - 1)
        point = point.at({tile: number})
        sums = b.at(self.sums, self.vector.element, in_block * (rows * self.width)) if depths else self.sums
        cells = [b.at(sums, self.vector.element, k * self.nest.lanes) for k in range(rows * self.tile.vectors)]
        totals = [point.identity(self.roles.fold, self.nest.lanes)] * len(cells)
        if depths:
            with b.when(depths[0] > 0, totals) as resumed:
                resumed.carried = [b.load(self.vector, cell) for cell in cells]
            totals = resumed.carried
        # A tile that hangs over the edge computes the last row again, and the epilogue leaves it out.
        last = tile * rows + rows if self.row_count % rows == 0 else self.row_count - 1
        places = [_unravel(g.smallest(tile * rows + row, last), self.roles.rows) for row in range(rows)]
        for total, cell in zip(self._multiply(point, first, depths, places, totals), cells):
            b.store(total, cell)
        is_complete = depths[1] >= point.size(self.nest.inner[0].extent) if depths else b.constant(1, Type("i1"))
        with b.when(is_complete), b.loop(0, point.size(g.smallest(rows, last + 1 - tile * rows))) as loop:
            row = g.variable("$row", 0, rows - 1)
            point = point.at({row: loop.index})
            point = point.at(
                {index: point.size(x) for index, x in _unravel(tile * rows + row, self.roles.rows).items()}
            )
            self._finish(point, first, b.at(sums, self.vector.element, loop.index * self.width))

    def _multiply(
        self, point: Point, first: Register, depths: Span | None, places: list[dict[Size, Dim]], totals: list[Register]
    ) -> list[Register]:
        b, element, lanes = self.b, self.vector.element, self.nest.lanes
        inner = {a.variable for a in self.nest.inner}
        times = self.nest.body[self.nest.body[self.roles.fold].operands[0]]
        assert isinstance(times, Apply) and isinstance(times.op, g.Elementwise)
        multiply = times.op

        # Rows that are a constant apart share one pointer.
        bases: dict[Dim, Register] = {}
        sources: list[tuple[Register, Dim]] = []
        for place in places:
            offset = g.substitute(self.scalars.sizes[0], place)
            fixed = from_terms(t for t in terms(offset) if t[0] and inner.isdisjoint(g.variables(from_terms([t]))))
            if fixed not in bases:
                bases[fixed] = b.at(point.buffers[self.scalars.slot], element, point.size(fixed))
            sources.append((bases[fixed], offset - fixed))

        def turn(here: Point, sums: list[Register]) -> list[Register]:
            if self.tile.packs:
                source = self._panel_row(here, depths)
            else:
                source = here.at({self.along.variable: first}).address(
                    self.columns.slot, self.columns.dtype, self.columns.sizes[0]
                )
            columns = [b.load(self.vector, b.at(source, element, k * lanes)) for k in range(self.tile.vectors)]
            products: list[Register] = []
            for base, offset in sources:
                scalar = b.splat(b.load(Type(element), b.at(base, element, here.size(offset))), lanes)
                for column in columns:
                    term = arithmetic.apply(multiply, times.dtype, [scalar, column])
                    products.append(here.combine(self.roles.fold, sums[len(products)], term))
            return products

        return sweep(point, self.nest.inner, turn, totals, self._spans(depths))

    def _finish(self, point: Point, first: Register, sums: Register) -> None:
        """The epilogue of one row."""
        b, lanes = self.b, self.nest.lanes
        end = point.size(self.along.extent)
        point.hoist()

        def vector(column: Register) -> None:
            here = point.across(first + column, lanes, end if self.is_ragged else None)
            here.values[self.roles.fold] = b.load(self.vector, b.at(sums, self.vector.element, column))
            here.store(self.nest.stores)

        if body_cycles(self.nest.body) * self.tile.vectors <= _UNROLLED_EPILOGUE_CYCLES and not self.is_ragged:
            for column in range(0, self.width, lanes):
                vector(b.constant(column))
        else:
            with b.loop(0, b.intrinsic("smin", end - first, self.width), lanes) as loop:
                vector(loop.index)


def transposer(lanes: int) -> str:
    """A function that transposes a square of floats, of which only some rows and columns may exist."""
    b, vector = Builder(), Type("float", lanes)
    source, target = b.parameter("source", POINTER), b.parameter("target", POINTER)
    stride, rows, columns, width = map(b.parameter, ("stride", "rows", "columns", "width"))
    addresses = [b.at(source, "float", stride * row) for row in range(lanes)]
    is_whole = (rows >= lanes) & (columns >= lanes)
    with b.when(is_whole, [b.constant(0, vector)] * lanes) as whole:
        whole.carried = [b.load(vector, address) for address in addresses]
    with b.when(is_whole.equals(0), whole.carried) as ragged:
        present = b.sequence(range(lanes)) < b.intrinsic("smin", columns, lanes).resized("i32")
        ragged.carried = [b.load(vector, address, present & (rows > row)) for row, address in enumerate(addresses)]
    square, half = ragged.carried, lanes // 2
    for _ in range(half.bit_length()):  # each perfect shuffle rotates the bits of (row, column) by one
        zips = [[first + k // 2 + k % 2 * lanes for k in range(lanes)] for first in (0, half)]
        square = [b.shuffle(square[row], square[row + half], picks) for row in range(half) for picks in zips]
    for row, values in enumerate(square):
        b.store(values, b.at(target, "float", width * row))
    b.do("ret void")
    return b.text(
        "internal void @tl.transpose(ptr %source, i64 %stride, i64 %rows, i64 %columns, ptr %target, i64 %width) #0"
    )
