"""A contraction as a call of the library's matrix product.

An operand that does not lie in memory as a matrix is copied into one first, which is how a convolution's windows
become columns. Whatever was fused onto the sums follows in a kernel of its own.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.cuda.arranging.commands import Matrix, MatrixProduct, derived
from tlflow.backends.cuda.arranging.layout import Axes, matrix_roles, tidied
from tlflow.backends.cuda.targets import Gpu
from tlflow.graph import Dim
from tlflow.schedule.commands import Buffer, Stage
from tlflow.schedule.nest import REMEMBERED_NESTS, Load, Nest, Store, estimate, extent, row_major

_LISTED_ALIGNMENT = 16  # bytes: the library cannot see the addresses in a list, and takes them to be aligned


class _Operand(NamedTuple):
    axes: Axes  # in the order of its copy, if it needs one
    matrix: Matrix
    is_copied: bool


class _Form(NamedTuple):
    batch: tuple[Dim, ...]
    extents: tuple[Dim, Dim, Dim]
    operands: tuple[_Operand, ...]

    @property
    def copied(self) -> int:
        return sum(estimate(extent(x.axes)) for x in self.operands if x.is_copied)


def split_product(stage: Stage, gpu: Gpu) -> list[Stage | MatrixProduct]:
    nest = stage.nest
    if not nest.factors or not (form := _best_form(nest, gpu)):
        return [stage]
    (fold, *factors), body, buffers = nest.factors, list(nest.body), list(stage.buffers)
    dtype, stores = body[fold].dtype, nest.stores
    before: list[Stage] = []
    after: list[Stage] = []

    def copy_of(operand: _Operand) -> Load:
        buffers.append(Buffer("temporary", dtype, extent(operand.axes), ()))
        return Load(dtype, sizes=(row_major(operand.axes),), slot=len(buffers) - 1)

    for number, operand in zip(factors, form.operands):
        if operand.is_copied:
            body[number] = copy = copy_of(operand)
            filling = Nest(operand.axes, (), nest.body, (Store(copy.slot, copy.sizes[0], number),))
            before.append(derived(stage, filling, buffers, "operand"))
    if form.operands[2].is_copied:
        sums = copy_of(form.operands[2])
        stores = (Store(sums.slot, sums.sizes[0], fold),)
        rest = replace(nest.with_value(fold, sums), inner=())
        after.append(derived(stage, rest, buffers, "epilogue"))
    for part in before + after:
        part.nest = tidied(part.nest)

    bare = derived(stage, replace(nest, body=tuple(body), stores=stores), buffers)
    bare.flops = stage.flops
    slots = [x.slot for k in factors if isinstance(x := body[k], Load)] + [stores[0].slot]
    operands = [(buffers[slot], operand.matrix) for slot, operand in zip(slots, form.operands)]
    return [*before, MatrixProduct([bare], extents=form.extents, batch=form.batch, operands=operands), *after]


@lru_cache(REMEMBERED_NESTS)
def _best_form(nest: Nest, gpu: Gpu) -> _Form | None:
    """The order of the axes within rows, columns and sum that leaves the least to copy."""
    if not nest.factors or not (roles := matrix_roles(nest, gpu)):
        return None
    (fold, *factors), (batch, rows, columns) = nest.factors, roles
    a, b, c = *(nest.body[k].sizes[0] for k in factors), nest.stores[-1].offset
    is_bare = [store.value for store in nest.stores] == [fold]
    shared = ((rows, a, c), (columns, b, c), (nest.inner, a, b))
    orders = [dict.fromkeys(nest.by_stride(axes, offset) for offset in offsets) for axes, *offsets in shared]
    forms = []
    listings = [False, True] if len(batch) > 1 else [False]
    for is_listed, m, n, k in itertools.product(listings, *orders):
        sides = ((a, m, k, True), (b, k, n, True), (c, m, n, is_bare))
        operands = tuple(_operand(nest, batch, is_listed, *side) for side in sides)
        counts = tuple(extent(run) for run in _batch_runs(batch, is_listed))
        offsets = [offset for x in operands for offset in (x.matrix.start, *x.matrix.batch_strides)]
        if not is_listed or all(offset * nest.body[fold].dtype.bytes % _LISTED_ALIGNMENT == 0 for offset in offsets):
            forms.append(_Form(counts, (extent(m), extent(n), extent(k)), operands))
    return min(forms, key=lambda form: form.copied)


def _batch_runs(batch: Axes, is_listed: bool) -> list[Axes]:
    """A batch is one stride, unless it `is_listed`, when each matrix has an address of its own."""
    if is_listed:
        return [(a,) for a in batch]
    return [batch] if batch else []


def _operand(
    nest: Nest, batch: Axes, is_listed: bool, offset: Dim, down: Axes, across: Axes, may_stay: bool
) -> _Operand:
    runs = _batch_runs(batch, is_listed)
    if may_stay and (matrix := _matrix(offset, runs, down, across)):
        return _Operand(batch + down + across, matrix, False)
    axes = batch + across + down if nest.by_stride(down + across, offset)[-1] in down else batch + down + across
    matrix = _matrix(row_major(axes), runs, down, across)
    assert matrix
    return _Operand(axes, matrix, True)


def _matrix(offset: Dim, batch: list[Axes], down: Axes, across: Axes) -> Matrix | None:
    """How the library would describe these elements, if it can."""
    runs = [down, across, *batch]
    indices = {a.variable for run in runs for a in run}
    strides = [(g.linear_in(offset, run[-1].variable) or (0, 0))[0] for run in runs]
    start = offset - sum((stride * row_major(run) for stride, run in zip(strides, runs)), 0)
    if indices & g.variables(start, *strides) or not all(map(g.is_nonnegative, strides)):
        return None
    for is_transposed, (leading, unit), span in ((False, strides[:2], across), (True, strides[1::-1], down)):
        if unit == 1 and g.is_nonnegative(leading - extent(span)):
            return Matrix(start, leading, is_transposed, tuple(strides[2:]))
    return None
