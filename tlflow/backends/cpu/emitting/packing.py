"""Dense copies of a contraction's operands, in the order in which a tile reads them."""

from __future__ import annotations

from collections.abc import Callable

from tlflow.backends.cpu.arranging.tiling import block_terms, by_terms, panel_rows, scratch_bytes, transposed_axes
from tlflow.backends.cpu.emitting.loops import sweep
from tlflow.backends.cpu.emitting.sharing import Span
from tlflow.backends.llvm import arithmetic
from tlflow.backends.llvm.builder import POINTER, Builder, IrType, Register
from tlflow.backends.llvm.point import Point
from tlflow.graph import Dim, Size
from tlflow.schedule.nest import Axis, Nest, extent, row_major

Sources = list[tuple[Register, Dim]]  # for each row of a tile, a pointer and an offset in the inner axes

_TERMS_AT_ONCE = 8  # of a strip: their cache lines stay in L1, however far apart they lie


def _term(point: Point, kc_block: dict[Axis, Span]) -> Register:
    """The number of the point's term within its block."""
    assert point.nest.tile
    terms = point.nest.inner[point.nest.tile.cut :]
    position = point.size(row_major(terms))
    return position - kc_block[terms[0]][0] * point.size(extent(terms[1:])) if kc_block else position


class Panels:
    """Where a tile finds its vectors: in a block of panels, or in the operand itself if that serves as well."""

    def __init__(self, nest: Nest, number: int, scratch: Register) -> None:
        assert nest.tile and nest.along
        self.nest, self.tile, self.along, self.number = nest, nest.tile, nest.along, number
        self.load = nest.loads_of(number)[0]  # the only one, unless it is decoded
        self.b, self.scratch = scratch.builder, scratch
        self.vector = IrType(arithmetic.memory_element(nest.body[number].dtype), nest.lanes)
        self.width = self.tile.vectors * nest.lanes

    def row(self, point: Point, first: Register, column: Register, kc_block: dict[Axis, Span]) -> Register:
        """The vectors from `column` on, at the point's inner indices. The block starts at the column `first`."""
        load = self.load
        if not self.tile.packs:
            return point.at({self.along.variable: column}).address(load.slot, load.dtype, load.sizes[0])
        panel = self.b.at(self.scratch, self.vector.element, (column - first) * panel_rows(self.nest))
        return self.b.at(panel, self.vector.element, _term(point, kc_block) * self.width)

    def pack(self, point: Point, columns: Span, kc_block: dict[Axis, Span]) -> None:
        """Fill the panels of these columns. Lanes past the operand's edge are zero."""
        b, element, lanes, inner = self.b, self.vector.element, self.nest.lanes, self.nest.inner[self.tile.cut :]
        offset, end = self.load.sizes[0], point.size(self.along.extent)
        across, dense = (
            self.nest.slope(offset, self.along.variable),
            transposed_axes(self.nest, self.load)[-len(inner) :],
        )
        if self.nest.is_decoded(self.number):
            across, dense = 1, ()
        edge = end if self.along.extent % lanes != 0 else None

        def copy_row(here: Point, _: list[Register]) -> list[Register]:
            with b.loop(*columns, self.width) as panel:
                row = self.row(here, columns[0], panel.index, kc_block)
                for within in range(0, self.width, lanes):
                    with b.when(panel.index + within < columns[1]):
                        b.store(
                            here.across(panel.index + within, lanes, edge).value(self.number),
                            b.at(row, element, within),
                        )
            return []

        def place(here: Point) -> Register:
            within = (column.index - columns[0]) % self.width
            return b.at(self.row(here, columns[0], column.index - within, kc_block), element, within)

        def gather(here: Point, _: list[Register]) -> list[Register]:
            b.store(here.value(self.number), place(here))
            return []

        def transpose(here: Point, _: list[Register]) -> list[Register]:
            assert across is not None
            start, stop = kc_block.get(dense[0]) or (b.constant(0), here.size(dense[0].extent))
            corner = here.at({a.variable: b.constant(0) for a in dense} | {dense[0].variable: start})
            sides = end - column.index, (stop - start) * here.size(extent(dense[1:]))
            source = corner.address(self.load.slot, self.load.dtype, offset)
            b.run("tl.transpose", source, here.size(across), *sides, place(corner), self.width)
            return []

        if turned := by_terms(self.nest):
            self._decode_and_transpose(point, turned, columns, kc_block)
            return
        if across == 1:
            sweep(point, inner, copy_row, [], kc_block, unrolls=False)
            return
        with b.loop(*columns, lanes) as column:
            if dense:
                corner = point.at({self.along.variable: column.index})
                sweep(corner, inner[: -len(dense)], transpose, [], kc_block, unrolls=False)
            else:
                sweep(point.across(column.index, lanes, edge), inner, gather, [], kc_block, unrolls=False)

    def _decode_and_transpose(self, point: Point, turned: Nest, columns: Span, kc_block: dict[Axis, Span]) -> None:
        """Each column is decoded along its terms, where it is dense. A vector's worth of them is then transposed."""
        b, element, lanes, terms = self.b, self.vector.element, self.nest.lanes, self.nest.inner[self.tile.cut :]
        room, pitch = scratch_bytes(self.nest), panel_rows(self.nest)
        decoded = b.at(self.scratch, "i8", sum(room) - room.decoded)
        start, stop = kc_block.get(terms[0]) or (b.constant(0), point.size(terms[0].extent))

        def decode(here: Point, _: list[Register]) -> list[Register]:
            position = (column.index - first.index) * pitch + here.size(row_major(terms)) - skipped
            b.store(b.splat(here.value(self.number), lanes), b.at(decoded, element, position))
            return []

        skipped, count = (x * point.size(extent(terms[1:])) for x in (start, stop - start))
        with b.loop(*columns, lanes) as first:
            end = b.intrinsic("smin", first.index + lanes, columns[1])
            with b.loop(first.index, end) as column:
                inside = point.at({self.along.variable: column.index})
                inside.nest = turned
                sweep(inside, terms, decode, [], kc_block)
            within = (first.index - columns[0]) % self.width
            panel = b.at(self.scratch, element, (first.index - within - columns[0]) * pitch + within)
            b.run("tl.transpose", decoded, pitch, end - first.index, count, panel, self.width)


