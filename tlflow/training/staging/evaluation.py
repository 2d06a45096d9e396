"""One batch of an evaluation: the loss's totals, and for each element the few numbers that the metrics need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.compiler import Build
from tlflow.config.schema import CLASS_METRICS, RANKING_METRICS, TOP_K, VALUE_METRICS
from tlflow.data import Batch, Preprocessing, SplitSpec
from tlflow.data.tables.table import Table
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel, batch_size, data_nodes, scalar
from tlflow.model.method import ModelMethod
from tlflow.model.metrics import refuse_logged_metrics
from tlflow.model.outputs import Outputs, dropout_cautions, interpret_result, without_spare_logits
from tlflow.model.signature import PREDICTION
from tlflow.model.tallies import MOST_CLASSES_IN_A_MATRIX
from tlflow.ops.common import as_float
from tlflow.ops.shapes import move_axis
from tlflow.training.specs import PhaseSpec
from tlflow.training.staging.objective import aligned, labels_for, plain_cross_entropy, stage_objective


def evaluation(
    model: ConfiguredModel, split: SplitSpec, phases: Sequence[PhaseSpec], metrics: tuple[str, ...]
) -> Build:
    """Its metadata has `logits`, as in `Objective`; `classes`, how many the model scores, or 0; `known_classes`; and
    `is_scored`, which is false where `forward` returns labels.
    """
    loss, preprocessing = phases[-1].loss, split.preprocessing
    with g.staging() as stage:
        first_row = scalar(names.FIRST_ROW)
        batch = split.batch(data_nodes(split), g.iota([batch_size(phases[-1].batch_size)]) + first_row)
        context = model.evaluation_context(first_row)
        outputs: dict[str, g.Node] = {}
        for phase in phases:
            objective = stage_objective(model, batch, context, phase)
            refuse_logged_metrics(objective.totals, metrics, model.places)
            outputs |= {names.TOTAL + phase.prefix + name: total for name, total in objective.totals.items()}
        wants_values = any(metric in VALUE_METRICS for metric in metrics)
        wants_classes = any(metric in CLASS_METRICS or TOP_K.fullmatch(metric) for metric in metrics)
        is_scored = False
        classes, cautions = 0, dropout_cautions(objective.staged) if objective.output is not None else []
        if wants_values or wants_classes or loss.classifies:
            if batch.target is None:
                raise TlflowError("these metrics need a target, and the data has none", model.places.of("metrics"))
            if objective.output is None:
                results = ModelMethod(model, preprocessing).on_batch(batch.inputs, first_row)
            else:
                results = interpret_result(objective.staged, preprocessing, batch.target.shape[0], model.quantiles)
            stage.place, cautions = objective.place, results.cautions
            output = _prediction(model, results, preprocessing)
            is_scored = output.dtype.is_float
            if "perplexity" in metrics and loss.task == "classes":
                logits = objective.staged.output  # spare ones too, as in the loss
                outputs["surprise"] = plain_cross_entropy(as_float(logits), batch.target, batch.weight)
            if model.quantiles:
                outputs |= _intervals(output, preprocessing.unscale(batch.target), model.quantiles)
            elif wants_values:
                outputs |= _values(output, preprocessing.unscale(batch.target))
            if wants_classes or (loss.classifies and output.shape[-1:] <= (MOST_CLASSES_IN_A_MATRIX,)):
                found = _labels(preprocessing, output, batch)
                if not found:
                    found, classes = _classes(model, preprocessing, metrics, output, batch.target)
                outputs |= found
            if batch.weight is not None:
                outputs["weight"] = batch.weight
    function = g.Function(outputs, {}, stage.checks, stage.requirements)
    known = _known_classes(preprocessing, classes)
    facts: dict[str, Any] = {
        "classes": classes,
        "known_classes": known,
        "is_scored": is_scored,
        "logits": objective.logits,
    }
    return model.build(function, cautions=cautions, **facts)


def _prediction(model: ConfiguredModel, results: Outputs, preprocessing: Preprocessing) -> g.Node:
    """The output that the metrics judge. Fields that each stand for one target column are put side by side."""
    if len(results.nodes) == 1:
        return next(iter(results.nodes.values()))
    answers = {x.name: results.nodes[x.name] for x in results.described if x.meaning != "plain" or x.name == PREDICTION}
    columns = [column.name for column in preprocessing.targets] if isinstance(preprocessing, Table) else []
    if len(columns) > 1 and answers.keys() == {*columns}:
        rows = answers[columns[0]].shape[0]
        return g.reshape(g.concat([g.reshape(answers[name], (rows, -1, 1)) for name in columns], 2), (rows, -1))
    if len(answers) != 1:
        notes = [f"return a struct, and call that field `{PREDICTION}`"]
        raise TlflowError(
            "these metrics cannot tell which output of `forward` to judge", model.places.of("metrics"), notes
        )
    return next(iter(answers.values()))


def _values(output: g.Node, target: g.Node) -> dict[str, g.Node]:
    """Both are in the data's own units. A target that is NaN is not counted."""
    output = aligned(output, target)
    columns = target.shape[-1] if target.rank > 1 else 1
    output, target = (g.reshape(g.cast(x, g.DType.f64), (-1, columns)) for x in (output, target))
    return {"prediction": output, "target": target, "counted": g.equal(target, target)}


