"""A trained model's answer for each row of a file, as CSV."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tlflow.base.errors import CheckFailed, TlflowError
from tlflow.base.tensorfile import Array
from tlflow.data import Preprocessing, Source
from tlflow.infer.specs import PredictionSpec
from tlflow.infer.trained import TrainedModel
from tlflow.model import names
from tlflow.training.evaluator import data_arrays, in_data_terms
from tlflow.training.programs import threads_for

_ROWS_IN_A_PIECE = 4096
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)


class Predictions:
    """Reads the source at once, so that its faults and warnings come before any output."""

    def __init__(self, model: TrainedModel, source: Source, preprocessing: Preprocessing | None = None) -> None:
        self._model, self._source = model, source
        self._preprocessing = preprocessing or model.run.preprocessing
        if self._preprocessing.kind == "text":
            raise TlflowError("this run models a text, which has no rows to predict; use `tlflow generate`")
        self.split = self._preprocessing.read(source, labelled=False)
        factory = model.factory
        self._program = factory.compile(PredictionSpec(factory.model, self.split.spec, factory.config.train.batch_size))
        self._residency = self._program.backend.keep(self.split.arrays.values())

    def csv(self) -> Iterator[bytes]:
        """The rows as UTF-8, a piece at a time."""
        rows = self.rows()
        while piece := list(itertools.islice(rows, _ROWS_IN_A_PIECE)):
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(piece)
            yield text.getvalue().encode(errors="backslashreplace")

    def rows(self) -> Iterator[list[str]]:
        """The header, and then a row for each row of the source, in its order."""
        identities = self._preprocessing.identify(self._source)
        header = self._header()
        yield [*map(_inert, next(identities)), *header]
        answers: Iterable[Sequence[str]] = itertools.chain.from_iterable(map(self._cells, self.batches()))
        if (origins := self._preprocessing.origins(self.split)) is not None:
            answers = _placed(np.concatenate([batch["value"].copy() for batch in self.batches()]), origins)
        for answer, identity in zip(answers, identities):
            yield [*map(_inert, identity), *answer]

    def batches(self) -> Iterator[dict[str, Array]]:
        """Each batch's `label` and `probability`, or its `value`, as matrices that the next batch overwrites."""
        config, split = self._model.run.config, self.split
        rows, first_row = np.zeros(min(config.train.batch_size, split.rows), np.int64), np.zeros((), np.int64)
        arrays = {**self._model.arrays, **data_arrays(split), names.FIRST_ROW: first_row}
        call = None
        for first in range(0, split.rows, len(rows)):
            if call is None or first + len(rows) > split.rows:
                rows = rows[: split.rows - first]
                call = self._program.bind(arrays | {names.ROWS: rows}, threads=threads_for(config, self._program))
            first_row[...] = first
            rows[:] = np.arange(first, first + len(rows))
            try:
                call.run()
            except CheckFailed as error:
                raise in_data_terms(error, split, rows, "prediction") from None
            yield dict(call.outputs)

    def _header(self) -> list[str]:
        widths = self._program.metadata["widths"]
        answers, scores = widths.get("label") or widths["value"], widths.get("probability", 0)
        parts = self._preprocessing.output_names()
        parts = parts if len(parts) == answers else list(map(str, range(answers)))
        if answers == 1:
            return ["prediction", *(f"p_{self._class_name(label)}" for label in range(scores))]
        return [*(f"prediction_{part}" for part in parts), *(f"p_{part}" for part in parts[:scores])]

    def _cells(self, batch: dict[str, Array]) -> Iterable[Sequence[str]]:
        if "value" in batch:
            return _spelt(batch["value"])
        labels = ([_inert(self._class_name(label)) for label in row] for row in batch["label"].tolist())
        if "probability" not in batch:
            return labels
        return ([*row, *scores] for row, scores in zip(labels, _spelt(batch["probability"])))

    def _class_name(self, label: int) -> str:
        classes = self._preprocessing.classes
        return classes[label] if 0 <= label < len(classes) else str(label)


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; after an apostrophe it shows it as text."""
    return "'" + text if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def _spelt(numbers: Array) -> list[list[str]]:
    """The shortest digits that read back as the same numbers."""
    cells: list[list[str]] = numbers.astype(str).tolist()
    return cells


def _placed(values: Array, origins: Array) -> Iterator[Sequence[str]]:
    """The values at their rows of the source, and empty cells at every other, without end."""
    blank, row = [""] * values.shape[1], 0
    for index in np.argsort(origins):
        yield from itertools.repeat(blank, origins[index] - row)
        yield _spelt(values[index : index + 1])[0]
        row = origins[index] + 1
    yield from itertools.repeat(blank)
