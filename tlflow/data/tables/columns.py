"""What is fitted for one column, and how a row's raw values become the model's features."""

from __future__ import annotations

import functools
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.base.wording import counted, first_few
from tlflow.data.matching import Vocabulary, canonical

if TYPE_CHECKING:
    from tlflow.data.tables.cells import Chunk
    from tlflow.data.tables.values import Reader

QUANTILES = 33

_MEDIAN_SAMPLE = 1 << 14
_MOST_TALLIED = 1 << 17  # distinct values; past this, the rarer half is forgotten
_MOST_IDS = 10_000_000  # an index is held as an f32, which is exact up to 16,777,216
_F32_ROUNDING, _F64_ROUNDING = 1.2e-7, 1e-13  # as shares of a value; the second allows for a long calculation
_LEAST_SPREAD = 1e-6  # of a column, as a share of its mean: about ten steps of an f32
_GAP = float(np.finfo(np.float32).max)  # above any value that a table may hold


class Feature(NamedTuple):
    """One input of the model. It reads raw position `source`, where a NaN stands for `fill`."""

    source: int
    fill: float
    is_flag: bool  # whether it is `value == centre`; otherwise it is `(value - centre) / spread`
    centre: float
    spread: float = 1.0
    quantiles: Sequence[float] = ()

    def scaled_quantiles(self) -> list[float]:
        """Always `QUANTILES` of them: the last repeats."""
        scaled = [(value - self.centre) / self.spread for value in self.quantiles] or [0.0]
        return scaled + scaled[-1:] * (QUANTILES - len(scaled))


@dataclass(frozen=True)
class Scale:
    mean: float
    std: float
    median: float
    gaps: int
    quantiles: list[float] = field(default_factory=list)  # distinct, so there may be fewer than `QUANTILES`


@dataclass(frozen=True)
class Column:
    """A column's raw values are a number, a date's parts, or a value's index (one past the last, for any other)."""

    name: str
    kind: Literal["number", "category", "date", "embedding"]
    notation: str = ""  # the training file's decimal mark or date format
    scales: dict[str, Scale] = field(default_factory=dict)  # by part; a number's only part has no name
    values: list[str] = field(default_factory=list)
    rare: int = 0  # training rows whose category got no slot of its own
    gaps: int = 0  # training rows with no category
    # Of training's times that had a zone, in minutes from UTC. An old run has None, and read Parquet's times in UTC.
    offsets: list[int] | None = field(default_factory=list)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Column:
        parts: dict[str, Any] = {"scales": {part: Scale(**scale) for part, scale in fields["scales"].items()}}
        parts["offsets"] = fields.get("offsets")
        return cls(**fields | parts)

    @property
    def is_indexed(self) -> bool:
        return self.kind in ("category", "embedding")

    @property
    def size(self) -> int:
        """The number of its features; or of an embedding's ids, whose last stands for gaps and unseen values."""
        return len(self.values) + 1 if self.kind == "embedding" else len(self.features(0))

    @property
    def raw_names(self) -> list[str]:
        return [self.name] if self.is_indexed else [f"{self.name} {part}".strip() for part in self.scales]

    def encode(self, reader: Reader, chunk: Chunk, unseen: Counter[str], used: Array) -> list[Array]:
        """A vector for each raw name. `unseen` counts the categories or gaps in `used` rows that training lacked."""
        if not self.is_indexed:
            measures = reader.measures(chunk)
            if not any(scale.gaps for scale in self.scales.values()):
                unseen[self.name] += int(np.count_nonzero(used & np.isnan(next(iter(measures.values())))))
            return [measures[part] for part in self.scales]
        texts, indices = reader.distinct(chunk)
        slots = [len(self.values) if slot is None else slot for slot in map(self.index_of, texts)]
        codes = np.array([slot if text else np.nan for text, slot in zip(texts, slots)])[indices]
        if not self.rare:
            unseen[self.name] += int(np.count_nonzero(used & (codes == len(self.values))))
        return [codes]

    def index_of(self, text: str) -> int | None:
        """Ids that look alike are different ids. But a frame turns whole numbers into floats where some are missing."""
        if self.kind == "category":
            return self._vocabulary.find(text)
        return self._ids.get(text, self._ids.get(_other_spelling(text)))

    def spellings(self) -> dict[str, int]:
        """The values, and the likeliest other texts that `index_of` finds, for an export that can only look up."""
        texts = [*self.values, *(_other_spelling(value) for value in self.values if value[-1].isdigit())]
        if self.kind == "category":
            texts += [
                change(value) for value in self.values for change in (str.lower, str.upper, str.title, str.capitalize)
            ]
        texts += [unicodedata.normalize("NFD", text) for text in texts if not text.isascii()]
        return {text: index for text in texts if (index := self.index_of(canonical(text))) is not None}

    @functools.cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.values)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {value: index for index, value in enumerate(self.values)}

    def features(self, first: int) -> list[Feature]:
        """The features of this column, whose raw values start at position `first`."""
        if self.kind == "category":
            slots = len(self.values) + (2 if self.gaps else 1)  # the unseen, and gaps, which take the last slot
            return [Feature(first, slots - 1, True, slot) for slot in range(slots)]
        features = [
            Feature(source, scale.median, False, scale.mean, scale.std or 1.0, scale.quantiles)
            for source, scale in enumerate(self.scales.values(), first)
        ]
        has_gaps = any(scale.gaps for scale in self.scales.values())
        return [*features, Feature(first, _GAP, True, _GAP)] if has_gaps else features

    def describe(self) -> str:
        gaps = max((scale.gaps for scale in self.scales.values()), default=self.gaps)
        if self.kind == "number":
            text = f"number, mean {self.scales[''].mean:.4g}, deviation {self.scales[''].std:.4g}"
        elif self.kind == "date":
            text = f"date, as {', '.join(self.scales)}"
        else:
            shown = first_few([value[:20] for value in self.values], 4)
            rare = f"; one slot for {counted(self.rare, 'rare row')}" if self.rare else ""
            text = f"{self.kind} of {len(self.values):,}: {shown}{rare}"
        return f"{text}; {gaps:,} missing" if gaps else text


