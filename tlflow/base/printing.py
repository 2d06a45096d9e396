"""Numbers and tensors as `print` shows them, in a program and in compiled code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tlflow.base.dtypes import Array

PRINTED = "printed/"  # and a number: an output that holds what a function prints

Statement = dict[str, Any]
"""A print has `pieces` of text, and the names of the outputs `when` and `values`. A loop has a `body` of statements."""

_MOST_ELEMENTS = 1000
_KEPT_AT_EACH_END = 3


def show_number(number: Any, point: bool = False) -> str:
    if isinstance(number, bool | np.bool_):
        return "true" if number else "false"
    if isinstance(number, np.complexfloating):
        imaginary = show_number(number.imag, point)
        return f"{show_number(number.real, point)}{'' if imaginary[0] == '-' else '+'}{imaginary}i"
    if isinstance(number, float | np.floating):
        return "NaN" if number != number else np.format_float_positional(number, trim="0" if point else "-")
    return str(number)


def show_array(array: Array) -> str:
    def nested(part: Any) -> str:
        if part.ndim == 0:
            return show_number(part[()], point=True)
        if array.size > _MOST_ELEMENTS and len(part) > 2 * _KEPT_AT_EACH_END:
            shown = [*map(nested, part[:_KEPT_AT_EACH_END]), "...", *map(nested, part[-_KEPT_AT_EACH_END:])]
            return f"[{', '.join(shown)}]"
        return f"[{', '.join(map(nested, part))}]"

    return nested(array) if array.size else "[]"


def printed_text(
    statements: Sequence[Statement], outputs: Mapping[str, Array], at: tuple[int, ...] = ()
) -> Iterator[str]:
    """An output has an axis for each loop around its print, and `at` gives the iterations."""
    for statement in statements:
        if "body" in statement:
            for iteration in range(outputs[statement["when"]].shape[len(at)]):
                yield from printed_text(statement["body"], outputs, (*at, iteration))
        elif outputs[statement["when"]][at]:
            first, *pieces = statement["pieces"]
            shown = (show_array(np.asarray(outputs[name][at])) for name in statement["values"])
            yield first + "".join(value + piece for value, piece in zip(shown, pieces))
