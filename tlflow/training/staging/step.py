"""The training step: from a state and a batch to the next state and the batch's figures.

The trainer's programs and an exported library's training function are all made of this. They differ in where the batch
and the optimiser's numbers come from, and in what becomes of the figures.

Each phase is staged on the state as it is before the step. It is then built again on what the phases before it have
left, in a loop if it repeats.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.data import Batch
from tlflow.lang.source import CallContext
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel, scalar
from tlflow.model.manifest import matching
from tlflow.training.figures import GRADIENT_NORM
from tlflow.training.specs import PhaseSpec
from tlflow.training.staging import watch
from tlflow.training.staging.objective import Objective, stage_objective
from tlflow.training.staging.optimizers import Optimizer
from tlflow.training.staging.state import StagedState, Updates

_FIRST_PHASE = -4  # folded into the seed, apart from every step; the others count down
_OPTIMIZER = -1  # folded into a phase's seed, apart from the model's own draws


class Moment(NamedTuple):
    """Where in a run a batch lies. Its random draws depend on nothing else."""

    seed: g.Node
    step: g.Node  # the steps before this one
    first_row: g.Node | int = 0  # of the batch, within its step
    repeat: g.Node | int = 0  # how often the phase has run in this step

    def within(self, phase: PhaseSpec) -> Moment:
        if phase.number is None:
            return self
        repeat = scalar(names.REPEAT) if phase.repeat > 1 else 0
        return self._replace(seed=g.fold_key(g.fold_key(self.seed, _FIRST_PHASE - phase.number), repeat), repeat=repeat)


class StepResult(NamedTuple):
    updates: Updates
    totals: dict[str, g.Node]  # each figure's sum, by its name with its phase's prefix
    watched: dict[str, g.Node]  # the sums of `watch`, if they were asked for
    learning: Sequence[str] = ()  # the paths of the weights that a loss depends on
    objectives: Sequence[Objective] = ()


def training_step(
    state: StagedState,
    batch: Batch,
    moment: Moment,
    phases: Sequence[tuple[PhaseSpec, Optimizer]],
    watches: bool = False,
) -> StepResult:
    """A step of several batches calls the two halves of each phase itself, and adds up gradients between them."""
    stage, whole = g.current_stage(), StepResult({}, {}, {})
    for phase, optimizer in phases:
        now, first_check = moment.within(phase), len(stage.checks)
        passes, gradients = differentiate(state, batch, now, phase, of_mean=True, watches=watches)
        update = descend(state, gradients, passes.totals, now, phase, optimizer, watches=watches)
        own = _joined(passes, update)
        if phase.number is not None:
            checks, stage.checks[first_check:] = stage.checks[first_check:], []
            own = _after(whole.updates, own, checks, now, phase.repeat)
        whole = _joined(whole, own)
    return whole


def differentiate(
    state: StagedState, batch: Batch, moment: Moment, phase: PhaseSpec, of_mean: bool, watches: bool
) -> tuple[StepResult, dict[str, g.Node]]:
    """The forward and backward passes, for the loss's mean or its sum. Of the state, only buffers change."""
    model, paths = state.model, trained_in(state.model, phase)
    objective = stage_objective(model, batch, training_call(model, moment), phase)
    scale = mean_factor(objective.count) if of_mean else g.constant(1.0)
    found = g.gradients([objective.total], [scale], [model.tensors[path] for path in paths])
    gradients = {path: gradient for path, gradient in zip(paths, found) if gradient is not None}
    if not gradients:
        raise _nothing_to_train(model, objective, phase)
    buffers = {model.tensors[path]: x for path, x in objective.staged.updates.items()}
    totals = {phase.prefix + name: total for name, total in objective.totals.items()}
    watched = watch.activations(objective.staged.layers) if watches else {}
    return StepResult(buffers, totals, watched, list(gradients), [objective]), gradients


def training_call(model: ConfiguredModel, moment: Moment) -> CallContext:
    return CallContext(True, moment.seed, moment.step, moment.first_row, set(model.manifest.frozen), model.evaluated)


def descend(
    state: StagedState,
    gradients: Mapping[str, g.Node],
    totals: Mapping[str, g.Node],
    moment: Moment,
    phase: PhaseSpec,
    optimizer: Optimizer,
    watches: bool,
    uses: Mapping[str, g.Node] = {},
) -> StepResult:
    """The optimiser's half of a phase. The gradient's norm joins the totals, unless the model logs one of its own."""
    context = CallContext(True, g.fold_key(moment.seed, _OPTIMIZER), moment.step * phase.repeat + moment.repeat)
    updates, norm = optimizer.updates(state, gradients, phase, context, uses)
    if norm is not None:
        count = totals[phase.prefix + "count"]
        totals = {**totals, phase.prefix + GRADIENT_NORM: g.cast(norm, count.dtype) * count, **totals}
    return StepResult(updates, dict(totals), watch.updates(state.model, gradients, updates) if watches else {})


def mean_factor(count: g.Node) -> g.Node:
    """From a sum to a mean, which is 0 where nothing counted."""
    return 1 / g.maximum(count, 1)


def _joined(first: StepResult, second: StepResult) -> StepResult:
    learning, objectives = [*first.learning, *second.learning], [*first.objectives, *second.objectives]
    watched = watch.added([*first.watched.items(), *second.watched.items()])
    return StepResult(first.updates | second.updates, first.totals | second.totals, watched, learning, objectives)


def _after(earlier: Updates, phase: StepResult, checks: Sequence[g.Node], moment: Moment, repeats: int) -> StepResult:
    """The phase, on the state that earlier ones have left. Its figures are those of its last repeat."""
    figures = [*phase.totals.values(), *phase.watched.values()]
    values = [*phase.updates.values(), *figures]

    def once(replaced: Updates) -> list[g.Node]:
        built = g.replay([*values, *checks], earlier | replaced)
        g.current_stage().checks += built[len(values) :]
        return built[: len(values)]

    if isinstance(repeat := moment.repeat, g.Node):
        start = [*(earlier.get(x, x) for x in phase.updates), *map(g.zeros_like, figures)]
        new = g.loop(repeats, start, lambda k, state: once(dict(zip(phase.updates, state)) | {repeat: g.size_value(k)}))
    else:
        new = once({})
    results = iter(new)
    return phase._replace(
        updates=dict(zip(phase.updates, results)),
        totals=dict(zip(phase.totals, results)),
        watched=dict(zip(phase.watched, results)),
    )


def trained_in(model: ConfiguredModel, phase: PhaseSpec) -> list[str]:
    manifest = model.manifest
    if phase.trainable is None:
        return manifest.trained
    with model.places.blame(phase.key("trainable")):
        chosen = matching(phase.trainable, manifest.weights, manifest.ties, phase.key("trainable"))
    return [path for path in manifest.trained if path in chosen]


def _nothing_to_train(model: ConfiguredModel, objective: Objective, phase: PhaseSpec) -> TlflowError:
    if model.manifest.trained and phase.trainable is not None:
        message = f"`{objective.staged.method.name}` depends on no parameter that this phase may change"
        return TlflowError(message, model.places.of(phase.key("trainable")))
    if model.manifest.trained:
        return TlflowError("the loss depends on no parameter that may change", objective.place)
    if model.manifest.weights:
        place = model.places.of(model.freezing_key)
        return TlflowError("every parameter is frozen, so there is nothing to train", place)
    notes = ["a parameter is a tensor field that is tracked, such as `Tensor::zeros([3], true)`"]
    return TlflowError(f"`{model.manifest.struct}` has no parameters to train", objective.place, notes)
