"""A new head as transformers and timm describe it."""

from __future__ import annotations

from typing import Any

from tlflow.base.errors import TlflowError
from tlflow.data import Preprocessing
from tlflow.model.pretrained.settings import Settings

# By the `model_type` of config.json.
_CLASSIFIERS = {
    "bert": "BertForSequenceClassification",
    "distilbert": "DistilBertForSequenceClassification",
    "roberta": "RobertaForSequenceClassification",
    "resnet": "ResNetForImageClassification",
    "vit": "ViTForImageClassification",
}


def head_settings(config: Settings, preprocessing: Preprocessing) -> dict[str, Any]:
    """The keys of config.json that change with the head."""
    refuse_standardised(preprocessing)
    is_binary = preprocessing.task == "binary"
    labels = preprocessing.classes or preprocessing.output_names()
    labels = labels or [str(number) for number in range(preprocessing.variables()["outputs"])]
    if is_binary and preprocessing.classes:
        labels = labels[1:]  # one logit speaks for the second class
    if "model_type" not in config:
        return {"num_classes": len(labels), "label_names": labels, "label_descriptions": None}
    return {
        "architectures": [_CLASSIFIERS[config.get("model_type", str)]],
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
        "problem_type": "multi_label_classification" if is_binary else "single_label_classification",
    }


def refuse_standardised(preprocessing: Preprocessing) -> None:
    if preprocessing.kind in ("table", "series", "sentences") and preprocessing.task == "numbers":
        notes = ["`--format onnx` and `--format lib` give the data's own units"]
        raise TlflowError("this model predicts standardised numbers, and this format cannot undo that", notes=notes)
