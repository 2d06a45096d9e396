"""A method in evaluation mode: on the rows of a split for `tlflow predict`, or on a caller's raw arrays."""

from __future__ import annotations

from tlflow import graph as g
from tlflow.compiler import Build
from tlflow.data import Preprocessing, SplitSpec
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel, batch_size, data_nodes, scalar
from tlflow.model.method import ModelMethod
from tlflow.model.outputs import class_count
from tlflow.model.signature import Meaning


def prediction(model: ConfiguredModel, method: str, split: SplitSpec, most_rows: int) -> Build:
    """An output that scores classes also gives `names.LABEL` and `names.PROBABILITY`."""
    with g.staging() as stage:
        first_row = scalar(names.FIRST_ROW)
        batch = split.batch(data_nodes(split), g.iota([batch_size(most_rows)]) + first_row)
        outputs = ModelMethod(model, split.preprocessing, method).on_batch(batch.inputs, first_row)
        found = dict(outputs.nodes)
        for output in outputs.described:
            found |= _decision(output.meaning, outputs.nodes[output.name], class_count(split.preprocessing))
    function = g.Function(found, {}, stage.checks, stage.requirements)
    return model.build(function, outputs=outputs.described, cautions=outputs.cautions)


def _decision(meaning: Meaning, x: g.Node, classes: int | None) -> dict[str, g.Node]:
    """Logits beyond the data's `classes` stand for nothing. Where the scores are NaN, the label is -1."""
    if meaning == "labels":
        return {names.LABEL: g.cast(x, g.DType.i64)}
    if meaning == "binary":
        logits = g.reshape(g.cast(x, g.DType.f32), (x.shape[0], -1))
        both = g.concat([-logits, logits], 1) if logits.shape[1] == 1 else logits
        return {names.LABEL: g.cast(logits > 0, g.DType.i64), names.PROBABILITY: 1 / (1 + g.exp(-both))}
    if meaning != "classes":
        return {}
    logits, last = g.cast(x, g.DType.f32), [x.rank - 1]
    if classes and g.concrete(logits.shape[-1:])[0] > classes:
        logits = g.narrow(logits, x.rank - 1, 0, classes)
    is_largest = g.equal(logits, g.reduce(g.MAX, logits, last, keep=True))
    label = g.reduce(g.MIN, g.select(is_largest, g.iota(logits.shape, -1), logits.shape[-1]), last)
    found = {names.LABEL: g.select(label < logits.shape[-1], label, -1)}
    if logits.rank == 2:
        found[names.PROBABILITY] = g.exp(logits - g.reduce(g.LOG_SUM_EXP, logits, last, keep=True))
    return found


def raw_call(model: ConfiguredModel, method: str, preprocessing: Preprocessing, most_rows: int) -> Build:
    batch = batch_size(most_rows)
    staged = ModelMethod(model, preprocessing, method).on_raw_inputs(batch, scalar(names.FIRST_ROW))
    staged.outputs.require_rows(batch, method)
    return model.build(staged.function, signature=staged.signature)
