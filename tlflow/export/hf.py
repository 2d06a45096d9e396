"""A folder that transformers loads: the published checkpoint's files, with the model's weights and LoRA merged."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.base.files import explained, write_atomically
from tlflow.base.tensorfile import write_tensors
from tlflow.export.folders import make_folder, write_json
from tlflow.export.heads import head_settings, in_data_units
from tlflow.export.origin import Origin, origin_of
from tlflow.export.peft import ADAPTER_CONFIG
from tlflow.export.safetensors import Narrow, narrowed
from tlflow.infer.trained import TrainedModel
from tlflow.model.pretrained.repository import CONFIG, INDEX, WEIGHTS
from tlflow.model.pretrained.settings import read_json

_TORCH_NAMES = {None: "float32", "f16": "float16", "bf16": "bfloat16"}


def export_hf(model: TrainedModel, folder: Path, dtype: Narrow | None = None) -> None:
    """Any adapters must have been merged."""
    origin = origin_of(model, "hf")
    repository = origin.repository
    if folder.exists() and folder.samefile(repository.folder):
        raise TlflowError(f"{folder} holds the weights that this model started from; export into another folder")
    make_folder(folder, rivals=(INDEX, ADAPTER_CONFIG))
    tensors = {key: narrowed(key, tensor, dtype) for key, tensor in _by_published_key(model, origin)}
    write_tensors(folder / WEIGHTS, tensors, {"format": "pt"})
    for name in repository.small_files:
        if name not in (CONFIG, INDEX):
            with explained(f"cannot copy {name}"):
                (folder / name).parent.mkdir(exist_ok=True)
                write_atomically(folder / name, [repository.file(name).read_bytes()])
    # transformers loads the type that this names, and the published bf16 would round a small change away.
    settings = read_json(repository.file(CONFIG)) | dict.fromkeys(("dtype", "torch_dtype"), _TORCH_NAMES[dtype])
    if head := origin.blueprint.head:
        settings |= head_settings(head, model.run.preprocessing)
    write_json(folder / CONFIG, settings)


def _by_published_key(model: TrainedModel, origin: Origin) -> Iterator[tuple[str, Array]]:
    """What the model has no use for is passed on as it was. With a new head, only the batch norms' counts are."""
    manifest, head = model.manifest, origin.blueprint.head
    unpublished = dict.fromkeys(manifest.tensors)
    for file in origin.repository.weights:
        for key, shape in file.shapes.items():
            if (name := origin.blueprint.rename(key)) is None:
                continue
            written = head.key(name) if head else key
            if (path := manifest.ties.get(name, name)) in manifest.tensors:
                unpublished.pop(path, None)
                yield written, in_data_units(model, head, path)
            elif not head or name.endswith(".num_batches_tracked"):
                file.read_into(key, tensor := np.empty(shape, file.storage(key)))
                yield written, tensor
    yield from ((head.key(path) if head else path, in_data_units(model, head, path)) for path in unpublished)
