"""Register tiles and cache blocks for a contraction."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim
from tlflow.schedule.costs import GATHERED_ELEMENT, access_cycles, body_cycles
from tlflow.schedule.nest import Axis, Load, Nest, Tile, estimate
from tlflow.schedule.target import Target

_MOST_ROWS = 12  # each may need a general register
_MOST_VECTORS = 6
_ROWS_PER_BLOCK = 512
_FMA_LATENCY = 4


class Roles(NamedTuple):
    """A contraction as a matrix product whose columns are the nest's last axis."""

    fold: int
    scalars: int  # the load that is the same for all columns
    columns: int  # the other load
    outer: tuple[Axis, ...]
    rows: tuple[Axis, ...]  # the axes that `columns` is the same for


def roles(nest: Nest) -> Roles | None:
    assert nest.factors
    fold, a, b = nest.factors
    along = nest.axes[-1].index
    if (along in nest.depends[a]) == (along in nest.depends[b]):
        return None
    a, b = (b, a) if along in nest.depends[a] else (a, b)
    rows = tuple(x for x in nest.axes if x.variable not in nest.depends[b])
    return Roles(fold, a, b, tuple(x for x in nest.axes[:-1] if x not in rows), rows)


def extent(axes: tuple[Axis, ...]) -> Dim:
    return g.product(a.extent for a in axes)


def tiled(nest: Nest, target: Target) -> tuple[Nest, float] | None:
    """The nest with its best tile, and the cycles that it then takes."""
    if not nest.inner or (parts := roles(nest)) is None or not parts.rows or not estimate(nest.points):
        return None
    if not all(isinstance(a.extent, int) for a in nest.inner[1:]):
        return None  # a panel has a fixed size, and blocks cut only the first inner axis
    along, load = nest.axes[-1], nest.body[parts.columns]
    lanes = target.vector_bytes // load.dtype.bytes
    nest = replace(nest, along=along, lanes=lanes)
    m, n, k = (estimate(size) for size in (extent(parts.rows), along.extent, extent(nest.inner)))

    def product_cycles(shape: tuple[int, int]) -> float:
        rows, width = shape
        step = max(rows * width / 2, _FMA_LATENCY, 2 * width) + (rows + width) / 12 + 0.2
        return -(-m // rows) * -(-n // (width * lanes)) * (k * step + 12 + rows * width)

    shapes = [(r, v) for v in range(1, _MOST_VECTORS + 1) for r in range(1, _MOST_ROWS + 1)]
    rows, width = min((s for s in shapes if s[0] * s[1] + s[1] + 1 <= target.registers), key=product_cycles)

    panel_row = width * target.vector_bytes
    across, down = (nest.slope(load.sizes[0], a.variable) for a in (along, nest.inner[-1]))
    is_ragged = along.extent % (width * lanes) != 0
    is_scattered = down != width * lanes and k * panel_row > target.near_cache // 4 and m > 4 * rows
    packs = across != 1 or is_ragged or is_scattered
    packing = n * k * (1 / lanes if across == 1 else 3 / lanes if down == 1 else GATHERED_ELEMENT) if packs else 0

    inner = {a.variable for a in nest.inner}
    epilogue = [x for x, depends in zip(nest.body, nest.depends) if not depends & inner]
    offsets = [x.sizes[0] for x in epilogue if isinstance(x, Load)] + [store.offset for store in nest.stores] * 2
    finishing = m * -(-n // lanes) * (body_cycles(epilogue) + sum(access_cycles(nest, x, target) for x in offsets))

    depth = _depth(nest, target.own_cache // 4 // panel_row)
    block = extent(parts.rows) if depth == nest.inner[0].extent else min(-(-m // rows), _ROWS_PER_BLOCK // rows) * rows
    tile = Tile(rows, width, depth, block, packs, by_rows=not parts.outer and m > n)
    cycles = estimate(extent(parts.outer)) * (product_cycles((rows, width)) + packing + finishing)
    return replace(nest, tile=tile), cycles


def _depth(nest: Nest, most: int) -> int:
    """Steps of the first inner axis in a block of about `most` terms; blocks are equal where they can be."""
    first, most = nest.inner[0].extent, max(1, most // estimate(extent(nest.inner[1:])))
    if not isinstance(first, int):
        return int(min(most, g.bounds(first)[1]))
    return -(-first // -(-first // most))


def scratch_bytes(nest: Nest) -> tuple[int, int]:
    """What each thread needs for a tiled nest's panel and for its sums."""
    if nest.tile is None or nest.factors is None:
        return 0, 0
    tile, row = nest.tile, nest.tile.vectors * nest.lanes * nest.body[nest.factors[0]].dtype.bytes
    sums = tile.rows if tile.depth == nest.inner[0].extent else tile.block
    # Transposing writes whole squares, and so may run past a panel's last row.
    return (estimate(tile.depth * extent(nest.inner[1:])) + nest.lanes) * row * tile.packs, estimate(sums) * row
