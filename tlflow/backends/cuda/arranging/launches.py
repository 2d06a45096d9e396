"""From the scheduler's commands to launches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tlflow import graph as g
from tlflow.backends.cuda.arranging.commands import Checking
from tlflow.backends.cuda.arranging.products import split_product
from tlflow.backends.cuda.arranging.rows import share_launches
from tlflow.backends.cuda.arranging.scatters import split_scatter
from tlflow.backends.cuda.arranging.threads import split_fold
from tlflow.backends.cuda.targets import Gpu
from tlflow.graph import DType
from tlflow.schedule.commands import Assertion, Buffer, Command, Kernel, Repeat, Stage
from tlflow.schedule.expressions import Body
from tlflow.schedule.nest import Load, Nest, Number, Store
from tlflow.schedule.schedule import Schedule


def make_launches(schedule: Schedule, gpu: Gpu, fuses: bool) -> None:
    """Kernels are taken apart into library calls and stages, and stages are then joined into launches."""
    sites = itertools.count()

    def pieces(command: Command) -> Iterator[Stage | Command]:
        if isinstance(command, Repeat):
            yield replace(command, commands=launches(command.commands))
        elif isinstance(command, Assertion):
            yield _checking(command, next(sites))
        elif isinstance(command, Kernel) and (parts := split_scatter(command.stages[0], gpu)):
            yield from parts
        elif isinstance(command, Kernel):
            for part in split_product(command.stages[0], gpu):
                yield from split_fold(part, gpu) if isinstance(part, Stage) else [part]
        else:
            yield command

    def launches(commands: Sequence[Command]) -> list[Command]:
        return share_launches([piece for command in commands for piece in pieces(command)], gpu, fuses)

    schedule.commands = launches(schedule.commands)


def _checking(assertion: Assertion, site: int) -> Checking:
    """Each check has a record of its own, so that none waits for another.

    It holds three f64, which start at zero: how often the check has passed, then one more than the row of its
    first failure, and that failure's value.
    """
    body, record = Body({}), Buffer("argument", DType.f64, 3, (1,), f"check{site}")

    def apply(op: g.Elementwise, *operands: int) -> int:
        return body.apply(op, DType.bool if op.is_comparison else DType.f64, operands)

    row, value = (body.add(Load(x.dtype, sizes=(0,), slot=body.slot(x))) for x in assertion.buffers)
    passes, old_row, old_value = (body.add(Load(DType.f64, sizes=(k,), slot=body.slot(record))) for k in range(3))
    zero, one = (body.add(Number(DType.f64, text=text)) for text in "01")
    had_failed = apply(g.less, zero, old_row)
    row = apply(g.SELECT, had_failed, old_row, apply(g.add, body.apply(g.Cast(DType.f64), DType.f64, [row]), one))
    passes = apply(g.SELECT, apply(g.less, zero, row), passes, apply(g.add, passes, one))
    fields = (passes, row, apply(g.SELECT, had_failed, old_value, value))
    nest = Nest((), (), body.values, tuple(Store(body.slot(record), k, x) for k, x in enumerate(fields)))
    label = f"check {assertion.message!r}"
    return Checking(nest, tuple(body.slots), label, assertion.place, message=assertion.message, site=site)
