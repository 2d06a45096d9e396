"""The loss of a batch as a sum and a count, which add up exactly over batches and ranks."""

from __future__ import annotations

from dataclasses import dataclass

from tlflow import graph as g
from tlflow.base.errors import Place, TlflowError
from tlflow.data import Batch
from tlflow.lang.model import Staged
from tlflow.lang.source import CallContext
from tlflow.model.configured import ConfiguredModel, batch_size
from tlflow.model.outputs import rising_quantiles
from tlflow.ops import losses
from tlflow.ops.common import as_float
from tlflow.training.figures import is_reserved
from tlflow.training.specs import PhaseSpec


@dataclass(frozen=True)
class Objective:
    total: g.Node
    count: g.Node
    staged: Staged  # the call of `forward` or `loss`
    place: Place | None  # of the method that was called
    output: g.Node | None = None  # of `forward`, unless the model has its own loss
    logits: int = 0  # how many classes the labels must stay below, under cross-entropy

    @property
    def totals(self) -> dict[str, g.Node]:
        """Each figure's sum: divided by `count`, it is the figure."""
        logs = {name: g.cast(value, self.count.dtype) * self.count for name, value in self.staged.logs.items()}
        return {"count": self.count, "train_loss": self.total, **logs}


def stage_objective(model: ConfiguredModel, batch: Batch, context: CallContext, spec: PhaseSpec) -> Objective:
    """Call the model on the batch, and add the loss."""
    g.current_stage().origin = g.Origin()
    objective = (_models_own_loss if spec.loss.name == "model" else _built_in_loss)(model, batch, context, spec)
    for name in objective.staged.logs:
        if is_reserved(name):
            raise TlflowError(f"`Param::log` cannot use the name `{name}`, which a run has already", objective.place)
    return objective


def _built_in_loss(model: ConfiguredModel, batch: Batch, context: CallContext, spec: PhaseSpec) -> Objective:
    settings = spec.loss
    if batch.target is None:
        raise TlflowError(f"`{settings.name}` needs a target, and the data has none", model.places.of("data.train"))
    staged = model.forward(batch.inputs, context)
    output, target = staged.output, batch.target
    place = _after_call(staged, settings.name)
    if output.dtype.is_complex:
        raise TlflowError(f"`{settings.name}` needs real numbers, and `forward` returns {output.dtype}", place)
    logits = 0
    if settings.task == "classes":
        labels = labels_for(output, target)
        [logits] = g.concrete(output.shape[-1:])
        if logits < 2:
            notes = [f"give the model `$classes` outputs, or use `loss: binary_{settings.name}` or `loss: mse`"]
            raise TlflowError("`forward` returns one logit, whose cross-entropy is always 0", place, notes)
        if settings.name == "focal":
            loss = losses.focal(output, labels, settings.gamma, _weights(model, spec, logits))
        else:
            loss = losses.cross_entropy(output, labels, _weights(model, spec, logits), settings.label_smoothing)
    elif settings.name == "binary_focal":
        loss = losses.binary_focal(aligned(output, target), target, settings.gamma, _weights(model, spec, 2))
    elif settings.name == "binary_cross_entropy":
        class_weights = _weights(model, spec, 2)
        loss = losses.binary_cross_entropy(aligned(output, target), target, class_weights, settings.label_smoothing)
    elif settings.name == "quantile":
        loss = _quantile_loss(output, target, settings.quantiles)
    elif settings.name == "huber":
        loss = losses.huber(aligned(output, target), target, g.equal(target, target), settings.delta)
    else:
        function = losses.squared_error if settings.name == "mse" else losses.absolute_error
        loss = function(aligned(output, target), target, g.equal(target, target))
    total = losses.Loss(_weighted(loss.terms, batch.weight, place), loss.counted).total
    return Objective(total, g.cast(loss.count, total.dtype), staged, place, output, logits)


def _quantile_loss(output: g.Node, target: g.Node, quantiles: tuple[float, ...]) -> losses.Loss:
    target, count = g.reshape(target, (target.shape[0], -1)), len(quantiles)
    rows, targets = target.shape
    if output.shape not in ((rows, targets * count), (rows, targets, count)):
        wanted = " or ".join(map(g.format_shape, [(rows, targets * count), (rows, targets, count)]))
        message = f"the model gives {g.format_shape(output.shape)}, but {count} quantiles of each target need {wanted}"
        raise g.current_stage().error(f"{message}; `$outputs` in `model.args` is that width", [output])
    return losses.pinball(rising_quantiles(as_float(output), count), target, g.equal(target, target), quantiles)


