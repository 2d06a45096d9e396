"""The published checkpoint that a model came from, whose settings and tokenizer an export takes over."""

from __future__ import annotations

from typing import NamedTuple

from tlflow.base.errors import TlflowError
from tlflow.data.cache import file_digest
from tlflow.data.tables.sentences import Sentences
from tlflow.data.text import TOKENIZER_FILE, Text
from tlflow.infer.trained import TrainedModel
from tlflow.model.pretrained.blueprint import Blueprint
from tlflow.model.pretrained.families import blueprint_of
from tlflow.model.pretrained.repository import Repository
from tlflow.runs.folder import RunFolder

_TRAINING_ONLY = ("dropout", "head_dropout", "recompute")


class Origin(NamedTuple):
    repository: Repository
    blueprint: Blueprint


def origin_of(model: TrainedModel, format: str) -> Origin:
    """Another program builds the model from the published settings, so the config must not have departed from those."""
    config = model.run.config
    if config.model.pretrained is None:
        notes = ["`--format safetensors` writes the weights of any model"]
        raise TlflowError(f"`--format {format}` needs a model that started from `model.pretrained`", notes=notes)
    with config.blame("model.pretrained"):
        repository = Repository(config.model.pretrained)
        blueprint = blueprint_of(repository, config.data if isinstance(model.run, RunFolder) else None)
    changed = [
        f"model.args.{name}"
        for name, value in config.model.args.items()
        if value != blueprint.args.get(name) and name not in _TRAINING_ONLY
    ]
    if config.model.struct != blueprint.struct:
        changed.append("model.struct")
    if _has_another_tokenizer(model, repository):
        changed.append("data.tokenizer")
    changed += [
        f"data.image.{key}"
        for key, x in blueprint.data.get("image", {}).items()
        if getattr(config.data.image, key) != x
    ]
    if changed:
        message = f"`{changed[0]}` departs from the published model, so `--format {format}` cannot describe this one"
        raise TlflowError(message, config.place(changed[0]))
    return Origin(repository, blueprint)


def _has_another_tokenizer(model: TrainedModel, repository: Repository) -> bool:
    text = model.run.preprocessing
    if not isinstance(text, Text | Sentences) or not repository.has(TOKENIZER_FILE):
        return False
    return text.file_digest != file_digest(repository.file(TOKENIZER_FILE))
