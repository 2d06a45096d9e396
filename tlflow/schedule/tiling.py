"""Register tiles and cache blocks for a contraction."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim
from tlflow.schedule.costs import access_cycles, body_cycles
from tlflow.schedule.nest import REMEMBERED_NESTS, Apply, Axis, Load, Nest, Tile, Value, estimate
from tlflow.schedule.target import Target

MOST_UNROLLED = 4  # turns of a last inner axis; unrolled, they keep more operands in registers

_MOST_ROWS = 14
_MOST_POINTERS = 8  # rows that are not evenly spaced need a general register each
_MOST_VECTORS = 6
_ROWS_PER_BLOCK = 512
_LONGEST_BLOCK = 1024  # terms; the rounding error of a long contraction is that of one block
_DIVIDING = (g.divide, g.sqrt, g.tanh, g.erf)
_FMA_LATENCY = 4
_UNEVEN_PANELS = 1.03  # they take more code, and threads cannot share them equally
_COPIED_VECTOR = 2  # cycles
_TRANSPOSED_VECTOR = 5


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
    along = nest.axes[-1].variable
    if (along in nest.depends[a]) == (along in nest.depends[b]):
        return None
    a, b = (b, a) if along in nest.depends[a] else (a, b)
    rows = tuple(x for x in nest.axes if x.variable not in nest.depends[b])
    return Roles(fold, a, b, tuple(x for x in nest.axes[:-1] if x not in rows), rows)


def extent(axes: tuple[Axis, ...]) -> Dim:
    return g.product(a.extent for a in axes)


def ceil_div(size: Dim, step: int) -> Dim:
    return (size + step - 1) // step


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
    across, count = nest.slope(load.sizes[0], nest.axes[-1].variable), 0
    if across not in (None, 1) and load.dtype is g.DType.f32:
        for a in reversed(nest.inner):
            if nest.slope(load.sizes[0], a.variable) != extent(nest.inner[len(nest.inner) - count :]):
                break
            count += 1
    dense = nest.inner[len(nest.inner) - count :]
    return dense if estimate(extent(dense)) >= nest.lanes // 4 else ()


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
    vectors = -(-n // lanes)
    even = parts.rows[-1].extent
    run = 1 if not isinstance(even, int) else even if parts.rows[1:] else 0
    spare = target.registers // 4 if estimate(nest.inner[-1].extent) <= MOST_UNROLLED else 0
    cycles, rows, width = _best_shape(m, vectors, k, run, target.registers - spare)

    panel_row = width * target.vector_bytes
    across, down = (nest.slope(load.sizes[0], a.variable) for a in (along, nest.inner[-1]))
    is_ragged = along.extent % (lanes if isinstance(along.extent, int) else width * lanes) != 0
    is_scattered = down != width * lanes and k * panel_row > target.near_cache // 2 and m > 4 * rows
    packs = across != 1 or is_ragged or is_scattered
    each = _COPIED_VECTOR + access_cycles(nest, load.sizes[0], target)
    if dense := transposed_axes(nest, load):
        each = _TRANSPOSED_VECTOR * estimate(ceil_div(extent(dense), lanes)) * lanes / estimate(extent(dense))
    cycles += vectors * k * each * packs

    inner = {a.variable for a in nest.inner}
    epilogue = [x for x, depends in zip(nest.body, nest.depends) if not depends & inner]
    offsets = [x.sizes[0] for x in epilogue if isinstance(x, Load)] + [store.offset for store in nest.stores] * 2
    cycles += m * vectors * (body_cycles(epilogue) + sum(access_cycles(nest, x, target) for x in offsets))

    outer = estimate(extent(parts.outer))
    depth = _depth(nest, target.own_cache // 2 // panel_row)
    is_whole = depth == nest.inner[0].extent
    tile = Tile(
        rows,
        width,
        depth,
        block=extent(parts.rows) if is_whole else min(-(-m // rows), _ROWS_PER_BLOCK // rows) * rows,
        panels=max(1, min(-(-vectors // width), target.own_cache // 4 // (k * panel_row))) if is_whole else 1,
        packs=packs,
        prefetches=depth >= 4 * rows and outer * m * n * 4 * len(streams(nest)) > target.own_cache // 4,
        defers=is_whole and depth >= 4 * rows and any(isinstance(x, Apply) and x.op in _DIVIDING for x in epilogue),
        by_rows=k * n < k * m + m * n * len(streams(nest)) // 2,  # less is shared, and results stay with their rows
    )
    return replace(nest, tile=tile), outer * cycles


@lru_cache(REMEMBERED_NESTS)
def _best_shape(m: int, vectors: int, k: int, run: int, registers: int) -> tuple[float, int, int]:
    """Cycles, rows and vectors. Only rows within one `run` are evenly spaced; a run of 0 has no end."""

    def tile_cycles(rows: int, width: int) -> float:
        step = max(rows * width / 2, _FMA_LATENCY, 2 * width) + (rows + width) / 12 + 0.2
        return k * step + 12 + rows * width + (4 * rows if run % rows else 0) if width else 0

    def cycles(rows: int, width: int) -> float:
        strip = vectors // width * tile_cycles(rows, width) + tile_cycles(rows, vectors % width)
        return -(-m // rows) * strip * (_UNEVEN_PANELS if vectors % width else 1)

    return min(
        (cycles(rows, width), rows, width)
        for width in range(1, min(vectors, _MOST_VECTORS) + 1)
        for rows in range(1, min(m, _MOST_ROWS) + 1)
        if rows * width + width + 1 <= registers
        and (rows <= _MOST_POINTERS or run % rows == 0 or (rows == m and run > 1))
    )


def _depth(nest: Nest, most: int) -> int:
    """Steps of the first inner axis in a block: all if `most` terms hold them, else equal blocks of at most half."""
    first, terms_in_a_step = nest.inner[0].extent, estimate(extent(nest.inner[1:]))
    if isinstance(first, int) and first <= most // terms_in_a_step:
        return first
    most = max(1, min(most // 2, _LONGEST_BLOCK) // terms_in_a_step)
    return -(-first // -(-first // most)) if isinstance(first, int) else int(min(most, g.bounds(first)[1]))


def panel_rows(nest: Nest) -> int:
    """Transposing writes whole squares, and so may run past a panel's last row."""
    assert nest.tile
    return estimate(nest.tile.depth * extent(nest.inner[1:])) + nest.lanes


def scratch_bytes(nest: Nest) -> tuple[int, int]:
    """What each thread needs for a tiled nest's panels and for its sums."""
    if nest.tile is None or nest.factors is None:
        return 0, 0
    tile, row = nest.tile, nest.tile.vectors * nest.lanes * nest.body[nest.factors[0]].dtype.bytes
    sums = tile.rows if tile.depth == nest.inner[0].extent else tile.block
    return panel_rows(nest) * tile.panels * row * tile.packs, estimate(sums) * row
