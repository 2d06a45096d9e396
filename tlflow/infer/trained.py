"""A run at one of its checkpoints, or a published model: what `eval`, `predict`, `generate` and `export` start from."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, cast

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.base.formats import Format
from tlflow.base.observer import Observer
from tlflow.base.tensorfile import as_numbers
from tlflow.compiler import Program, backend_for, claim_device
from tlflow.config.schema import VALUE_METRICS
from tlflow.data import Preprocessing, Rows, Split, load_split
from tlflow.data.tables.series import Series
from tlflow.infer.forecasts import ForecastTally, History
from tlflow.infer.merging import with_merged_weights
from tlflow.infer.published import Published
from tlflow.infer.specs import PredictionSpec
from tlflow.model.arrays import model_arrays
from tlflow.model.decision import Decision
from tlflow.model.metrics import Evaluation
from tlflow.model.pretrained.weights import StartingWeights
from tlflow.runs.checkpoints import Checkpoint
from tlflow.runs.folder import FOLDS, RunFolder
from tlflow.training.batches import Batches
from tlflow.training.evaluator import THRESHOLD, Evaluator, Listener
from tlflow.training.factory import ProgramFactory
from tlflow.training.ranks import Ranks

SplitName = Literal["train", "val", "test"]

_FEW_ROWS = 16


class TrainedModel:
    """Where the run kept a moving average, that stands in for each weight, unless `raw`.

    `arrays` fills the model's inputs in any program whose spec holds `factory.model`. With `weights`, all large
    matrices are held in that format; otherwise the frozen ones are held as in training. With `merge`, LoRA's
    adapters are added into the weights, and `manifest` lacks them.
    """

    def __init__(
        self,
        run: RunFolder | Published,
        checkpoint: str | None = None,
        raw: bool = False,
        device: str = "cpu",
        weights: Format | None = None,
        merge: bool = False,
    ) -> None:
        self.run, self.chosen_weights = run, weights
        self.checkpoint: Checkpoint | None = None
        self.is_averaged = False
        if isinstance(run, Published):
            if checkpoint is not None:
                raise TlflowError(f"{run.name} is not a run, so it has no checkpoints to choose from")
            stored = StartingWeights.of(run.config, run.manifest, is_tuned=False).stored()
            assert len(stored) == len(run.manifest.tensors), "a family has a new head only for fine-tuning"
        else:
            self.checkpoint = run.checkpoints.choose(checkpoint)
            averages = {} if raw else self.checkpoint.averages(run.manifest)
            self.is_averaged = bool(averages)
            stored = self.checkpoint.stored_model(run.config, run.manifest) | averages
        self._config = replace(run.config, device=claim_device(device))  # wherever it was trained
        self.manifest = replace(run.manifest, format=weights or run.config.model.weights)
        if merge and run.manifest.adapters:
            self._scratch = TemporaryDirectory()
            stored = with_merged_weights(stored, run.manifest, Path(self._scratch.name, "merged.safetensors"))
            self.manifest = self.manifest.without_adapters()
            self._change_model(lora=None, freeze=(), trainable=None)
        if weights:
            self._change_model(weights=weights)
        if weights not in (None, "f32"):
            self._change_model(freeze=("*",), trainable=None)
            frozen = {path: x._replace(frozen=True) for path, x in self.manifest.tensors.items()}
            self.manifest = replace(self.manifest, tensors=frozen)
        self._stored = stored
        self._predictions: dict[tuple[object, ...], Program] = {}
        self._compiling, self._of_thread = threading.Lock(), threading.local()
        self.arrays = model_arrays(self.manifest, stored)  # at once, since a run that is training rotates its files
        self._residency = backend_for(self._config.device).keep(self.arrays.values())

    def _change_model(self, **keys: Any) -> None:
        self._config = replace(self._config, model=replace(self._config.model, **keys))

    @cached_property
    def factory(self) -> ProgramFactory:
        if isinstance(self.run, Published) and self.run.config == self._config:
            return self.run.factory  # which may have staged `new` already
        return ProgramFactory(self._config, self.run.preprocessing)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """For other rows than training's."""
        return self.run.preprocessing.configured(self.run.config.data)

    @cached_property
    def decision(self) -> Decision:
        """With a threshold that is a number, if any."""
        asked = Decision.of(self.run.config, self.run.preprocessing)
        if asked.maximised is None:
            return asked
        if self.is_judged_by_folds("val"):
            chosen = float(np.median([fold.decision.threshold or 0.0 for fold in self.folds("best", False, None)]))
        elif (stored := self._stored_threshold()) is not None:
            chosen = stored
        else:
            chosen = self._evaluated(self.split("val"), asked).figures[THRESHOLD]
        return Decision(asked.positive, chosen)

    def _stored_threshold(self) -> float | None:
        """That of the checkpoint's last evaluation, unless another one is asked for now."""
        then, now = self._run_with_splits.trained_config, self.run.config
        if self.checkpoint is None or (then.threshold, then.data.positive) != (now.threshold, now.data.positive):
            return None
        return self.checkpoint.progress.latest.get(f"val_{THRESHOLD}")

    def prediction(self, method: str, split: Split) -> Batches:
        """To find a program in the cache, and to bind it, takes longer than to predict a few rows. So the programs are
        remembered, and each thread keeps its last binding of a few rows.
        """
        layout = ((x.shape[1:], x.dtype) for x in split.arrays.values())
        key = method, split.lengths is None or split.spec.preprocessing.variables()["context"], *layout
        with self._compiling:
            if key not in self._predictions:
                spec = PredictionSpec(
                    self.factory.model, method, split.spec, self._config.train.batch_size, self.decision
                )
                self._predictions[key] = self.factory.compile(spec)
        program, last = self._predictions[key], getattr(self._of_thread, "batches", None)
        if last and last.program is program and last.turn_to(split):
            return cast(Batches, last)
        batches = Batches(self._config, program, self.arrays, split, Ranks())
        self._of_thread.batches = batches if split.rows <= min(_FEW_ROWS, self._config.train.batch_size) else None
        return batches

    def tensor(self, path: str) -> Array:
        """As its file has it, however it is held."""
        if (name := self.manifest.state_name(path)) in self.manifest.narrow:
            return as_numbers(self._stored[name].file.mapped(self._stored[name].key)).astype("float32")
        return self.arrays[name]

    @property
    def _run_with_splits(self) -> RunFolder:
        if isinstance(self.run, Published):
            raise TlflowError(f"{self.run.name} is not a run, so it has no splits; use --data FILE")
        return self.run

    def is_judged_by_folds(self, split: SplitName | None = None) -> bool:
        """Whether it ends a cross-validation, whose folds must stand in for a validation split of its own."""
        data = self.run.config.data
        wants_validation = split == "val" or (split is None and data.test is None)
        return wants_validation and data.cross_validates and not data.has_validation

    def folds(self, checkpoint: str | None, raw: bool, weights: Format | None) -> list[TrainedModel]:
        """Each reads the data from where this run's config has it."""
        if checkpoint not in (None, "best", "last"):
            raise TlflowError("each fold has its own checkpoints, so choose `best` or `last`")
        runs = [RunFolder.open(fold.folder) for fold in self._run_with_splits.folds]
        for number, run in enumerate(runs, 1):
            data = replace(self.run.config.data, fold=number)
            run.config = replace(run.config, data=data, threshold=self.run.config.threshold)
        return [TrainedModel(run, checkpoint, raw, self._config.device, weights) for run in runs]

    @property
    def default_split(self) -> SplitName:
        data = self._run_with_splits.config.data
        if self.is_judged_by_folds():
            raise TlflowError(f"this run has trained on all rows; evaluate its folds, in {self.run.name}/{FOLDS}")
        if data.test is None and not data.has_validation:
            raise TlflowError("this run has no test or validation split; use --data FILE, or --split train")
        return "val" if data.test is None else "test"

    def split(self, name: SplitName) -> Split:
        config = self._run_with_splits.config
        with config.blame(f"data.{name}"):
            if not (config.data.has_validation if name == "val" else getattr(config.data, name)):
                raise TlflowError(f"this run's config has no `data.{name}`; use --data FILE")
            return load_split(config.data, name, config.train.seed, self.run.preprocessing)

    def read(self, source: str | Rows) -> Split:
        """Other rows, encoded as the training rows were."""
        if isinstance(self.run, Published) and isinstance(source, str):
            return self.run.read(source)
        return self.preprocessing.read(source)

    def has_changed(self, name: SplitName, split: Split) -> bool:
        """Whether a split's file differs from the one that training read."""
        return bool(self._run_with_splits.record["data"].get(name, split.fingerprint) != split.fingerprint)

    def evaluate(
        self, split: Split, observer: Observer | None = None, further: Sequence[str] = (), *listeners: Listener
    ) -> Evaluation:
        """Listeners hear the split's rows `by_length`, with the outputs that the `further` metrics would need too."""
        series, config = split.preprocessing, self.run.config
        judges_values = config.loss.name != "model" or any(name in VALUE_METRICS for name in config.metric_names)
        if not (isinstance(series, Series) and judges_values):
            return self._evaluated(split, self.decision, observer, further, listeners)
        tally = ForecastTally(History(series, split), config.data.season)
        evaluation = self._evaluated(split, self.decision, observer, [*further, "mae"], [*listeners, tally.add])
        return replace(evaluation, forecast=tally.forecast())

    def _evaluated(
        self,
        split: Split,
        decision: Decision,
        observer: Observer | None = None,
        further: Sequence[str] = (),
        listeners: Sequence[Listener] = (),
    ) -> Evaluation:
        program = self.factory.compile(self.factory.evaluation(split, further))
        if observer:
            for caution in program.metadata["cautions"]:
                observer.warn(caution)
        if logits := program.metadata["logits"]:
            split.check_labels(logits)
        config, ranks = self.run.config, Ranks()
        batches = Batches(config, program, self.arrays, split.by_length(), ranks)
        evaluation = Evaluator(batches, self.factory.phases, config.metric_names, decision, ranks, listeners).run()
        assert evaluation is not None
        return evaluation
