"""A spec for each of the trainer's programs. `specs.py` has the parts that they share.

A spec is all that its builder sees, so it is the program's key in the compile cache. Only a miss calls `build`, which
imports `staging/`. A hit gets the program and its `metadata`: the facts that `build` has passed on as JSON.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from tlflow.compiler import Build
from tlflow.data import SplitSpec
from tlflow.model import names
from tlflow.model.spec import ModelSpec
from tlflow.training.specs import OptimizerSpec, PhaseSpec

if TYPE_CHECKING:
    from tlflow.training.staging.graphs import StagedStep


@dataclass(frozen=True)
class InitialisationSpec:
    model: ModelSpec
    loaded: frozenset[str]  # the state names of the tensors to leave alone

    def build(self) -> Build:
        return self.model.configured.build(self.model.configured.initialisation(self.loaded))


@dataclass(frozen=True)
class StepGraph:
    """A step, or a half of one of its phases. It is staged once for all batch sizes."""

    model: ModelSpec

    @cached_property
    def staged(self) -> StagedStep:
        return self.stage(watches=False)

    def stage(self, watches: bool) -> StagedStep:
        raise NotImplementedError

    def cautions(self, rows: int) -> list[str]:
        return []


@dataclass(frozen=True)
class BatchGraph(StepGraph):
    """One that runs the model on a batch."""

    data: SplitSpec

    def cautions(self, rows: int) -> list[str]:
        from tlflow.training.staging.cautions import cautions

        return cautions(self.model.configured, self.data.preprocessing, self.staged.result.objectives, rows)


@dataclass(frozen=True)
class WholeStep(BatchGraph):
    phases: tuple[tuple[PhaseSpec, OptimizerSpec], ...]

    def stage(self, watches: bool) -> StagedStep:
        from tlflow.training.staging.graphs import whole_step

        return whole_step(self.model.configured, self.data, self.phases, watches)


@dataclass(frozen=True)
class GradientHalf(BatchGraph):
    phase: PhaseSpec
    sparse: tuple[str, ...]  # patterns of the tables whose lookups it counts
    section: str  # of the config, which has those patterns

    def stage(self, watches: bool) -> StagedStep:
        from tlflow.training.staging.graphs import gradient_half

        return gradient_half(self.model.configured, self.data, self.phase, self.sparse, self.section, watches)


@dataclass(frozen=True)
class UpdateHalf(StepGraph):
    phase: PhaseSpec
    optimizer: OptimizerSpec
    learning: tuple[str, ...]  # the paths that have a gradient
    figures: tuple[str, ...]

    def stage(self, watches: bool) -> StagedStep:
        from tlflow.training.staging.graphs import update_half

        return update_half(self.model.configured, self.phase, self.optimizer, self.learning, self.figures, watches)


@dataclass(frozen=True)
class StepSpec:
    graph: StepGraph
    rows: int | None  # of a batch, or None for any number
    announces: bool = False  # each sum, as soon as it is complete

    def build(self) -> Build:
        function, state, result = self.graph.staged
        facts = {
            "state": state.declared_in(result.updates),
            "optimizer_sources": state.optimizer_sources,
            "learning": list(result.learning),
            "figures": list(result.totals),
            "logits": max((objective.logits for objective in result.objectives), default=0),
            "dropouts": [path for objective in result.objectives for path in objective.staged.dropouts],
            "cautions": self.graph.cautions(self.rows) if self.rows else [],
        }
        build = state.build(function, {names.BATCH: self.rows} if self.rows else {}, **facts)
        sums = tuple(x.name for x in state.declared_in(result.updates) if x.is_sum)
        return replace(build, announced=sums) if self.announces else build


@dataclass(frozen=True)
class WatchSpec:
    """It computes what the graph does, changes nothing, and gives the sums of `staging/watch.py`."""

    graph: StepGraph

    def build(self) -> Build:
        function, state, result = self.graph.stage(watches=True)
        return state.build(replace(function, outputs=result.watched, updates={}, checks=()))


@dataclass(frozen=True)
class FirstStateSpec:
    graph: StepGraph
    names: frozenset[str]  # of the declared tensors that it starts

    def build(self) -> Build:
        state = self.graph.staged.state
        return state.build(state.first_values(self.names))


@dataclass(frozen=True)
class EvaluationSpec:
    model: ModelSpec
    data: SplitSpec
    phases: tuple[PhaseSpec, ...]
    metrics: tuple[str, ...]

    def build(self) -> Build:
        from tlflow.training.staging.evaluation import evaluation

        return evaluation(self.model.configured, self.data, self.phases, self.metrics)
