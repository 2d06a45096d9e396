"""What an evaluation said of each row, as far as a report needs it, in bounded memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tlflow.base.dtypes import Array

WORST_ROWS = 12

_MOST_KEPT_BYTES = 128 << 20


class Miss(NamedTuple):
    badness: float
    row: int  # of the split, `by_length`
    outputs: dict[str, Array]  # its own elements


class Answers:
    """Takes the batches of an evaluation in order. It keeps the worst rows, and the first ones while they fit."""

    def __init__(self, rows: int, batch_rows: int) -> None:
        self._rows, self._batch_rows, self._seen = rows, batch_rows, 0
        self._kept: list[dict[str, Array]] = []
        self._kept_bytes = 0
        self.worst: list[Miss] = []

    def add(self, outputs: Mapping[str, Array]) -> None:
        rows = min(self._batch_rows, self._rows - self._seen)
        by_row = {name: x.reshape(rows, -1, *x.shape[1:]).copy() for name, x in outputs.items() if x.ndim}
        if (badness := _badness(by_row)) is not None:
            misses = [
                Miss(badness[row], self._seen + row, {name: x[row].copy() for name, x in by_row.items()})
                for row in np.argsort(-badness)[:WORST_ROWS].tolist()
                if badness[row] > 0
            ]
            self.worst = sorted([*self.worst, *misses], key=lambda miss: -miss.badness)[:WORST_ROWS]
        if self._kept_bytes < _MOST_KEPT_BYTES:
            self._kept.append(by_row)
            self._kept_bytes += sum(x.nbytes for x in by_row.values())
        self._seen += rows

    @property
    def is_whole(self) -> bool:
        return len(self._kept) * self._batch_rows >= self._rows

    def kept(self) -> dict[str, Array]:
        """Each output as [rows, the elements of a row, ...]."""
        return {name: np.concatenate([batch[name] for batch in self._kept]) for name in self._kept[0]}


def _badness(by_row: Mapping[str, Array]) -> Array | None:
    """Of each row: its log loss, or else its share of wrong elements, or its error."""
    if "scores" in by_row:
        own = np.take_along_axis(by_row["scores"], by_row["label"].clip(0)[..., None], 2)[..., 0]
        terms = np.where(by_row["label"] >= 0, np.logaddexp(0, -own), 0)
    elif "label" in by_row:
        terms = (by_row["label"] >= 0) & (by_row["label"] != by_row["predicted"])
    elif "labels" in by_row:
        terms = np.logaddexp(0, np.where(by_row["labels"] > 0, -1, 1) * by_row["logits"]) * (by_row["labels"] >= 0)
    elif "target" in by_row:
        terms = np.where(by_row["counted"], np.abs(by_row["prediction"] - by_row["target"]), 0)
    else:
        return None
    return np.asarray(np.nan_to_num(terms.reshape(len(terms), -1).mean(1), nan=np.inf))
