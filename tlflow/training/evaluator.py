"""Runs a compiled model over a whole split, and adds up its figures."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tlflow.backends.descriptor import evaluate
from tlflow.base.dtypes import Array
from tlflow.config.schema import RANKING_METRICS, VALUE_METRICS
from tlflow.data import SettingError
from tlflow.model import names
from tlflow.model.decision import Decision
from tlflow.model.metrics import Evaluation
from tlflow.model.tallies import ClassTally, LabelTally, ValueTally
from tlflow.training.batches import Batches
from tlflow.training.figures import merged
from tlflow.training.ranks import Ranks
from tlflow.training.specs import PhaseSpec

THRESHOLD = "threshold"  # among the figures

_LARGEST_EXPONENT = 709

_Classes = ClassTally | LabelTally
Listener = Callable[[Mapping[str, Array]], None]  # hears each batch's outputs, which the next overwrites


@dataclass(frozen=True)
class Evaluator:
    """Each rank takes its share of the rows, and all get the same figures."""

    batches: Batches
    phases: Sequence[PhaseSpec]
    metrics: Sequence[str]
    decision: Decision
    ranks: Ranks
    listeners: Sequence[Listener] = ()

    def __post_init__(self) -> None:
        if "labels" in self.batches.program.outputs and self.decision.positive is not None:
            raise SettingError("data.positive", "names one class, but a row of this data has several labels")

    def run(self, should_stop: Callable[[], bool] = lambda: False) -> Evaluation | None:
        """Nothing, if `should_stop` turns true before the end."""
        shares = [tallies for tallies in self.ranks.from_all(self._tally(should_stop)) if tallies]
        if len(shares) < self.ranks.count:
            return None
        sums, classes, values = shares[0]
        for their_sums, their_classes, their_values in shares[1:]:
            sums.update(their_sums)
            if classes and their_classes:
                classes.merge(their_classes)  # type: ignore[arg-type]  # all ranks have one kind
            if values and their_values:
                values.merge(their_values)
        return self._evaluation(sums, classes, values)

    def _tally(self, should_stop: Callable[[], bool]) -> tuple[Counter[str], _Classes | None, ValueTally | None] | None:
        program = self.batches.program
        sums: Counter[str] = Counter()
        summed = [name for name, spec in program.outputs.items() if not spec.shape]
        classes: _Classes | None = None
        if "label" in program.outputs:
            classes = ClassTally(program.metadata["classes"], program.metadata["known_classes"], self.decision.positive)
        elif "labels" in program.outputs:
            keeps_scores = self.decision.needs_scores or any(name in RANKING_METRICS for name in self.metrics)
            classes = LabelTally(evaluate(program.outputs["labels"].shape[1], {}), keeps_scores)
        values = ValueTally(evaluate(program.outputs["target"].shape[1], {})) if "target" in program.outputs else None
        listeners = [*(tally.add for tally in (classes, values) if tally), *self.listeners]
        for outputs in self.batches.outputs("evaluation"):
            if should_stop():
                return None
            sums.update({name: outputs[name].item() for name in summed})
            for listener in listeners:
                listener(outputs)
        return sums, classes, values

    def _evaluation(self, sums: Mapping[str, float], classes: _Classes | None, values: ValueTally | None) -> Evaluation:
        totals = merged({name.removeprefix(names.TOTAL): total for name, total in sums.items()}, self.phases)
        count = sums[names.TOTAL + self.phases[0].prefix + "count"]
        means = {name: float(total / totals["count"]) if count else math.nan for name, total in totals.items()}
        figures, decided = {"loss": means["train_loss"]}, self._decide(classes) if classes else {}
        for metric in self.metrics:
            if metric == "perplexity":
                surprise = means.get("surprise", figures["loss"])
                figures[metric] = math.inf if surprise > _LARGEST_EXPONENT else math.exp(surprise)
            else:
                tally = values if metric in VALUE_METRICS else classes
                assert tally is not None
                figures[metric] = tally.figure(metric)
        figures |= decided
        figures |= {name: mean for name, mean in means.items() if name not in ("count", "train_loss", "surprise")}
        preprocessing = self.batches.split.preprocessing
        titles = preprocessing.output_names() if isinstance(classes, LabelTally) else preprocessing.classes
        details = classes.details(titles) if classes else {}
        return Evaluation(figures, round(count), **details)

    def _decide(self, classes: _Classes) -> dict[str, float]:
        """Count the predictions again under the threshold, if there is one."""
        maximised = self.decision.maximised
        if (threshold := classes.choose_threshold(maximised) if maximised else self.decision.threshold) is None:
            return {}
        classes.apply_threshold(threshold)
        return {THRESHOLD: threshold}