class Strip:
    """The scalars of some row tiles: tile by tile, then term by term, then row by row."""

    def __init__(self, nest: Nest, element: str, scratch: Register, row_tile: Size) -> None:
        assert nest.tile
        self.row_tile = row_tile
        self.nest, self.tile, self.element, self.scratch, self.b = nest, nest.tile, element, scratch, scratch.builder

    def scalars(self, point: Point, number: Register, kc_block: dict[Axis, Span]) -> Register:
        """Those of the strip's tile of that number, for the point's term."""
        position = number * block_terms(self.nest) + _term(point, kc_block)
        return self.b.at(self.scratch, self.element, position * self.tile.rows)

    def pack(
        self, point: Point, row_tiles: Span, kc_block: dict[Axis, Span], sources_of: Callable[[Point], Sources]
    ) -> None:
        b, (*others, last) = self.b, self.nest.inner[self.tile.cut :]

        def copy_terms(outside: Point, _: list[Register]) -> list[Register]:
            start, stop = kc_block.get(last) or (b.constant(0), outside.size(last.extent))
            with b.loop(start, stop, _TERMS_AT_ONCE) as some, b.loop(*row_tiles) as row_tile:
                sources = sources_of(inside := outside.at({self.row_tile: row_tile.index}))
                with b.loop(some.index, b.intrinsic("smin", some.index + _TERMS_AT_ONCE, stop)) as term:
                    here, ahead = (inside.at({last.variable: term.index + k}) for k in (0, _TERMS_AT_ONCE))
                    b.prefetch(b.at(sources[-1][0], self.element, ahead.size(sources[-1][1])))
                    self._copy(here, sources, self.scalars(here, row_tile.index - row_tiles[0], kc_block))
            return []

        sweep(point, others, copy_terms, [], kc_block, unrolls=False)

    def _copy(self, point: Point, sources: Sources, target: Register) -> None:
        b, (base, first) = self.b, sources[0]
        are_neighbours = all(x is base and offset == first + row for row, (x, offset) in enumerate(sources))
        piece = IrType(self.element, len(sources) if are_neighbours else 1)
        for row, (base, offset) in enumerate(sources[:: piece.lanes]):
            b.store(b.load(piece, b.at(base, self.element, point.size(offset))), b.at(target, self.element, row))


def transposer(lanes: int) -> str:
    """A function that transposes a band of floats, a vector high, square by square. Missing rows give zeros."""
    b, vector = Builder(), IrType("float", lanes)
    source, target = b.parameter("source", POINTER), b.parameter("target", POINTER)
    stride, rows, columns, width = map(b.parameter, ("stride", "rows", "columns", "width"))

    def squares(start: Register, stop: Register, is_whole: bool) -> None:
        with b.loop(start, stop, lanes) as loop:
            present = b.sequence(range(lanes)) < b.intrinsic("smin", columns - loop.index, lanes).resized("i32")
            addresses = [b.at(source, "float", stride * row + loop.index) for row in range(lanes)]
            square = [
                b.load(vector, x, None if is_whole else present & (rows > row)) for row, x in enumerate(addresses)
            ]
            for row, values in enumerate(_transposed(b, square)):
                b.store(values, b.at(target, "float", width * (loop.index + row)))

    whole = b.select(rows >= lanes, columns - columns % lanes, 0)
    squares(b.constant(0), whole, True)
    squares(whole, columns, False)
    b.do("ret void")
    return b.text(
        "internal void @tl.transpose(ptr %source, i64 %stride, i64 %rows, i64 %columns, ptr %target, i64 %width) #0"
    )


def _transposed(b: Builder, square: list[Register]) -> list[Register]:
    """Each perfect shuffle rotates the bits of (row, column) by one."""
    lanes, half = len(square), len(square) // 2
    zips = [[first + k // 2 + k % 2 * lanes for k in range(lanes)] for first in (0, half)]
    for _ in range(half.bit_length()):
        square = [b.shuffle(square[row], square[row + half], picks) for row in range(half) for picks in zips]
    return square
