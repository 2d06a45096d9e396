"""Which columns of a training table are numbers, categories, dates and ids."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.base.wording import first_few
from tlflow.data.config import ColumnKind, DataConfig, SettingError
from tlflow.data.dataset import Task
from tlflow.data.matching import canonical
from tlflow.data.tables import spelling
from tlflow.data.tables.cells import Cells
from tlflow.data.tables.columns import Column
from tlflow.data.tables.values import Values

MOST_CLASSES = 100_000

_ID_NAME = re.compile(r"(?i:(?:^|[\s_.-])(?:id|uuid|guid))$|[a-z]I[dD]$|^Unnamed: \d+$|^__index_level_")
_NESTED = re.compile(r"\[.*\]|\{.*:.*\}|\{\}", re.DOTALL)
_ROWS_TO_JUDGE = 20  # in fewer, any column may happen to have no repeats


class Schema(NamedTuple):
    """The columns by role, not yet fitted."""

    inputs: list[Column]
    targets: list[Column]
    ids: list[str]
    classes: list[str]
    warnings: list[str]


def infer_schema(values: Values, config: DataConfig, task: Task) -> Schema:
    cells = values.cells
    if not config.targets and task != "any":
        raise SettingError("data.target", f"must name the column to predict, such as `{cells.names[-1]}`")
    targets = [cells.position(name, " (`data.target`)") for name in config.targets]
    if len(set(targets)) < len(targets):
        raise SettingError("data.target", "names a column twice")
    declared = _declared(cells, config)
    if config.split_by:  # no value of it that training sees comes up again
        if (position := cells.position(config.split_by, " (`data.split_by`)")) in targets:
            raise SettingError("data.split_by", "names the target; name a column such as the customer or the patient")
        declared.setdefault(position, "id")

    schema = Schema([], [], [], [], [])
    for position, (name, sample) in enumerate(zip(cells.names, values.samples)):
        if position in targets:
            continue
        kind = declared.get(position) or _infer(name, sample, config, schema.warnings)
        if kind == "text":
            raise SettingError(f"data.columns.{name}", "is `text`, which needs an encoder as `model.pretrained`")
        if kind == "id":
            schema.ids.append(name)
        elif kind != "ignore":
            schema.inputs.append(Column(name, kind))
    for position in targets:
        name, sample = cells.names[position], values.samples[position]
        if declared.get(position) in ("id", "ignore", "date", "text"):
            raise SettingError(f"data.columns.{name}", f"is `{declared[position]}`, but the column is a target")
        if not cells.distinct(position, 1):
            raise TlflowError(f"the target column `{name}` is empty", cells.header_place)
        is_text = (declared.get(position) or _kind(sample, config)) == "category"
        is_class = {"classes": True, "binary": len(targets) == 1, "numbers": False, "any": is_text}[task]
        schema.targets.append(Column(name, "category" if is_class else "number"))
        if is_class and len(targets) > 1:
            raise SettingError("data.target", "must be one column to predict classes")
        if is_class:
            schema.classes.extend(_classes(cells, position, task, position in declared, schema.warnings))
        elif is_text and not any(map(spelling.looks_numeric, sample)):
            raise SettingError(
                "data.target", f"names `{name}`, which holds text; for classes, set `loss: cross_entropy`"
            )
    return schema


def text_roles(values: Values, config: DataConfig) -> dict[str, ColumnKind]:
    """For an encoder, which reads one column: `text`, `id` or `ignore` for each column that is not a target."""
    cells = values.cells
    stated = {cells.names[position]: kind for position, kind in _declared(cells, config).items()}
    if config.split_by:
        stated.setdefault(cells.names[cells.position(config.split_by, " (`data.split_by`)")], "id")
    targets = [cells.names[cells.position(name, " (`data.target`)")] for name in config.targets]
    samples = {name: sample for name, sample in zip(cells.names, values.samples) if name and name not in targets}
    roles = {name: stated.get(name) or ("id" if _ID_NAME.search(name) else "ignore") for name in samples}
    for name, role in roles.items():
        if role not in ("text", "id", "ignore"):
            raise SettingError(f"data.columns.{name}", f"is `{role}`, but an encoder reads only one column, of text")
    texts = [name for name, role in roles.items() if role == "text"]
    if len(texts) > 1:
        raise SettingError("data.columns", f"has {len(texts)} columns of `text`, but an encoder reads one")
    if not texts:
        open_names = [name for name in samples if name not in stated and roles[name] != "id" and samples[name]]
        words = [name for name in open_names if _kind(samples[name], config) == "category"]
        texts = [name for name in words if _is_prose(samples[name])] or words
    if len(texts) != 1:
        found = f"{first_few([f'`{name}`' for name in texts], 4)} all hold text" if texts else "no column holds text"
        advice = f"name the one that the model should read: `data.columns: {{{texts[0] if texts else 'NAME'}: text}}`"
        raise TlflowError(found, cells.header_place, [advice])
    return roles | {texts[0]: "text"}


def _is_prose(sample: Counter[str]) -> bool:
    """Whether most cells have several words, or a script that may put no spaces between them."""
    return 2 * sum(count for text, count in sample.items() if " " in text or not text.isascii()) > sample.total()


def _declared(cells: Cells, config: DataConfig) -> dict[int, ColumnKind]:
    declared = {}
    for name, stated in config.columns.items():
        if (position := cells.find(name)) is None:
            raise SettingError(f"data.columns.{name}", f"is not in {cells.path.name}{did_you_mean(name, cells.names)}")
        declared[position] = stated
    return declared


def _kind(sample: Counter[str], config: DataConfig) -> ColumnKind:
    """What half of the cells, or of many distinct values, are. The rest are errors, not a reason for categories."""
    filled = Counter({text: count for text, count in sample.items() if not spelling.is_missing(text)})
    judged = list(filled.items())[:: len(filled) // 2000 + 1]

    def mostly(test: Callable[[str], object]) -> bool:
        passed = [count for text, count in judged if test(text)]
        by_rows = 2 * sum(passed) >= sum(count for _, count in judged) > 0
        return by_rows or 2 * len(passed) >= len(judged) >= _ROWS_TO_JUDGE

    date_format = config.csv.date_format
    if mostly(lambda text: spelling.looks_like_date(text) or (date_format and spelling.parse_date(text, date_format))):
        return "date"
    is_numeric = mostly(lambda text: spelling.looks_numeric(text, config.csv.units))
    return "number" if is_numeric and not _are_codes(filled) else "category"


def _are_codes(sample: Counter[str]) -> bool:
    return any(map(spelling.is_code, sample)) and not any("." in text or "," in text for text in sample)


def _infer(name: str, sample: Counter[str], config: DataConfig, warnings: list[str]) -> ColumnKind:
    if not name or all(map(spelling.is_missing, sample)):
        if name or sample:
            warnings.append(
                f"column `{name}` is empty, and is left out" if name else "a column with no name is left out"
            )
        return "ignore"
    settle = "give its kind in `data.columns` to settle it"
    if all(map(_NESTED.fullmatch, sample)):
        warnings.append(f"column `{name}` holds lists or objects, and is left out; split it into columns, or {settle}")
        return "ignore"
    kind = _kind(sample, config)
    if kind == "date" and _ID_NAME.search(name) and all(map(str.isdigit, sample)):  # counted on from 20240101
        kind = "number"
    if name in (config.time, config.group) or kind == "date":
        return kind
    rows = sample.total()
    rarely_repeats = len(sample) > 0.95 * rows
    if rarely_repeats and (_ID_NAME.search(name) or (kind == "category" and rows >= _ROWS_TO_JUDGE)):
        if not _ID_NAME.search(name) and _led_by_digits(sample):
            settle = f"for numbers or dates, see `data.csv.units` and `data.csv.date_format`, or else {settle}"
        warnings.append(f"column `{name}` looks like an id, so the model does not see it; {settle}")
        return "id"
    if kind == "number" and (_ID_NAME.search(name) or (rows >= _ROWS_TO_JUDGE and _counts_rows(sample))):
        warnings.append(f"column `{name}` looks like an id, but the model sees it as a number; {settle}")
    if kind == "category" and _are_codes(sample):
        warnings.append(f"column `{name}` has leading zeros, so it is read as categories; {settle}")
    elif kind == "category" and (numeric := _led_by_digits(sample)):
        warnings.append(
            f"column `{name}` is read as categories, though most start with a digit, as `{numeric[0][:30]}` does; "
            f"for numbers, see `data.csv.units` and `data.csv.missing`, or else {settle}"
        )
    return kind


def _led_by_digits(sample: Counter[str]) -> list[str]:
    """Values such as `12kg` or `9:15`, where they are many and most."""
    found = [text for text in sample if text[0].isdigit()]
    return found if 2 * len(found) > max(len(sample), _ROWS_TO_JUDGE) else []


def _counts_rows(sample: Counter[str]) -> bool:
    """Whether the values are whole numbers that only rise."""
    if len(sample) < sample.total() or not all(text.isascii() and text.isdigit() and len(text) < 20 for text in sample):
        return False
    numbers = list(map(int, sample))
    return numbers == sorted(numbers)


def _classes(cells: Cells, position: int, task: Task, is_declared: bool, warnings: list[str]) -> list[str]:
    name = cells.names[position]
    labels = sorted(set(map(canonical, cells.distinct(position, MOST_CLASSES + 1))) - {""})
    numbers = [spelling.parse_number(label, "," if "," in label else ".") for label in labels]
    is_numeric = None not in numbers
    has_fractions = any(number % 1 for number in numbers if number)
    is_continuous = is_numeric and len(labels) > _ROWS_TO_JUDGE and (has_fractions or 2 * len(labels) > cells.rows)
    if len(labels) > MOST_CLASSES or (is_continuous and not is_declared):
        message = f"column `{name}` holds too many different values to be classes; for regression, set `loss: mse`"
        advice = f"if they are classes, say so: `data.columns: {{{name}: category}}`"
        raise TlflowError(message, cells.header_place, [advice] if len(labels) <= MOST_CLASSES else [])
    if len(labels) < 2 or (task == "binary" and len(labels) > 2):
        need = "binary cross-entropy needs two classes" if task == "binary" else "there must be two classes or more"
        raise TlflowError(f"{need}, but column `{name}` has {len(labels)}: {', '.join(labels[:8])}", cells.header_place)
    for label in filter(spelling.is_missing, labels):
        warnings.append(f"`{label}` is a class of `{name}`; if it means no label, list it in `data.csv.missing`")
    return [label for _, label in sorted(zip(numbers, labels))] if is_numeric else labels
