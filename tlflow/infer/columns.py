"""A method's outputs as the columns of a table: their names, their types, and their cells as text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.model import names
from tlflow.model.signature import PREDICTION, ModelOutput

CellType = Literal["text", "integer", "float32", "float64"]


class Heading(NamedTuple):
    name: str
    type: CellType


class OutputColumns:
    """The predicted classes come first, and then the outputs. Any one batch shows how wide each is."""

    def __init__(
        self, method: str, outputs: Sequence[ModelOutput], classes: Sequence[str], batch: Mapping[str, Array]
    ) -> None:
        self._classes = classes
        self._filled: dict[str, list[Heading]] = {}  # by each array of a batch
        is_lone_forward = method == "forward" and len(outputs) == 1
        for output in outputs:
            is_answer = output.name == PREDICTION or (is_lone_forward and output.name == "output")
            if output.meaning in ("classes", "binary", "labels"):
                self._filled = self._of_classes(batch, output.parts) | self._filled
                if is_answer:
                    continue
            if output.quantiles:
                self._filled[output.name] = _quantile_headings(output, batch[output.name][0].size)
                continue
            array, stem = batch[output.name], PREDICTION if is_answer else output.name
            self._filled[output.name] = _headings(stem, array, output.parts, _cell_type(array))
        self.headings = [*itertools.chain(*self._filled.values())]

    def cells(self, batch: Mapping[str, Array]) -> Iterator[list[str]]:
        blocks = []
        for key, headings in self._filled.items():
            block = batch[key].reshape(len(batch[key]), len(headings))
            if key == names.LABEL:
                blocks.append([[*map(self._class_name, row)] for row in block.tolist()])
            else:  # NumPy gives the shortest digits that read back as the same number
                blocks.append((block.view(np.uint8) if block.dtype == bool else block).astype(str).tolist())
        return ([*itertools.chain(*row)] for row in zip(*blocks))

    def arrays(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """By heading."""
        found: dict[str, Array] = {}
        for key, headings in self._filled.items():
            block = batch[key].reshape(len(batch[key]), len(headings))
            if key == names.LABEL and self._classes:
                block = np.array([*self._classes, ""])[np.where(block < len(self._classes), block, -1)]
            found |= {heading.name: column for heading, column in zip(headings, block.T)}
        return found

    def _of_classes(self, batch: Mapping[str, Array], parts: Sequence[str]) -> dict[str, list[Heading]]:
        labels = batch[names.LABEL]
        columns = {names.LABEL: _headings(PREDICTION, labels, parts, "text" if self._classes else "integer")}
        if (scores := batch.get(names.PROBABILITY)) is not None:
            if labels[0].size == 1:
                parts = [self._class_name(label) for label in range(scores.shape[1])]
            columns[names.PROBABILITY] = [Heading(f"p_{part}", "float32") for part in parts or range(scores.shape[1])]
        return columns

    def _class_name(self, label: int) -> str:
        if not self._classes:
            return str(label)
        return self._classes[label] if 0 <= label < len(self._classes) else ""


def _headings(stem: str, array: Array, parts: Sequence[str], type: CellType) -> list[Heading]:
    width = array[0].size
    if width == 1:
        return [Heading(stem, type)]
    return [Heading(f"{stem}_{part}", type) for part in (parts if len(parts) == width else range(width))]


def _quantile_headings(output: ModelOutput, width: int) -> list[Heading]:
    targets = width // len(output.quantiles)
    endings = [f"_{part}" for part in output.parts or range(targets)] if targets > 1 else [""]
    return [Heading(f"q{quantile:g}{ending}", "float32") for ending in endings for quantile in output.quantiles]


def _cell_type(array: Array) -> CellType:
    if array.dtype.kind == "f":
        return "float32" if array.itemsize == 4 else "float64"
    return "text" if array.dtype.kind == "c" else "integer"
