"""The training step as graphs. Everything that a step reads or advances is an input, so one call runs many.

A step of one batch is one function. A step of several batches has two phases: each batch adds its gradients and
totals to sums, and then the update divides them by the count, so that every counted element weighs the same.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.lang.model import Step
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel, batch_size, data_nodes, scalar
from tlflow.training.hyperparameters import Hyperparameters
from tlflow.training.specs import OptimizerSpec, StepGraphSpec, UpdateSpec
from tlflow.training.staging.objective import Objective, stage_objective
from tlflow.training.staging.optimizers import master_weights, optimizer_updates

_AUGMENTATION = -1  # folded into the step's key, apart from the model's own draws


class StagedStep(NamedTuple):
    function: g.Function
    objective: Objective
    learning: list[str]  # the paths that have a gradient


class _Clock:
    def __init__(self) -> None:
        self.cursor, self.position, self.first_row = map(scalar, (names.CURSOR, names.POSITION, names.FIRST_ROW))
        self.step = scalar(names.FIRST_STEP) + self.cursor


def whole_step(spec: StepGraphSpec, optimizer: OptimizerSpec) -> StagedStep:
    model, rows = spec.model.staged, batch_size(spec.objective.batch_size)
    with g.staging() as stage:
        clock = _Clock()
        objective = _objective(spec, clock, first_row=0)
        gradients = _gradients(model, objective, seed=1 / g.maximum(objective.count, 1))
        updates = _buffer_updates(model, objective) | _finish(model, optimizer, gradients, objective.totals, clock)
        updates[names.POSITION] = clock.position + rows
    return StagedStep(g.Function({}, updates, stage.checks, stage.requirements), objective, list(gradients))


def gradient_phase(spec: StepGraphSpec) -> StagedStep:
    model, rows = spec.model.staged, batch_size(spec.objective.batch_size)
    with g.staging() as stage:
        clock = _Clock()
        objective = _objective(spec, clock, clock.first_row)
        gradients = _gradients(model, objective, seed=g.constant(1.0))
        added = {names.GRADIENT + path: gradient for path, gradient in gradients.items()}
        added |= {names.TOTAL + name: total for name, total in objective.totals.items()}
        sums = {name: _sum(model, name, x) for name, x in added.items()}
        updates = {name: total + g.cast(added[name], total.dtype) for name, total in sums.items()}
        updates |= _buffer_updates(model, objective) | {names.FIRST_ROW: clock.first_row + rows}
    return StagedStep(g.Function({}, updates, stage.checks, stage.requirements), objective, list(gradients))


def update_phase(spec: UpdateSpec) -> g.Function:
    """Uses the sums, and clears them for the next step, which begins at `first_row` of this one."""
    model = spec.model.staged
    with g.staging() as stage:
        clock = _Clock()
        sums = {path: _sum(model, names.GRADIENT + path, model.tensors[path]) for path in spec.learning}
        totals = {name: _sum(model, names.TOTAL + name, g.constant(0.0)) for name in spec.figures}
        scale = 1 / g.maximum(totals["count"], 1)
        updates = _finish(model, spec.optimizer, {path: total * scale for path, total in sums.items()}, totals, clock)
        updates |= {names.GRADIENT + path: g.zeros_like(total) for path, total in sums.items()}
        updates |= {names.TOTAL + name: g.zeros_like(total) for name, total in totals.items()}
        updates[names.POSITION] = clock.position + clock.first_row
    return g.Function({}, updates, stage.checks, stage.requirements)


def _objective(spec: StepGraphSpec, clock: _Clock, first_row: g.Node | int) -> Objective:
    model, split, seed = spec.model.staged, spec.data, scalar(names.SEED)
    order = g.input(names.ORDER, (g.variable("order_length"),), g.DType.i32)
    places = g.iota([batch_size(spec.objective.batch_size)]) + (clock.position + first_row)
    rows = g.cast(g.take(order, places), g.DType.i64)
    batch = split.batch(data_nodes(split), rows, g.fold_key(g.fold_key(seed, _AUGMENTATION), clock.step))
    step = Step(training=True, seed=seed, step=clock.step, first_row=first_row, frozen=set(model.manifest.frozen))
    return stage_objective(model, batch, step, spec.objective)


def _gradients(model: ConfiguredModel, objective: Objective, seed: g.Node) -> dict[str, g.Node]:
    paths = model.manifest.trained
    found = g.gradients([objective.total], [seed], [model.tensors[path] for path in paths])
    if gradients := {path: gradient for path, gradient in zip(paths, found) if gradient is not None}:
        return gradients
    if paths:
        raise TlflowError("the loss depends on no parameter that may change", objective.place)
    if model.manifest.weights:
        key = model.freezing_key
        raise TlflowError("every parameter is frozen, so there is nothing to train", model.places.of(key))
    notes = ["a parameter is a tensor field that is tracked, such as `Tensor::zeros([3], true)`"]
    raise TlflowError(f"`{model.manifest.struct}` has no parameters to train", objective.place, notes)


def _buffer_updates(model: ConfiguredModel, objective: Objective) -> dict[str, g.Node]:
    return {model.manifest.state_name(path): value for path, value in objective.staged.updates.items()}


def _finish(
    model: ConfiguredModel,
    optimizer: OptimizerSpec,
    gradients: Mapping[str, g.Node],
    totals: Mapping[str, g.Node],
    clock: _Clock,
) -> dict[str, g.Node]:
    """Move the weights, note the step's totals, and count the step."""
    groups = len(optimizer.groups) + 1
    rates = g.take(g.input(names.RATES, (names.MOST_STEPS_IN_A_CALL, groups)), clock.cursor)
    table = g.input(names.HYPERPARAMETERS, (groups, len(Hyperparameters._fields)), model.precision)
    with model.places.blame("optimizer"):
        updates = optimizer_updates(optimizer, model, master_weights(model), gradients, rates, table, clock.step)
    for name, total in totals.items():
        history = g.input(names.HISTORY + name, (names.MOST_STEPS_IN_A_CALL,))
        updates[names.HISTORY + name] = g.scatter(history, clock.cursor, total, adds=False)
    return updates | {names.CURSOR: clock.cursor + 1}


def _sum(model: ConfiguredModel, name: str, like: g.Node) -> g.Node:
    """All sums have one precision, so that they can lie in one block."""
    return g.input(name, like.shape, model.precision.complex if like.dtype.is_complex else model.precision)
