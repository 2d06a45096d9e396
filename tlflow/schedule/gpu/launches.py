"""From the scheduler's steps to launches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tlflow import graph as g
from tlflow.graph import DType
from tlflow.schedule.gpu.plan import Checking
from tlflow.schedule.gpu.products import split_product
from tlflow.schedule.gpu.rows import share_launches
from tlflow.schedule.gpu.threads import split_fold
from tlflow.schedule.lowering import Body
from tlflow.schedule.nest import Load, Nest, Number, Store
from tlflow.schedule.plan import Buffer, Kernel, Repeat, Report, Stage, Step
from tlflow.schedule.target import Gpu


def as_launches(steps: Sequence[Step], gpu: Gpu, fuses: bool) -> list[Step]:
    sites = itertools.count()

    def pieces(step: Step) -> Iterator[Stage | Step]:
        if isinstance(step, Repeat):
            yield replace(step, steps=launches(step.steps))
        elif isinstance(step, Report):
            yield _checking(step, next(sites))
        elif isinstance(step, Kernel):
            for part in split_product(step.stages[0], gpu):
                yield from split_fold(part, gpu) if isinstance(part, Stage) else [part]
        else:
            yield step

    def launches(steps: Sequence[Step]) -> list[Step]:
        return share_launches([piece for step in steps for piece in pieces(step)], gpu, fuses)

    return launches(steps)


def _checking(report: Report, site: int) -> Checking:
    """Each check has a record of its own, so that none waits for another.

    It holds three f64, which start at zero: how often the check has passed, then one more than the row of its
    first failure, and that failure's value.
    """
    body, record = Body({}), Buffer("argument", DType.f64, 3, (1,), f"check{site}")

    def apply(op: g.Elementwise, *operands: int) -> int:
        return body.apply(op, DType.bool if op.is_comparison else DType.f64, operands)

    row, value = (body.add(Load(x.dtype, sizes=(0,), slot=body.slot(x))) for x in report.buffers)
    passes, old_row, old_value = (body.add(Load(DType.f64, sizes=(k,), slot=body.slot(record))) for k in range(3))
    zero, one = (body.add(Number(DType.f64, text=text)) for text in "01")
    had_failed = apply(g.less, zero, old_row)
    row = apply(g.SELECT, had_failed, old_row, apply(g.add, body.apply(g.Cast(DType.f64), DType.f64, [row]), one))
    passes = apply(g.SELECT, apply(g.less, zero, row), passes, apply(g.add, passes, one))
    fields = (passes, row, apply(g.SELECT, had_failed, old_value, value))
    nest = Nest((), (), body.values, tuple(Store(body.slot(record), k, x) for k, x in enumerate(fields)))
    label = f"check {report.message!r}"
    return Checking(nest, tuple(body.slots), label, report.place, 0, message=report.message, site=site)
