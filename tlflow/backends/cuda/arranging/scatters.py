"""Scatters with many ids, such as an embedding's gradient, in parallel over the ids and without atomic additions.

The ids are first sorted, stably, by counting: each one's place is the number of those that come before it. Equal ids
are then neighbours in that order, and their values are added in two levels, so that a frequent id holds nobody up:

    for each id that begins a run of `ids_in_a_run` equal ones:  partial[id] = the sum of that run's values
    for each id that is the first of its kind:                   table[id] += the sum of its runs' partials

A scatter that replaces needs only the last id of each kind. Counting is quadratic, so ids are sorted within slabs, and
the slabs write to the table one after another. The order of every sum follows from the ids alone.
"""

from __future__ import annotations

from dataclasses import replace

from tlflow import graph as g
from tlflow.backends.cuda.arranging.commands import USUAL_BLOCK, Launch, LimitedNest, renumbered_lookup
from tlflow.backends.cuda.targets import Gpu
from tlflow.graph import Dim, DType, Size
from tlflow.graph.sizes import ceil_div
from tlflow.schedule.axes import unravel
from tlflow.schedule.commands import Buffer, Command, Repeat, Stage
from tlflow.schedule.expressions import Body
from tlflow.schedule.nest import (
    Apply,
    Axis,
    Guarded,
    Index,
    Load,
    Nest,
    Number,
    Store,
    axis,
    estimate,
    extent,
    looked_up,
    lookup,
    lookups_in,
    row_major,
)

_FIELD = 1 << 16  # one sum holds three counts, each below this


def split_scatter(stage: Stage, gpu: Gpu) -> list[Stage | Command] | None:
    """None unless it is a scatter whose other axes would leave most of the GPU idle while it goes through its ids."""
    nest = stage.nest
    if not nest.stores_inside or nest.fold is not None or len(keys := lookups_in(nest.stores[0].offset)) != 1:
        return None
    has_own_ids_in_each_row = any(a.variable in nest.depends[keys[0]] for a in nest.axes)
    is_worth_it = estimate(extent(nest.inner)) >= gpu.fewest_sorted_ids and estimate(extent(nest.axes)) < gpu.threads
    if has_own_ids_in_each_row or not is_worth_it or nest.body[nest.stores[0].value].dtype in (DType.bf16, DType.bool):
        return None
    return _Scatter(stage, keys[0], gpu).pieces()


class _Body(Body):
    def __init__(self, original: Stage) -> None:
        super().__init__({})
        self._original = original
        self._copies: dict[int, int] = {}

    def element(self, buffer: Buffer, offset: Dim) -> int:
        return self.add(Load(buffer.dtype, sizes=(offset,), slot=self.slot(buffer)))

    def size(self, buffer: Buffer, offset: Dim, bound: Dim) -> Size:
        """An element, as an index below a bound."""
        return lookup(self.element(buffer, offset), bound)

    def store(self, buffer: Buffer, offset: Dim, size: Dim) -> Store:
        return Store(self.slot(buffer), offset, self.add(Index(buffer.dtype, sizes=(size,))))

    def number(self, value: int, dtype: DType = DType.i64) -> int:
        return self.add(Number(dtype, text=str(value)))

    def copy(self, number: int, position: Dim) -> int:
        """A value of the original nest, for the id in that position. A body copies for one position only."""
        if number not in self._copies:
            nest, value = self._original.nest, self._original.nest.body[number]
            indices: dict[Size, Dim] = unravel(position, nest.inner)
            for variable in sorted(g.variables(*value.sizes), key=str):
                if (source := looked_up(variable)) is not None:
                    indices[variable] = renumbered_lookup(variable, self.copy(source, position))
            operands = tuple(self.copy(k, position) for k in value.operands)
            value = replace(value, operands=operands, sizes=tuple(g.substitute(x, indices) for x in value.sizes))
            if isinstance(value, Load):
                value = replace(value, slot=self.slot(self._original.buffers[value.slot]))
            self._copies[number] = self.add(value)
        return self._copies[number]

    def stage(self, nest: Nest, label: str) -> Stage:
        return Stage(nest, tuple(self.slots), f"{label} of {self._original.label}", self._original.place)

    def launch(self, axes: tuple[Axis, ...], inner: tuple[Axis, ...], store: Store, limit: int, label: str) -> Launch:
        nest = LimitedNest(axes, inner, self.values, (store,), along=axes[-1], limit=limit)
        return Launch([self.stage(nest, label)], threads=USUAL_BLOCK)


