"""A folder that PEFT loads onto the model that a run started from: the adapters, and layers trained whole."""

from __future__ import annotations

from pathlib import Path

from tlflow.base.errors import TlflowError
from tlflow.base.tensorfile import write_tensors
from tlflow.data import hub
from tlflow.data.fetch import CHECKSUM
from tlflow.data.text import Text
from tlflow.export.folders import make_folder, write_json
from tlflow.export.heads import in_data_units
from tlflow.export.safetensors import Narrow, narrowed
from tlflow.infer.trained import TrainedModel
from tlflow.model.manifest import Manifest
from tlflow.model.pretrained.families import blueprint_of
from tlflow.model.pretrained.repository import CONFIG, Repository

ADAPTER_CONFIG = "adapter_config.json"

_PREFIX = "base_model.model."


def export_peft(model: TrainedModel, folder: Path, dtype: Narrow | None = None) -> None:
    config, manifest = model.run.config.model, model.run.manifest
    if config.lora is None or not manifest.adapters:
        raise TlflowError("`--format peft` needs a run with `model.lora`", notes=["`--format hf` writes a whole model"])
    if config.pretrained and config.struct == "Vit":
        message = "PEFT finds layers by name, and a ViT's differ between its files and transformers' classes"
        raise TlflowError(message, notes=["`--format hf` writes the whole model"])
    head = blueprint_of(Repository(config.pretrained), model.run.config.data).head if config.pretrained else None
    whole = _layers_trained_whole(manifest)
    paths = [*manifest.factors, *(path for path in manifest.tensors if _layer_of(path) in whole)]
    base, revision = _base_model(config.pretrained)
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if isinstance(model.run.preprocessing, Text) and config.pretrained else None,
        "base_model_name_or_path": base,
        "revision": revision,
        "r": config.lora.rank,
        "lora_alpha": int(config.lora.alpha) if config.lora.alpha.is_integer() else config.lora.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": [adapter.layer for adapter in manifest.adapters],
        "fan_in_fan_out": all(adapter.is_transposed for adapter in manifest.adapters),
        "modules_to_save": whole or None,
        "inference_mode": True,
    }
    make_folder(folder, rivals=(CONFIG,))
    tensors = {_PREFIX + path: narrowed(path, in_data_units(model, head, path), dtype) for path in paths}
    write_tensors(folder / "adapter_model.safetensors", tensors, {"format": "pt"})
    write_json(folder / ADAPTER_CONFIG, settings)


def _layers_trained_whole(manifest: Manifest) -> list[str]:
    """PEFT swaps such a layer for a copy, which can neither be tied nor hold another layer or an adapter."""
    changed = [path for path, tensor in manifest.without_adapters().tensors.items() if not tensor.frozen]
    holders = {_layer_of(_layer_of(path)) for path in manifest.tensors} | {x.layer for x in manifest.adapters}
    for path in changed:
        if _layer_of(path) in holders or len(manifest.names(path)) > 1:
            notes = ["`--format hf` writes the whole model"]
            raise TlflowError(f"`{path}` was trained too, and a PEFT adapter has no place for it", notes=notes)
    return list(dict.fromkeys(map(_layer_of, changed)))


def _layer_of(path: str) -> str:
    return path.rpartition(".")[0]


def _base_model(pretrained: str | None) -> tuple[str | None, str | None]:
    """Its name or folder, and its commit."""
    location = (pretrained or "").partition(CHECKSUM)[0]
    if not location.startswith(hub.SCHEME):
        return location or None, None
    name, _, revision = location.removeprefix(hub.SCHEME).partition("@")
    return name, revision.partition("/")[0] or None
