"""From a table's cells to the raw input `x`. Every file and every row in memory comes this way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.wording import counted
from tlflow.data.tables.columns import Column
from tlflow.data.tables.opening import readers_of

if TYPE_CHECKING:
    from tlflow.data.tables.cells import Cells, Chunk
    from tlflow.data.tables.values import Values


class ColumnEncoder:
    """For one table. A chunk must hold the expressions of its `readers`."""

    def __init__(self, columns: Sequence[Column], values: Values[Cells]) -> None:
        self._columns = columns
        self._unseen: Counter[str] = Counter()
        # A reader for each column would take longer than the model does over one row.
        self._numbers = values.plain_numbers([column.name for column in columns if column.kind == "number"])
        self.readers = readers_of(values, [column for column in columns if column.name not in self._numbers])

    def encode(self, chunk: Chunk, used: Array, used_by_column: Mapping[str, Array] = {}) -> Array:
        """Only the rows that are used count towards the warnings."""
        vectors = []
        for column in self._columns:
            if column.name in self._numbers:
                vectors.append(self._numbers[column.name])
            else:
                vectors += column.encode(
                    self.readers[column.name], chunk, self._unseen, used_by_column.get(column.name, used)
                )
        return np.array(vectors, np.float32).reshape(-1, chunk.rows).T

    def warnings(self) -> list[str]:
        unseen = [
            f"`{column.name}` has {counted(count, 'value')} that training never saw; all such values share one slot"
            if column.is_indexed
            else f"`{column.name}` has {counted(count, 'gap')}, but had none in training; a gap takes the median"
            for column in self._columns
            if (count := self._unseen.get(column.name))
        ]
        # One offset in training settles the local time, but several leave summer time open.
        return unseen + [
            f"`{column.name}` has times in a zone that training never saw, so their local time may be an hour off"
            for column in self._columns
            if column.offsets and len(column.offsets) > 1 and self.readers[column.name].offsets - set(column.offsets)
        ]