def _models_own_loss(model: ConfiguredModel, batch: Batch, context: CallContext, spec: PhaseSpec) -> Objective:
    """The method returns the losses, or those and a mask of the ones that count. One number is a mean over the rows."""
    staged = model.own_loss(spec.method, batch, context, spec.key("loss"))
    place = _after_call(staged, "mean")
    weight = None if "weight" in staged.arguments else batch.weight  # a method that takes them applies them
    match staged.result:
        case (g.Node() as terms, g.Node() as mask):
            counted = g.not_equal(aligned(mask, terms), 0)
            total, count = (
                g.reduce(g.SUM, _weighted(g.choose(counted, terms, 0), weight, place)),
                g.reduce(g.SUM, counted),
            )
        case _:
            terms = staged.output
            count = g.size_value(terms.count if terms.count != 1 else batch_size(spec.batch_size))
            total = g.reduce(g.SUM, _weighted(terms, weight, place)) * (count if terms.count == 1 else 1)
    if not terms.dtype.is_float or terms.dtype.is_complex:
        raise TlflowError(f"`{spec.method}` must return real floats, not {terms.dtype}", place)
    return Objective(total, g.cast(count, g.promote(total.dtype, g.DType.f32)), staged, place)


def _weighted(terms: g.Node, weight: g.Node | None, place: Place | None) -> g.Node:
    """The rows' weights have a mean of 1 over their split, so the count stays as it is."""
    if weight is None:
        return terms
    if terms.shape[:1] != weight.shape:
        notes = ["return a loss for each row, or take `weight: Option<Tensor> = None` and apply it there"]
        message = f"the rows have weights, but the loss has the shape {g.format_shape(terms.shape)}"
        raise TlflowError(message, place, notes)
    return terms * g.broadcast(g.cast(weight, terms.dtype), terms.shape, [0])


def _after_call(staged: Staged, operation: str) -> Place | None:
    """What follows belongs to the method as a whole."""
    stage = g.current_stage()
    stage.place, stage.origin = staged.method.place, g.Origin(operation=operation)
    return stage.place


def _weights(model: ConfiguredModel, spec: PhaseSpec, classes: int) -> g.Node | None:
    """Weights by name or by count cover the data's classes; the model may have outputs to spare."""
    if (weights := spec.class_weights) is None:
        return None
    if isinstance(spec.loss.class_weights, tuple) and len(weights) != classes:
        message = f"`loss.class_weights` has {len(weights)} weights for {classes} classes"
        raise TlflowError(message, model.places.of("loss.class_weights"))
    return g.literal([*weights, *[1.0] * classes][:classes], g.DType.f32)


def aligned(output: g.Node, target: g.Node) -> g.Node:
    """The output in the target's shape. Only axes of one may differ: to broadcast [B] against [B, 1] is never meant."""
    mine, theirs = (_without_ones(x.shape) for x in (output, target))
    facts = g.current_stage().facts
    if len(mine) != len(theirs) or any(facts.decide(g.same_size(a, b)) is False for a, b in zip(mine, theirs)):
        shapes = f"{g.format_shape(output.shape)}, but the targets are {g.format_shape(target.shape)}"
        raise g.current_stage().error(f"the model gives {shapes}", [output])
    return g.reshape(output, target.shape)


def labels_for(logits: g.Node, target: g.Node) -> g.Node:
    if logits.rank < 2 or _without_ones(logits.shape[:-1]) != _without_ones(target.shape):
        wanted = g.format_shape([*target.shape, "classes"])  # type: ignore[list-item]
        shapes = f"{g.format_shape(logits.shape)}, but labels of {g.format_shape(target.shape)} need logits of {wanted}"
        raise g.current_stage().error(f"the model gives {shapes}", [logits])
    return g.cast(g.reshape(target, logits.shape[:-1]), g.DType.i64)


def plain_cross_entropy(logits: g.Node, target: g.Node, weight: g.Node | None) -> g.Node:
    """The sum without class weights or smoothing, as perplexity is defined."""
    loss = losses.cross_entropy(logits, labels_for(logits, target))
    return losses.Loss(_weighted(loss.terms, weight, None), loss.counted).total


def _without_ones(shape: g.Shape) -> g.Shape:
    return tuple(size for size in shape if size != 1)
