"""What a caller passes to an exported method, and which of its sizes may vary from call to call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.data import Preprocessing
from tlflow.data.dataset import RawInput
from tlflow.export.library import c_text
from tlflow.export.library.routines import Argument, Extent, Routine

MOST_ROWS = 1 << 20
_MOST_ELSEWHERE = 1 << 24
_LENGTH = "length"


class Inputs:
    """Collects the arguments of one routine as it is staged."""

    def __init__(self, preprocessing: Preprocessing, batch: g.Size, fixed: Mapping[str, int]) -> None:
        self._preprocessing, self._fixed = preprocessing, fixed
        self.batch = batch
        self.extents = {batch: Extent("batch", batch, 1, MOST_ROWS, 1)}
        self.arguments: list[Argument] = []

    def data(self, names: Mapping[str, str]) -> dict[str, g.Node]:
        """The model's inputs, from raw ones. `names` gives the argument for each array of the data that is wanted."""
        raw = {}
        for array, spec in self._preprocessing.raw_inputs().items():
            shape, dtype = self._shape(spec), g.DType(spec.dtype)
            raw[array] = (
                self._add(names[array], shape, dtype, _meaning(spec)) if array in names else g.constant(0, shape, dtype)
            )
            if spec.categories:
                _check_categories(raw[array], spec)
        return self._preprocessing.scale(raw)

    def target(self) -> g.Node | None:
        if (spec := self._preprocessing.raw_target()) is None:
            return None
        meaning = "the targets, in the data's own units" if spec.dtype == "float32" else "each label's class number"
        return self._preprocessing.scale_target(self._add("y", self._shape(spec), g.DType(spec.dtype), meaning))

    def tensor(self, name: str, rank: int, dtype: g.DType) -> g.Node:
        """An argument that is not data. The model's use of it settles what it can of its shape."""
        shape = [self.batch, *(self._size(f"{name}_size{axis}", 1) for axis in range(1, rank))][:rank]
        passed = dtype if dtype in c_text.TYPES else g.DType.f32
        return g.cast(self._add(name, tuple(shape), passed, "as the method takes it, with no scaling"), dtype)

    def _add(self, name: str, shape: g.Shape, dtype: g.DType, meaning: str) -> g.Node:
        self.arguments.append(Argument(name, shape, dtype, meaning))
        return g.input(name, shape, dtype)

    def _shape(self, spec: RawInput) -> g.Shape:
        """A row that begins with the data's context is a sequence."""
        context = self._preprocessing.variables().get("context")
        if context and spec.shape[:1] == (context,) and (len(spec.shape) > 1 or not spec.columns):
            return self.batch, self._size(_LENGTH, context), *spec.shape[1:]
        return self.batch, *spec.shape

    def _size(self, name: str, usual: int) -> g.Dim:
        if name in self._fixed:
            return self._fixed[name]
        size = g.variable(name, 1, _MOST_ELSEWHERE)
        self.extents[size] = Extent(name, size, 1, _MOST_ELSEWHERE, usual)
        return size


def with_open_sizes(preprocessing: Preprocessing, batch: g.Size, stage: Callable[[Inputs], Routine]) -> Routine:
    """Stage a routine with every size open that the model leaves open."""
    fixed: dict[str, int] = {}
    try:
        routine = stage(Inputs(preprocessing, batch, fixed))
    except TlflowError:
        if "context" not in preprocessing.variables():
            raise
        fixed[_LENGTH] = preprocessing.variables()["context"]  # the model may need to know it
        routine = stage(Inputs(preprocessing, batch, fixed))
    facts = g.Facts()
    for requirement in routine.passes[-1].requirements:
        facts.learn(requirement.condition)
    if settled := {x.name: n for x in routine.extents[1:] if isinstance(n := facts.simplify(x.size), int)}:
        routine = stage(Inputs(preprocessing, batch, fixed | settled))
    return replace(routine, extents=[_narrowed(x, routine.passes[-1]) for x in routine.extents])


def _narrowed(extent: Extent, function: g.Function) -> Extent:
    """With the limits that the model sets on this size alone. Its other requirements are checked at each call."""
    low, high = extent.low, extent.high
    for clause in (clause for requirement in function.requirements for clause in requirement.condition.clauses()):
        match g.linear_in(clause, extent.size):
            case (int(slope), int(rest)) if slope > 0:
                low = max(low, -(rest // slope))
            case (int(slope), int(rest)) if slope < 0:
                high = min(high, rest // -slope)
    return extent._replace(low=low, high=high, usual=min(max(extent.usual, low), high))


def argument_names(names: list[str]) -> dict[str, str]:
    """`x` for a lone input. Several get a prefix, which keeps them apart from C's keywords and macros."""
    if len(names) == 1:
        return {names[0]: "x"}
    is_usable = all(map(c_text.IDENTIFIER.fullmatch, names)) and len({name.upper() for name in names}) == len(names)
    return {name: f"in_{name if is_usable else position}" for position, name in enumerate(names)}


def _meaning(spec: RawInput) -> str:
    if spec.columns:
        return "the input columns, in the data's own units"
    if spec.dtype == "uint8":
        return "pixels from 0 to 255" + ", channels first" * (len(spec.shape) == 3)
    return "ids" if spec.dtype == "int64" else "as in the training data"


def _check_categories(raw: g.Node, spec: RawInput) -> None:
    counts = np.array([len(spec.categories[name]) if name in spec.categories else -1 for name in spec.columns])
    is_index = g.equal(g.floor(raw), raw) & (raw >= 0) & (raw <= g.literal(counts, raw.dtype))
    message = "{value} in row {row} is not an index into its column's categories"
    g.check(g.literal(counts < 0) | g.not_equal(raw, raw) | is_index, raw, message)
