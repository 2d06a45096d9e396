"""A method in evaluation mode: on the rows of a split for `tlflow predict`, or on a caller's raw arrays."""

from __future__ import annotations

from tlflow import graph as g
from tlflow.compiler import Build
from tlflow.data import Preprocessing, SplitSpec
from tlflow.model import names
from tlflow.model.classifying import classified
from tlflow.model.configured import ConfiguredModel, batch_size, data_nodes, scalar
from tlflow.model.decision import Decision
from tlflow.model.method import ModelMethod
from tlflow.model.outputs import class_count


def prediction(model: ConfiguredModel, method: str, split: SplitSpec, most_rows: int, decision: Decision) -> Build:
    """An output that scores classes also gives `names.LABEL` and `names.PROBABILITY`."""
    with g.staging() as stage:
        first_row = scalar(names.FIRST_ROW)
        batch = split.batch(data_nodes(split), g.iota([batch_size(most_rows)]) + first_row)
        outputs = ModelMethod(model, split.preprocessing, method).on_batch(batch.inputs, first_row)
        found = dict(outputs.nodes)
        for output in outputs.described:
            found |= classified(output.meaning, outputs.nodes[output.name], class_count(split.preprocessing), decision)
    function = g.Function(found, {}, stage.checks, stage.requirements)
    return model.build(function, outputs=outputs.described, cautions=outputs.cautions)


def raw_call(model: ConfiguredModel, method: str, preprocessing: Preprocessing, most_rows: int) -> Build:
    batch = batch_size(most_rows)
    staged = ModelMethod(model, preprocessing, method).on_raw_inputs(batch, scalar(names.FIRST_ROW))
    staged.outputs.require_rows(batch, method)
    return model.build(staged.function, signature=staged.signature)
