"""A GPU's half of the compiler."""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import partial

from tlflow import graph as g
from tlflow.backends.cuda.arranging.launches import make_launches
from tlflow.backends.cuda.arranging.layout import lay_out
from tlflow.backends.cuda.arranging.streams import assign_streams
from tlflow.backends.cuda.targets import GPU
from tlflow.backends.protocol import Code
from tlflow.base.errors import Place
from tlflow.graph.passes.rewriting import GraphPass
from tlflow.schedule import verify
from tlflow.schedule.commands import ExternalCall, flattened
from tlflow.schedule.lowering import Arranger
from tlflow.schedule.passes import Pass
from tlflow.schedule.schedule import Schedule


class CudaGenerator:
    attention_tile = 512  # each tile takes several launches

    def __init__(self, precision: str) -> None:
        self.precision = precision

    def graph_passes(self) -> list[GraphPass]:
        """A long sum is split later than for a CPU, once its layout is known."""
        return []

    def arranger(self, function: g.Function) -> Arranger:
        return lambda nest, open_results, node: lay_out(nest, open_results, GPU)

    def kernel_passes(self, disabled: Set[str]) -> list[Pass]:
        fuses = disabled.isdisjoint({"fusion", "row-fusion"})
        return [Pass("launches", partial(make_launches, gpu=GPU, fuses=fuses), verify.bounds)]

    def synchronising_passes(self) -> list[Pass]:
        return [Pass("streams", assign_streams, verify.streams)]

    def host_operations(self, schedule: Schedule) -> list[tuple[str, Place | None]]:
        calls = [command for command, _ in flattened(schedule.commands) if isinstance(command, ExternalCall)]
        return list(dict.fromkeys((call.op.symbol.removeprefix("scipy_").strip("_"), call.place) for call in calls))

    def listing(self, schedules: Sequence[Schedule], is_assembly: bool) -> str:
        """The code of several schedules makes one module."""
        from tlflow.backends.cuda.emitting.module import PtxModule

        module = PtxModule()
        for schedule in schedules:
            module.add(schedule)
        return module.ptx() if is_assembly else str(module)

    def emit(self, schedule: Schedule, timed: bool) -> Code:
        from tlflow.backends.cuda.emitting.module import PtxModule

        module = PtxModule()
        entry = module.add(schedule) | {"precision": self.precision}
        return Code(module.ptx().encode(), ".ptx", entry)