def describe_numbers(columns: Sequence[Column]) -> str:
    """Many columns of numbers in one line."""
    text = f"{len(columns):,} numbers, standardised"
    if not (gaps := {column.name: column.scales[""].gaps for column in columns if column.scales[""].gaps}):
        return f"{text}; none missing"
    worst = max(gaps, key=gaps.__getitem__)
    most = f", most in {worst} ({gaps[worst]:,})" if len(gaps) > 1 else f", {worst}"
    return f"{text}; {sum(gaps.values()):,} missing in {counted(len(gaps), 'column')}{most}"


def _other_spelling(text: str) -> str:
    return text.removesuffix(".0") if text.endswith(".0") else f"{text}.0"


class Tally:
    """Gathers a column's statistics from chunks of training rows, in bounded memory."""

    def __init__(self, column: Column, reader: Reader) -> None:
        self._column = column
        self._reader = reader
        self._moments: dict[str, _Moments] = {}
        self._counts: Counter[str] = Counter()
        self._rows = 0

    def add(self, chunk: Chunk, training: Array) -> None:
        self._rows += int(np.count_nonzero(training))
        for part, values in self._reader.measures(chunk).items():
            self._moments.setdefault(part, _Moments()).add(values[training])
        if self._column.is_indexed:
            texts, indices = self._reader.distinct(chunk)
            for text, count in zip(texts, np.bincount(indices[training]).tolist()):
                if count:
                    self._counts[text] += count
            if len(self._counts) > _MOST_IDS:
                message = f"column `{self._column.name}` has more ids than the limit of {_MOST_IDS:,}"
                raise TlflowError(message, self._reader.cells.header_place)
            if len(self._counts) > _MOST_TALLIED and self._column.kind == "category":
                self._counts = Counter(dict(self._counts.most_common(_MOST_TALLIED // 2)))

    def span(self) -> float:
        """The seconds from a date column's first date to its last."""
        return self._moments["instant"].high - self._moments["instant"].low

    def highest(self, part: str) -> float:
        return self._moments[part].high

    def is_lost_in_f32(self) -> bool:
        """Whether a column of numbers varies only in digits that an f32 does not keep."""
        return 0 < self._moments[""].deviation < _LEAST_SPREAD * abs(self._moments[""].mean)

    def fitted(self, max_categories: int) -> Column:
        column = replace(self._column, notation=self._reader.notation, offsets=sorted(self._reader.offsets))
        if column.kind == "embedding":
            gaps = self._counts.pop("", 0)
            return replace(column, values=sorted(self._counts), gaps=gaps)
        if column.kind == "category":
            gaps = self._counts.pop("", 0)
            kept = sorted(self._counts, key=lambda value: (-self._counts[value], value))[:max_categories]
            rare = self._rows - gaps - sum(self._counts[value] for value in kept)
            return replace(column, values=sorted(kept), rare=rare, gaps=gaps)
        scales = {part: moments.scale(self._rows) for part, moments in self._moments.items() if part != "instant"}
        if column.kind == "date":
            scales = {part: scale for part, scale in scales.items() if scale.std}
        return replace(column, scales=scales)


class _Moments:
    """The exact mean and variance of a stream, and an evenly spread sample of it for the quantiles."""

    def __init__(self) -> None:
        self.count, self.mean, self.squares = 0, 0.0, 0.0
        self.low, self.high = np.inf, -np.inf
        self._sample: Array = np.empty(0)
        self._draws: Array = np.empty(0)

    def add(self, values: Array) -> None:
        values = values[~np.isnan(values)]
        if not len(values):
            return
        mean, total = float(values.mean()), self.count + len(values)
        self.squares += (
            float(np.square(values - mean).sum()) + (mean - self.mean) ** 2 * self.count * len(values) / total
        )
        self.mean += (mean - self.mean) * len(values) / total
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        draws = np.concatenate([self._draws, np.arange(self.count, total) * 0.6180339887498949 % 1])
        kept = draws < _MEDIAN_SAMPLE / total
        self._sample, self._draws = np.concatenate([self._sample, values])[kept], draws[kept]
        self.count = total

    @property
    def deviation(self) -> float:
        """Zero where the values differ only by an f64's rounding."""
        varies = self.high - self.low > _F64_ROUNDING * abs(self.mean)
        return float((self.squares / self.count) ** 0.5) if varies else 0.0

    def scale(self, rows: int) -> Scale:
        if not self.count:
            return Scale(0.0, 0.0, 0.0, rows)
        # Dividing by a deviation that is only an f32's rounding would turn any later change into a huge input.
        is_constant = self.deviation < min(_F32_ROUNDING * abs(self.mean), 0.1)
        std = 0.0 if is_constant else self.deviation
        quantiles = np.unique(np.quantile(self._sample, np.linspace(0, 1, QUANTILES), method="nearest"))
        return Scale(self.mean, std, float(np.median(self._sample)), rows - self.count, quantiles.tolist())
