"""What each program of a model depends on. A spec is all that its builder sees, and is its key in the compile cache.

To make a graph depend on another setting, add a field here. Numbers that the graph can read as it runs belong in
`hyperparameters.py` instead, where changing them compiles nothing. Only a miss in the cache imports the builders.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from tlflow.compiler import Build
from tlflow.config import LossConfig
from tlflow.data import SplitSpec
from tlflow.model import names
from tlflow.model.spec import ModelSpec

if TYPE_CHECKING:
    from tlflow.training.staging.step import StagedStep


@dataclass(frozen=True)
class ObjectiveSpec:
    loss: LossConfig
    class_weights: tuple[float, ...] | None  # in the order of the classes
    batch_size: int  # the largest


@dataclass(frozen=True)
class OptimizerSpec:
    name: str
    groups: tuple[tuple[str, ...], ...]  # the patterns of each
    has_momentum: bool
    clips: bool
    averages: bool


@dataclass(frozen=True)
class InitialisationSpec:
    model: ModelSpec

    def build(self) -> Build:
        return self.model.staged.build(self.model.staged.initialisation)


@dataclass(frozen=True)
class StepGraphSpec:
    """A whole step, or without an optimiser its gradient phase. It is staged once for all batch sizes."""

    model: ModelSpec
    data: SplitSpec
    objective: ObjectiveSpec
    optimizer: OptimizerSpec | None

    @cached_property
    def staged(self) -> StagedStep:
        from tlflow.training.staging.step import gradient_phase, whole_step

        return gradient_phase(self) if self.optimizer is None else whole_step(self, self.optimizer)


@dataclass(frozen=True)
class StepSpec:
    graph: StepGraphSpec
    rows: int | None  # of a batch, or None for any number

    def build(self) -> Build:
        function, objective, learning = self.graph.staged
        sizes = {names.BATCH: self.rows} if self.rows else {}
        facts = {"learning": learning, "figures": list(objective.totals), "logits": objective.logits}
        return self.graph.model.staged.build(function, sizes, **facts)


@dataclass(frozen=True)
class UpdateSpec:
    """The second phase of a step."""

    model: ModelSpec
    optimizer: OptimizerSpec
    learning: tuple[str, ...]  # the paths that have a gradient
    figures: tuple[str, ...]

    def build(self) -> Build:
        from tlflow.training.staging.step import update_phase

        return self.model.staged.build(update_phase(self))
