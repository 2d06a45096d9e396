"""A trained model's method as an ONNX file, from the data's raw inputs to outputs in the data's own units."""

from __future__ import annotations

import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from tlflow import graph as g
from tlflow.base.errors import TlflowError, install_advice
from tlflow.data import Preprocessing
from tlflow.data.text import Text
from tlflow.export.cells import has_cells
from tlflow.infer.trained import TrainedModel
from tlflow.model import names
from tlflow.model.classifying import classified
from tlflow.model.decision import Decision
from tlflow.model.method import ModelMethod, StagedMethod
from tlflow.model.outputs import class_count
from tlflow.model.signature import Signature

FORMAT = 1
LABEL, PROBABILITIES = "label", "probabilities"  # a classifier's further outputs, under scikit-learn's names for them


def export_onnx(model: TrainedModel, path: Path, method: str = "forward", named_columns: bool = False) -> Signature:
    if find_spec("onnx") is None:
        raise TlflowError(f"`--format onnx` needs the `onnx` package; {install_advice('onnx')}")
    from tlflow.export.onnx.document import write_onnx

    configured, preprocessing = model.factory.model.configured, model.run.preprocessing
    staged = ModelMethod(configured, preprocessing, method).on_raw_inputs(g.variable("batch"), any_length=True)
    table = preprocessing if named_columns and has_cells(preprocessing) else None
    if named_columns and not (table and any(x.columns and x.name == "x" for x in staged.signature.inputs)):
        raise TlflowError(f"--named-columns needs a table's numbers, categories or dates, and `{method}` takes none")
    decided = _decided(model, staged) if named_columns or model.decision.threshold is not None else {}
    # ONNX cannot fail with a message, so it has no checks.
    function = replace(staged.function, outputs={**staged.function.outputs, **decided}, checks=())
    weights = {name: (node, model.tensor(name)) for name, node in configured.tensors.items()}
    metadata = _metadata(staged.signature, preprocessing, model.decision)
    classes = {LABEL: preprocessing.classes} if table and LABEL in decided and preprocessing.classes else {}
    write_onnx(path, model.run.manifest.struct, function, staged.inputs.nodes, weights, metadata, table, classes)
    return staged.signature


def _decided(model: TrainedModel, staged: StagedMethod) -> dict[str, g.Node]:
    """What `predict` makes of class scores. A field of the model's own keeps its name."""
    found: dict[str, g.Node] = {}
    with g.staging():
        for output in staged.signature.outputs:
            scores = staged.function.outputs[output.name]
            found |= classified(output.meaning, scores, class_count(model.run.preprocessing), model.decision)
        if names.LABEL in found and found[names.LABEL].shape[1:] == (1,):
            found[names.LABEL] = g.reshape(found[names.LABEL], (-1,))
    titles = {names.LABEL: LABEL, names.PROBABILITY: PROBABILITIES}
    return {titles[key]: x for key, x in found.items() if titles[key] not in staged.function.outputs}


def _metadata(signature: Signature, preprocessing: Preprocessing, decision: Decision) -> dict[str, str]:
    facts = {
        "tlflow_export": FORMAT,
        "classes": preprocessing.classes,
        "columns": [column for raw in signature.inputs for column in raw.columns],
        "categories": {column: values for raw in signature.inputs for column, values in raw.categories.items()},
        "words": {
            name: {"columns": raw.texts, "hashes": raw.hashes}
            for name, raw in preprocessing.raw_inputs().items()
            if raw.texts
        },
        "outputs": {output.name: output.meaning for output in signature.outputs},
        "quantiles": [quantile for output in signature.outputs for quantile in output.quantiles],
        "decision": decision.to_json(),
        "alphabet": preprocessing.alphabet if isinstance(preprocessing, Text) else None,
    }
    return {key: json.dumps(value) for key, value in facts.items() if value}
