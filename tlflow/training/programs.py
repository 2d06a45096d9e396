"""The programs that one training run needs, compiled or only planned."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from typing import Any, Generic, NamedTuple, TypeVar

from tlflow.base.tensorfile import StoredTensor
from tlflow.compiler import Descriptor, Spec
from tlflow.config import Config
from tlflow.data import Dataset
from tlflow.model import names
from tlflow.model.manifest import Manifest
from tlflow.model.metrics import refuse_logged_metrics
from tlflow.training.factory import ProgramFactory
from tlflow.training.ranks import Ranks
from tlflow.training.specs import PhaseSpec
from tlflow.training.state import State, StateTensor
from tlflow.training.step_specs import GradientHalf, StepGraph, StepSpec, UpdateHalf, WatchSpec
from tlflow.training.timeline import Timeline

P = TypeVar("P", bound=Descriptor)


def threads_for(config: Config, program: Descriptor) -> int:
    """A step that is too small to gain from more threads stays on one, unless the config insists."""
    return program.useful_threads if config.threads == "auto" else config.threads


@dataclass(frozen=True, eq=False)
class Piece(Generic[P]):
    """The programs of one graph."""

    graph: StepGraph
    program: P  # for a whole batch
    short: P | None  # the same for a batch of any size
    watch: P | None


class Halves(NamedTuple, Generic[P]):
    phase: PhaseSpec
    gradient: Piece[P]
    update: Piece[P]

    @property
    def sums(self) -> list[str]:
        """What the one half passes to the other."""
        return [x.name for x in starmap(StateTensor, self.gradient.program.metadata["state"]) if x.is_sum]


@dataclass(frozen=True)
class Programs(Generic[P]):
    phases: tuple[PhaseSpec, ...]
    pieces: list[Piece[P]]  # the whole step, or else the two halves of each phase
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
        config, train, val, rows = factory.config, dataset.train, dataset.val, ranks.largest_share(timeline.batch_size)
        short_rows = frozenset(len(ranks.share(size)) % rows for size in timeline.step_sizes) - {0}

        def piece(graph: StepGraph, takes_batches: bool = True) -> Piece[P]:
            announces = takes_batches and ranks.count > 1
            program = build(StepSpec(graph, rows if takes_batches else None, announces))
            figures = [name.rpartition("/")[2] for name in program.metadata["figures"]]
            refuse_logged_metrics(figures, config.metric_names, config.places)
            for split in dataset.splits.values() if program.metadata["logits"] else ():
                split.check_labels(program.metadata["logits"])
            short = build(StepSpec(graph, None, announces)) if short_rows and takes_batches else None
            return Piece(graph, program, short, build(WatchSpec(graph)) if config.train.watch else None)

        pieces = []
        if timeline.step_rows == timeline.batch_size and ranks.count == 1:
            pieces.append(piece(factory.step(train)))
        else:
            for phase, optimizer in zip(factory.phases, factory.optimizers):
                gradient = piece(GradientHalf(factory.model, train.spec, phase, optimizer.sparse, optimizer.key))
                learning, figures = (tuple(gradient.program.metadata[key]) for key in ("learning", "figures"))
                update = piece(UpdateHalf(factory.model, phase, optimizer, learning, figures), takes_batches=False)
                pieces += [gradient, update]
        return cls(
            factory.phases,
            pieces,
            evaluation=build(factory.evaluation(val)) if val else None,
            batch_rows=rows,
            short_rows=short_rows,
            evaluation_rows=ranks.largest_share(min(config.train.batch_size, val.rows)) if val else 0,
            sizes=train.sizes(),
            evaluation_sizes=val.sizes() if val else {},
        )

    @property
    def step(self) -> P:
        """The first program, which speaks for all where they agree."""
        return self.pieces[0].program

    @property
    def halves(self) -> list[Halves[P]]:
        """None, if the step is whole."""
        return [*map(Halves, self.phases, self.pieces[::2], self.pieces[1::2])]

    def listed(self, fact: str) -> list[Any]:
        """What all the step's programs have under a key of their metadata."""
        return [each for piece in self.pieces for each in piece.program.metadata[fact]]

    @cached_property
    def manifest(self) -> Manifest:
        manifest = Manifest.from_json(self.step.metadata["manifest"])
        return replace(manifest, optimizer_sources=dict(self.listed("optimizer_sources")))

    @cached_property
    def state(self) -> list[StateTensor]:
        """All that the step's programs declare. Beside the sums, the ranks count their failed checks."""
        declared = {x.name: x for x in starmap(StateTensor, self.listed("state"))}
        if self.halves:
            count = declared[names.TOTAL + self.phases[0].prefix + "count"]
            declared[names.FAILURES] = count._replace(name=names.FAILURES)
        return list(declared.values())

    @property
    def batch_sizes(self) -> dict[str, int]:
        """Of the largest batch."""
        return self.sizes | {names.BATCH: self.batch_rows}

    @property
    def shared_buffers(self) -> frozenset[str]:
        """The buffers that a step in halves assigns. Every rank goes on with the leader's."""
        updated = frozenset[str]().union(*(each.gradient.program.updated for each in self.halves))
        return updated.intersection(self.manifest.specs)

    def new_state(self, stored: Mapping[str, StoredTensor]) -> State:
        return State(self.manifest, self.state, stored, self.shared_buffers)

    def arena_bytes(self, config: Config) -> int:
        """They run one at a time, so they share one arena."""
        uses = [(self.evaluation, self.evaluation_sizes | {names.BATCH: self.evaluation_rows})]
        for piece in self.pieces:
            uses += [(piece.program, self.batch_sizes), (piece.watch, self.batch_sizes)]
            uses += [(piece.short, self.sizes | {names.BATCH: rows}) for rows in self.short_rows]
        return max(use.arena_bytes(sizes, threads_for(config, use)) for use, sizes in uses if use)
