"""What looks wrong in a table's columns, once they are fitted."""

from __future__ import annotations

from collections.abc import Mapping

from tlflow.data.matching import lookalikes
from tlflow.data.tables.columns import Column, Tally

_DOUBTFUL_YEAR = 2050  # from here on, more likely a birth a century before


def column_warnings(fitted: Mapping[str, Column], tallies: Mapping[str, Tally], classes: list[str]) -> list[str]:
    warnings = []
    spelt = [(column.name, column.values or classes) for column in fitted.values() if column.kind == "category"]
    for name, (one, other) in ((name, pair) for name, known in spelt for pair in lookalikes(known)[:1]):
        warnings.append(f"`{one}` and `{other}` are separate values of `{name}`; spell them alike if they are one")
    warnings += [
        f"the values of `{name}` differ too little for the seven digits of an f32; subtract a constant from them"
        for name, column in fitted.items()
        if column.kind == "number" and tallies[name].is_lost_in_f32()
    ]
    warnings += [
        f"`{name}` has years of two digits, which are read as 1969 to 2068; if some are earlier, write all four"
        for name, column in fitted.items()
        if "%y" in column.notation and tallies[name].highest("year") >= _DOUBTFUL_YEAR
    ]
    return warnings
