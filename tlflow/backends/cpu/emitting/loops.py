"""Any nest as plain loops, with one axis in vector lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tlflow import graph as g
from tlflow.backends.cpu.arranging.search import sums_integers_first
from tlflow.backends.cpu.arranging.tiling import MOST_UNROLLED
from tlflow.backends.cpu.emitting.sharing import Range, Span, share
from tlflow.backends.llvm.builder import Register
from tlflow.backends.llvm.point import Point
from tlflow.graph.sizes import ceil_div
from tlflow.schedule.nest import LONGEST_RUN, Axis, Load, Nest, estimate

CACHE_LINE = 64
_PREFETCH_BYTES = 2048
_FAR_ELEMENTS = 1 << 16

Visit = Callable[[Point, list[Register]], list[Register]]


def emit_loops(point: Point, part: Register, parts: Register) -> None:
    nest, b = point.nest, point.builder
    spans: dict[Axis, Span] = {}
    if nest.axes:
        shared = [nest.axes[0], *sorted(nest.axes[1:], key=lambda a: estimate(a.extent) // _step(point, a))[-1:]]
        ranges = [Range(ceil_div(a.extent, _step(point, a))) for a in shared]
        for a, (first, end) in zip(shared, share(point, ranges, part, parts)):
            spans[a] = first * _step(point, a), b.intrinsic("smin", end * _step(point, a), point.size(a.extent))
    sweep(point, nest.axes, _at_result, [], spans)


def _step(point: Point, a: Axis) -> int:
    return point.nest.lanes if a == point.nest.along else 1


def sweep(
    point: Point,
    axes: Sequence[Axis],
    visit: Visit,
    carried: list[Register],
    spans: dict[Axis, Span] | None = None,
    unrolls: bool = True,
) -> list[Register]:
    """Run `visit` at each point of the axes, or of their spans, and pass the carried values from one to the next."""
    if not axes:
        return visit(point, carried)
    b, a, step = point.builder, axes[0], _step(point, axes[0])

    def within(index: Register, values: list[Register], end: Register | None = None) -> list[Register]:
        inside = point.across(index, step, end) if step > 1 else point.at({a.variable: index})
        return sweep(inside, axes[1:], visit, values, spans, unrolls)

    if point.nest.tile is None:
        point.hoist()
    is_whole = unrolls and a in point.nest.inner and not any(x in (spans or ()) for x in axes)
    steps = g.product(ceil_div(x.extent, _step(point, x)) for x in axes)
    if is_whole and isinstance(a.extent, int) and isinstance(steps, int) and steps <= MOST_UNROLLED:
        for first in range(0, a.extent, step):
            carried = within(b.constant(first), carried, b.constant(a.extent) if first + step > a.extent else None)
        return carried
    start, end = spans[a] if spans and a in spans else (b.constant(0), point.size(a.extent))
    has_tail = a.extent % step != 0
    whole = b.intrinsic("smax", start, end - (end - start) % step) if has_tail else end
    if not (isinstance(a.extent, int) and a.extent < step):
        with b.loop(start, whole, step, carried) as loop:
            loop.carried = within(loop.index, loop.carried)
        carried = loop.carried
    if has_tail:
        with b.when((whole < end) & (start < end), carried) as tail:
            tail.carried = within(whole, tail.carried, end)
        carried = tail.carried
    return carried


def _at_result(point: Point, _: list[Register]) -> list[Register]:
    nest = point.nest
    if nest.stores_inside:
        sweep(point, nest.inner, _store_inside, [] if nest.fold is None else [point.identity(nest.fold, nest.lanes)])
        return []
    if nest.fold is not None:
        total = _fold(point, nest.fold)
        while nest.along in nest.inner and (half := total.type.lanes // 2):
            halves = (point.builder.shuffle(total, total, range(first, first + half)) for first in (0, half))
            total = point.combine(nest.fold, *halves)
        point.values[nest.fold] = total
    point.store(nest.stores)
    return []


def _store_inside(point: Point, totals: list[Register]) -> list[Register]:
    """One step of a scan, which has a running total, or of a scatter, which has none."""
    if (fold := point.nest.fold) is not None:
        totals = [point.accumulate(fold, *totals)]
        point.values[fold] = totals[0]
    point.store(point.nest.stores)
    return totals


def _fold(point: Point, fold: int) -> Register:
    """The total in each lane. A sum that may be long is added in runs, as `Point.end_run` explains."""
    nest, b = point.nest, point.builder
    identity = point.identity(fold, nest.lanes // 4 if sums_integers_first(nest, nest.along) else nest.lanes)

    streamed = _streamed_matrices(nest)

    def add_term(inside: Point, totals: list[Register]) -> list[Register]:
        for load in streamed:
            ahead = b.at(inside.address(load.slot, load.dtype, load.sizes[0]), "i8", _PREFETCH_BYTES)
            for line in range(0, nest.lanes * load.dtype.bytes, CACHE_LINE):
                b.prefetch(b.at(ahead, "i8", line))
        total = inside.accumulate(fold, *totals)
        return [b.select(inside.mask, total, *totals) if nest.along in nest.inner and inside.mask else total]

    if not nest.drifts or (cut := _cut_into_runs(point)) is None:
        return sweep(point, nest.inner, add_term, [identity])[0]
    position, length = cut
    long = nest.inner[position]

    def add_runs(outside: Point, carried: list[Register]) -> list[Register]:
        end = outside.size(long.extent)
        outside.hoist()
        with b.loop(0, end, length, carried) as loop:
            total, start = loop.carried
            span = loop.index, b.intrinsic("smin", loop.index + length, end)
            [run] = sweep(outside, nest.inner[position:], add_term, [start], {long: span})
            loop.carried = outside.end_run(fold, total, run)
        return loop.carried

    return sweep(point, nest.inner[:position], add_runs, [identity, identity], unrolls=False)[0]


def _streamed_matrices(nest: Nest) -> list[Load]:
    """That of a large matrix-vector product. It is asked for ahead, since a processor stops doing so at each page."""
    if not (nest.factors or nest.scaled_integers) or nest.along not in nest.inner:
        return []
    axes = {a.variable for a in nest.axes}
    loads = [x for x in nest.body if isinstance(x, Load) and axes <= g.variables(x.sizes[0])]
    # By its whole reach, since in a parallel loop the nest reads only a few rows at a time.
    return [x for x in loads if nest.lane_slope(x.sizes[0]) == 1 and g.bounds(x.sizes[0])[1] >= _FAR_ELEMENTS]


def _cut_into_runs(point: Point) -> tuple[int, int] | None:
    """The position of the inner axis that runs divide, and a run's length along it. None if one run holds all."""
    terms = 1
    for position, a in reversed(list(enumerate(point.nest.inner))):
        steps = g.bounds(ceil_div(a.extent, _step(point, a)))[1]
        if terms * steps > LONGEST_RUN:
            return position, LONGEST_RUN // terms * _step(point, a)
        terms *= max(1, int(steps))
    return None
