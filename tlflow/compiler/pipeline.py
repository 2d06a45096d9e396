"""The pipeline: the graph's passes, then the scheduler's, then the back end's code. Each pass is checked."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from tlflow import graph as g
from tlflow.backends.descriptor import Descriptor, formula
from tlflow.backends.protocol import Code, Generator
from tlflow.base.errors import TlflowError
from tlflow.compiler.options import Options
from tlflow.graph import Dim, Size
from tlflow.graph.passes import rules
from tlflow.graph.passes.counters import name_counters
from tlflow.graph.passes.dead_code import remove_dead_code
from tlflow.graph.passes.histories import record_histories
from tlflow.graph.passes.multiply_adds import fuse_multiply_adds
from tlflow.graph.passes.printing import lift_prints
from tlflow.graph.passes.recurrences import batch_recurrences
from tlflow.graph.passes.rewriting import GraphPass, Rule, merge_equal, rewrite
from tlflow.graph.passes.shape_inference import infer_shapes
from tlflow.graph.passes.split_complex import split_complex
from tlflow.graph.passes.wide_products import chunk_wide_products
from tlflow.graph.verify import verify
from tlflow.ops.tiled_attention import tile_attention
from tlflow.schedule.commands import stages_of
from tlflow.schedule.passes import schedule_passes
from tlflow.schedule.schedule import Schedule

# Rules feed each other, so all these sets run in the one pass `rules`.
RULE_SETS = {
    "constant-folding": rules.CONSTANT_FOLDING,
    "algebra": rules.ALGEBRA,
    "fold-transposes": rules.TRANSPOSE_FOLDING,
    "sort-contractions": (rules.sort_contraction,),
}


# Another runtime has its own ways to do these.
_RESTRUCTURING = GraphPass("recurrences", batch_recurrences), GraphPass("wide-products", chunk_wide_products)


def graph_passes(
    generator: Generator | None, known: Mapping[Size, Dim], disabled: Set[str], composite_rule: Rule = rules.unmark
) -> list[GraphPass]:
    """An export to another runtime has no generator, and may keep composites whole by a rule of its own."""
    chosen = [rule for name, rule_set in RULE_SETS.items() if name not in disabled for rule in rule_set]
    passes = [
        GraphPass("split-complex", split_complex),
        GraphPass("shape-inference", partial(infer_shapes, known=known)),
        *([GraphPass("tiled-attention", partial(tile_attention, side=generator.attention_tile))] if generator else ()),
        GraphPass("rules", partial(rewrite, rules=[composite_rule, *chosen])),
        GraphPass("dead-code", remove_dead_code),
        GraphPass("histories", record_histories),
        *((*_RESTRUCTURING, *generator.graph_passes()) if generator else ()),
        GraphPass("common-subexpressions", merge_equal),
        GraphPass("multiply-adds", fuse_multiply_adds),
        GraphPass("counters", name_counters),
    ]
    if "common-subexpressions" in disabled:  # the scheduler still needs one node for each buffer
        passes.append(GraphPass("merge-buffers", partial(merge_equal, kinds=(g.Input, g.Result))))
    return [each for each in passes if each.name not in disabled]


class Plan(Descriptor):
    """A function that has been through every pass. It answers what a compiled program does, and has no code yet."""

    def __init__(
        self,
        function: g.Function,
        options: Options,
        sizes: Mapping[str, int],
        metadata: Any = None,
        announced: Sequence[str] = (),
    ) -> None:
        self.options, self.generator = options, options.backend.generator(options.target, options.precision)
        self.seconds: dict[str, float] = {}
        function, prints = lift_prints(function)
        known = _known_sizes(function, sizes)
        substituted = {} if "shape-inference" in options.disabled else known
        self.function = self._optimised(function, known)
        self.schedule = self._scheduled(replace(Schedule.of(self.function, function, substituted), announced=announced))
        self._shared_bytes = g.substitute(self.schedule.arena.bytes, known)
        fields = {
            "device": options.backend.device,
            "inputs": _declared_types(function.inputs, substituted),
            "outputs": _declared_types(function.outputs, substituted),
            "prints": prints,
            "variables": [str(size) for size in self.schedule.variables],
            "requirements": [(formula(x.condition.slack), x.message, x.place) for x in self.schedule.size_checks()],
            "fixed_sizes": {str(size): value for size, value in known.items()},
            "updated": list(self.function.updates),
            "arena_bytes": formula(self._shared_bytes),
            "thread_bytes": self.schedule.thread_bytes,
            "most_threads": self.schedule.most_threads,
            "kernels": self.schedule.kernels,
            "stages": _stage_figures(self.schedule) if options.timed else [],
            "flops": formula(g.substitute(self.schedule.flops, known)),
            "host_operations": self.generator.host_operations(self.schedule),
            "metadata": metadata,
        }
        super().__init__(fields)

    def arena_formula(self, threads: int) -> Dim:
        """The bytes, in the run-time sizes."""
        return self._shared_bytes + threads * self.schedule.thread_bytes

    def code(self) -> Code:
        with self._running("emit"):
            return self.generator.emit(self.schedule, self.options.timed)

    def _optimised(self, function: g.Function, known: Mapping[Size, Dim]) -> g.Function:
        with self._running("entry"):
            verify(function)
        for name, run in graph_passes(self.generator, known, self.options.disabled):
            with self._running(name):
                since, function = g.next_serial(), run(function)
                verify(function, since)
        return function

    def _scheduled(self, schedule: Schedule) -> Schedule:
        for name, run, check in schedule_passes(self.generator, self.options.disabled):
            with self._running(name):
                run(schedule)
                if os.environ.get("TLFLOW_VERIFY") == "1":
                    check(schedule)
        return schedule

    @contextmanager
    def _running(self, name: str) -> Iterator[None]:
        """A pass frees little, and collections of a growing heap would make its time more than linear."""
        start, collects = time.perf_counter(), gc.isenabled()
        gc.disable()
        try:
            yield
        except AssertionError as error:
            error.add_note(f"in the pass `{name}`")
            raise
        finally:
            if collects:
                gc.enable()
        self.seconds[name] = time.perf_counter() - start


def listing(plans: Sequence[Plan], form: str) -> str:
    """The plans as `graph`, `kernels`, `llvm` or `asm`."""
    if form == "graph":
        return "\n".join(repr(plan.function) for plan in plans)
    if form == "kernels":
        return "\n".join(str(plan.schedule) for plan in plans)
    return plans[0].generator.listing([plan.schedule for plan in plans], is_assembly=form == "asm")


def _known_sizes(function: g.Function, sizes: Mapping[str, int]) -> dict[Size, Dim]:
    """The function's variables that have values, which must not break any of its requirements."""
    names = [str(size) for size in function.variables]
    assert len(set(names)) == len(names), f"two sizes share a name: {sorted(names)}"
    known = g.bind(function.variables, sizes)
    for requirement in function.requirements:
        if g.bounds(g.substitute(requirement.condition.slack, known))[1] < 0:
            values = ", ".join(f"{size} = {value}" for size, value in known.items())
            raise TlflowError(requirement.message, requirement.place, [f"with {values}"])
    return known


def _declared_types(tensors: Mapping[str, g.Node | g.Input], known: Mapping[Size, Dim]) -> dict[str, Any]:
    """As the caller sees them: sizes that were found equal keep their own names, so that they can be checked."""
    return {
        name: ([formula(g.substitute(size, known)) for size in x.shape], x.dtype.storage.name)
        for name, x in tensors.items()
    }


def _stage_figures(schedule: Schedule) -> list[dict[str, Any]]:
    """For each stage in order: its label and place, and its FLOPs and bytes in one call."""
    return [
        {
            "label": stage.label,
            "place": stage.place,
            "flops": formula(stage.flops * times),
            "bytes": formula(stage.traffic * times),
        }
        for stage, times in stages_of(schedule.commands)
    ]
