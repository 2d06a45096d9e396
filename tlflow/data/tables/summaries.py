"""Totals and averages at the foot of a spreadsheet, which are probably no examples."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection

from tlflow.data.tables import spelling
from tlflow.data.tables.file_cells import FileCells
from tlflow.data.tables.values import Values

_FOOT_ROWS = 8
_ROWS_TO_JUDGE = 10  # of fewer, any row may happen to be the sum or the mean
_SUM_TOLERANCE = 0.02  # cells are rounded, and a large table's sum is estimated from its sample
_LABEL = re.compile(
    r"(grand |overall |sub-?)?(totals?|sum|average|avg|mean|median|std\.? ?dev|standard deviation"
    r"|(gesamt)?(summe|ergebnis)|gesamt|mittelwert|durchschnitt|somme|total général|moyenne|suma|soma|promedio|média"
    r"|totale|totaal|gemiddelde|summa|razem|średnia|итого?|всего|среднее|合計|合计|总计|平均|합계|평균)"
    r"\.?( ?\(.*\))? ?:?",
    re.IGNORECASE,
)

Row = tuple[str | None, ...]


def summary_warnings(values: Values[FileCells], categories: Collection[str] = ()) -> list[str]:
    """`categories` are known from training, so a row that starts with one is an example, whatever it is called."""
    if (cells := values.cells).grid is None:
        return []
    foot = cells.last_rows(min(_FOOT_ROWS, cells.rows // 2))
    above = [sample.copy() for sample in values.cells.samples]
    for number, row in reversed(list(enumerate(foot, cells.rows - len(foot)))):
        for sample, cell in zip(above, row):
            if cell and (count := sample.pop(cell, 0)) > 1:
                sample[cell] = count - 1
        position, label = next(((position, cell) for position, cell in enumerate(row) if cell), (0, ""))
        is_new = bool(label) and label not in categories and label not in above[position]
        is_named = is_new and _LABEL.fullmatch(label) and cells.row_holding(position, label) == number
        if is_named or _sums_up(row, above, number, cells.config.units):
            return [
                f"line {cells.place(number).line} looks like a total or an average; remove it, unless it is an example"
            ]
        if not is_new and all(row):
            break
    return []


def _sums_up(row: Row, above: list[Counter[str]], rows: int, units: tuple[str, ...]) -> bool:
    """Whether its numbers are all sums of the `rows` above, or are means where the row's label is left blank."""
    sampled = max(sample.total() for sample in above)
    lacks_label = any(cell is None and sample.total() == sampled for cell, sample in zip(row, above))
    sums, means = 0, 0
    for text, sample in zip(row, above):
        read = _reader(sample, units)
        if not text or (number := read(text)) is None:
            continue
        is_large = all(abs(number) > 2 * abs(read(other) or 0) for other in reversed(sample))
        if number and not (is_large or lacks_label):
            return False
        numbers = [(value, count) for other, count in sample.items() if (value := read(other)) is not None]
        if sum(count for value, count in numbers if value) < _ROWS_TO_JUDGE:
            continue
        total = sum(value * count for value, count in numbers)
        decimals = len(re.split(r"[.,]", text)[-1]) if number % 1 else 0
        if is_large and abs(total * rows / sampled - number) <= _SUM_TOLERANCE * abs(number):
            sums += 1
        elif lacks_label and abs(total / sum(count for _, count in numbers) - number) <= 0.51 * 10**-decimals:
            means += 1 if decimals else 0
        else:
            return False
    return sums > 0 or means > 1


def _reader(sample: Counter[str], units: tuple[str, ...]) -> Callable[[str], float | None]:
    """With the decimal mark that reads more of a column."""
    texts = list(itertools.islice(sample, 200))
    readers = [functools.partial(spelling.parse_number, decimal=mark, units=units) for mark in ".,"]
    return max(readers, key=lambda read: sum(read(text) is not None for text in texts))
