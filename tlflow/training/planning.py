"""What is known of a program before any code is generated."""

from __future__ import annotations

from collections.abc import Mapping

from tlflow import graph as g
from tlflow.compiler import Build, Options, TensorSpec, plan_function, usable_cores


class Planned:
    """Answers the questions about memory that a compiled `Program` does, under the same names."""

    def __init__(self, build: Build, options: Options) -> None:
        self.plan = plan_function(build.function, options, build.sizes)
        self.metadata = build.metadata
        self.updated = frozenset(build.function.updates)
        self.inputs = {
            name: TensorSpec(g.concrete(x.shape), x.dtype.storage)
            for name, x in build.function.inputs.items()
            if not g.variables(*x.shape)
        }

    @property
    def useful_threads(self) -> int:
        return usable_cores() if self.plan.schedule.is_worth_threads else 1

    @property
    def flops(self) -> int:
        return int(self.plan.flops)

    def arena_bytes(self, sizes: Mapping[str, int], threads: int) -> int:
        return self.plan.arena_bytes(sizes, threads)

    def arena_formula(self, threads: int) -> g.Dim:
        return self.plan.arena_formula + threads * self.plan.schedule.arena.thread_bytes
