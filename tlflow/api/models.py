"""`tlflow.load`."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tlflow.api.arrays import by_name, converted
from tlflow.base.errors import CheckFailed, TlflowError
from tlflow.base.observer import Observer
from tlflow.base.tensorfile import as_numbers
from tlflow.compiler import Program
from tlflow.infer.specs import ForwardSpec
from tlflow.infer.trained import TrainedModel
from tlflow.model import names
from tlflow.model.metrics import Evaluation
from tlflow.runs.folder import Run
from tlflow.training.programs import threads_for


def load(
    run: str | os.PathLike[str] | None = None, checkpoint: str | os.PathLike[str] | None = None, *, raw: bool = False
) -> Model:
    """A run, by default the newest under ./runs, at `best`, `last` or a checkpoint file. `raw` is as `--raw`."""
    opened = Run.open(None if run is None else Path(run))
    return Model(TrainedModel(opened, None if checkpoint is None else os.fspath(checkpoint), raw))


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
        observer.note("data", f"{rows.rows:,} rows of {rows.source}" + (f" (the {split} split)" if split else ""))
        for warning in rows.warnings:
            observer.warn(warning)
        if split and trained.has_changed(split, rows):
            observer.warn("this data has changed since training, so the split may hold rows that were trained on")
        return trained.evaluate(rows)

    def __call__(self, *inputs: ArrayLike, **named: ArrayLike) -> NDArray[Any]:
        """What `forward` returns for these rows: logits, or numbers in the target's own units."""
        arrays = self._checked(by_name(self._parameters, inputs, named))
        [rows] = {len(array) for array in arrays.values()}
        program, config = self._program, self._trained.run.config
        outputs, arena = [], None
        for first in range(0, rows, config.train.batch_size):  # no more memory than training took, however many rows
            batch = {names.DATA + name: x[first : first + config.train.batch_size] for name, x in arrays.items()}
            batch[names.FIRST_ROW] = np.array(first, np.int64)
            call = program.bind(self._trained.arrays | batch, threads_for(config, program), arena)
            try:
                call.run()
            except CheckFailed as error:
                raise CheckFailed(error.template, error.place, first + error.row, error.value) from None
            arena = call.arena
            outputs.append(call.outputs["output"])
        return np.concatenate(outputs)

    @property
    def _parameters(self) -> list[str]:
        """The inputs in the order of `forward`'s arguments."""
        return list(self._program.metadata["parameters"])

    def _checked(self, given: dict[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        arrays = {name: converted(name, given[name], np.dtype(raw.dtype)) for name, raw in self._inputs.items()}
        for name, array in arrays.items():
            wanted = self._inputs[name].shape
            is_text = self._preprocessing.kind == "text"
            fits = array.ndim == 2 and 0 < array.shape[1] <= wanted[0] if is_text else array.shape[1:] == wanted
            if not (fits and array.ndim and len(array)):
                shape = ", ".join(["rows", *(f"{'at most ' * is_text}{size}" for size in wanted)])
                raise TlflowError(f"`{name}` must have the shape [{shape}] and a row, but has {list(array.shape)}")
        if len({len(array) for array in arrays.values()}) > 1:
            raise TlflowError(
                "the inputs differ in their rows: " + ", ".join(f"`{n}` {len(x)}" for n, x in arrays.items())
            )
        return arrays

    @cached_property
    def _program(self) -> Program:
        factory = self._trained.factory
        preprocessing = self._preprocessing.without_counts()
        return factory.compile(ForwardSpec(factory.model, preprocessing, factory.config.train.batch_size))
