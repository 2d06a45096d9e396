"""The rows of a weight that a step changes.

The gradient of a table that is only looked up is a sum of scatters onto zeros. Read back as the ids and their rows,
it lets an optimiser gather those rows of the weight and of its state, apply its usual rule, and write them back.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tlflow import graph as g

_MOST_DIRECT_IDS = 1 << 16  # that may index scratch memory as they are; clearing it then takes microseconds
_RADIX = 16  # larger ids are taken a digit at a time


class Rows:
    """All of them."""

    def read(self, table: g.Node) -> g.Node:
        """The values that the optimiser works on."""
        return table

    def write(self, table: g.Node, values: g.Node) -> g.Node:
        """The table, with new values in place of those."""
        return values


@dataclass(frozen=True)
class ListedRows(Rows):
    """Those at some ids. Where an id repeats, its last place decides the row, since a scatter writes in order."""

    ids: g.Node

    def read(self, table: g.Node) -> g.Node:
        return g.take(table, self.ids)

    def write(self, table: g.Node, values: g.Node) -> g.Node:
        return g.scatter(table, self.ids, g.stored(values), adds=False)


@dataclass(frozen=True)
class MarkedRows(Rows):
    """Those with a count of uses above 0. Batches and ranks can add up such counts, but every row is visited."""

    uses: g.Node

    def write(self, table: g.Node, values: g.Node) -> g.Node:
        return g.select(g.broadcast(self.uses > 0, table.shape, [0]), values, table)


class Gradient(NamedTuple):
    values: g.Node  # laid out as `rows.read` gives them
    rows: Rows = Rows()


class Lookup(NamedTuple):
    ids: g.Node
    gradient: g.Node  # of the rows that were read


def lookups_in(gradient: g.Node) -> list[Lookup]:
    """The lookups of rows that a weight's gradient is the sum of. There are none if it has any other term."""
    found, pending = [], [gradient]
    while pending:
        term = pending.pop()
        if term.op is g.add:
            pending += reversed(term.inputs)
        elif term.op == g.Scatter(axis=0, batch=0, adds=True) and g.constant_value(term.inputs[0]) == 0:
            found.append(Lookup(*term.inputs[1:]))
        else:
            return []
    return found


def gradient_by_rows(dense: g.Node, lookups: Sequence[Lookup]) -> Gradient:
    """The last place of each id holds that row's whole gradient, and its other places hold zeros.

    So its norm is that of the dense gradient.
    """
    [count] = g.concrete(dense.shape[:1])
    ids = g.concat([g.reshape(lookup.ids, [lookup.ids.count]) for lookup in lookups])
    ids = g.maximum(g.minimum(ids, count - 1), 0)  # as the lookups clamp them
    last_places = _last_places(ids, count)
    total = g.constant(0, (*ids.shape, *dense.shape[1:]), dense.dtype)
    start: g.Dim = 0
    for own_ids, gradient in lookups:
        places = g.reshape(g.narrow(last_places, 0, start, own_ids.count), own_ids.shape)
        total = g.scatter(total, places, gradient)
        start += own_ids.count
    return Gradient(total, ListedRows(ids))


def with_uses_added(uses: g.Node, lookups: Sequence[Lookup]) -> g.Node:
    for lookup in lookups:
        uses = g.scatter(uses, lookup.ids, g.constant(1))
    return uses


def _last_places(ids: g.Node, count: int) -> g.Node:
    """For each of some ids below `count`, the last place at which it occurs.

    Scratch memory for every possible id would grow with the table. So a large id is renamed first: its leading digits
    become their own last place, which is below the number of ids.
    """
    if count <= _MOST_DIRECT_IDS:
        return _last_writers(ids, count)
    leading = _last_places(g.quotient(ids, _RADIX), (count - 1) // _RADIX + 1)
    return _last_writers(leading * _RADIX + (ids & (_RADIX - 1)), ids.count * _RADIX)


def _last_writers(keys: g.Node, count: g.Dim) -> g.Node:
    scratch = g.scatter(g.constant(0, [count], g.DType.i32), keys, g.iota(keys.shape), adds=False)
    return g.cast(g.take(scratch, keys), g.DType.i64)
