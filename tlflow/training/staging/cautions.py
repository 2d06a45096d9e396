"""What the staging of a step shows to be a likely mistake in the model."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.data import Preprocessing
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel
from tlflow.model.method import ModelMethod
from tlflow.model.outputs import class_count
from tlflow.ops.normalization import values_in_a_channel
from tlflow.training.staging.objective import Objective


def cautions(
    model: ConfiguredModel, preprocessing: Preprocessing, objectives: Sequence[Objective], rows: int
) -> list[str]:
    """For batches of so many rows."""
    found, classes = [], class_count(preprocessing)
    for objective in objectives:
        if classes is not None and objective.logits > classes:
            found.append(
                f"{objective.place}: the model gives {objective.logits:,} logits, but the data has only {classes:,} "
                "classes; the others are never predicted, and `$classes` in `model.args` gives the right number"
            )
        for place, shape in objective.staged.batch_norms:
            count = values_in_a_channel(shape)
            if g.substitute(count, g.bind(g.variables(count), {names.BATCH: rows})) == 1:
                found.append(
                    f"{place}: this batch norm gets one value for each channel, so it cannot learn their statistics "
                    "and keeps those that it has; raise `train.batch_size`, or use `LayerNorm` or `GroupNorm`"
                )
    if any(objective.staged.dropouts for objective in objectives) and "forward" in model.loaded.methods:
        with suppress(TlflowError):  # a model may train although its `forward` cannot be called from outside
            found += ModelMethod(model, preprocessing).on_raw_inputs(g.variable(names.BATCH, 1, rows)).outputs.cautions
    return found
