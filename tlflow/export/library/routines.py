"""An exported function, as the graphs, the library's code and its header all know it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tlflow import graph as g


class Extent(NamedTuple):
    """A size that the caller passes."""

    name: str
    size: g.Size
    low: int
    high: int
    usual: int


class Argument(NamedTuple):
    """An array that the caller passes. Its name, which is a C identifier, is also that of its place in the graphs."""

    name: str
    shape: g.Shape
    dtype: g.DType
    meaning: str
    is_output: bool = False


Answer = Literal["classes", "binary", "values"]


@dataclass(frozen=True)
class Routine:
    """Any input of its graphs that is not an argument is a tensor of the library's `Image`."""

    name: str
    extents: list[Extent]  # the batch first
    arguments: list[Argument]
    passes: list[g.Function]  # each runs only if those before it have succeeded
    answer: Answer = "values"  # how to read its output
    trains: bool = False  # it changes a state, and takes a learning rate

    @property
    def shapes(self) -> list[str]:
        """Each argument's shape, in the sizes' public names. That of a scalar is empty."""
        renamed: dict[g.Size, g.Dim] = {x.size: g.variable(x.name) for x in self.extents}
        shapes = ([g.substitute(size, renamed) for size in x.shape] for x in self.arguments)
        return [g.format_shape(shape) if shape else "" for shape in shapes]


LEARNING_RATE = "learning_rate"
