"""The specs of the programs that use a trained model. `training/step_specs.py` explains specs."""

from __future__ import annotations

from dataclasses import dataclass

from tlflow.compiler import Build
from tlflow.data import Preprocessing, SplitSpec
from tlflow.model import names
from tlflow.model.decision import Decision
from tlflow.model.spec import ModelSpec


@dataclass(frozen=True)
class ManifestSpec:
    """A program that does nothing. Its cache entry keeps the model's manifest, so that no later start stages `new`."""

    model: ModelSpec

    def build(self) -> Build:
        from tlflow.graph import Function

        return self.model.configured.build(Function({}))


@dataclass(frozen=True)
class PredictionSpec:
    """The answers for some rows of a split."""

    model: ModelSpec
    method: str
    data: SplitSpec
    batch_size: int
    decision: Decision

    def build(self) -> Build:
        from tlflow.infer.staging.prediction import prediction

        return prediction(self.model.configured, self.method, self.data, self.batch_size, self.decision)


@dataclass(frozen=True)
class MethodSpec:
    """A method, from raw inputs to outputs in the data's own units."""

    model: ModelSpec
    method: str
    preprocessing: Preprocessing
    batch_size: int

    def build(self) -> Build:
        from tlflow.infer.staging.prediction import raw_call

        return raw_call(self.model.configured, self.method, self.preprocessing, self.batch_size)


@dataclass(frozen=True)
class NewCacheSpec:
    model: ModelSpec

    def build(self) -> Build:
        from tlflow.infer.staging.decoding import new_cache

        return self.model.configured.build(new_cache(self.model.configured))


@dataclass(frozen=True)
class DecodingSpec:
    model: ModelSpec
    context: int
    length: int | None  # of the new tokens, or None for any number

    def build(self) -> Build:
        from tlflow.infer.staging.decoding import cache_starts_at_zero, decoding_step, has_cache

        model, sizes = self.model.configured, {names.LENGTH: self.length} if self.length else {}
        step = decoding_step(model, self.context)
        return model.build(step, sizes, has_cache=has_cache(model), cache_starts_at_zero=cache_starts_at_zero(model))
