"""Weights mean something only for inputs that are prepared as they were in training, so a run that starts from
another model's weights takes over its preprocessing too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tlflow.base.errors import TlflowError
from tlflow.data.config import DataConfig
from tlflow.data.dataset import Dataset, Preprocessing

_ALIKE = {"images": "arrays", "chat": "text"}  # kinds that give a model the same inputs
_ADVICE = (
    "the data is prepared as it was for the weights of `model.init_from`; "
    "to fit that afresh, which changes what the weights mean, set `data.refit: true`"
)


class Inheritance(NamedTuple):
    """`inputs` and `targets` are false where the layer that depends on them starts afresh."""

    preprocessing: Preprocessing | None  # an old export has none
    inputs: bool = True
    targets: bool = True

    def settings(self, config: DataConfig) -> DataConfig:
        return self.preprocessing.defaults_for(config) if self.preprocessing and self.inputs else config

    def applied(self, fresh: Dataset, encode: Callable[[Preprocessing], Dataset]) -> Dataset:
        """The rows of a dataset that was just fitted, prepared in the earlier model's way."""
        fitted, earlier = fresh.preprocessing, self.preprocessing
        warnings: list[str] = []
        try:
            if earlier is None:
                warnings.append("`model.init_from` does not record how its data was prepared; export it again")
            elif _ALIKE.get(earlier.kind, earlier.kind) == _ALIKE.get(fitted.kind, fitted.kind):
                fitted = fitted.with_inputs_of(earlier, warnings) if self.inputs else fitted
                fitted = fitted.with_targets_of(earlier, warnings) if self.targets else fitted
            else:
                warnings.append(f"`model.init_from` was trained on another kind of data ({earlier.kind})")
            dataset = fresh if fitted == fresh.preprocessing else encode(fitted)
        except TlflowError as error:
            error.notes.append(_ADVICE)
            raise
        return replace(dataset, train=replace(dataset.train, warnings=(*warnings, *dataset.train.warnings)))
