"""A classifier's tables, and its ROC, precision-recall and calibration curves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.model.curves import Scored, probability
from tlflow.model.decision import Decision
from tlflow.model.metrics import Evaluation
from tlflow.report.charts import GREY, ORANGE, Axis, Trace, chart
from tlflow.report.markup import Markup, tag
from tlflow.report.parts import row, table

_MOST_CURVES = 10  # for the commonest classes
_BINS, _LEAST_IN_A_BIN = 10, 10
_DIAGONAL = Trace("", np.array([0, 1]), np.array([0, 1]), "guide", GREY)


def class_tables(result: Evaluation) -> Markup:
    shown = {"precision": "precision", "recall": "recall", "f1": "F1"} | (
        {"iou": "IoU"} if "iou" in result.figures else {}
    )
    rows = [[c.name, f"{c.count:,}", *(f"{getattr(c, name):.3f}" for name in shown)] for c in result.classes]
    by_class = table(["class" if result.confusion else "label", "count", *shown.values()], rows)
    return row(_confusion(result), by_class) if result.confusion else row(by_class)


def _confusion(result: Evaluation) -> Markup:
    """A cell is shaded by its share of its true class."""
    rows = [tag("tr", tag("th", "true ↓ predicted →"), *(tag("th", each.name) for each in result.classes))]
    for true, (each, counts) in enumerate(zip(result.classes, result.confusion)):
        cells = []
        for predicted, count in enumerate(counts):
            colour = "42 120 214" if predicted == true else "224 102 27"
            shade = 0.1 + 0.5 * count / each.count if count else 0
            cells.append(tag("td", f"{count:,}" if count else "", style=f"background: rgb({colour} / {shade:.2f})"))
        rows.append(tag("tr", tag("th", each.name), *cells))
    return tag("div", tag("table", *rows), class_="scroll")


def score_charts(kept: Mapping[str, Array], names: Sequence[str], decision: Decision) -> Iterator[Markup]:
    """Of the positive class, or else of each against all others."""
    if not (scored := _scored(kept, names, decision)):
        return
    roc = [Trace(f"{name}: AUC {each.auc():.3f}", *each.roc()) for name, each in scored.items()]
    precision = [
        Trace(f"{name}: average precision {each.average_precision():.3f}", *each.precision_recall()[::-1])
        for name, each in scored.items()
    ]
    if len(scored) == 1:
        [each] = scored.values()
        base_rate = np.average(each.is_true, weights=each.weights)
        precision.append(Trace("", np.array([0, 1]), np.full(2, base_rate), "guide", GREY))
        if decision.threshold is not None:
            taken = each.weights * (probability(each.log_odds) >= decision.threshold)
            hits, false = taken[each.is_true].sum(keepdims=True), taken[~each.is_true].sum(keepdims=True)
            recall, title = hits / each.weights[each.is_true].sum(), f"threshold {decision.threshold:.3g}"
            roc.append(Trace(title, false / each.weights[~each.is_true].sum(), recall, "dots", ORANGE))
            precision.append(Trace(title, recall, hits / (taken.sum() or np.nan), "dots", ORANGE))
    calibration = [Trace(name, *_calibration(each)) for name, each in scored.items()]
    yield chart("ROC", [_DIAGONAL, *roc], Axis("false positive rate"), Axis("true positive rate"))
    yield chart("precision and recall", precision, Axis("recall"), Axis("precision"))
    yield chart("calibration", [_DIAGONAL, *calibration], Axis("predicted probability"), Axis("share that is true"))


def _scored(kept: Mapping[str, Array], names: Sequence[str], decision: Decision) -> dict[str, Scored]:
    judged: Sequence[int] = range(len(names))
    if "scores" in kept:
        scores, labels = kept["scores"], kept["label"][..., None]
        truth = np.where(labels >= 0, labels == np.arange(scores.shape[2]), -1)
        judged = [decision.positive_class] if len(names) == 2 or decision.positive is not None else judged
    elif "logits" in kept:
        scores, truth = kept["logits"], kept["labels"]
    else:
        return {}
    weights = kept.get("weight", np.ones((1, 1)))[..., None] * (truth >= 0)
    found = {names[k]: Scored(*(x[..., k].ravel() for x in (scores, truth > 0, weights))) for k in judged}
    found = {name: x for name, x in found.items() if x.weights[x.is_true].any() and x.weights[~x.is_true].any()}
    commonest = sorted(found, key=lambda name: -found[name].is_true.sum())[:_MOST_CURVES]
    return {name: each for name, each in found.items() if name in commonest}


def _calibration(scored: Scored) -> tuple[Array, Array]:
    """For each tenth of the range of probabilities that has enough rows, their mean and how often they were true."""
    predicted = probability(np.nan_to_num(scored.log_odds))
    bins = np.minimum(predicted * _BINS, _BINS - 1).astype(int)
    weight, mean, true = (np.bincount(bins, scored.weights * x) for x in (1, predicted, scored.is_true))
    shown = np.bincount(bins, scored.weights > 0) >= _LEAST_IN_A_BIN
    return mean[shown] / weight[shown], true[shown] / weight[shown]
