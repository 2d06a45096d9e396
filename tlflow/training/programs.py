"""The programs that one training run needs, compiled or only planned."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

from tlflow.compiler import Program, TensorSpec
from tlflow.data import Dataset
from tlflow.training import names
from tlflow.training.config import Config
from tlflow.training.manifest import Manifest
from tlflow.training.recipe import Order, Recipe
from tlflow.training.timeline import Timeline

if TYPE_CHECKING:
    from tlflow.training.planning import Planned

P = TypeVar("P", Program, "Planned")


def threads_for(config: Config, program: Program | Planned) -> int:
    """A step that is too small to gain from more threads stays on one, unless the config insists."""
    return program.useful_threads if config.threads == "auto" else config.threads


@dataclass(frozen=True)
class Programs(Generic[P]):
    step: P  # for a whole batch: the whole step, or with `update` its gradient phase
    short_step: P | None  # the same for a batch of any size, where an epoch's last is short
    update: P | None
    evaluation: P | None
    batch_rows: int
    short_rows: int
    evaluation_rows: int

    @classmethod
    def make(cls, recipe: Recipe, dataset: Dataset, timeline: Timeline, make: Callable[[Order], P]) -> Programs[P]:
        train, val, rows = dataset.train, dataset.val, timeline.batch_size
        in_phases = timeline.step_rows > rows
        step = make(recipe.step(train, rows, in_phases))
        if logits := step.metadata["logits"]:
            for split in dataset.splits.values():
                split.check_labels(logits)
        reaches_last_batch = timeline.position(timeline.steps) >= train.rows
        short_rows = train.rows % rows if reaches_last_batch else 0
        return cls(
            step,
            make(recipe.step(train, None, in_phases)) if short_rows else None,
            make(recipe.update(step.metadata["learning"], step.metadata["figures"])) if in_phases else None,
            make(recipe.evaluation(val)) if val else None,
            rows,
            short_rows,
            min(recipe.config.train.batch_size, val.rows) if val else 0,
        )

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.from_json(self.step.metadata["manifest"])

    def inputs(self, *prefixes: str) -> dict[str, TensorSpec]:
        """Those inputs of a step whose names start with one of the prefixes."""
        inputs = {**self.step.inputs, **(self.update.inputs if self.update else {})}
        return {name: spec for name, spec in inputs.items() if name.startswith(prefixes)}

    @property
    def optimizer_state(self) -> dict[str, TensorSpec]:
        return self.inputs(*(f"{role}/" for role in names.OPTIMIZER_ROLES))

    @property
    def sums(self) -> dict[str, TensorSpec]:
        return self.inputs(names.GRADIENT) | self.inputs(names.TOTAL)

    def arena_bytes(self, config: Config) -> int:
        """They run one at a time, so they share one arena."""
        return max(
            program.arena_bytes({names.BATCH: rows}, threads_for(config, program))
            for program, rows in self._with_rows()
        )

    def _with_rows(self) -> Iterator[tuple[P, int]]:
        programs = (self.step, self.short_step, self.update, self.evaluation)
        rows = (self.batch_rows, self.short_rows, self.batch_rows, self.evaluation_rows)
        return ((program, count) for program, count in zip(programs, rows) if program is not None)
