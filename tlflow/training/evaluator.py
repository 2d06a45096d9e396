"""Runs a compiled model over a whole split, and adds up its figures."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import CheckFailed, TlflowError
from tlflow.compiler import Program
from tlflow.config import Config
from tlflow.config.schema import VALUE_METRICS
from tlflow.data import Split
from tlflow.model import names
from tlflow.model.metrics import ClassTally, Evaluation, ValueTally
from tlflow.training.programs import threads_for
from tlflow.training.ranks import Ranks

_LARGEST_EXPONENT = 709


class Evaluator:
    """Each rank takes its share of the rows, and all get the same figures."""

    def __init__(
        self,
        config: Config,
        program: Program,
        model: Mapping[str, Array],
        split: Split,
        ranks: Ranks,
        arena: Array | None = None,
    ) -> None:
        self._config, self._program, self._split, self._ranks = config, program, split, ranks
        self._share = ranks.share(split.rows)
        self._size = size = ranks.largest_share(min(config.train.batch_size, split.rows))
        threads = threads_for(config, program)
        if arena is None:
            arena = program.backend.new_arena(program.arena_bytes({names.BATCH: size}, threads))
        self._first_row = np.zeros((), np.int64)
        arrays = {**model, **data_arrays(split), names.FIRST_ROW: self._first_row}
        self._calls = {
            rows: program.bind(arrays, threads, arena, {names.BATCH: rows})
            for rows in {size, len(self._share) % size or size}
        }
        self._residency = program.backend.keep(split.arrays.values())

    def run(self, should_stop: Callable[[], bool] = lambda: False) -> Evaluation | None:
        """Nothing, if `should_stop` turns true before the end."""
        shares = [tallies for tallies in self._ranks.from_all(self._tally(should_stop)) if tallies]
        if len(shares) < self._ranks.count:
            return None
        sums, classes, values = shares[0]
        for their_sums, their_classes, their_values in shares[1:]:
            sums.update(their_sums)
            if classes and their_classes:
                classes.merge(their_classes)
            if values and their_values:
                values.merge(their_values)
        return self._evaluation(sums, classes, values)

    def _tally(
        self, should_stop: Callable[[], bool]
    ) -> tuple[Counter[str], ClassTally | None, ValueTally | None] | None:
        program, share, size = self._program, self._share, self._size
        sums: Counter[str] = Counter()
        summed = [name for name, spec in program.outputs.items() if not spec.shape]
        classes = ClassTally(program.metadata["classes"]) if "label" in program.outputs else None
        values = ValueTally(self._calls[size].outputs["target"].shape[1]) if "target" in program.outputs else None
        tallies = [tally for tally in (classes, values) if tally]
        for first in share[::size]:
            if should_stop():
                return None
            self._first_row[...] = first
            rows = min(size, share.stop - first)
            call = self._calls[rows]
            try:
                call.run()
            except CheckFailed as error:
                raise in_data_terms(error, self._split, first + np.arange(rows), "evaluation") from None
            sums.update({name: call.outputs[name].item() for name in summed})
            for tally in tallies:
                tally.add(call.outputs)
        return sums, classes, values

    def _evaluation(
        self, sums: Mapping[str, float], classes: ClassTally | None, values: ValueTally | None
    ) -> Evaluation:
        count = sums[names.TOTAL + "count"]
        means = {name.removeprefix(names.TOTAL): total / count if count else math.nan for name, total in sums.items()}
        figures = {"loss": means["train_loss"]}
        for metric in self._config.metric_names:
            if metric == "perplexity":
                surprise = means.get("surprise", figures["loss"])
                figures[metric] = math.inf if surprise > _LARGEST_EXPONENT else math.exp(surprise)
            else:
                tally = values if metric in VALUE_METRICS else classes
                assert tally is not None
                figures[metric] = tally.figure(metric)
        figures |= {name: mean for name, mean in means.items() if name not in ("count", "train_loss", "surprise")}
        details = classes.details(self._split.preprocessing.classes) if classes else {}
        return Evaluation(figures, round(count), **details)


def data_arrays(split: Split) -> dict[str, Array]:
    return {names.DATA + name: array for name, array in split.arrays.items()}


def in_data_terms(error: CheckFailed, split: Split, rows: Array, when: str) -> TlflowError:
    """A check counts rows in its batch. The user wants the row of the data."""
    if "{row}" not in error.template or not 0 <= error.row < len(rows):
        return TlflowError(error.message, error.place, [f"in {when}, on {split.source}"])
    placed = CheckFailed(error.template, error.place, split.position(int(rows[error.row])), error.value)
    placed.notes.append(f"in {when}; rows are counted from 0 in {split.source}")
    return placed
