"""Runs a compiled model over a whole split, and adds up its figures."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from tlflow.backends.descriptor import evaluate
from tlflow.config.schema import VALUE_METRICS
from tlflow.model import names
from tlflow.model.metrics import ClassTally, Evaluation, LabelTally, ValueTally
from tlflow.training.batches import Batches
from tlflow.training.figures import merged
from tlflow.training.ranks import Ranks
from tlflow.training.specs import PhaseSpec

_LARGEST_EXPONENT = 709

_Classes = ClassTally | LabelTally


class Evaluator:
    """Each rank takes its share of the rows, and all get the same figures."""

    def __init__(self, batches: Batches, phases: Sequence[PhaseSpec], metrics: Sequence[str], ranks: Ranks) -> None:
        self._batches, self._phases, self._metrics, self._ranks = batches, phases, metrics, ranks

    def run(self, should_stop: Callable[[], bool] = lambda: False) -> Evaluation | None:
        """Nothing, if `should_stop` turns true before the end."""
        shares = [tallies for tallies in self._ranks.from_all(self._tally(should_stop)) if tallies]
        if len(shares) < self._ranks.count:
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
        program = self._batches.program
        sums: Counter[str] = Counter()
        summed = [name for name, spec in program.outputs.items() if not spec.shape]
        classes: _Classes | None = None
        if "label" in program.outputs:
            classes = ClassTally(program.metadata["classes"], program.metadata["known_classes"])
        elif "labels" in program.outputs:
            classes = LabelTally(evaluate(program.outputs["labels"].shape[1], {}), "auc" in self._metrics)
        values = ValueTally(evaluate(program.outputs["target"].shape[1], {})) if "target" in program.outputs else None
        tallies = [tally for tally in (classes, values) if tally]
        for outputs in self._batches.outputs("evaluation"):
            if should_stop():
                return None
            sums.update({name: outputs[name].item() for name in summed})
            for tally in tallies:
                tally.add(outputs)
        return sums, classes, values

    def _evaluation(self, sums: Mapping[str, float], classes: _Classes | None, values: ValueTally | None) -> Evaluation:
        totals = merged({name.removeprefix(names.TOTAL): total for name, total in sums.items()}, self._phases)
        count = sums[names.TOTAL + self._phases[0].prefix + "count"]
        means = {name: float(total / totals["count"]) if count else math.nan for name, total in totals.items()}
        figures = {"loss": means["train_loss"]}
        for metric in self._metrics:
            if metric == "perplexity":
                surprise = means.get("surprise", figures["loss"])
                figures[metric] = math.inf if surprise > _LARGEST_EXPONENT else math.exp(surprise)
            else:
                tally = values if metric in VALUE_METRICS else classes
                assert tally is not None
                figures[metric] = tally.figure(metric)
        figures |= {name: mean for name, mean in means.items() if name not in ("count", "train_loss", "surprise")}
        preprocessing = self._batches.split.preprocessing
        titles = preprocessing.output_names() if isinstance(classes, LabelTally) else preprocessing.classes
        details = classes.details(titles) if classes else {}
        return Evaluation(figures, round(count), **details)
