"""A first look at a table: its rows, and whether its target is classes or numbers."""

from __future__ import annotations

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tlflow.base.errors import TlflowError
from tlflow.base.wording import first_few
from tlflow.data.cache import cached, file_digest
from tlflow.data.config import DataConfig
from tlflow.data.fetch import fetch_one, suffix_of
from tlflow.data.tables.opening import open_table

if TYPE_CHECKING:
    from tlflow.data.tables.file_cells import FileCells
    from tlflow.data.tables.values import Values

_CLASS_NAME = re.compile(r"(?i)class|label|type|category|species|digit")
_MOST_NUMBERED_CLASSES = 100
LEAST_ROWS = 16


class Survey(NamedTuple):
    rows: int
    classes: int  # 0 for a regression
    columns: dict[str, str]  # the kinds that make the targets so


def survey(config: DataConfig) -> Survey:
    path = fetch_one(config.train, "a table")
    reading = [suffix_of(path), asdict(config.csv), config.sheet]
    key = ["survey", file_digest(path), *reading, config.targets, config.columns]
    return Survey(*cached(key, lambda _: _survey(path, config)).facts)


def _survey(path: Path, config: DataConfig) -> Survey:
    with open_table(path, config.csv, [*config.targets], config.sheet) as values:
        cells = values.cells
        if not config.targets:
            notes = [f"its columns: {first_few(cells.names, 12)}"]
            raise TlflowError("name the column to predict, with `--target COLUMN`", cells.header_place, notes)
        positions = [cells.position(name, " (the target)") for name in config.targets]
        if cells.rows < LEAST_ROWS:
            message = f"the default model needs {LEAST_ROWS} rows, and there are {cells.rows}"
            raise TlflowError(message, cells.header_place)
        return _of_one_target(values, positions[0], config) if len(positions) == 1 else Survey(cells.rows, 0, {})


def _of_one_target(values: Values[FileCells], position: int, config: DataConfig) -> Survey:
    from tlflow.data.tables import inference, spelling

    cells, sample = values.cells, values.cells.samples[position]
    name, stated = cells.names[position], inference.declared_kinds(cells, config).get(position)
    is_text = (stated or inference.kind_of(sample, config)) == "category"
    known = [text for text in cells.distinct(position, _MOST_NUMBERED_CLASSES + 1) if text]
    if not is_text:  # `1` and `1.0` are one value
        by_number = {spelling.parse_number(text, "."): text for text in known if not spelling.is_missing(text)}
        known = known if None in by_number else [*by_number.values()]
    if len(known) == 1:
        message = f"the target `{name}` has one value, `{known[0]}`, so there is nothing to learn"
        raise TlflowError(message, cells.header_place)
    if len(sample) == sample.total() and not stated and (is_text or inference.counts_rows(sample)):
        message = f"the values of the target `{name}` are all different, as an id's are"
        notes = [] if is_text else [f"if it is a quantity, say so: 'data.columns={{{name}: number}}'"]
        raise TlflowError(message, cells.header_place, notes)
    if is_text:
        return Survey(cells.rows, len(known), {})
    are_numbered = len(known) <= _MOST_NUMBERED_CLASSES and all(map(str.isdigit, known))
    if not stated and (len(known) == 2 or (are_numbered and _CLASS_NAME.search(name))):
        return Survey(cells.rows, len(known), {name: "category"})
    return Survey(cells.rows, 0, {})
