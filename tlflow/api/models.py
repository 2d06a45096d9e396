"""`tlflow.load`."""

from __future__ import annotations

import os
import warnings
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tlflow.api.arguments import checked_observer, path_of
from tlflow.base.errors import ArgumentError, TlflowError
from tlflow.base.formats import Format
from tlflow.base.observer import Observer
from tlflow.base.tensorfile import as_numbers
from tlflow.base.wording import first_few
from tlflow.data.rows import Rows, rows_of
from tlflow.infer.arrays import by_name
from tlflow.infer.frames import raw_inputs_of
from tlflow.infer.method import CompiledMethod
from tlflow.infer.pickling import packed, unpacked
from tlflow.infer.predict import Predictions
from tlflow.infer.published import open_run
from tlflow.infer.trained import TrainedModel
from tlflow.model.metrics import Evaluation

_NAMES_SHOWN = 6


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
    opened = open_run(None if run is None else path_of("run", run), weights=weights)
    chosen = None if checkpoint is None else path_of("checkpoint", checkpoint)
    return Model(TrainedModel(opened, chosen, raw, weights=weights))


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

    @property
    def threshold(self) -> float | None:
        """The probability from which `predict` gives the positive class, if the config has one."""
        return self._trained.decision.threshold

    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies of the parameters and buffers, by dotted path."""
        manifest = self._trained.run.manifest
        arrays = {name: self._trained.tensor(path) for path in manifest.tensors for name in manifest.names(path)}
        return {name: as_numbers(x).copy() for name, x in arrays.items()}

    def predict(self, rows: Any, method: str = "forward") -> dict[str, NDArray[Any]]:
        """The columns of `tlflow predict`, for a frame, a list of dicts, a path, or a list of texts or of images."""
        if not isinstance(method, str):
            raise ArgumentError(f"`method` is the name of one of the model's, not {type(method).__name__}")
        predictions = Predictions(self._trained, self._source(rows), method)
        for warning in predictions.warnings:
            warnings.warn(warning, stacklevel=2)
        return predictions.columns()

    def _source(self, data: Any) -> str | Rows:
        if isinstance(data, str | os.PathLike):
            return path_of("rows", data)
        return rows_of(data, self._lone_column)

    @cached_property
    def _lone_column(self) -> str | None:
        columns = self._trained.preprocessing.cell_kinds()
        return next(iter(columns)) if len(columns) == 1 else None

    def evaluate(
        self,
        data: Any = None,
        *,
        split: Literal["train", "val", "test"] | None = None,
        observer: Observer | None = None,
    ) -> Evaluation:
        """Measure on a frame, a file or a folder, or on a split: by default the test split, else the validation one."""
        if data is not None and split is not None:
            raise ArgumentError("give `data` or `split`, not both")
        if split not in (None, "train", "val", "test"):
            raise TlflowError(f"the splits are train, val and test, not `{split}`")
        trained, observer = self._trained, checked_observer(observer) or Observer()
        if data is None:
            split = split or trained.default_split
            rows = trained.split(split)
        else:
            rows = trained.read(self._source(data))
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

    def __repr__(self) -> str:
        trained, manifest = self._trained, self._trained.manifest
        step = f" at step {trained.checkpoint.progress.step:,}" if trained.checkpoint else ""
        facts = [f"{manifest.struct} from {trained.run.name}{step}", f"{manifest.count(manifest.weights):,} parameters"]
        if columns := [*trained.preprocessing.cell_kinds()]:
            facts.append(f"reads {first_few(columns, _NAMES_SHOWN)}")
        if answers := self.classes or self._preprocessing.output_names():
            facts.append(f"predicts {first_few(answers, _NAMES_SHOWN)}")
        if trained.run.config.threshold is not None:
            facts.append(f"threshold {self.threshold:.4g}")
        return f"<tlflow.Model {'; '.join(facts)}>"

    def __getstate__(self) -> dict[str, Any]:
        return packed(self._trained)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Model.__init__(self, unpacked(state))

    @cached_property
    def _forward(self) -> CompiledMethod:
        method = CompiledMethod(self._trained)
        for caution in method.signature.cautions:
            Observer().warn(caution)
        return method
