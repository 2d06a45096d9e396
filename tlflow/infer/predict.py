"""A trained model's answer for each row of a file, as a table or as arrays. `formats.py` writes them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.data import fetch
from tlflow.infer.columns import Heading, OutputColumns
from tlflow.infer.specs import PredictionSpec
from tlflow.infer.trained import TrainedModel
from tlflow.model import names
from tlflow.model.signature import PREDICTION, ModelOutput
from tlflow.training.batches import Batches
from tlflow.training.ranks import Ranks

_ROWS_SPELT_AT_ONCE = 4096


class Predictions:
    """Reads the source at once, so that its faults and warnings come before any output. It can be written once."""

    def __init__(self, model: TrainedModel, source: str, method: str = "forward") -> None:
        self._model, self._source, self._method = model, source, method
        self._preprocessing = model.run.preprocessing.configured(model.run.config.data)
        self._identities: Iterator[Sequence[str]] = itertools.repeat(())
        self._origins: Array | None = None
        self.warnings: list[str] = []
        self.count, self._outputs, batches = self._of_declared_inputs() or self._of_data()
        self._first = next(batches)
        self._batches = itertools.chain([self._first], batches)

    def _of_data(self) -> tuple[int, Sequence[ModelOutput], Iterator[dict[str, Array]]]:
        preprocessing, factory = self._preprocessing, self._model.factory
        if preprocessing.kind in ("text", "chat"):
            raise TlflowError("this is a language model, which has no rows to predict; use `tlflow generate`")
        split = preprocessing.read(self._source, labelled=False).by_length()
        program = factory.compile(
            PredictionSpec(factory.model, self._method, split.spec, factory.config.train.batch_size)
        )
        outputs = [ModelOutput(*fields) for fields in program.metadata["outputs"]]
        self._identities, self._origins = preprocessing.identify(self._source), preprocessing.origins(split)
        self.warnings += [*split.warnings, *program.metadata["cautions"]]
        has_numeric_targets = preprocessing.output_names() and not preprocessing.classes
        if self._method == "forward" and has_numeric_targets and all(x.meaning == "plain" for x in outputs):
            self.warnings.append(
                "the model learnt standardised targets, and no output is turned back into the data's units; "
                f"return a struct with a field called `{PREDICTION}`, or after a target column"
            )
        batches = Batches(factory.config, program, self._model.arrays, split, Ranks()).outputs("prediction")
        return split.rows, outputs, map(deepcopy, batches)

    def _of_declared_inputs(self) -> tuple[int, Sequence[ModelOutput], Iterator[dict[str, Array]]] | None:
        """A method that takes more than data, such as a decoder, gets the file's arrays as they are."""
        if self._method == "forward" or Path(self._source).suffix.lower() not in (".npy", ".npz"):
            return None
        from tlflow.data.array_files import open_arrays
        from tlflow.infer.method import CompiledMethod

        method = CompiledMethod(self._model, self._method)
        wanted = method.signature.parameters
        if all(x.encoding != "declared" for x in method.signature.inputs):
            return None
        stored = open_arrays(dict.fromkeys(wanted, fetch(self._source)))
        if len(wanted) > 1 and (missing := {*wanted} - open_arrays({"": fetch(self._source)}).keys()):
            raise TlflowError(f"`{self._method}` needs an array `{min(missing)}`", Place(self._source))
        if empty := [name for name, x in stored.items() if x.shape[:1] in ((), (0,))]:
            raise TlflowError(f"`{empty[0]}` has no rows", Place(self._source))
        self.warnings += method.signature.cautions
        arrays = {name: np.concatenate([*x.blocks()]) for name, x in stored.items()}
        outputs = [x._replace(meaning="plain") for x in method.signature.outputs]
        return len(arrays[wanted[0]]), outputs, method.batches(arrays)

    def table(self) -> tuple[list[Heading], Iterator[list[str]]]:
        """The columns, and a row of cells for each row of the source, in its order."""
        headings = [Heading(name, "text") for name in next(self._identities)]
        columns = OutputColumns(self._method, self._outputs, self._preprocessing.classes, self._first)
        batches = self._batches if self._origins is None else self._sorted(np.argsort(self._origins))
        answers: Iterator[list[str]] = (row for batch in batches for row in columns.cells(batch))
        if self._origins is not None:
            answers = _placed(answers, np.sort(self._origins), [""] * len(columns.headings))
        rows = ([*identity, *answer] for identity, answer in zip(self._identities, answers))
        return [*headings, *columns.headings], rows

    def arrays(self) -> dict[str, Array]:
        """Each output whole. A lone one that scores classes gives their probabilities, or failing those its labels."""
        keys = [x.name for x in self._outputs]
        if len(keys) == 1:
            keys = [key for key in (names.PROBABILITY, names.LABEL, *keys) if key in self._first][:1]
        arrays = self._whole(keys)
        if self._origins is not None:
            rows = sum(1 for _ in self._identities) - 1
            for key, values in arrays.items():
                arrays[key] = np.full((rows, *values.shape[1:]), np.nan, np.result_type(values, np.float32))
                arrays[key][self._origins] = values
        return arrays

    def _whole(self, keys: Iterable[str]) -> dict[str, Array]:
        batches = list(self._batches)
        return {key: np.concatenate([batch[key] for batch in batches]) for key in keys}

    def _sorted(self, order: Array) -> Iterator[dict[str, Array]]:
        arrays = self._whole(self._first)
        for rows in np.array_split(order, len(order) // _ROWS_SPELT_AT_ONCE + 1):
            yield {key: array[rows] for key, array in arrays.items()}


def _placed(answers: Iterable[list[str]], origins: Array, blank: list[str]) -> Iterator[list[str]]:
    """Forecasts at their rows of the source, and empty cells at every other, without end."""
    for gap, answer in zip(np.diff(origins, prepend=-1) - 1, answers):
        yield from itertools.repeat(blank, gap)
        yield answer
    yield from itertools.repeat(blank)
