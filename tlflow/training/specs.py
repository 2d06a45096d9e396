"""The settings that a step's graph depends on. They are parts of its key in the compile cache.

To make a graph depend on another setting, add a field here. Numbers that the graph can read as it runs belong in
`hyperparameters.py` instead, where changing them compiles nothing.
"""

from __future__ import annotations

from dataclasses import dataclass

from tlflow.config import LossConfig


@dataclass(frozen=True)
class ObjectiveSpec:
    loss: LossConfig
    class_weights: tuple[float, ...] | None  # in the order of the classes
    batch_size: int  # the largest


@dataclass(frozen=True)
class OptimizerSpec:
    name: str
    groups: tuple[tuple[str, ...], ...]  # the patterns of each
    has_momentum: bool
    clips: bool
    averages: bool
    sparse: tuple[str, ...]  # patterns
    is_plain_sgd: tuple[bool, ...]  # with neither momentum nor decay: for each group, and then for all the rest
    batch_size: int  # which decides whether skipping a table's other rows pays
