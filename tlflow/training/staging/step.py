"""The training step: from a state and a batch to the next state and the batch's figures.

The trainer's programs and an exported library's training function are all made of this. They differ in where the batch
and the optimiser's numbers come from, and in what becomes of the figures.
"""

from __future__ import annotations

from typing import NamedTuple

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.data import Batch
from tlflow.lang.source import CallContext
from tlflow.model.configured import ConfiguredModel
from tlflow.training.specs import ObjectiveSpec
from tlflow.training.staging.objective import Objective, stage_objective
from tlflow.training.staging.optimizers import Optimizer
from tlflow.training.staging.state import StagedState, Updates


class Moment(NamedTuple):
    """Where in a run a batch lies. Its random draws depend on nothing else."""

    seed: g.Node
    step: g.Node  # the steps before this one
    first_row: g.Node | int = 0  # of the batch, within its step


class StepResult(NamedTuple):
    updates: Updates
    objective: Objective  # whose totals are the figures
    gradients: dict[str, g.Node]  # by path, of the weights that the loss depends on


def training_step(
    state: StagedState, batch: Batch, moment: Moment, loss: ObjectiveSpec, optimizer: Optimizer
) -> StepResult:
    """A step of several batches calls the two halves itself, and adds up gradients between them."""
    buffers, objective, gradients = differentiate(state, batch, moment, loss, of_mean=True)
    return StepResult(buffers | optimizer.updates(state, gradients, moment.step), objective, gradients)


def differentiate(state: StagedState, batch: Batch, moment: Moment, loss: ObjectiveSpec, of_mean: bool) -> StepResult:
    """The forward and backward passes, for the loss's mean or its sum. Of the state, only buffers change."""
    model, paths = state.model, state.model.manifest.trained
    call = CallContext(True, moment.seed, moment.step, moment.first_row, frozen=set(model.manifest.frozen))
    objective = stage_objective(model, batch, call, loss)
    scale = mean_factor(objective.count) if of_mean else g.constant(1.0)
    found = g.gradients([objective.total], [scale], [model.tensors[path] for path in paths])
    gradients = {path: gradient for path, gradient in zip(paths, found) if gradient is not None}
    if not gradients:
        raise _nothing_to_train(model, objective)
    return StepResult({model.tensors[path]: x for path, x in objective.staged.updates.items()}, objective, gradients)


def mean_factor(count: g.Node) -> g.Node:
    """From a sum to a mean, which is 0 where nothing counted."""
    return 1 / g.maximum(count, 1)


def _nothing_to_train(model: ConfiguredModel, objective: Objective) -> TlflowError:
    if model.manifest.trained:
        return TlflowError("the loss depends on no parameter that may change", objective.place)
    if model.manifest.weights:
        place = model.places.of(model.freezing_key)
        return TlflowError("every parameter is frozen, so there is nothing to train", place)
    notes = ["a parameter is a tensor field that is tracked, such as `Tensor::zeros([3], true)`"]
    return TlflowError(f"`{model.manifest.struct}` has no parameters to train", objective.place, notes)
