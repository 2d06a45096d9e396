"""The head that fine-tuning gave an encoder or an image model, as transformers and timm describe one."""

from __future__ import annotations

from typing import Any

from tlflow.base.dtypes import Array
from tlflow.data import Preprocessing
from tlflow.data.tables.table import Table
from tlflow.infer.trained import TrainedModel
from tlflow.model.pretrained.blueprint import NewHead


def head_settings(head: NewHead, preprocessing: Preprocessing) -> dict[str, Any]:
    """The keys of config.json that change."""
    classes = preprocessing.classes
    outputs = preprocessing.output_names() or [str(number) for number in range(preprocessing.variables()["outputs"])]
    if preprocessing.task == "binary":  # a lone output scores the second class
        labels, problem = classes[1:] or outputs, "multi_label_classification"
    elif preprocessing.class_counts:
        labels, problem = classes or outputs, "single_label_classification"
    else:
        labels, problem = outputs, "regression"
    if head.architecture is None:
        return {"num_classes": len(labels), "label_names": labels, "model_args": {}, "label_descriptions": None}
    return {
        "architectures": [head.architecture],
        "problem_type": problem,
        "num_labels": len(labels),
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
    }


def in_data_units(model: TrainedModel, head: NewHead | None, path: str) -> Array:
    """A tensor of the model. Other programs know nothing of standardised targets, so the last layer undoes that."""
    tensor, table = model.tensor(path), model.run.preprocessing
    if head is None or not isinstance(table, Table) or path not in (f"{head.layer}.weight", f"{head.layer}.bias"):
        return tensor
    tensor = tensor.copy()
    for row, target in enumerate(table.standardised_targets):
        tensor[row] = tensor[row] * target.spread + (target.centre if tensor.ndim == 1 else 0)
    return tensor
