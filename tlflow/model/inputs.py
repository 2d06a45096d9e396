"""The raw inputs that a caller passes, how they become the model's, and which of their sizes may vary."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.data import Preprocessing, RawInput
from tlflow.model import names
from tlflow.model.signature import Encoding, ModelInput

T = TypeVar("T")

_LARGEST_SIZE = 1 << 24
_LENGTH = "length"


class OpenSize(NamedTuple):
    """A size that may differ from call to call."""

    name: str
    size: g.Size
    low: int
    high: int
    usual: int


class RawInputs:
    """Collects the inputs of one function as it is staged. In the graph, their names follow `names.DATA`."""

    def __init__(self, preprocessing: Preprocessing, batch: g.Size, longest: int, fixed: Mapping[str, int]) -> None:
        self._preprocessing, self._batch, self._longest, self._fixed = preprocessing, batch, longest, fixed
        self.described: list[ModelInput] = []
        self.nodes: dict[str, g.Node] = {}
        self.sizes: dict[str, OpenSize] = {}  # apart from the batch

    def data(self, wanted: Mapping[str, str]) -> dict[str, g.Node]:
        """The model's inputs, scaled. `wanted` names the raw input for each array of the data that is needed."""
        raw = {}
        for array, row in self._preprocessing.raw_inputs().items():
            if array not in wanted:
                raw[array] = g.constant(0, self._shape(row), g.DType(row.dtype))
                continue
            raw[array] = self._add(wanted[array], self._shape(row), row, _encoding(row))
            if row.categories:
                _check_categories(raw[array], row)
        return self._preprocessing.scale(raw)

    def target(self) -> g.Node | None:
        if (row := self._preprocessing.raw_target()) is None:
            return None
        return self._preprocessing.scale_target(self._add("y", self._shape(row), row, _encoding(row)))

    def weight(self) -> g.Node | None:
        """Each row's, where training had them, on the scale that it had."""
        if (mean := self._preprocessing.mean_weight()) is None:
            return None
        weight = self._add("weight", (self._batch,), RawInput((), "float32"), "numbers")
        g.check(weight >= 0, weight, "the weight in row {row} is {value}, but must be 0 or more")
        return weight / mean

    def declared(self, name: str, rank: int, dtype: g.DType) -> g.Node:
        """An input that is not data. The method's use of it settles what it can of its shape."""
        shape = (self._batch, *(self._size(f"{name}_size{axis}", 1, _LARGEST_SIZE) for axis in range(1, rank)))
        passed = g.DType.f32 if dtype.is_half or dtype.is_complex else dtype  # types that every caller has
        return g.cast(self._add(name, shape[:rank], RawInput((), passed.value), "declared"), dtype)

    def _add(self, name: str, shape: g.Shape, row: RawInput, encoding: Encoding) -> g.Node:
        sizes = [size if isinstance(size, int) else str(size) for size in shape]
        self.described.append(ModelInput(name, sizes, row.dtype, encoding, row.columns, row.categories))
        self.nodes[name] = g.input(names.DATA + name, shape, g.DType(row.dtype))
        return self.nodes[name]

    def _shape(self, row: RawInput) -> g.Shape:
        """A row that begins with the data's context is a sequence."""
        context = self._preprocessing.variables().get("context")
        if context and row.shape[:1] == (context,) and (len(row.shape) > 1 or not row.columns):
            return self._batch, self._size(_LENGTH, context, self._longest), *row.shape[1:]
        return self._batch, *row.shape

    def _size(self, name: str, usual: int, high: int) -> g.Dim:
        if name in self._fixed:
            return self._fixed[name]
        self.sizes[name] = OpenSize(name, g.variable(name, 1, high), 1, high, usual)
        return self.sizes[name].size


def with_open_sizes(
    preprocessing: Preprocessing, batch: g.Size, stage: Callable[[RawInputs], tuple[g.Function, T]], any_length: bool
) -> tuple[RawInputs, g.Function, T]:
    """Stage a function with every size open that the model leaves open.

    Without `any_length`, a text is at most as long as in training, and a series is exactly as long.
    """
    context = preprocessing.variables().get("context", 0)

    def attempt(fixed: Mapping[str, int]) -> tuple[RawInputs, g.Function, T]:
        inputs = RawInputs(preprocessing, batch, _LARGEST_SIZE if any_length else context, fixed)
        return inputs, *stage(inputs)

    fixed = {} if any_length or preprocessing.kind in ("text", "chat", "sentences") else {_LENGTH: context}
    try:
        inputs, function, result = attempt(fixed)
    except TlflowError:
        if fixed or not context:
            raise
        fixed = {_LENGTH: context}  # the model may need to know it
        inputs, function, result = attempt(fixed)
    facts = g.Facts()
    for requirement in function.requirements:
        facts.learn(requirement.condition)
    if settled := {name: n for name, x in inputs.sizes.items() if isinstance(n := facts.simplify(x.size), int)}:
        inputs, function, result = attempt(fixed | settled)
    inputs.sizes = {name: narrowed(size, function) for name, size in inputs.sizes.items()}
    return inputs, function, result


def narrowed(size: OpenSize, function: g.Function) -> OpenSize:
    """With the limits that the function sets on this size alone. Its other requirements are checked at each call."""
    low, high = size.low, size.high
    for clause in (clause for requirement in function.requirements for clause in requirement.condition.clauses()):
        match g.linear_in(clause, size.size):
            case (int(slope), int(rest)) if slope > 0:
                low = max(low, -(rest // slope))
            case (int(slope), int(rest)) if slope < 0:
                high = min(high, rest // -slope)
    return size._replace(low=low, high=high, usual=min(max(size.usual, low), high))


def _encoding(row: RawInput) -> Encoding:
    if row.columns:
        return "columns"
    if row.texts:
        return "words"
    if row.dtype == "uint8":
        return "pixels"
    return "ids" if row.dtype == "int64" else "numbers"


def _check_categories(raw: g.Node, row: RawInput) -> None:
    counts = np.array([len(row.categories[name]) if name in row.categories else -1 for name in row.columns])
    is_index = g.equal(g.floor(raw), raw) & (raw >= 0) & (raw <= g.literal(counts, raw.dtype))
    message = "{value} in row {row} is not an index into its column's categories"
    g.check(g.literal(counts < 0) | g.not_equal(raw, raw) | is_index, raw, message)
