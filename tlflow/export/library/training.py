"""The graphs behind a library's training function."""

from __future__ import annotations

from dataclasses import replace

from tlflow import graph as g
from tlflow.data import Batch, Preprocessing
from tlflow.export.library.inputs import MOST_ROWS, Inputs, argument_names, with_open_sizes
from tlflow.export.library.routines import LEARNING_RATE, Argument, Routine
from tlflow.lang.model import Step
from tlflow.model.configured import batch_size, scalar
from tlflow.training.factory import ProgramFactory
from tlflow.training.hyperparameters import hyperparameters, peak_rates
from tlflow.training.staging.objective import stage_objective
from tlflow.training.staging.optimizers import master_weights, optimizer_updates

STEP, SEED = "step", "seed"


class TrainingStep:
    def __init__(self, factory: ProgramFactory, preprocessing: Preprocessing) -> None:
        config, self._preprocessing = factory.config, preprocessing
        self.factory, self.model = factory, factory.model.staged
        self._objective = replace(factory.objective, batch_size=MOST_ROWS)
        self._rates, self._hyperparameters = peak_rates(config), hyperparameters(config)
        self.learning_rate = config.optimizer.lr or max(self._rates)

    def routine(self) -> Routine:
        return with_open_sizes(self._preprocessing, batch_size(MOST_ROWS), self._step)

    def _step(self, inputs: Inputs) -> Routine:
        """A failed check ends a call only after its updates, so a first pass makes the checks and changes nothing."""
        model, manifest = self.model, self.model.manifest
        with g.staging() as stage:
            batch = Batch(inputs.data(argument_names(list(self._preprocessing.raw_inputs()))), inputs.target())
            step, rate = scalar(STEP), g.input(LEARNING_RATE, ())
            g.check((rate >= 0) & _is_finite(rate), rate, "the learning rate cannot be {value}")
            now = Step(training=True, seed=scalar(SEED), step=step, first_row=0, frozen=set(manifest.frozen))
            objective = stage_objective(model, batch, now, self._objective)
            scale = 1 / g.maximum(objective.count, 1)
            found = g.gradients([objective.total], [scale], [model.tensors[path] for path in manifest.trained])
            gradients = {path: x for path, x in zip(manifest.trained, found) if x is not None}
            rates = rate * g.literal([own / (self.learning_rate or 1) for own in self._rates], g.DType.f32)
            table = g.literal(self._hyperparameters, model.precision)
            masters = {path: _in_step_with(model.tensors[path], x) for path, x in master_weights(model).items()}
            updates = optimizer_updates(self.factory.optimizer, model, masters, gradients, rates, table, step)
            updates |= {manifest.state_name(path): x for path, x in objective.staged.updates.items()} | {STEP: step + 1}
            first_pass = g.Function({}, {}, tuple(stage.checks), stage.requirements)
        with g.staging() as last:
            loss = g.cast(objective.total * scale, g.DType.f32)
            g.check(_is_finite(loss), loss, "the loss is {value}")
            guarded = {
                name: g.select(_is_finite(loss), x, g.input(name, x.shape, x.dtype)) for name, x in updates.items()
            }
        second_pass = g.Function({"loss": loss}, guarded, last.checks, stage.requirements)
        inputs.arguments.append(Argument("loss", (), g.DType.f32, "the batch's mean loss, before the step", True))
        return Routine("train", [*inputs.extents.values()], inputs.arguments, [first_pass, second_pass], trains=True)


def _in_step_with(weight: g.Node, master: g.Node) -> g.Node:
    """A caller may write a 16-bit weight and leave its master copy alone. The next step then starts from the weight."""
    if master is weight:
        return weight
    return g.select(g.equal(g.cast(master, weight.dtype), weight), master, g.cast(weight, master.dtype))


def _is_finite(x: g.Node) -> g.Node:
    return g.absolute(x) < x.dtype.highest
