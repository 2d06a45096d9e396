"""A run at one of its checkpoints: what `eval`, `predict`, `generate` and `export` start from."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Literal

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.compiler import backend_for, claim_device
from tlflow.data import Split, load_split
from tlflow.model.metrics import Evaluation
from tlflow.runs.folder import RunFolder
from tlflow.training.batches import Batches
from tlflow.training.evaluator import Evaluator
from tlflow.training.factory import ProgramFactory
from tlflow.training.ranks import Ranks
from tlflow.training.state import model_arrays, read_model

SplitName = Literal["train", "val", "test"]


class TrainedModel:
    """Where the run kept a moving average, that stands in for each weight, unless `raw`.

    `arrays` fills the model's inputs in any program whose spec holds `factory.model`.
    """

    def __init__(self, run: RunFolder, checkpoint: str | None = None, raw: bool = False, device: str = "cpu") -> None:
        self.run = run
        self._config = replace(run.config, device=claim_device(device))  # wherever it was trained
        self.checkpoint = run.checkpoints.choose(checkpoint)
        stored = self.checkpoint.tensors
        self.is_averaged = not raw and any(name.startswith("average/") for name in stored)
        self.arrays = model_arrays(run.manifest)  # read at once, since a run that is still training rotates its files
        averages = {name: "average/" + name.removeprefix("weight/") for name in self.arrays if self.is_averaged}
        by_stored_name = {
            averages[name] if averages.get(name) in stored else name: x for name, x in self.arrays.items()
        }
        read_model(by_stored_name, self.checkpoint, run.config, run.manifest)
        self._residency = backend_for(self._config.device).keep(self.arrays.values())

    @cached_property
    def factory(self) -> ProgramFactory:
        return ProgramFactory(self._config, self.run.preprocessing)

    def tensor(self, path: str) -> Array:
        return self.arrays[self.run.manifest.state_name(path)]

    @property
    def default_split(self) -> SplitName:
        data = self.run.config.data
        if data.test is None and data.val is None:
            raise TlflowError("this run has no test or validation split; use --data FILE, or --split train")
        return "val" if data.test is None else "test"

    def split(self, name: SplitName) -> Split:
        config = self.run.config
        with config.blame(f"data.{name}"):
            if getattr(config.data, name) is None:
                raise TlflowError(f"this run's config has no `data.{name}`; use --data FILE")
            return load_split(config.data, name, config.train.seed, self.run.preprocessing)

    def read(self, source: str) -> Split:
        """Other rows, encoded as the training rows were."""
        return self.run.preprocessing.configured(self.run.config.data).read(source)

    def has_changed(self, name: SplitName, split: Split) -> bool:
        """Whether a split's file differs from the one that training read."""
        return bool(self.run.record["data"].get(name, split.fingerprint) != split.fingerprint)

    def evaluate(self, split: Split) -> Evaluation:
        program = self.factory.compile(self.factory.evaluation(split))
        if logits := program.metadata["logits"]:
            split.check_labels(logits)
        config, ranks = self.run.config, Ranks()
        evaluation = Evaluator(Batches(config, program, self.arrays, split, ranks), config.metric_names, ranks).run()
        assert evaluation is not None
        return evaluation
