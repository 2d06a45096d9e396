"""A spec for each of the trainer's programs. `specs.py` has the parts that they share.

A spec is all that its builder sees, so it is the program's key in the compile cache. Only a miss calls `build`, which
imports `staging/`. A hit gets the program and its `metadata`: the facts that `build` has passed on as JSON.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from tlflow.compiler import Build
from tlflow.data import SplitSpec
from tlflow.model import names
from tlflow.model.spec import ModelSpec
from tlflow.training.specs import ObjectiveSpec, OptimizerSpec

if TYPE_CHECKING:
    from tlflow.training.staging.phases import StagedStep


@dataclass(frozen=True)
class InitialisationSpec:
    model: ModelSpec
    loaded: frozenset[str]  # the state names of the tensors to leave alone

    def build(self) -> Build:
        return self.model.configured.build(self.model.configured.initialisation(self.loaded))


@dataclass(frozen=True)
class StepGraphSpec:
    """A whole step, or without an optimiser its gradient phase. It is staged once for all batch sizes."""

    model: ModelSpec
    data: SplitSpec
    objective: ObjectiveSpec
    optimizer: OptimizerSpec | None
    sparse: tuple[str, ...]  # patterns of the tables whose lookups a gradient phase counts

    @cached_property
    def staged(self) -> StagedStep:
        from tlflow.training.staging.phases import gradient_phase, whole_step

        if self.optimizer is None:
            return gradient_phase(self.model.configured, self.data, self.objective, self.sparse)
        return whole_step(self.model.configured, self.data, self.objective, self.optimizer)


@dataclass(frozen=True)
class StepSpec:
    graph: StepGraphSpec
    rows: int | None  # of a batch, or None for any number

    def build(self) -> Build:
        function, state, result = self.graph.staged
        sizes = {names.BATCH: self.rows} if self.rows else {}
        facts = {
            "learning": list(result.gradients),  # the paths of the weights that the loss depends on
            "figures": list(result.objective.totals),
            "logits": result.objective.logits,
        }
        return self.graph.model.configured.build(function, sizes, state=state, **facts)


@dataclass(frozen=True)
class UpdateSpec:
    """The second phase of a step."""

    model: ModelSpec
    optimizer: OptimizerSpec
    learning: tuple[str, ...]  # the paths that have a gradient
    figures: tuple[str, ...]

    def build(self) -> Build:
        from tlflow.training.staging.phases import update_phase

        return update_phase(self.model.configured, self.optimizer, self.learning, self.figures)


@dataclass(frozen=True)
class EvaluationSpec:
    model: ModelSpec
    data: SplitSpec
    objective: ObjectiveSpec
    metrics: tuple[str, ...]

    def build(self) -> Build:
        from tlflow.training.staging.evaluation import evaluation

        return evaluation(self.model.configured, self.data, self.objective, self.metrics)
