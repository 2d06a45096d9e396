"""`model.pretrained`: the family of a checkpoint, and the keys of a config that follow from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from importlib import resources
from typing import Any, TypeVar

from tlflow.config import Config
from tlflow.data import DataConfig, Location
from tlflow.model.pretrained.blueprint import Blueprint, Family
from tlflow.model.pretrained.repository import Repository

T = TypeVar("T")


def _families() -> dict[str, Family]:
    """By the `model_type` of config.json."""
    from tlflow.model.pretrained import decoders, encoders, vision

    return {
        "gpt2": decoders.gpt2,
        "llama": decoders.llama,
        "mistral": decoders.mistral,
        "qwen2": decoders.qwen2,
        "qwen3": decoders.qwen3,
        "bert": encoders.bert,
        "distilbert": encoders.distilbert,
        "roberta": encoders.roberta,
        "xlm-roberta": encoders.roberta,
        "vit": vision.vit,
        "resnet": vision.resnet,
        **dict.fromkeys(vision.TIMM_RESNETS, vision.timm_resnet),
    }


def blueprint_of(repository: Repository, data: DataConfig | None) -> Blueprint:
    config, families = repository.config, _families()
    # timm names no `model_type`.
    key = "architecture" if "model_type" not in config and "architecture" in config else "model_type"
    if (name := config.get(key, str)) not in families:
        raise config.unsupported(key, name, *sorted(families))
    config.require("quantization_config")
    return families[name](repository, data)


def completed(config: Config) -> Config:
    """With `model.pretrained` pinned, and all that it gives filled in. The config's own keys come first."""
    if config.model.pretrained is None:
        return config
    with config.blame("model.pretrained"):
        repository = Repository(config.model.pretrained)
        config = with_blueprint(config, blueprint_of(repository, config.data))
        return replace(config, model=replace(config.model, pretrained=Location(repository.pinned)))


def with_blueprint(config: Config, blueprint: Blueprint) -> Config:
    own = config.model
    source = own.source or Location(str(resources.files("tlflow.models") / blueprint.source))
    new = blueprint.head.patterns if blueprint.head else []
    args, skipped = {**blueprint.args, **own.args}, tuple(dict.fromkeys([*own.init_skip, *new]))
    model = replace(own, source=source, struct=own.struct or blueprint.struct, args=args, init_skip=skipped)
    return replace(config, model=model, data=_with_defaults(config.data, DataConfig(config.data.train), blueprint.data))


def _with_defaults(section: T, unset: T, defaults: Mapping[str, Any]) -> T:
    """A mapping among the defaults is for an inner section, such as `image`."""
    chosen = {}
    for name, default in defaults.items():
        own, usual = getattr(section, name), getattr(unset, name)
        if isinstance(default, Mapping):
            chosen[name] = _with_defaults(own, usual, default)
        elif own == usual:
            chosen[name] = default
    return replace(section, **chosen)  # type: ignore[type-var]
