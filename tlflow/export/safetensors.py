"""A trained model's parameters and buffers, keyed as a PyTorch state dict is."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Literal

import numpy as np

from tlflow.base.dtypes import Array, DType
from tlflow.base.errors import TlflowError
from tlflow.base.tensorfile import as_numbers, write_tensors
from tlflow.config import as_plain
from tlflow.infer.trained import TrainedModel
from tlflow.runs.predecessor import PREPROCESSING_KEY
from tlflow.training.factory import arguments_of

FORMAT = 1

Narrow = Literal["f16", "bf16"]


def export_safetensors(model: TrainedModel, path: Path, dtype: Narrow | None = None) -> None:
    """A tied tensor is written under each of its names, as `load_state_dict` expects, and listed in `ties`."""
    run, manifest = model.run, model.manifest
    tensors: dict[str, Array] = {}
    for first_path in manifest.tensors:
        tensor = narrowed(first_path, model.tensor(first_path), dtype)
        tensors |= dict.fromkeys(manifest.names(first_path), tensor)
    metadata = {
        "format": "pt",  # the layouts are PyTorch's, and Hugging Face's loaders look for this
        "tlflow_export": str(FORMAT),
        "struct": manifest.struct,
        "args": json.dumps(as_plain(arguments_of(run.config, run.preprocessing)), sort_keys=True),
        "classes": json.dumps(run.preprocessing.classes),
        PREPROCESSING_KEY: run.preprocessing.to_text(),
        "ties": json.dumps(manifest.ties, sort_keys=True),
    }
    if decision := model.decision.to_json():
        metadata["decision"] = json.dumps(decision)
    write_tensors(path, tensors, metadata)


def narrowed(path: str, stored: Array, dtype: Narrow | None) -> Array:
    """A tensor of floats in a 16-bit type, if one is given. Any other stays as it is."""
    if dtype is None or (tensor := as_numbers(stored)).dtype.kind != "f":
        return stored
    if dtype == "bf16":
        return DType.bf16.encode(tensor)
    with np.errstate(over="ignore"):
        narrow = tensor.astype(np.float16)
    if (np.isinf(narrow) & np.isfinite(tensor)).any():
        raise TlflowError(f"`{path}` holds values beyond f16's largest, 65504; use bf16")
    return narrow
