"""`tlflow.load`."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tlflow.base.errors import TlflowError
from tlflow.base.formats import Format
from tlflow.base.observer import Observer
from tlflow.base.tensorfile import as_numbers
from tlflow.infer.arrays import by_name
from tlflow.infer.frames import raw_inputs_of
from tlflow.infer.method import CompiledMethod
from tlflow.infer.published import open_run
from tlflow.infer.trained import TrainedModel
from tlflow.model.metrics import Evaluation


def load(
    run: str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    raw: bool = False,
    weights: Format | None = None,
) -> Model:
    """A run, by default the newest under ./runs, at `best`, `last` or a checkpoint file. `raw` is as `--raw`.

    `hf://owner/name`, or a pretrained checkpoint's folder, stands for a run. `weights` is as `--weights`.
    """
    if weights not in (None, *get_args(Format)):
        raise TlflowError(f"`weights` is one of {', '.join(get_args(Format))}, not {weights!r}")
    opened = open_run(None if run is None else os.fspath(run), weights=weights)
    return Model(TrainedModel(opened, None if checkpoint is None else os.fspath(checkpoint), raw, weights=weights))


class Model:
    """A trained model, with the scaling of its inputs and outputs. Several threads may call it at once."""

    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained
        self._preprocessing = trained.run.preprocessing
        self._inputs = self._preprocessing.raw_inputs()

    @property
    def classes(self) -> list[str]:
        """The names of a classifier's outputs, where the data gave them names."""
        return list(self._preprocessing.classes)

    @property
    def columns(self) -> list[str]:
        """For a table, what each position of an input row holds. NaN is a missing value."""
        return [column for raw in self._inputs.values() for column in raw.columns]

    @property
    def categories(self) -> dict[str, list[str]]:
        """Each of these columns holds a value's index in its list, or the list's length for any other value."""
        return {name: list(values) for raw in self._inputs.values() for name, values in raw.categories.items()}

    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies of the parameters and buffers, by dotted path."""
        manifest = self._trained.run.manifest
        arrays = {name: self._trained.tensor(path) for path in manifest.tensors for name in manifest.names(path)}
        return {name: as_numbers(x).copy() for name, x in arrays.items()}

    def evaluate(
        self,
        data: str | os.PathLike[str] | None = None,
        *,
        split: Literal["train", "val", "test"] | None = None,
        observer: Observer | None = None,
    ) -> Evaluation:
        """Measure on a file or a folder, or on a split: by default the test split, else the validation split."""
        if data is not None and split is not None:
            raise TypeError("give `data` or `split`, not both")
        if split not in (None, "train", "val", "test"):
            raise TlflowError(f"the splits are train, val and test, not `{split}`")
        trained, observer = self._trained, observer or Observer()
        if data is None:
            split = split or trained.default_split
            rows = trained.split(split)
        else:
            rows = trained.read(os.fspath(data))
        which = " (training rows, out of fold)" if rows.has_folds else f" (the {split} split)" if split else ""
        observer.note("data", f"{rows.rows:,} rows of {rows.source}{which}")
        for warning in rows.warnings:
            observer.warn(warning)
        if split and trained.has_changed(split, rows):
            observer.warn("this data has changed since training, so the split may hold rows that were trained on")
        return trained.evaluate(rows, observer)

    def encode(self, frame: Any) -> dict[str, NDArray[Any]]:
        """A table model's raw inputs for the rows of a data frame, by name, as its ONNX and C exports take them."""
        if (raw := raw_inputs_of(frame, self._preprocessing)) is None:
            raise TlflowError("`encode` takes a data frame with named columns, for a model of a table")
        return raw

    def __call__(self, *inputs: ArrayLike, **named: ArrayLike) -> Any:
        """What `forward` returns for these rows: logits, or numbers in the target's own units.

        A data frame's columns are matched by name.
        A tensor comes as an array, a tuple as a tuple of arrays, and a struct as a dict of them.
        """
        signature = self._forward.signature
        has_media = any(x.encoding in ("words", "pixels") for x in signature.inputs)
        if has_media and len(inputs) == 1 and (raw := raw_inputs_of(inputs[0], self._preprocessing)):
            inputs, named = (), {name: raw[name] for name in signature.parameters if name in raw} | named
        given = by_name(signature.parameters, inputs, named)
        for x in signature.inputs:
            if x.columns and (raw := raw_inputs_of(given[x.name], self._preprocessing)):
                given[x.name] = raw["x"]
        batches = list(self._forward.batches(given))
        outputs = {x.name: np.concatenate([batch[x.name] for batch in batches]) for x in signature.outputs}
        if signature.returns == "struct":
            return outputs
        return tuple(outputs.values()) if signature.returns == "tuple" else outputs["output"]

    @cached_property
    def _forward(self) -> CompiledMethod:
        method = CompiledMethod(self._trained)
        for caution in method.signature.cautions:
            Observer().warn(caution)
        return method
