"""The graphs behind a library's training function."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tlflow import graph as g
from tlflow.compiler import compile_function
from tlflow.data import Batch, Preprocessing
from tlflow.export.library.routines import BATCH, LEARNING_RATE, MOST_ROWS, ArrayArgument, Routine, input_names
from tlflow.infer.trained import TrainedModel
from tlflow.model import names
from tlflow.model.configured import scalar
from tlflow.model.inputs import RawInputs, with_open_sizes
from tlflow.training.factory import ProgramFactory
from tlflow.training.hyperparameters import hyperparameters
from tlflow.training.staging.optimizers import Optimizer
from tlflow.training.staging.state import StagedState, by_name
from tlflow.training.staging.step import Moment, mean_factor, training_step
from tlflow.training.state import State, StateTensor

_STEP = "step"


class TrainingFunction:
    """One step on the caller's batch, at the caller's learning rate."""

    def __init__(self, factory: ProgramFactory, preprocessing: Preprocessing) -> None:
        self._factory, self._preprocessing = factory, preprocessing
        self.learning_rate = factory.config.peak_rate or max(rate for _, rate in factory.config.rules.values())
        self._state = StagedState(factory.model.configured, is_writable=True)
        self.declared: list[StateTensor] = []
        inputs, second_pass, first_pass = with_open_sizes(preprocessing, BATCH.size, self._stage, any_length=True)
        loss = ArrayArgument("loss", (), g.DType.f32, "the batch's mean loss, before the step", is_output=True)
        self.routine = replace(Routine.of("train", inputs, [loss], [first_pass, second_pass]), trains=True)

    def arrays(self, trained: TrainedModel) -> dict[str, g.Array]:
        """The whole state, as the checkpoint has it."""
        assert trained.checkpoint is not None, "a published model is frozen, so it has no step"
        config, manifest = trained.run.config, trained.run.manifest
        state = State(manifest, self.declared, trained.checkpoint.stored_model(config, manifest))
        numbers = {_STEP: trained.checkpoint.progress.step, names.SEED: config.train.seed}
        arrays = state.model | state.optimizer | {name: np.array(x, np.int64) for name, x in numbers.items()}
        if fresh := state.restore_optimizer(trained.checkpoint):
            compile_function(self._state.first_values(fresh))(arrays | {names.REPEAT: np.zeros((), np.int64)})
        return arrays

    def evaluated(self) -> dict[str, g.Node]:
        """The model's tensors by path, with moving averages in place of their weights."""
        model = self._factory.model.configured
        stand_ins = {x.owner: x.name for x in self.declared if x.stands_in}
        tensors = dict(model.tensors)
        for path, weight in tensors.items():
            if name := stand_ins.get(model.manifest.state_name(path)):
                tensors[path] = g.input(name, weight.shape, weight.dtype)
        return tensors

    def _stage(self, inputs: RawInputs) -> tuple[g.Function, g.Function]:
        """A failed check ends a call only after its updates, so a first pass makes the checks and changes nothing."""
        factory = self._factory
        with g.staging() as stage:
            data = inputs.data(input_names(list(self._preprocessing.raw_inputs())))
            batch = Batch(data, inputs.target(), inputs.weight())
            moment, phases = (
                Moment(scalar(names.SEED), scalar(_STEP)),
                [replace(x, batch_size=MOST_ROWS) for x in factory.phases],
            )
            updates, totals, *_ = training_step(self._state, batch, moment, list(zip(phases, self._optimizers())))
            updates[moment.step] = moment.step + 1
        first_pass = g.Function({}, {}, stage.checks, stage.requirements)
        with g.staging() as last:
            first, *others = (totals[x.prefix + "train_loss"] * mean_factor(totals[x.prefix + "count"]) for x in phases)
            loss = g.cast(sum(others, first), g.DType.f32)
            g.check(_is_finite(loss), loss, "the loss is {value}")
            guarded = {old: g.select(_is_finite(loss), new, old) for old, new in updates.items()}
        second_pass = g.Function({"loss": loss}, by_name(guarded), last.checks, stage.requirements)
        self.declared = self._state.declared_in(updates)
        return second_pass, first_pass

    def _optimizers(self) -> list[Optimizer]:
        """The rates of groups and phases keep their ratios to the caller's, and all other numbers are the config's."""
        numbers, rate = hyperparameters(self._factory.config), g.input(LEARNING_RATE, ())
        g.check((rate >= 0) & _is_finite(rate), rate, "the learning rate cannot be {value}")
        factor = g.cast(rate, g.DType.f64) / (self.learning_rate or 1)
        return [
            Optimizer(x, factor, lambda name, _: g.literal(numbers[name], g.DType.f64))
            for x in self._factory.optimizers
        ]


def _is_finite(x: g.Node) -> g.Node:
    return g.absolute(x) < x.dtype.highest
