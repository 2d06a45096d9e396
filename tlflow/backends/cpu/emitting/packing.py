"""Panels: dense copies of a contraction's vector operand, a tile wide, in the order in which the tile reads them."""

from __future__ import annotations

from tlflow import graph as g
from tlflow.backends.cpu.arranging.tiling import panel_rows, transposed_axes
from tlflow.backends.cpu.emitting.loops import sweep
from tlflow.backends.cpu.emitting.sharing import Span
from tlflow.backends.llvm import arithmetic
from tlflow.backends.llvm.builder import POINTER, Builder, IrType, Register
from tlflow.backends.llvm.point import Point
from tlflow.schedule.nest import Axis, Load, Nest, extent


class Panels:
    """Where a tile finds its vectors: in a block of panels, or in the operand itself if that serves as well."""

    def __init__(self, nest: Nest, number: int, scratch: Register) -> None:
        load = nest.body[number]
        assert nest.tile and nest.along and isinstance(load, Load)
        self.nest, self.tile, self.along, self.number, self.load = nest, nest.tile, nest.along, number, load
        self.b, self.scratch = scratch.builder, scratch
        self.vector = IrType(arithmetic.memory_element(load.dtype), nest.lanes)
        self.width = self.tile.vectors * nest.lanes

    def row(self, point: Point, first: Register, column: Register, kc_block: dict[Axis, Span]) -> Register:
        """The vectors from `column` on, at the point's inner indices. The block starts at the column `first`."""
        inner, load = self.nest.inner, self.load
        if not self.tile.packs:
            return point.at({self.along.variable: column}).address(load.slot, load.dtype, load.sizes[0])
        strides = [stride * self.width for stride in g.row_major_strides([a.extent for a in inner])]
        position = point.size(sum((stride * a.variable for stride, a in zip(strides, inner)), 0))
        if kc_block:
            position -= kc_block[inner[0]][0] * point.size(strides[0])
        panel = self.b.at(self.scratch, self.vector.element, (column - first) * panel_rows(self.nest))
        return self.b.at(panel, self.vector.element, position)

    def pack(self, point: Point, columns: Span, kc_block: dict[Axis, Span]) -> None:
        """Fill the panels of these columns. Lanes past the operand's edge are zero."""
        b, element, lanes, inner = self.b, self.vector.element, self.nest.lanes, self.nest.inner
        offset, end = self.load.sizes[0], point.size(self.along.extent)
        across, dense = self.nest.slope(offset, self.along.variable), transposed_axes(self.nest, self.load)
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

        if across == 1:
            sweep(point, inner, copy_row, [], kc_block, unrolls=False)
            return
        with b.loop(*columns, lanes) as column:
            if dense:
                corner = point.at({self.along.variable: column.index})
                sweep(corner, inner[: -len(dense)], transpose, [], kc_block, unrolls=False)
            else:
                sweep(point.across(column.index, lanes, edge), inner, gather, [], kc_block, unrolls=False)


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
