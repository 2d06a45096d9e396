"""A trained model's `forward` as an ONNX file, from the data's raw inputs to outputs in the data's own units."""

from __future__ import annotations

import json
from importlib.util import find_spec
from pathlib import Path

from tlflow import graph as g
from tlflow.base.errors import TlflowError, install_advice
from tlflow.data.text import Text
from tlflow.infer.trained import TrainedModel

FORMAT = 1


def export_onnx(model: TrainedModel, path: Path) -> None:
    if find_spec("onnx") is None:
        raise TlflowError(f"`--format onnx` needs the `onnx` package; {install_advice('onnx')}")
    from tlflow.export.onnx.document import write_onnx

    function, arguments = _forward(model)
    weights = {name: (node, model.tensor(name)) for name, node in model.factory.model.staged.tensors.items()}
    write_onnx(path, model.run.manifest.struct, function, arguments, weights, _metadata(model))


def _forward(model: TrainedModel) -> tuple[g.Function, dict[str, g.Node]]:
    preprocessing, batch = model.run.preprocessing, g.variable("batch")
    shapes: dict[str, g.Shape] = {name: (batch, *raw.shape) for name, raw in preprocessing.raw_inputs().items()}
    if isinstance(preprocessing, Text):
        try:
            return _staged(model, dict.fromkeys(shapes, (batch, g.variable("length", 1, preprocessing.context))))
        except TlflowError:
            pass  # the model needs its length as a constant, as it had in training
    return _staged(model, shapes)


def _staged(model: TrainedModel, shapes: dict[str, g.Shape]) -> tuple[g.Function, dict[str, g.Node]]:
    preprocessing, configured = model.run.preprocessing, model.factory.model.staged
    with g.staging() as stage:
        arguments = {
            name: g.input(f"raw/{name}", shapes[name], g.DType(raw.dtype))
            for name, raw in preprocessing.raw_inputs().items()
        }
        output = configured.forward(preprocessing.scale(arguments), configured.evaluation_step()).output
        if output.dtype.is_float and not output.dtype.is_complex:
            output = preprocessing.unscale(g.cast(output, g.promote(output.dtype, g.DType.f32)))
    return g.Function({"output": output}, requirements=stage.requirements), arguments


def _metadata(model: TrainedModel) -> dict[str, str]:
    preprocessing = model.run.preprocessing
    inputs = preprocessing.raw_inputs().values()
    facts = {
        "tlflow_export": FORMAT,
        "classes": preprocessing.classes,
        "columns": [column for raw in inputs for column in raw.columns],
        "categories": {column: values for raw in inputs for column, values in raw.categories.items()},
        "alphabet": preprocessing.alphabet if isinstance(preprocessing, Text) else None,
    }
    return {key: json.dumps(value) for key, value in facts.items() if value}
