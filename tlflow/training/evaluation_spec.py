"""What the program of an evaluation depends on. `specs.py` explains specs."""

from __future__ import annotations

from dataclasses import dataclass

from tlflow.compiler import Build
from tlflow.data import SplitSpec
from tlflow.model.spec import ModelSpec
from tlflow.training.specs import ObjectiveSpec


@dataclass(frozen=True)
class EvaluationSpec:
    model: ModelSpec
    data: SplitSpec
    objective: ObjectiveSpec
    metrics: tuple[str, ...]

    def build(self) -> Build:
        from tlflow.training.staging.evaluation import evaluation

        return evaluation(self.model.staged, self.data, self.objective, self.metrics)
