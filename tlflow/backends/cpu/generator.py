"""The CPU's half of the compiler."""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import partial

from tlflow import graph as g
from tlflow.backends.cpu.arranging.announcements import add_announcements
from tlflow.backends.cpu.arranging.copies import add_transposed_copies
from tlflow.backends.cpu.arranging.invariants import pack_ahead
from tlflow.backends.cpu.arranging.rows import make_parallel_loops
from tlflow.backends.cpu.arranging.search import arrange
from tlflow.backends.cpu.arranging.sharing import place_barriers, postpone_small_kernels, share_out
from tlflow.backends.cpu.arranging.sliding import sliding_axes
from tlflow.backends.cpu.loading import ENTRY
from tlflow.backends.cpu.targets import Cpu
from tlflow.backends.machine import usable_cores
from tlflow.backends.protocol import Code
from tlflow.base.errors import Place
from tlflow.graph.passes.bf16_pairs import contract_pairs
from tlflow.graph.passes.decoding import decode_in_place, integer_product
from tlflow.graph.passes.rewriting import GraphPass, rewrite
from tlflow.graph.passes.split_reductions import SPLITTING
from tlflow.graph.passes.winograd import fast_convolution
from tlflow.schedule import verify
from tlflow.schedule.lowering import Arranger
from tlflow.schedule.nest import Arrangement, Nest, OpenResults
from tlflow.schedule.passes import Pass
from tlflow.schedule.schedule import Schedule

_LINES_WORTH_A_PROCESS = 6000  # of IR, which take longer than its start


class CpuGenerator:
    attention_tile = 128  # its scores and their gradient fit any L2 cache

    def __init__(self, cpu: Cpu, precision: str) -> None:
        self.cpu, self.precision = cpu, precision

    def graph_passes(self) -> list[GraphPass]:
        """Winograd's transforms would magnify the rounding of bf16."""
        decoding = GraphPass("decoding", partial(rewrite, rules=[integer_product, decode_in_place]))
        splitting = GraphPass("split-reductions", partial(rewrite, rules=SPLITTING))
        if self.precision == "bf16" and self.cpu.target.pairs_bf16:
            return [splitting, GraphPass("bf16-pairs", partial(rewrite, rules=[contract_pairs])), decoding]
        return [GraphPass("winograd", partial(rewrite, rules=[fast_convolution])), splitting, decoding]

    def arranger(self, function: g.Function) -> Arranger:
        sliding = sliding_axes(function)

        def arranged(nest: Nest, open_results: OpenResults, node: g.Node) -> Arrangement:
            slides = tuple((node, axis) in sliding for axis, size in enumerate(node.shape) if size != 1)
            return arrange(nest, open_results, self.cpu.target, slides)

        return arranged

    def kernel_passes(self, disabled: Set[str]) -> list[Pass]:
        passes = [
            Pass("transposed-copies", partial(add_transposed_copies, target=self.cpu.target), verify.bounds),
            Pass("row-fusion", partial(make_parallel_loops, target=self.cpu.target), verify.rows),
            Pass("packing-ahead", partial(pack_ahead, target=self.cpu.target), verify.bounds),
            Pass("threads", share_out, verify.sharing),
            Pass("postponing", postpone_small_kernels, verify.sharing),
            Pass("announcements", add_announcements, verify.sharing),
        ]
        return [each for each in passes if each.name not in disabled]

    def synchronising_passes(self) -> list[Pass]:
        return [Pass("barriers", place_barriers, verify.barriers)]

    def host_operations(self, schedule: Schedule) -> list[tuple[str, Place | None]]:
        return []

    def listing(self, schedules: Sequence[Schedule], is_assembly: bool) -> str:
        from tlflow.backends.cpu.emitting.linking import Assembler
        from tlflow.backends.cpu.emitting.module import CpuModule

        texts = []
        for schedule in schedules:
            module = CpuModule(self.cpu)
            module.add(ENTRY, schedule)
            texts.append(Assembler(str(module), self.cpu).assembly() if is_assembly else str(module))
        return "\n".join(texts)

    def emit(self, schedule: Schedule, timed: bool) -> Code:
        from tlflow.backends.cpu.emitting.linking import link, objects
        from tlflow.backends.cpu.emitting.module import CpuModule

        module = CpuModule(self.cpu)
        entry = module.add(ENTRY, schedule, timed)._asdict()
        count = max(1, min(usable_cores(), module.lines // _LINES_WORTH_A_PROCESS))
        codes = objects(module.pieces(count), self.cpu)
        if library := link(codes):
            return Code(library, ".so", entry)
        [code] = codes if count == 1 else objects(module.pieces(1), self.cpu)  # LLVM links just one in memory
        return Code(code, ".o", entry)
