"""The pipeline for a GPU: the same passes and fusion, and then launches in place of threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tlflow.backends.cuda.targets import GPU
from tlflow.compiler.pipeline import Pass, Plan, graph_passes
from tlflow.errors import Place
from tlflow.schedule.gpu.launches import as_launches
from tlflow.schedule.plan import Call, Step, flattened
from tlflow.schedule.scheduler import Settings
from tlflow.schedule.target import Target


class GpuPlan(Plan):
    @property
    def target(self) -> Target:
        return GPU

    def _passes(self) -> list[tuple[str, Pass]]:
        """A GPU needs a long sum in other parts than threads do, and cuts them when it knows the layout."""
        return [(name, run) for name, run in graph_passes(self.options, self._known) if name != "split-reductions"]

    def _for_target(self, steps: list[Step], settings: Settings) -> list[Step]:
        assert settings.target.gpu
        return as_launches(steps, settings.target.gpu, settings.fuses)

    @property
    def on_host(self) -> list[tuple[str, Place | None]]:
        calls = (step for step, _ in flattened(self.schedule.steps) if isinstance(step, Call))
        return list(dict.fromkeys((call.op.symbol.removeprefix("scipy_").strip("_"), call.place) for call in calls))

    def emit(self, stage: str, others: Sequence[Plan] = ()) -> str:
        """The code of several plans makes one module."""
        if stage not in ("llvm", "asm"):
            return super().emit(stage, others)
        from tlflow.backends.cuda.module import Module

        module = Module()
        for plan in (self, *others):
            module.add(plan.schedule)
        return module.ptx() if stage == "asm" else str(module)

    def _generated(self) -> tuple[dict[str, Any], bytes, str]:
        from tlflow.backends.cuda.module import Module

        whole, module = self.schedule, Module()
        with self._timing("emit"):
            entry = module.add(whole)
        with self._timing("llvm"):
            ptx = module.ptx()
        facts = {"gpu": self.options.gpu, "precision": self.options.precision, "on_host": self.on_host}
        return entry | facts, ptx.encode(), ".ptx"