def _intervals(output: g.Node, target: g.Node, quantiles: Sequence[float]) -> dict[str, g.Node]:
    """The quantile that is nearest to the median stands for the prediction."""
    middle = min(range(len(quantiles)), key=lambda k: abs(quantiles[k] - 0.5))
    low, prediction, high = (
        g.reshape(g.narrow(output, output.rank - 1, k, 1), target.shape) for k in (0, middle, len(quantiles) - 1)
    )
    found = _values(prediction, target)
    bounds = {"low": low, "high": high, "covered": (low <= target) & (target <= high)}
    return found | {name: g.reshape(x, found["target"].shape) for name, x in bounds.items()}


def _is_binary(preprocessing: Preprocessing, output: g.Node, target: g.Node) -> bool:
    return output.dtype.is_float and (preprocessing.task == "binary" or output.count == target.count)


def _truth(target: g.Node) -> g.Node:
    """1 or 0, or -1 where it does not count."""
    return g.select(target >= 0, g.cast(target >= 0.5, g.DType.i64), -1)


def _known_classes(preprocessing: Preprocessing, scored: int) -> int:
    """How many of the classes that the model scores are the data's. A lone logit always scores two."""
    return min(scored, max(2, preprocessing.variables().get("classes", scored)))


def _labels(preprocessing: Preprocessing, output: g.Node, batch: Batch) -> dict[str, g.Node]:
    """Nothing, unless a row has several labels that are each true or false."""
    target = batch.target
    assert target is not None
    axis = -1 if preprocessing.output_names() else _label_axis(target, next(iter(batch.inputs.values())))
    if axis is None or target.rank < 2 or not _is_binary(preprocessing, output, target):
        return {}
    if not isinstance(count := target.shape[axis], int) or count == 1:
        return {}
    found = {"labels": _truth(target), "logits": aligned(output, target)}
    return {name: g.reshape(move_axis(x, axis, -1), (-1, count)) for name, x in found.items()}


def _label_axis(target: g.Node, x: g.Node) -> int | None:
    """The last, or a mask's channels. A lone value for each pixel of `x`, or each position in it, is one label."""
    if x.rank > 3 and target.rank > 2:
        if target.rank < x.rank:
            return None
        is_channels_last = target.shape[1:-1] == x.shape[2:] != target.shape[2:]
        return -1 if is_channels_last else 1
    is_sequence = x.rank == 3 or not x.dtype.is_float
    return None if is_sequence and target.shape == x.shape[:2] else -1


def _classes(
    model: ConfiguredModel, preprocessing: Preprocessing, metrics: tuple[str, ...], output: g.Node, target: g.Node
) -> tuple[dict[str, g.Node], int]:
    needs_ranks, needs_scores = any(map(TOP_K.fullmatch, metrics)), any(name in RANKING_METRICS for name in metrics)
    if not output.dtype.is_float:
        if needs_ranks or needs_scores:
            message = "top-k, AUC, average precision and a threshold need scores, but `forward` returns labels"
            raise TlflowError(message, model.places.of("metrics"))
        labels, predicted = (g.reshape(g.cast(x, g.DType.i64), (-1,)) for x in (target, aligned(output, target)))
        classes = preprocessing.variables().get("classes", 0)
        g.check_range(predicted, classes, "the predicted class")
        return {"label": labels, "predicted": predicted}, classes
    if _is_binary(preprocessing, output, target):
        logit, target = (g.reshape(x, (-1, 1)) for x in (aligned(output, target), target))
        output = g.concat([g.zeros_like(logit), logit], 1)
        target = _truth(target)
    [classes] = g.concrete(output.shape[-1:])
    logits, labels = g.reshape(output, (-1, classes)), g.reshape(labels_for(output, target), (-1,))
    g.check(labels < classes, labels, f"label {{value}} in row {{row}} is outside 0..{classes}")
    known = _known_classes(preprocessing, classes)
    index, logits = g.iota(logits.shape, 1), without_spare_logits(logits, known)
    is_largest = g.equal(logits, g.reduce(g.MAX, logits, [1], keep=True))
    found = {"label": labels, "predicted": g.reduce(g.MIN, g.select(is_largest, index, known - 1), [1])}
    if needs_ranks:  # among equal logits the first class wins, as it does for `predicted`
        column = g.reshape(labels, (-1, 1))
        own = g.take(logits, column, axis=1, batch=1)
        found["rank"] = g.reduce(g.SUM, (logits > own) | (g.equal(logits, own) & (index < column)), [1])
    if needs_scores:  # log-odds order the rows as probabilities do, and never round to a tie at 0 or 1
        found["scores"] = _log_odds(logits, index, found["predicted"])
    return found, classes


def _log_odds(logits: g.Node, index: g.Node, predicted: g.Node) -> g.Node:
    is_top = g.equal(index, g.reshape(predicted, (-1, 1)))
    log_p = logits - g.reduce(g.LOG_SUM_EXP, logits, [1], keep=True)
    top_odds = logits - g.reduce(g.LOG_SUM_EXP, g.select(is_top, logits.dtype.lowest, logits), [1], keep=True)
    return g.select(is_top, top_odds, log_p - g.log1p(-g.exp(log_p)))
