"""Which columns of a training table are numbers, categories, dates and ids."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.base.wording import first_few
from tlflow.data.config import ColumnKind, DataConfig, SettingError
from tlflow.data.dataset import Task
from tlflow.data.matching import canonical
from tlflow.data.tables import routing, spelling
from tlflow.data.tables.columns import Column
from tlflow.data.tables.feeds import Feeds
from tlflow.data.tables.file_cells import FileCells
from tlflow.data.tables.labels import LabelList
from tlflow.data.tables.values import Values

MOST_CLASSES = 100_000

_ID_NAME = re.compile(r"(?i:(?:^|[\s_.-])(?:id|uuid|guid))$|[a-z]I[dD]$|^Unnamed: \d+$|^__index_level_")
_NESTED = re.compile(r"\[.*\]|\{.*:.*\}|\{\}", re.DOTALL)
_LIKE_A_NUMBER = re.compile(r"(?:[A-Z]{3} |\W{0,2})\d")
_MANY_VALUES = 30
_MOST_DOUBTED = 2000  # distinct values, which are enough to word a warning
_MOST_WORDS_FOR_GAPS = 3  # among many different numbers, in up to a tenth of the cells
_ROWS_TO_JUDGE = 20  # in fewer, any column may happen to have no repeats


class Schema(NamedTuple):
    """The columns by role, not yet fitted."""

    inputs: list[Column]
    targets: list[Column]
    ids: list[str]
    classes: list[str]
    warnings: list[str]
    feeds: Feeds
    weight: Column | None
    label_list: LabelList | None


def infer_schema(values: Values[FileCells], config: DataConfig, task: Task) -> Schema:
    cells = values.cells
    _refuse_missing_header(values, config)
    if not config.targets and task != "any":
        raise SettingError("data.target", f"must name the column to predict, such as `{cells.names[-1]}`")
    targets = [cells.position(name, " (`data.target`)") for name in config.targets]
    if len(set(targets)) < len(targets):
        raise SettingError("data.target", "names a column twice")
    declared, own = declared_kinds(cells, config), routing.own_arguments(cells, config, targets)
    if config.split_by:  # no value of it that training sees comes up again
        if (position := cells.position(config.split_by, " (`data.split_by`)")) in targets:
            raise SettingError("data.split_by", "names the target; name a column such as the customer or the patient")
        if cells.names[position] not in own:
            declared.setdefault(position, "id")

    warnings: list[str] = []
    kinds: dict[str, ColumnKind] = {}
    for position, name in enumerate(cells.names):
        if position not in targets:
            kind = declared.get(position) or _inferred(values, position, name in own, config, warnings)
            if kind != "ignore" or name not in kinds:
                kinds[name] = kind
    inputs, feeds = routing.routed(kinds, own, config, warnings)
    ids = [name for name, kind in kinds.items() if kind == "id"]
    schema = Schema(inputs, [], ids, [], warnings, feeds, routing.weight_of(kinds), None)
    for position in targets:
        name, sample = cells.names[position], values.cells.samples[position]
        if declared.get(position) not in (None, "number", "category"):
            raise SettingError(f"data.columns.{name}", f"is `{declared[position]}`, but the column is a target")
        if not cells.distinct(position, 1):
            raise TlflowError(f"the target column `{name}` is empty", cells.header_place)
        is_text = (declared.get(position) or kind_of(sample, config)) == "category"
        if task == "binary" and is_text and len(targets) == 1 and (listed := LabelList.found_in(cells, position)):
            return schema._replace(targets=[Column(label, "number") for label in listed.labels], label_list=listed)
        is_class = {"classes": True, "binary": len(targets) == 1, "numbers": False, "any": is_text}[task]
        schema.targets.append(Column(name, "category" if is_class else "number"))
        if is_class and len(targets) > 1:
            raise SettingError("data.target", "must be one column to predict classes")
        if is_class:
            schema.classes.extend(_classes(values, position, task, position in declared, schema.warnings))
        elif is_text and not any(map(spelling.looks_numeric, sample)):
            raise SettingError(
                "data.target", f"names `{name}`, which holds text; for classes, set `loss: cross_entropy`"
            )
    return schema


def text_roles(values: Values[FileCells], config: DataConfig) -> dict[str, ColumnKind]:
    """For an encoder, which reads one column: `text`, `weight`, `id` or `ignore` for each but the targets."""
    cells = values.cells
    stated = {cells.names[position]: kind for position, kind in declared_kinds(cells, config).items()}
    if config.split_by:
        stated.setdefault(cells.names[cells.position(config.split_by, " (`data.split_by`)")], "id")
    targets = [cells.names[cells.position(name, " (`data.target`)")] for name in config.targets]
    samples = {name: sample for name, sample in zip(cells.names, values.cells.samples) if name and name not in targets}
    roles = {name: stated.get(name) or ("id" if _ID_NAME.search(name) else "ignore") for name in samples}
    for name, role in roles.items():
        if role not in ("text", "weight", "id", "ignore"):
            raise SettingError(f"data.columns.{name}", f"is `{role}`, but an encoder reads only one column, of text")
    texts = [name for name, role in roles.items() if role == "text"]
    if len(texts) > 1:
        raise SettingError("data.columns", f"has {len(texts)} columns of `text`, but an encoder reads one")
    if not texts:
        open_names = [name for name in samples if name not in stated and roles[name] != "id" and samples[name]]
        words = [name for name in open_names if kind_of(samples[name], config) == "category"]
        texts = [name for name in words if _is_prose(samples[name])] or words
    if len(texts) != 1:
        found = f"{first_few([f'`{name}`' for name in texts], 4)} all hold text" if texts else "no column holds text"
        advice = f"name the one that the model should read: `data.columns: {{{texts[0] if texts else 'NAME'}: text}}`"
        raise TlflowError(found, cells.header_place, [advice])
    return roles | {texts[0]: "text"}


def _is_prose(sample: Counter[str]) -> bool:
    """Whether most cells have several words, or a script that may put no spaces between them."""
    return 2 * sum(count for text, count in sample.items() if " " in text or not text.isascii()) > sample.total()


def declared_kinds(cells: FileCells, config: DataConfig) -> dict[int, ColumnKind]:
    declared = {}
    for name, stated in config.columns.items():
        if (position := cells.find(name)) is None:
            raise SettingError(f"data.columns.{name}", f"is not in {cells.path.name}{did_you_mean(name, cells.names)}")
        declared[position] = stated
    return declared


def kind_of(sample: Counter[str], config: DataConfig) -> ColumnKind:
    """Dates or numbers, where all cells are but a few strays. Those are then errors, and no reason for categories."""
    filled = Counter({text: count for text, count in sample.items() if not spelling.is_missing(text)})
    cells = filled.total()

    def clearly(test: Callable[[str], object]) -> bool:
        words = strays = 0
        for text in itertools.filterfalse(test, filled):
            words, strays = words + 1, strays + filled[text]
            are_few = strays <= math.ceil(math.sqrt(cells) / 2)
            are_words_for_gaps = words <= _MOST_WORDS_FOR_GAPS and len(filled) > _MANY_VALUES and 10 * strays <= cells
            if not (are_few or are_words_for_gaps):
                return False
        return strays < cells

    stated = config.csv.date_format or ""
    if stated and clearly(lambda text: spelling.parse_date(text, stated)):
        return "date"
    if clearly(spelling.looks_like_date) and _are_dates(list(itertools.islice(filled, _MANY_VALUES))):
        return "date"
    is_numeric = clearly(lambda text: spelling.looks_numeric(text, config.csv.units))
    return "number" if is_numeric and not _are_codes(filled) else "category"


def _are_dates(texts: list[str]) -> bool:
    """Codes such as `20-45-77` only have the shape of a date."""
    date_format, *_ = spelling.date_formats(texts)
    return 2 * sum(spelling.parse_date(text, date_format) is not None for text in texts) >= len(texts)


def _are_codes(sample: Counter[str]) -> bool:
    return any(map(spelling.is_code, sample)) and not any("." in text or "," in text for text in sample)


def _inferred(
    values: Values[FileCells], position: int, is_own: bool, config: DataConfig, warnings: list[str]
) -> ColumnKind:
    """The kind of a column that states none. `is_own` is whether `data.inputs` names it."""
    name, sample = values.cells.names[position], values.cells.samples[position]
    doubts: list[str] = []
    plain = _infer(name, sample, config, doubts)
    if plain not in ("ignore", "date") and not config.time:
        is_text = plain == "category" or (plain == "id" and kind_of(sample, config) == "category")
        evidence = routing.Evidence(
            name, sample, values.cells.sampled_share, plain, is_text, bool(_ID_NAME.search(name))
        )
        if is_own:
            return routing.own_kind(evidence, config)
        if richer := routing.richer_kind(evidence, config):
            if routing.takes(richer, config):
                return richer
            doubts.append(routing.untaken_warning(evidence, richer, config))
    warnings += doubts
    return plain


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
    kind = kind_of(sample, config)
    if kind == "date" and _ID_NAME.search(name) and all(map(str.isdigit, sample)):  # counted on from 20240101
        kind = "number"
    if name in (config.time, config.group) or kind == "date":
        return kind
    rows = sample.total()
    rarely_repeats = len(sample) > 0.95 * rows
    doubt = _doubt(sample, config) if kind == "category" else ""
    if rarely_repeats and (_ID_NAME.search(name) or (kind == "category" and rows >= _ROWS_TO_JUDGE)):
        doubt = "" if _ID_NAME.search(name) else doubt
        warnings.append(f"column `{name}` looks like an id, so the model does not see it{doubt}; {settle}")
        return "id"
    if kind == "number" and (_ID_NAME.search(name) or (rows >= _ROWS_TO_JUDGE and counts_rows(sample))):
        warnings.append(f"column `{name}` looks like an id, but the model sees it as a number; {settle}")
    if kind == "category" and _are_codes(sample):
        warnings.append(f"column `{name}` has leading zeros, so it is read as categories; {settle}")
    elif doubt:
        warnings.append(f"column `{name}` is read as categories{doubt}; {settle}")
    return kind


def _doubt(sample: Counter[str], config: DataConfig) -> str:
    """Why a column of text is not numbers or dates, if many of its cells start as those do."""
    filled = list(itertools.islice(itertools.filterfalse(spelling.is_missing, sample), _MOST_DOUBTED))
    alike = [text for text in filled if _LIKE_A_NUMBER.match(text) or spelling.looks_like_date(text)]
    share_of_cells = sum(sample[text] for text in alike) / sum(sample[text] for text in filled)
    if share_of_cells < 0.25 and 2 * len(alike) <= len(filled):
        return ""
    strays = [text for text in filled if not spelling.looks_numeric(text, config.csv.units)]
    stray = min(strays or filled, key=spelling.looks_like_date)
    keys = "`data.csv.missing`, `data.csv.units` and `data.csv.date_format`"
    return f": `{stray[:30]}` is no number or date (see {keys})"


def _refuse_missing_header(values: Values[FileCells], config: DataConfig) -> None:
    """Names are data if each could be a cell of its own column. Numbers in even steps, such as years, are names."""
    cells = values.cells
    if cells.grid is None or config.csv.header is not None or config.csv.header_line:
        return
    numbers, repeated = [], 0
    for name, sample in zip(cells.names, values.cells.samples):
        if spelling.is_missing(name) or not sample:
            continue
        if kind_of(sample, config) != "category":
            if not (spelling.looks_numeric(name, config.csv.units) or spelling.looks_like_date(name)):
                return
            numbers.append(spelling.parse_number(name, ".") or 0.0)
        elif name in sample:
            repeated += 1
        elif name in config.targets or 1 not in sample.values():
            return
    steps = {round(after - before, 9) for before, after in itertools.pairwise(numbers)}
    are_steps = len(steps) == 1 and min(steps) > 0 and (len(numbers) > 2 or numbers == [0, 1])
    if repeated > 1 or (numbers and not are_steps):
        notes = ["set `data.csv.header: false`, which calls the columns 1, 2, 3 ...; or `true`, if these are the names"]
        message = f"the file seems to have no header: {first_few(cells.names, 6)} look like data"
        raise TlflowError(message, cells.header_place, notes)


def counts_rows(sample: Counter[str]) -> bool:
    """Whether the values are whole numbers that only rise."""
    if len(sample) < sample.total() or not all(text.isascii() and text.isdigit() and len(text) < 20 for text in sample):
        return False
    numbers = list(map(int, sample))
    return numbers == sorted(numbers)


def _classes(values: Values[FileCells], position: int, task: Task, is_declared: bool, warnings: list[str]) -> list[str]:
    cells, name = values.cells, values.cells.names[position]
    spelt = set(map(canonical, cells.distinct(position, MOST_CLASSES + 1))) - {""}
    labels = sorted(itertools.filterfalse(values.reader(name, "category").is_missing_number, spelt))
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
