"""The step as the trainer runs it. Everything that it reads or advances is an input, so one call runs many steps.

A step of one batch is one function. A step of several batches has two phases: each batch adds its gradients and
totals to sums, and then the update divides them by the count, so that every counted element weighs the same.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tlflow import graph as g
from tlflow.compiler import Build
from tlflow.data import Batch, SplitSpec
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel, batch_size, data_nodes, scalar
from tlflow.training.hyperparameters import Hyperparameters
from tlflow.training.specs import ObjectiveSpec, OptimizerSpec
from tlflow.training.staging.optimizers import Optimizer, required_lookups, sparse_tables
from tlflow.training.staging.rows import with_uses_added
from tlflow.training.staging.state import StagedState, Updates, by_name
from tlflow.training.staging.step import Moment, StepResult, differentiate, mean_factor, training_step
from tlflow.training.state import StateTensor

_AUGMENTATION = -1  # folded into the step's key, apart from the model's own draws


class StagedStep(NamedTuple):
    function: g.Function
    state: list[StateTensor]
    result: StepResult


class _Counters:
    """`names` says what each one counts."""

    def __init__(self) -> None:
        self.cursor, self.position, self.first_row = map(scalar, (names.CURSOR, names.POSITION, names.FIRST_ROW))
        self.step = scalar(names.FIRST_STEP) + self.cursor


def whole_step(model: ConfiguredModel, data: SplitSpec, loss: ObjectiveSpec, optimizer: OptimizerSpec) -> StagedStep:
    state, rows = StagedState(model), batch_size(loss.batch_size)
    with g.staging() as stage:
        counters = _Counters()
        moment = Moment(scalar(names.SEED), counters.step)
        batch = _batch(data, rows, counters, moment)
        result = training_step(state, batch, moment, loss, _optimizer(model, optimizer, counters))
        updates = result.updates | _end_step(result.objective.totals, counters)
        updates[counters.position] = counters.position + rows
    function = g.Function({}, by_name(updates), stage.checks, stage.requirements)
    return StagedStep(function, state.declared_in(updates), result)


def gradient_phase(model: ConfiguredModel, data: SplitSpec, loss: ObjectiveSpec, sparse: Sequence[str]) -> StagedStep:
    state, rows = StagedState(model), batch_size(loss.batch_size)
    with g.staging() as stage:
        counters = _Counters()
        moment = Moment(scalar(names.SEED), counters.step, counters.first_row)
        result = differentiate(state, _batch(data, rows, counters, moment), moment, loss, of_mean=False)
        terms = {state.declare_sum(names.GRADIENT + path, path): x for path, x in result.gradients.items()}
        terms |= {state.declare_sum(names.TOTAL + name): x for name, x in result.objective.totals.items()}
        updates = {total: total + g.cast(term, total.dtype) for total, term in terms.items()}
        for path, uses in _uses(state, sparse, result.gradients).items():
            updates[uses] = with_uses_added(uses, required_lookups(model, path, result.gradients[path]))
        updates |= result.updates | {counters.first_row: counters.first_row + rows}
    function = g.Function({}, by_name(updates), stage.checks, stage.requirements)
    return StagedStep(function, state.declared_in(updates), result)


def update_phase(
    model: ConfiguredModel, optimizer: OptimizerSpec, learning: Sequence[str], figures: Sequence[str]
) -> Build:
    """Uses the sums, and clears them for the next step, which begins at `first_row` of this one."""
    state = StagedState(model)
    with g.staging() as stage:
        counters = _Counters()
        sums = {path: state.declare_sum(names.GRADIENT + path, path) for path in learning}
        totals = {name: state.declare_sum(names.TOTAL + name) for name in figures}
        gradients = {path: total * mean_factor(totals["count"]) for path, total in sums.items()}
        uses = _uses(state, optimizer.sparse, learning)
        updates = _optimizer(model, optimizer, counters).updates(state, gradients, counters.step, uses)
        updates |= _end_step(totals, counters)
        updates |= {total: g.zeros_like(total) for total in (*sums.values(), *totals.values(), *uses.values())}
        updates[counters.position] = counters.position + counters.first_row
    function = g.Function({}, by_name(updates), stage.checks, stage.requirements)
    return model.build(function, state=state.declared_in(updates))


def _uses(state: StagedState, sparse: Sequence[str], learning: Iterable[str]) -> dict[str, g.Node]:
    """For each sparse table, how often the step's batches have looked up each row."""
    tables = sparse_tables(state.model, sparse)
    return {path: state.declare_row_sums(names.USES + path, path) for path in learning if path in tables}


def _batch(data: SplitSpec, size: g.Size, counters: _Counters, moment: Moment) -> Batch:
    """The next rows in the order."""
    order = g.input(names.ORDER, (g.variable("order_length"),), g.DType.i32)
    rows = g.cast(g.take(order, g.iota([size]) + (counters.position + moment.first_row)), g.DType.i64)
    return data.batch(data_nodes(data), rows, g.fold_key(g.fold_key(moment.seed, _AUGMENTATION), moment.step))


def _optimizer(model: ConfiguredModel, spec: OptimizerSpec, counters: _Counters) -> Optimizer:
    groups = len(spec.groups) + 1
    rates = g.take(g.input(names.RATES, (names.MOST_STEPS_IN_A_CALL, groups)), counters.cursor)
    table = g.input(names.HYPERPARAMETERS, (groups, len(Hyperparameters._fields)), model.precision)
    return Optimizer(spec, rates, table)


def _end_step(totals: Mapping[str, g.Node], counters: _Counters) -> Updates:
    """Note the step's totals, and count the step."""
    updates = {}
    for name, total in totals.items():
        history = g.input(names.HISTORY + name, (names.MOST_STEPS_IN_A_CALL,))
        updates[history] = g.scatter(history, counters.cursor, total, adds=False)
    return updates | {counters.cursor: counters.cursor + 1}
