"""The pipeline: one checked list of graph passes, then the schedule, the memory plan and the code."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from tlflow import graph as g
from tlflow.backends.cpu.targets import find_cpu
from tlflow.compiler.options import Options
from tlflow.compiler.program import ENTRY, Formula
from tlflow.errors import Place, TlflowError
from tlflow.graph import Dim, Size, rules
from tlflow.graph.planes import split_complex
from tlflow.graph.precision import contract_pairs
from tlflow.graph.pruning import infer_shapes, record_histories, remove_dead_code
from tlflow.graph.rewriting import merge_equal, rewrite
from tlflow.graph.splitting import SPLITTING
from tlflow.graph.verify import verify
from tlflow.schedule.barriers import place_barriers
from tlflow.schedule.memory import plan_memory
from tlflow.schedule.plan import Buffer, Step, dense
from tlflow.schedule.scheduler import Settings, schedule
from tlflow.schedule.target import Target
from tlflow.schedule.verify import verify_barriers, verify_memory
from tlflow.schedule.whole import Schedule, formula

if TYPE_CHECKING:
    from tlflow.backends.cpu.module import Entry

Pass = Callable[[g.Function], g.Function]

STAGES = ("graph", "kernels", "llvm", "asm")


def graph_passes(options: Options, known: Mapping[Size, Dim], pairs_bf16: bool = False) -> list[tuple[str, Pass]]:
    """Rules that feed each other run in one sweep. A name that is not in `PASSES` is not optional."""
    rule_sets = {
        "unmark": (rules.unmark,),
        "constant-folding": rules.CONSTANT_FOLDING,
        "algebra": rules.ALGEBRA,
        "fold-transposes": rules.TRANSPOSE_FOLDING,
        "sort-contractions": (rules.sort_contraction,),
    }
    chosen = [rule for name, some in rule_sets.items() if name not in options.disabled for rule in some]
    passes: list[tuple[str, Pass]] = [
        ("split-complex", split_complex),
        ("shape-inference", partial(infer_shapes, known=known)),
        ("rules", partial(rewrite, rules=chosen)),
        ("split-reductions", partial(rewrite, rules=SPLITTING)),
        *[("bf16", partial(rewrite, rules=[contract_pairs]))] * (options.precision == "bf16" and pairs_bf16),
        ("dead-code", remove_dead_code),
        ("histories", record_histories),
        ("common-subexpressions", merge_equal),
    ]
    if "common-subexpressions" in options.disabled:
        passes.append(("one-node-a-buffer", partial(merge_equal, kinds=(g.Input, g.Result))))
    return [(name, run) for name, run in passes if name not in options.disabled]


class Plan:
    """A function, compiled as far as is asked for."""

    def __init__(self, function: g.Function, options: Options, sizes: Mapping[str, int]) -> None:
        self.options, self.cpu = options, find_cpu(options.target)
        self.seconds: dict[str, float] = {}
        names = [str(size) for size in function.variables]
        assert len(set(names)) == len(names), f"two sizes share a name: {sorted(names)}"
        self._known = g.bind(function.variables, sizes)
        self._substituted = {} if "shape-inference" in options.disabled else self._known
        self._declared = function
        for requirement in function.requirements:
            if g.bounds(g.substitute(requirement.condition.slack, self._known))[1] < 0:
                values = ", ".join(f"{size} = {value}" for size, value in self._known.items())
                raise TlflowError(requirement.message, requirement.place, [f"with {values}"])
        with self._timing("entry"):
            verify(function)
        for name, run in self._passes():
            with self._timing(name):
                since, function = g.next_serial(), run(function)
                verify(function, since)
        self.function = function

    @property
    def target(self) -> Target:
        return self.cpu.target

    def _passes(self) -> list[tuple[str, Pass]]:
        return graph_passes(self.options, self._known, self.target.pairs_bf16)

    def _for_target(self, steps: list[Step], settings: Settings) -> list[Step]:
        return steps

    @contextmanager
    def _timing(self, name: str) -> Iterator[None]:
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

    def _declared_shape(self, shape: g.Shape) -> g.Shape:
        """As the caller sees it: sizes that were found equal keep their own names, so that they can be checked."""
        return tuple(g.substitute(size, self._substituted) for size in shape)

    @cached_property
    def schedule(self) -> Schedule:
        function, disabled = self.function, self.options.disabled
        inputs, outputs = (
            {name: Buffer("argument", x.dtype, g.product(x.shape), dense(x.shape), name) for name, x in side.items()}
            for side in ({**self._declared.inputs, **function.inputs}, function.outputs)
        )
        with self._timing("fusion"):
            settings = Settings(self.target, "fusion" not in disabled)
            steps = self._for_target(schedule(function, inputs, outputs, settings), settings)
        with self._timing("last-use"):
            arena = plan_memory(steps, in_place="last-use" not in disabled)
            if not self.target.gpu:
                place_barriers(steps, arena)
        slacks = [(r, g.substitute(r.condition.slack, self._substituted)) for r in self._declared.requirements]
        open_ones = {
            slack: r._replace(condition=g.Condition(slack)) for r, slack in slacks[::-1] if not g.is_nonnegative(slack)
        }
        variables = sorted(self._declared.variables - self._substituted.keys(), key=str)
        whole = Schedule([*inputs.values(), *outputs.values()], variables, list(open_ones.values())[::-1], steps, arena)
        if os.environ.get("TLFLOW_VERIFY") == "1":
            self._verify(whole)
        return whole

    def _verify(self, whole: Schedule) -> None:
        verify_memory(whole)
        if not self.target.gpu:
            verify_barriers(whole.steps, whole.arena)

    @property
    def kernels(self) -> int:
        return self.schedule.kernels

    @property
    def flops(self) -> Formula:
        return formula(g.substitute(self.schedule.flops, self._known))

    @property
    def arena_formula(self) -> Dim:
        """The bytes that the threads share, in the run-time sizes."""
        return g.substitute(self.schedule.arena.bytes, self._known)

    def arena_bytes(self, sizes: Mapping[str, int] | None = None, threads: int = 1) -> int:
        shared = g.substitute(self.arena_formula, g.bind(self.schedule.variables, sizes or {}))
        return g.concrete([shared])[0] + threads * self.schedule.arena.thread_bytes

    @property
    def on_host(self) -> list[tuple[str, Place | None]]:
        """The operations that have no form for the device, and so run on the CPU."""
        return []

    def emit(self, stage: str, others: Sequence[Plan] = ()) -> str:
        """One of `STAGES` as text, of this plan and then of the others."""
        if others:
            return "\n".join(plan.emit(stage) for plan in (self, *others))
        if stage == "asm":
            from tlflow.backends.cpu.linking import Assembler

            return Assembler(self._code[0], self.cpu).assembly()
        return repr(self.function) if stage == "graph" else str(self.schedule) if stage == "kernels" else self._code[0]

    @cached_property
    def _code(self) -> tuple[str, Entry]:
        from tlflow.backends.cpu.module import Module

        whole, module = self.schedule, Module(self.cpu)
        with self._timing("emit"):
            entry = module.add(ENTRY, whole, self.options.timed)
        return str(module), entry

    def _generated(self) -> tuple[dict[str, Any], bytes, str]:
        from tlflow.backends.cpu.linking import Assembler, link

        source, entry = self._code
        with self._timing("llvm"):
            code = Assembler(source, self.cpu).object()
            library = link(code)
        return entry._asdict(), library or code, ".so" if library else ".o"

    def compiled(self) -> tuple[dict[str, Any], bytes, str]:
        """The manifest, the code, and the suffix of the code's file."""
        entry, code, suffix = self._generated()
        inputs, outputs = (
            {name: ([*map(formula, self._declared_shape(x.shape))], x.dtype.storage.name) for name, x in side.items()}
            for side in (self._declared.inputs, self._declared.outputs)
        )
        manifest = {
            "inputs": inputs,
            "outputs": outputs,
            "updated": list(self.function.updates),
            "variables": [str(size) for size in self.schedule.variables],
            "fixed_sizes": {str(size): value for size, value in self._known.items()},
            "arena_bytes": formula(self.arena_formula),
            "thread_bytes": self.schedule.arena.thread_bytes,
            "kernels": self.kernels,
            "flops": self.flops,
            "is_worth_threads": self.schedule.is_worth_threads,
            "stages": self.schedule.profile() if self.options.timed else [],
            **entry,
        }
        return manifest, code, suffix
