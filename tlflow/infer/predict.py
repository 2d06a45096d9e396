"""A trained model's answer for each row of a file, as a table or as arrays. `formats.py` writes them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.data import Rows, fetch
from tlflow.data.images import SIZES
from tlflow.data.mask_files import resized
from tlflow.data.masks import Masks
from tlflow.infer.columns import Heading, OutputColumns
from tlflow.infer.trained import TrainedModel
from tlflow.model import names
from tlflow.model.signature import PREDICTION, ModelOutput

_ROWS_SPELT_AT_ONCE = 4096


class Predictions:
    """Reads the source at once, so that its faults and warnings come before any output. It can be written once."""

    def __init__(self, model: TrainedModel, source: str | Rows, method: str = "forward") -> None:
        self._model, self._source, self._method = model, source, method
        self._preprocessing = model.preprocessing
        self._sizes: Array | None = None  # of the images whose masks are predicted
        self._identities: Iterator[Sequence[str]] = itertools.repeat(())
        self._origins: Array | None = None
        self.warnings: list[str] = []
        self.count, self._outputs, batches = self._of_declared_inputs() or self._of_data()
        self._first = next(batches)
        self._batches = itertools.chain([self._first], batches)

    def _of_data(self) -> tuple[int, Sequence[ModelOutput], Iterator[dict[str, Array]]]:
        preprocessing = self._preprocessing
        if preprocessing.kind in ("text", "chat"):
            raise TlflowError("this is a language model, which has no rows to predict; use `tlflow generate`")
        split = preprocessing.read(self._source, labelled=False).by_length()
        bound = self._model.prediction(self._method, split)
        program = bound.program
        outputs = [ModelOutput(*fields) for fields in program.metadata["outputs"]]
        self._identities, self._origins = preprocessing.identify(self._source), preprocessing.origins(split)
        self.warnings += [*split.warnings, *program.metadata["cautions"]]
        if preprocessing.kind == "masks" and any(x.meaning in ("classes", "binary", "labels") for x in outputs):
            self._sizes = split.aside[SIZES]
        has_numeric_targets = preprocessing.output_names() and not preprocessing.classes
        if self._method == "forward" and has_numeric_targets and all(x.meaning == "plain" for x in outputs):
            self.warnings.append(
                "the model learnt standardised targets, and no output is turned back into the data's units; "
                f"return a struct with a field called `{PREDICTION}`, or after a target column"
            )
        batches = bound.outputs("prediction")
        return split.rows, outputs, ({name: x.copy() for name, x in batch.items()} for batch in batches)

    def _of_declared_inputs(self) -> tuple[int, Sequence[ModelOutput], Iterator[dict[str, Array]]] | None:
        """A method that takes more than data, such as a decoder, gets the file's arrays as they are."""
        source = self._source
        if self._method == "forward" or isinstance(source, Rows) or Path(source).suffix.lower() not in (".npy", ".npz"):
            return None
        from tlflow.data.array_files import open_arrays
        from tlflow.infer.method import CompiledMethod

        method = CompiledMethod(self._model, self._method)
        wanted = method.signature.parameters
        if all(x.encoding != "declared" for x in method.signature.inputs):
            return None
        stored = open_arrays(dict.fromkeys(wanted, fetch(source)))
        if len(wanted) > 1 and (missing := {*wanted} - open_arrays({"": fetch(source)}).keys()):
            raise TlflowError(f"`{self._method}` needs an array `{min(missing)}`", Place(source))
        if empty := [name for name, x in stored.items() if x.shape[:1] in ((), (0,))]:
            raise TlflowError(f"`{empty[0]}` has no rows", Place(source))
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
        if self.has_masks:
            return {PREDICTION: np.stack([labels for labels, _ in self._masks()])}
        if len(keys) == 1:
            keys = [key for key in (names.PROBABILITY, names.LABEL, *keys) if key in self._first][:1]
        rows = 0 if self._origins is None else sum(1 for _ in self._identities) - 1
        return self._at_origins(self._whole(keys), rows)

    def columns(self) -> dict[str, Array]:
        """Those of `table`, as arrays. A mask stays whole, and so does the lone, unnamed output of another method."""
        titles = next(self._identities)
        identities = list(self._identities) if titles or self._origins is not None else []
        found = {title: np.array([row[at] for row in identities]) for at, title in enumerate(titles)}
        if self._sizes is not None:
            masks = [resized(labels, size) for labels, size in self._masks()]
            is_even = len({mask.shape for mask in masks}) == 1
            return found | {PREDICTION: np.stack(masks) if is_even else np.fromiter(masks, object)}
        whole = self._at_origins(self._whole(self._first), len(identities))
        if self._method != "forward" and [*whole] == ["output"]:
            return found | whole
        return found | OutputColumns(self._method, self._outputs, self._preprocessing.classes, whole).arrays(whole)

    @property
    def has_masks(self) -> bool:
        return self._sizes is not None

    def mask_files(self) -> Iterator[tuple[str, bytes]]:
        """Each image's name, if it has one, and a PNG file of its size, with the values of the training masks."""
        masks = self._preprocessing
        assert isinstance(masks, Masks)
        next(self._identities)
        for identity, (labels, size) in zip(self._identities, self._masks()):
            yield "".join(identity), masks.legend.png(labels, size)

    def _masks(self) -> Iterator[tuple[Array, tuple[int, int]]]:
        """Each map of class numbers, and the size of its image."""
        target = self._preprocessing.raw_target()
        assert target is not None and self._sizes is not None
        maps = (labels.reshape(target.shape) for batch in self._batches for labels in batch[names.LABEL])
        return zip(maps, map(tuple, self._sizes.tolist()))

    def _at_origins(self, arrays: dict[str, Array], rows: int) -> dict[str, Array]:
        """In the order of the source, which has this many rows. Those without an answer hold NaN."""
        if self._origins is None:
            return arrays
        if len(self._origins) == rows:
            return {key: values[np.argsort(self._origins)] for key, values in arrays.items()}
        placed = {
            key: np.full((rows, *x.shape[1:]), np.nan, np.result_type(x, np.float32)) for key, x in arrays.items()
        }
        for key, values in arrays.items():
            placed[key][self._origins] = values
        return placed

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
