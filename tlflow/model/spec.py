"""What every program of a model depends on: its part of each one's key in the compile cache."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tlflow.config import Places
from tlflow.model.lora import LoraSpec

if TYPE_CHECKING:
    from tlflow.model.configured import ConfiguredModel


@dataclass(frozen=True)
class ModelSpec:
    source: str
    struct: str | None
    arguments: dict[str, Any]
    freeze: tuple[str, ...]
    trainable: tuple[str, ...] | None
    places: Places = field(compare=False, repr=False)  # for errors, which are never cached
    lora: LoraSpec | None = None
    format: str = "f32"
    eval_mode: tuple[str, ...] = ()
    having: tuple[str, ...] = ("forward",)  # the methods by which the struct is found, unless it is named
    quantiles: tuple[float, ...] = ()  # that `forward` gives for each target

    @cached_property
    def configured(self) -> ConfiguredModel:
        """Parses the TL source and stages `new`, once for all of the model's programs."""
        from tlflow.model.configured import ConfiguredModel

        return ConfiguredModel(**{each.name: getattr(self, each.name) for each in fields(self)})
