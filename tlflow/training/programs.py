"""The programs that one training run needs, compiled or only planned."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Generic, TypeVar

from tlflow.base.tensorfile import StoredTensor
from tlflow.compiler import Descriptor, Spec
from tlflow.config import Config
from tlflow.data import Dataset
from tlflow.model import names
from tlflow.model.manifest import Manifest
from tlflow.model.metrics import refuse_logged_metrics
from tlflow.training.factory import ProgramFactory
from tlflow.training.ranks import Ranks
from tlflow.training.state import State, StateTensor
from tlflow.training.step_specs import StepGraphSpec, StepSpec, UpdateSpec
from tlflow.training.timeline import Timeline

P = TypeVar("P", bound=Descriptor)


def threads_for(config: Config, program: Descriptor) -> int:
    """A step that is too small to gain from more threads stays on one, unless the config insists."""
    return program.useful_threads if config.threads == "auto" else config.threads


@dataclass(frozen=True)
class Programs(Generic[P]):
    graph: StepGraphSpec
    step: P  # for a whole batch: the whole step, or with `update` its gradient phase
    short_step: P | None  # the same for a batch of any size
    update: P | None
    evaluation: P | None
    batch_rows: int  # on one rank, as are the next two
    short_rows: frozenset[int]  # of the batches that are not whole
    evaluation_rows: int
    sizes: dict[str, int]  # the largest that a batch needs, apart from its rows
    evaluation_sizes: dict[str, int]

    @classmethod
    def make(
        cls, factory: ProgramFactory, dataset: Dataset, timeline: Timeline, build: Callable[[Spec], P], ranks: Ranks
    ) -> Programs[P]:
        train, val, rows = dataset.train, dataset.val, ranks.largest_share(timeline.batch_size)
        in_phases = timeline.step_rows > timeline.batch_size or ranks.count > 1
        graph = factory.step(train, in_phases)
        step = build(StepSpec(graph, rows))
        learning, figures = tuple(step.metadata["learning"]), tuple(step.metadata["figures"])
        refuse_logged_metrics(figures, factory.config.metric_names, factory.config.places)
        if logits := step.metadata["logits"]:
            for split in dataset.splits.values():
                split.check_labels(logits)
        short_rows = frozenset(len(ranks.share(size)) % rows for size in timeline.step_sizes) - {0}
        return cls(
            graph,
            step,
            short_step=build(StepSpec(graph, None)) if short_rows else None,
            update=build(UpdateSpec(factory.model, factory.optimizer, learning, figures)) if in_phases else None,
            evaluation=build(factory.evaluation(val)) if val else None,
            batch_rows=rows,
            short_rows=short_rows,
            evaluation_rows=ranks.largest_share(min(factory.config.train.batch_size, val.rows)) if val else 0,
            sizes=train.sizes(),
            evaluation_sizes=val.sizes() if val else {},
        )

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.from_json(self.step.metadata["manifest"])

    @cached_property
    def state(self) -> list[StateTensor]:
        """All that the step's programs declare. Beside the sums, the ranks count their failed checks."""
        fields = [*self.step.metadata["state"], *(self.update.metadata["state"] if self.update else ())]
        declared = {x.name: x for x in starmap(StateTensor, fields)}
        if self.update:
            declared[names.FAILURES] = declared[names.TOTAL + "count"]._replace(name=names.FAILURES)
        return list(declared.values())

    @property
    def batch_sizes(self) -> dict[str, int]:
        """Of the largest batch."""
        return self.sizes | {names.BATCH: self.batch_rows}

    @property
    def shared_buffers(self) -> frozenset[str]:
        """The buffers that a step in phases assigns. Every rank goes on with the leader's."""
        return self.step.updated.intersection(self.manifest.specs) if self.update else frozenset()

    def new_state(self, stored: Mapping[str, StoredTensor]) -> State:
        return State(self.manifest, self.state, stored, self.shared_buffers)

    def arena_bytes(self, config: Config) -> int:
        """They run one at a time, so they share one arena."""
        uses = [(self.step, self.batch_sizes), (self.update, self.batch_sizes)]
        uses += [(self.short_step, self.sizes | {names.BATCH: rows}) for rows in self.short_rows]
        uses += [(self.evaluation, self.evaluation_sizes | {names.BATCH: self.evaluation_rows})]
        return max(use.arena_bytes(sizes, threads_for(config, use)) for use, sizes in uses if use)
