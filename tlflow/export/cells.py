"""Which models an export can encode raw cells for."""

from __future__ import annotations

from typing import TypeGuard

from tlflow.data import Preprocessing
from tlflow.data.tables.table import Table


def has_cells(preprocessing: Preprocessing) -> TypeGuard[Table]:
    """Whether it is a table with a column that needs neither a tokenizer nor an image's decoder."""
    return isinstance(preprocessing, Table) and bool(preprocessing.columns or preprocessing.feeds.bags)
