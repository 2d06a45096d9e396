"""The `KEY=VALUE` arguments of a sweep: lists to choose from, ranges to sample, and plain overrides."""

from __future__ import annotations

import json
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tlflow.base.errors import Place, TlflowError, did_you_mean

Point: TypeAlias = dict[str, str | float]  # for each key that varies, one of its choices as it was typed, or a number

_RANGES = ("uniform", "log", "int", "logint")
_CALL = re.compile(r"(\w+)\(([^,()]*,[^()]*)\)")
_TOKEN = re.compile(r"""(?:(?<=[\[{,: ])|^)(?:"(?:\\.|[^"\\])*"|'[^']*')|.""", re.DOTALL)  # quoted text is one
_UNSWEPT = ("output", "checkpoint.monitor")
_DIGITS = 3  # that tell a range's samples apart
_LARGEST_BOUND = 1e15
_MOST_COMBINATIONS = 10**12


class Range(NamedTuple):
    low: float
    high: float
    is_log: bool
    is_whole: bool

    def rounded(self, value: float) -> float:
        """To a number that a person can read and type again."""
        if self.is_whole:
            return round(value)
        scale = min(self.high - self.low, value) if self.is_log else self.high - self.low
        return min(max(round(value, _DIGITS - math.ceil(math.log10(scale))), self.low), self.high)


class Space:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.fixed: list[str] = []
        self.varied: dict[str, list[str] | Range] = {}
        for argument in arguments:
            key, _, text = (part.strip() for part in argument.partition("="))
            place = Place(f"`{argument[:200]}`")
            values = _range(text, place) or _choices(text, place)
            if key in self.varied:
                raise TlflowError(f"`{key}` is given twice", place)
            if isinstance(values, list) and len(values) == 1:
                self.fixed.append(argument)
            elif key in _UNSWEPT:
                raise TlflowError(f"`{key}` must be the same in all trials", place)
            else:
                self.varied[key] = values
        if not self.varied:
            notes = ["give a list, as `model.args.hidden=64,128`, or a range, as `optimizer.lr='log(1e-4,1e-2)'`"]
            raise TlflowError("there is nothing to sweep", notes=notes)
        lengths = [len(values) for values in self.varied.values() if isinstance(values, list)]
        self.combinations = math.prod(lengths)
        if self.combinations > _MOST_COMBINATIONS:
            raise TlflowError(f"these lists have more than {_MOST_COMBINATIONS:,} combinations")

    @property
    def is_grid(self) -> bool:
        return not any(isinstance(values, Range) for values in self.varied.values())

    def grid(self, most: int, seed: int) -> Iterator[Point]:
        """The lists' combinations in order, or a random few if there are too many. A range gives one of its numbers."""
        draws, numbers = random.Random(seed), range(self.combinations)
        for number in numbers if most >= len(numbers) else draws.sample(numbers, most):
            point: Point = {}
            for key, values in reversed(self.varied.items()):
                if isinstance(values, Range):
                    point[key] = values.rounded(draws.uniform(values.low, values.high))
                else:
                    number, choice = divmod(number, len(values))
                    point[key] = values[choice]
            yield dict(reversed(point.items()))

    def overrides(self, point: Point) -> list[str]:
        return [*self.fixed, *(f"{key}={value}" for key, value in point.items())]


def as_settings(point: Mapping[str, str | float]) -> dict[str, Any]:
    """With each choice as the JSON value that it spells, if it spells one."""

    def typed(value: str | float) -> Any:
        try:
            return json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError):
            return value

    return {key: typed(value) for key, value in point.items()}


def _range(text: str, place: Place) -> Range | None:
    if not (call := _CALL.fullmatch(text)):
        return None
    if (name := call[1]) not in _RANGES:
        raise TlflowError(f"the ranges are {', '.join(_RANGES)}, not `{name}`{did_you_mean(name, _RANGES)}", place)
    is_log, is_whole = name.startswith("log"), name.endswith("int")
    try:
        low, high = map(float, call[2].split(","))
    except ValueError:
        raise TlflowError(f"a range takes two numbers, as in `{name}(1,10)`", place) from None
    if not -_LARGEST_BOUND <= low < high <= _LARGEST_BOUND:
        raise TlflowError(f"a range goes from a lower number to a higher one, within ±{_LARGEST_BOUND:g}", place)
    if is_log and low <= 0:
        raise TlflowError("a logarithmic range must start above 0", place)
    if is_whole and not (low.is_integer() and high.is_integer()):
        raise TlflowError(f"`{name}` takes whole numbers", place)
    return Range(low, high, is_log, is_whole)


def _choices(text: str, place: Place) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    choices, depth = [""], 0
    for token in _TOKEN.findall(text):
        if token in ("[", "{", "("):
            depth += 1
        elif token in ("]", "}", ")"):
            depth -= 1
        if token == "," and not depth:
            choices.append("")
        else:
            choices[-1] += token
    choices = [choice.strip() for choice in choices]
    if len(choices) > 1 and not all(choices):
        raise TlflowError("this list has an empty entry; write `null` to leave the key unset", place)
    if len(set(choices)) < len(choices):
        raise TlflowError("this list has an entry twice", place)
    return choices
