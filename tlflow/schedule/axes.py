"""Changes to a nest's axes that keep its meaning: splitting away divisions, and merging neighbours."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from tlflow import graph as g
from tlflow.graph import Dim, Size
from tlflow.graph.sizes import terms
from tlflow.schedule.nest import REMEMBERED_NESTS, Axis, Guarded, Load, Nest, axis, extent


def substituted(nest: Nest, values: Mapping[Size, Dim], axes: tuple[Axis, ...], inner: tuple[Axis, ...]) -> Nest:
    return nest.mapped(lambda size: g.substitute(size, values), axes, inner)


def split_divisions(nest: Nest) -> Nest:
    """Where an index is divided by a factor of its extent, loop over quotient and remainder instead."""
    while found := next(_divided(nest), None):
        old, factor = found
        name = str(old.variable)[1:]
        parts = axis(f"{name}a", old.extent // factor), axis(f"{name}b", factor)
        axes, inner = (
            tuple(b for a in some for b in (parts if a == old else (a,))) for some in (nest.axes, nest.inner)
        )
        nest = substituted(nest, {old.variable: parts[0].variable * factor + parts[1].variable}, axes, inner)
    return replace(nest, body=tuple(_coarse_guards(x) if isinstance(x, Load | Guarded) else x for x in nest.body))


def _divided(nest: Nest) -> Iterator[tuple[Axis, Dim]]:
    """The axes that some index divides by a factor of their extent, each with that factor."""
    for dividend, divisor in _divisions(*nest.sizes()):
        for a in nest.axes + nest.inner:
            slope, _ = g.linear_in(dividend, a.variable) or (0, 0)
            if slope != 0 and divisor % slope == 0:
                factor = divisor // slope
                if factor not in (1, a.extent) and g.bounds(factor)[0] > 0 and a.extent % factor == 0:
                    yield a, factor


def _divisions(*sizes: Dim) -> Iterator[tuple[Dim, ...]]:
    pending = list(sizes)
    while pending:
        size = pending.pop()
        for atom in size.atoms if isinstance(size, Size) else ():
            if atom.kind != "variable":
                pending += atom.operands
            if atom.kind == "floor":
                yield atom.operands


def _coarse_guards(value: Load | Guarded) -> Load | Guarded:
    """`32 * i + j >= 0` with `j < 32` is `i >= 0`, which is the same for a whole vector along `j`."""

    def coarse(guard: Dim) -> Dim:
        options = [guard // abs(factor) for monomial, factor in terms(guard) if monomial]
        return min([guard, *options], key=lambda size: (any(_divisions(size)), len(g.variables(size))))

    first = 1 if isinstance(value, Load) else 0  # a load's first size is its offset
    guards = dict.fromkeys(coarse(guard) for guard in value.sizes[first:] if not g.is_nonnegative(guard))
    return replace(value, sizes=(*value.sizes[:first], *guards))


def merge_neighbours(nest: Nest) -> Nest:
    """Two axes become one where every index treats them as one."""
    for is_inner in (False, True):
        position = 0
        while position + 1 < len(some := nest.inner if is_inner else nest.axes):
            outer, last = some[position : position + 2]
            if not all(_continues(size, outer, last) for size in nest.sizes()):
                position += 1
                continue
            whole = axis(str(outer.variable)[1:], outer.extent * last.extent)
            some = (*some[:position], whole, *some[position + 2 :])
            axes, inner = (nest.axes, some) if is_inner else (some, nest.inner)
            nest = substituted(nest, {outer.variable: 0, last.variable: whole.variable}, axes, inner)
    return nest


def merge_columns(nest: Nest, operand: int) -> Nest | None:
    """The last axes as one, where only that operand of a contraction tells them apart. It is then gathered."""
    assert nest.factors
    gathered = nest.expression(operand)
    others = [size for x in nest.body if x not in gathered for size in x.sizes]
    others += [store.offset for store in nest.stores]
    own = nest.depends[operand] - nest.depends[sum(nest.factors[1:]) - operand]
    count = 0
    for a, following in zip(nest.axes[::-1], (None, *nest.axes[::-1])):
        is_next = following is None or all(_continues(size, a, following) for size in others)
        if not (is_next and a.variable in own and isinstance(a.extent, int)):
            break
        count += 1
    if count < 2:
        return None
    merged = nest.axes[-count:]
    whole = axis(str(merged[0].variable)[1:], extent(merged))
    return substituted(nest, unravel(whole.variable, merged), (*nest.axes[:-count], whole), nest.inner)


def unravel(position: Dim, axes: Sequence[Axis]) -> dict[Size, Dim]:
    indices: dict[Size, Dim] = {}
    for a in reversed(axes[1:]):
        position, indices[a.variable] = position // a.extent, position % a.extent
    return indices | {a.variable: position for a in axes[:1]}


def _continues(size: Dim, outer: Axis, last: Axis) -> bool:
    coarse, fine = g.linear_in(size, outer.variable), g.linear_in(size, last.variable)
    return coarse is not None and fine is not None and coarse[0] == fine[0] * last.extent


@lru_cache(REMEMBERED_NESTS)
def without_shifts(nest: Nest) -> tuple[Nest, dict[int, int]]:
    """The nest with each slot's constant offset taken out, so that the iterations of an unrolled loop are equal."""
    shifts: dict[int, int] = {}
    guarded = {x.slot for x in nest.body if isinstance(x, Load) and x.sizes[1:]}  # these fall back on element 0
    for slot, offset in nest.accesses:
        constant = sum(factor for monomial, factor in terms(offset) if not monomial)
        shifts.setdefault(slot, 0 if slot in guarded else constant)
    body = (
        replace(x, sizes=(x.sizes[0] - shifts[x.slot], *x.sizes[1:])) if isinstance(x, Load) else x for x in nest.body
    )
    stores = (store._replace(offset=store.offset - shifts[store.slot]) for store in nest.stores)
    return replace(nest, body=tuple(body), stores=tuple(stores)), shifts
