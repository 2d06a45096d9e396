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
from tlflow.infer.trained import TrainedModel
from tlflow.model.method import ModelMethod
from tlflow.model.signature import Signature

FORMAT = 1


def export_onnx(model: TrainedModel, path: Path, method: str = "forward") -> Signature:
    if find_spec("onnx") is None:
        raise TlflowError(f"`--format onnx` needs the `onnx` package; {install_advice('onnx')}")
    from tlflow.export.onnx.document import write_onnx

    configured = model.factory.model.configured
    staged = ModelMethod(configured, model.run.preprocessing, method).on_raw_inputs(g.variable("batch"))
    function = replace(staged.function, checks=())  # ONNX cannot fail with a message
    weights = {name: (node, model.tensor(name)) for name, node in configured.tensors.items()}
    metadata = _metadata(staged.signature, model.run.preprocessing)
    write_onnx(path, model.run.manifest.struct, function, staged.inputs.nodes, weights, metadata)
    return staged.signature


def _metadata(signature: Signature, preprocessing: Preprocessing) -> dict[str, str]:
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
        "alphabet": preprocessing.alphabet if isinstance(preprocessing, Text) else None,
    }
    return {key: json.dumps(value) for key, value in facts.items() if value}
