"""The settings that a step's graph depends on. They are parts of its key in the compile cache.

To make a graph depend on another setting, add a field here. Numbers that the graph can read as it runs belong in
`hyperparameters.py` instead, where changing them compiles nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tlflow.config import LossConfig


@dataclass(frozen=True)
class PhaseSpec:
    """A loss, and the weights that learn from it. A step without `phases` has one, whose number is None."""

    loss: LossConfig
    class_weights: tuple[float, ...] | None  # in the order of the classes
    batch_size: int  # the largest
    method: str = "loss"  # under `loss: model`
    number: int | None = None
    trainable: tuple[str, ...] | None = None  # patterns
    repeat: int = 1

    @property
    def prefix(self) -> str:
        """Of the names of its state and its figures."""
        return "" if self.number is None else f"phase{self.number}/"

    def key(self, name: str) -> str:
        return name if self.number is None else f"phases.{self.number}.{name}"


@dataclass(frozen=True)
class RuleSpec:
    """The optimiser of one group of weights."""

    key: str  # of its section in the config
    source: str | None  # or else the standard library
    struct: str | None
    constants: dict[str, Any]  # arguments of `new`
    variables: dict[str, int]  # its other arguments, which are hyperparameters: how many numbers each has
    is_plain_sgd: bool  # with neither momentum nor decay


@dataclass(frozen=True)
class OptimizerSpec:
    groups: tuple[tuple[str, ...], ...]  # the patterns of each
    rules: tuple[RuleSpec, ...]  # of each group, and then of all the rest
    clips: bool
    averages: bool
    sparse: tuple[str, ...]  # patterns
    batch_size: int  # which decides whether skipping a table's other rows pays

    @property
    def key(self) -> str:
        return self.rules[-1].key