class _Scatter:
    def __init__(self, stage: Stage, key: int, gpu: Gpu) -> None:
        self.stage, self.nest, self.key = stage, stage.nest, key
        self.count, self.run, self.slab = extent(self.nest.inner), gpu.ids_in_a_run, gpu.ids_in_a_slab
        self.width = g.smallest(self.count, self.slab)  # of the fullest slab
        self.each = axis("id", self.count)
        self.added = self._added()
        self.keys = Buffer("temporary", DType.i64, self.count, ())
        self.order = Buffer("temporary", DType.i32, self.count, ())  # the position of the id in each place
        self.places = Buffer("temporary", DType.i32, self.count, ())
        self.terms = Buffer("temporary", DType.i32, self.count, ())  # in the run that an id begins, or 0
        self.writes = Buffer("temporary", DType.i32, self.count, ())  # the runs that an id takes to the table, or 0
        dtype = self.nest.body[self.nest.stores[0].value].dtype
        self.partials = Buffer("temporary", dtype, self.count * extent(self.nest.axes), ())

    def pieces(self) -> list[Stage | Command]:
        first: list[Stage | Command] = [self._keys(), self._sorting()]
        if self.added is not None:
            first.append(self._runs(self.added))
        if g.bounds(self.count)[1] <= self.slab:
            return [*first, self._writing(0)]
        slabs = ceil_div(self.count, self.slab)
        counter = g.variable("slab", 0, slabs - 1)
        return [*first, Repeat(counter, slabs, [self._writing(counter * self.slab)])]

    def _added(self) -> int | None:
        """The value that is added to the table, unless the scatter replaces."""
        [store] = self.nest.stores
        value = self.nest.body[store.value]
        if isinstance(value, Apply) and value.op is g.add:
            old = self.nest.body[value.operands[0]]
            if isinstance(old, Load) and old.slot == store.slot:
                return value.operands[1]
        return None

    def _keys(self) -> Stage:
        body, own = _Body(self.stage), self.each.variable
        key = body.copy(self.key, own)
        store = Store(body.slot(self.keys), own, key)
        return body.stage(Nest((self.each,), (), body.values, (store,)), "ids")

    def _sorting(self) -> Stage:
        body, own, within = _Body(self.stage), self.each.variable, axis("other", self.width)
        start = own // self.slab * self.slab
        other = start + within.variable
        mine, theirs = (body.element(self.keys, at) for at in (own, self._clamped(other)))

        def if_less(left: int, right: int, then: int, otherwise: int) -> int:
            return body.apply(g.SELECT, DType.i64, [body.apply(g.less, DType.bool, [left, right]), then, otherwise])

        earlier, later, nothing = (body.number(x) for x in (1 + _FIELD, _FIELD**2, 0))
        if_equal = body.add(Guarded(DType.i64, (earlier, later), (own - 1 - other,)))
        term = if_less(theirs, mine, body.number(1), if_less(mine, theirs, nothing, if_equal))
        counts = lookup(body.fold(g.SUM, DType.i64, self._if_present(body, other, term, nothing)), _FIELD**3)
        place = self._clamped(start + counts % _FIELD)
        before, remaining = counts // _FIELD % _FIELD, counts // _FIELD**2  # equal ids; it is one of those remaining
        if self.added is None:
            stores = [body.store(self.writes, own, g.largest(2 - remaining, 0))]
        else:
            begins_a_run, is_first = (g.largest(1 - x, 0) for x in (before % self.run, before))
            stores = [
                body.store(self.order, place, own),
                body.store(self.places, own, place),
                body.store(self.terms, own, begins_a_run * g.smallest(remaining, self.run)),
                body.store(self.writes, own, is_first * ceil_div(remaining, self.run)),
            ]
        return body.stage(Nest((self.each,), (within,), body.values, tuple(stores)), "sorting")

    def _runs(self, added: int) -> Launch:
        body, own, step = _Body(self.stage), self.each.variable, axis("step", self.run)
        limit, axes = body.element(self.terms, own), (self.each, *self.nest.axes)
        total = body.fold(g.SUM, self.partials.dtype, body.copy(added, self._following(body, own, step.variable)))
        return body.launch(axes, (step,), Store(body.slot(self.partials), row_major(axes), total), limit, "runs")

    def _writing(self, start: Dim) -> Launch:
        body, within, [store] = _Body(self.stage), axis("id", self.width), self.nest.stores
        own, table, dtype = self._clamped(start + within.variable), self.stage.buffers[store.slot], self.partials.dtype
        limit = self._if_present(
            body, start + within.variable, body.element(self.writes, own), body.number(0, DType.i32)
        )
        [key] = (x for x in g.variables(store.offset) if looked_up(x) is not None)
        offset = g.substitute(store.offset, {key: renumbered_lookup(key, body.element(self.keys, own))})
        inner: tuple[Axis, ...] = ()
        if self.added is None:
            value = body.copy(store.value, own)
        else:
            inner = (axis("step", ceil_div(self.slab, self.run)),)
            run = self._following(body, own, inner[0].variable * self.run)
            partial = body.element(self.partials, run * extent(self.nest.axes) + row_major(self.nest.axes))
            value = body.apply(g.add, dtype, [body.element(table, offset), body.fold(g.SUM, dtype, partial)])
        return body.launch((within, *self.nest.axes), inner, Store(body.slot(table), offset, value), limit, "writes")

    def _following(self, body: _Body, position: Dim, distance: Dim) -> Size:
        """The position of the id that comes so many places after this one."""
        return body.size(self.order, self._clamped(body.size(self.places, position, self.count) + distance), self.count)

    def _clamped(self, position: Dim) -> Dim:
        return g.smallest(position, self.count - 1)

    def _if_present(self, body: _Body, position: Dim, value: int, otherwise: int) -> int:
        """The last slab may be short."""
        room = self.count - 1 - position
        return (
            value
            if g.is_nonnegative(room)
            else body.add(Guarded(body.values[value].dtype, (value, otherwise), (room,)))
        )
