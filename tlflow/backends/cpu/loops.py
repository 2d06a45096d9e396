"""Any nest as plain loops, with one axis in vector lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tlflow.backends.cpu.sharing import Span, share
from tlflow.backends.ir import Register
from tlflow.backends.point import Point
from tlflow.schedule.nest import Axis, Fold, estimate
from tlflow.schedule.tiling import MOST_UNROLLED, ceil_div

Turn = Callable[[Point, list[Register]], list[Register]]


def emit_loops(point: Point, part: Register, parts: Register) -> None:
    nest, b = point.nest, point.builder
    spans: dict[Axis, Span] = {}
    if nest.axes:
        shared = [nest.axes[0], *sorted(nest.axes[1:], key=lambda a: estimate(a.extent) // _step(point, a))[-1:]]
        counts = [ceil_div(a.extent, _step(point, a)) for a in shared]
        for a, (first, end) in zip(shared, share(point, counts, part, parts)):
            spans[a] = first * _step(point, a), b.intrinsic("smin", end * _step(point, a), point.size(a.extent))
    sweep(point, nest.axes, _at_result, [], spans)


def _step(point: Point, a: Axis) -> int:
    return point.nest.lanes if a == point.nest.along else 1


def sweep(
    point: Point,
    axes: Sequence[Axis],
    turn: Turn,
    carried: list[Register],
    spans: dict[Axis, Span] | None = None,
    unrolls: bool = True,
) -> list[Register]:
    """Run `turn` at each point of the axes, or of their spans, and pass the carried values from one to the next."""
    if not axes:
        return turn(point, carried)
    b, a, step = point.builder, axes[0], _step(point, axes[0])

    def within(index: Register, values: list[Register], end: Register | None = None) -> list[Register]:
        inside = point.across(index, step, end) if step > 1 else point.at({a.variable: index})
        return sweep(inside, axes[1:], turn, values, spans, unrolls)

    if point.nest.tile is None:
        point.hoist()
    is_whole = unrolls and (not spans or a not in spans)
    if (
        is_whole
        and not axes[1:]
        and a in point.nest.inner
        and isinstance(a.extent, int)
        and a.extent <= MOST_UNROLLED * step
    ):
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
    nest, b = point.nest, point.builder
    folds = [number for number, value in enumerate(nest.body) if isinstance(value, Fold)]
    folds_lanes = nest.along in nest.inner

    def accumulate(inside: Point, totals: list[Register]) -> list[Register]:
        for k, number in enumerate(folds):
            total = inside.combine(number, totals[k], inside.value(nest.body[number].operands[0]))
            inside.values[number] = b.select(inside.mask, total, totals[k]) if folds_lanes and inside.mask else total
        if nest.stores_inside:
            inside.store(nest.stores)
        return [inside.values[number] for number in folds]

    if folds or nest.stores_inside:
        totals = sweep(point, nest.inner, accumulate, [point.identity(number, nest.lanes) for number in folds])
        for number, total in zip(folds, totals):
            while folds_lanes and (half := total.type.lanes // 2):
                halves = (b.shuffle(total, total, range(first, first + half)) for first in (0, half))
                total = point.combine(number, *halves)
            point.values[number] = total
    if not nest.stores_inside:
        point.store(nest.stores)
    return []
