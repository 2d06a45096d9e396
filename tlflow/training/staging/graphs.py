"""The step as the trainer runs it. Everything that it reads or advances is an input, so one call runs many steps.

A step of one batch is one function. With several batches or ranks, each phase has two halves: each batch adds its
gradients and totals to sums, and then the update divides them by the count, so that every counted element weighs alike.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tlflow import graph as g
from tlflow.data import Batch, SplitSpec
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel, batch_size, data_nodes, scalar
from tlflow.training.specs import OptimizerSpec, PhaseSpec
from tlflow.training.staging.optimizers import Optimizer, required_lookups, sparse_tables
from tlflow.training.staging.rows import with_uses_added
from tlflow.training.staging.state import StagedState, Updates, by_name
from tlflow.training.staging.step import Moment, StepResult, descend, differentiate, mean_factor, training_step

_AUGMENTATION = -1  # folded into the step's key, apart from the model's own draws


class StagedStep(NamedTuple):
    function: g.Function
    state: StagedState
    result: StepResult


class _Counters:
    """`names` says what each one counts."""

    def __init__(self) -> None:
        self.cursor, self.position, self.first_row = map(scalar, (names.CURSOR, names.POSITION, names.FIRST_ROW))
        self.moment = Moment(scalar(names.SEED), scalar(names.FIRST_STEP) + self.cursor)


def whole_step(
    model: ConfiguredModel, data: SplitSpec, phases: Sequence[tuple[PhaseSpec, OptimizerSpec]], watches: bool
) -> StagedStep:
    state, rows = StagedState(model), batch_size(phases[0][0].batch_size)
    with g.staging():
        counters = _Counters()
        batch = _batch(data, rows, counters, counters.moment)
        optimized = [(phase, _optimizer(spec, counters)) for phase, spec in phases]
        result = training_step(state, batch, counters.moment, optimized, watches)
        advanced = {counters.cursor: counters.cursor + 1, counters.position: counters.position + rows}
        return _staged(state, result, _history(result.totals, counters) | advanced)


def gradient_half(
    model: ConfiguredModel, data: SplitSpec, phase: PhaseSpec, sparse: Sequence[str], section: str, watches: bool
) -> StagedStep:
    state, rows = StagedState(model), batch_size(phase.batch_size)
    with g.staging():
        counters = _Counters()
        moment = counters.moment._replace(first_row=counters.first_row)
        batch = _batch(data, rows, counters, moment)
        result, gradients = differentiate(state, batch, moment.within(phase), phase, of_mean=False, watches=watches)
        paths = sorted(gradients, key=lambda path: gradients[path].serial)  # as the backward pass completes them
        terms = {state.declare_sum(names.GRADIENT + path, path): gradients[path] for path in paths}
        terms |= {state.declare_sum(names.TOTAL + name): x for name, x in result.totals.items()}
        g.current_stage().origin = g.Origin("gradient")
        updates = {total: total + g.cast(term, total.dtype) for total, term in terms.items()}
        for path, uses in _uses(state, sparse, section, gradients).items():
            updates[uses] = with_uses_added(uses, required_lookups(model, path, gradients[path], section))
        return _staged(state, result, updates | {counters.first_row: counters.first_row + rows})


def update_half(
    model: ConfiguredModel,
    phase: PhaseSpec,
    optimizer: OptimizerSpec,
    learning: Sequence[str],
    figures: Sequence[str],
    watches: bool,
) -> StagedStep:
    """Uses the sums, and clears them for the next phase or step."""
    state = StagedState(model)
    with g.staging():
        counters = _Counters()
        sums = {path: state.declare_sum(names.GRADIENT + path, path) for path in learning}
        totals = {name: state.declare_sum(names.TOTAL + name) for name in figures}
        gradients = {path: total * mean_factor(totals[phase.prefix + "count"]) for path, total in sums.items()}
        uses, moment = _uses(state, optimizer.sparse, optimizer.key, learning), counters.moment.within(phase)
        result = descend(state, gradients, totals, moment, phase, _optimizer(optimizer, counters), watches, uses)
        cleared = {total: g.zeros_like(total) for total in (*sums.values(), *totals.values(), *uses.values())}
        return _staged(state, result, _history(result.totals, counters) | cleared)


def _staged(state: StagedState, result: StepResult, further: Updates) -> StagedStep:
    stage, result = g.current_stage(), result._replace(updates=result.updates | further)
    return StagedStep(g.Function({}, by_name(result.updates), stage.checks, stage.requirements), state, result)


def _uses(state: StagedState, sparse: Sequence[str], section: str, learning: Iterable[str]) -> dict[str, g.Node]:
    """For each sparse table, how often the step's batches have looked up each row."""
    tables = sparse_tables(state.model, sparse, section)
    return {path: state.declare_row_sums(names.USES + path, path) for path in learning if path in tables}


def _batch(data: SplitSpec, size: g.Size, counters: _Counters, moment: Moment) -> Batch:
    """The next rows in the order."""
    g.current_stage().origin = g.Origin("data")
    order = g.input(names.ORDER, (g.variable("order_length"),), g.DType.i32)
    rows = g.cast(g.take(order, g.iota([size]) + (counters.position + moment.first_row)), g.DType.i64)
    return data.batch(data_nodes(data), rows, g.fold_key(g.fold_key(moment.seed, _AUGMENTATION), moment.step))


def _optimizer(spec: OptimizerSpec, counters: _Counters) -> Optimizer:
    factors = g.input(names.RATE_FACTORS, (names.MOST_STEPS_IN_A_CALL,), g.DType.f64)
    return Optimizer(spec, g.take(factors, counters.cursor), lambda name, count: g.input(name, [count], g.DType.f64))


def _history(totals: Mapping[str, g.Node], counters: _Counters) -> Updates:
    updates = {}
    for name, total in totals.items():
        history = g.input(names.HISTORY + name, (names.MOST_STEPS_IN_A_CALL,))
        updates[history] = g.scatter(history, counters.cursor, total, adds=False)
    return updates
