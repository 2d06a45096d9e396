"""`POST /predict`: rows in, and the columns of `tlflow predict` out."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import numpy as np

from tlflow.data import Preprocessing, Rows
from tlflow.data.pixels import pillow
from tlflow.data.rows import rows_of
from tlflow.data.tables.series import Series
from tlflow.data.tables.table import Table
from tlflow.infer.formats import as_records
from tlflow.infer.predict import Predictions
from tlflow.infer.trained import TrainedModel
from tlflow.serve.protocol import Refusal, json_object

# A small body can stand for far more memory than it takes.
MOST_ROWS = 10_000
MOST_IMAGES = 256

_FIRST_DAY = date(2024, 1, 1)  # of an example


class RowService:
    def __init__(self, model: TrainedModel, method: str) -> None:
        self.model, self._method = model, method
        self.kinds = model.preprocessing.cell_kinds()
        self.most_rows = MOST_IMAGES if "image" in self.kinds.values() else MOST_ROWS
        self.example = _example(model.preprocessing)
        # To answer once also compiles the model, so that no client waits for that.
        self.example_answer = self.answer(self._inline(self.example))["rows"][-1]

    def respond(self, body: bytes) -> dict[str, Any]:
        rows = json_object(body).get("rows")
        is_lone = len(self.kinds) == 1  # then a row may be the value itself
        if not isinstance(rows, list) or not rows:
            raise Refusal(400, 'the body must be {"rows": [{"column": value, ...}, ...]}, with a row or more')
        if len(rows) > self.most_rows:
            raise Refusal(413, f"a request may have at most {self.most_rows:,} rows")
        for number, row in enumerate(rows):
            if not isinstance(row, dict):
                if not is_lone:
                    raise Refusal(422, f"row {number}: a row is an object, with a value for each column", row=number)
                rows[number] = dict.fromkeys(self.kinds, row)
        return self.answer(self._inline(rows))

    def answer(self, rows: Rows) -> dict[str, Any]:
        predictions = Predictions(self.model, rows, self._method)
        return {"rows": as_records(predictions)} | ({"warnings": predictions.warnings} if predictions.warnings else {})

    def _inline(self, rows: list[dict[str, Any]]) -> Rows:
        return replace(rows_of(rows), images_are_inline=True)


def _example(preprocessing: Preprocessing) -> list[dict[str, Any]]:
    """The fewest rows that get an answer."""
    raw, row = preprocessing.raw_inputs(), dict[str, Any]()
    table = preprocessing if isinstance(preprocessing, Table) else None
    columns = {column.name: column for column in table.columns} if table else {}
    shapes = {image.name: image.shape for image in table.feeds.images.values()} if table else {}
    for name, kind in preprocessing.cell_kinds().items():
        if kind == "array":
            row[name] = np.zeros(raw[name].shape, np.int64).tolist()
        elif kind == "image":
            row[name] = _blank_image(shapes.get(name) or raw["x"].shape)
        elif kind == "number":
            row[name] = columns[name].scales[""].median if name in columns else 0
        elif kind == "date":
            row[name] = _FIRST_DAY.isoformat()
        else:
            row[name] = "some text" if kind == "text" else next(iter(columns[name].values), None)
    if not isinstance(preprocessing, Series):
        return [row]
    steps, clock = range(raw["x"].shape[0]), preprocessing.time
    times = [(_FIRST_DAY + timedelta(step)).isoformat() if clock.kind == "date" else step for step in steps]
    return [row | {clock.name: time} for time in times]


def _blank_image(shape: Sequence[int]) -> str:
    _, height, width = shape
    pillow().Image.new("L", (width, height)).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
