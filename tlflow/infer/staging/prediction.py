"""`forward` in evaluation: as `tlflow predict` reads it, and as a model in Python returns it."""

from __future__ import annotations

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.compiler import Build
from tlflow.infer.specs import ForwardSpec, PredictionSpec
from tlflow.model import names
from tlflow.model.configured import batch_size, data_nodes, scalar


def prediction(spec: PredictionSpec) -> Build:
    model, preprocessing, size = spec.model.staged, spec.data.preprocessing, batch_size(spec.batch_size)
    with g.staging() as stage:
        batch = spec.data.batch(data_nodes(spec.data), g.input(names.ROWS, (size,), g.DType.i64))
        output = model.forward(batch.inputs, model.evaluation_step(scalar(names.FIRST_ROW))).output
        if output.shape[:1] != (size,):
            shape = g.format_shape(output.shape)
            raise TlflowError(f"to predict, `forward` must return a row for each of its {size} inputs, not {shape}")
        own_loss_classifies = preprocessing.task == "any" and bool(preprocessing.class_counts)
        scores_classes = output.rank > 1 and output.shape[-1] == len(preprocessing.class_counts)
        if not output.dtype.is_float:
            found = {"label" if own_loss_classifies else "value": g.cast(output, g.DType.i64)}
        elif preprocessing.task == "classes" or (own_loss_classifies and scores_classes):
            logits, last = g.cast(output, g.DType.f32), [output.rank - 1]
            is_largest = g.equal(logits, g.reduce(g.MAX, logits, last, keep=True))
            found = {"label": g.reduce(g.MIN, g.select(is_largest, g.iota(logits.shape, -1), logits.shape[-1]), last)}
            if logits.rank == 2:
                found["probability"] = g.exp(logits - g.reduce(g.LOG_SUM_EXP, logits, last, keep=True))
        elif preprocessing.task == "binary":
            logits = g.reshape(g.cast(output, g.DType.f32), (size, -1))
            both = g.concat([-logits, logits], 1) if logits.shape[1] == 1 else logits
            found = {"label": g.cast(logits > 0, g.DType.i64), "probability": 1 / (1 + g.exp(-both))}
        else:
            found = {"value": preprocessing.unscale(g.cast(output, g.promote(output.dtype, g.DType.f32)))}
        outputs = {name: g.reshape(node, (size, g.product(node.shape[1:]))) for name, node in found.items()}
    widths = {name: node.shape[1] for name, node in outputs.items()}
    return model.build(g.Function(outputs, {}, stage.checks, stage.requirements), widths=widths)


def raw_forward(spec: ForwardSpec) -> Build:
    model, preprocessing, rows = spec.model.staged, spec.preprocessing, batch_size(spec.batch_size)
    with g.staging() as stage:
        raw = {}
        for name, given in preprocessing.raw_inputs().items():
            row: g.Shape = (g.variable("T", 1, given.shape[0]),) if preprocessing.kind == "text" else given.shape
            raw[name] = g.input(names.DATA + name, (rows, *row), g.DType(given.dtype))
        output = model.forward(preprocessing.scale(raw), model.evaluation_step(scalar(names.FIRST_ROW))).output
        if output.shape[:1] != (rows,):
            raise TlflowError(f"`forward` must return a row for each input, not {g.format_shape(output.shape)}")
        output = preprocessing.unscale(g.cast(output, g.DType.f32) if output.dtype.is_half else output)
    declared = [each.name for each in model.model.methods["forward"].parameters if each.name in raw]
    function = g.Function({"output": output}, {}, stage.checks, stage.requirements)
    return model.build(function, parameters=declared if len(raw) > 1 else list(raw))
