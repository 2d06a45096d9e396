"""What `tlflow check` finds out about a config. It stages and plans every program, and generates no code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.descriptor import evaluate
from tlflow.base.observer import Observer
from tlflow.compiler.pipeline import Plan, listing
from tlflow.config import Config
from tlflow.data import Dataset
from tlflow.lang.staging.layers import Layer
from tlflow.model.manifest import Manifest
from tlflow.model.pretrained.families import completed
from tlflow.runs.predecessor import starting_weights
from tlflow.training.factory import ProgramFactory
from tlflow.training.memory import Memory, require_room
from tlflow.training.programs import Piece, Programs, threads_for
from tlflow.training.ranks import Ranks
from tlflow.training.step_specs import StepSpec
from tlflow.training.timeline import Timeline
from tlflow.training.trainer import describe_cautions, describe_data, describe_host_work, read_dataset


class LayerSummary(NamedTuple):
    """One call of a struct's method, with the calls inside it included in its figures."""

    path: str
    struct: str
    outputs: list[str]  # shapes
    parameters: int
    flops: int  # of the forward pass's matrix products and convolutions, for one batch
    children: list[LayerSummary]


@dataclass(frozen=True)
class Inspection:
    factory: ProgramFactory
    dataset: Dataset
    timeline: Timeline
    programs: Programs[Plan]

    @classmethod
    def of(cls, config: Config) -> Inspection:
        config = completed(config)
        dataset = read_dataset(config)
        factory, timeline = ProgramFactory(config, dataset.preprocessing), Timeline(config, dataset.train.rows)
        return cls(factory, dataset, timeline, Programs.make(factory, dataset, timeline, factory.plan, Ranks()))

    def describe_inputs(self, observer: Observer) -> None:
        """The data, and the starting weights, whose names and shapes are checked here."""
        describe_data(self.factory.config, self.dataset, observer)
        describe_host_work(self.programs.step.host_operations, observer)
        describe_cautions(self.programs, observer)
        starting_weights(self.factory.config, self.programs.manifest).report_unused(observer)

    def emit(self, form: str) -> str:
        return listing(self.plans, form)

    def require_room(self) -> None:
        require_room(self.memory, self.factory.config, self.dataset, Ranks())

    @property
    def memory(self) -> Memory:
        return Memory.of(self.programs, self.factory.config)

    @property
    def memory_formula(self) -> str:
        """The bytes of a training step for a batch of `B` rows."""
        programs = self.programs
        plans = [piece.short or self.factory.plan(StepSpec(piece.graph, None)) for piece in programs.pieces]
        threads = threads_for(self.factory.config, programs.step)
        largest = max(plans, key=lambda plan: plan.arena_bytes(programs.batch_sizes, threads))
        return str(self.memory.fixed + largest.arena_formula(threads))

    @property
    def flops_per_step(self) -> int:
        programs = self.programs

        def flops(piece: Piece[Plan], rows: int) -> int:
            return evaluate(piece.program.flops, programs.sizes) * rows // programs.batch_rows

        rows = self.timeline.step_rows
        halves = [
            x.phase.repeat * (flops(x.gradient, rows) + flops(x.update, programs.batch_rows)) for x in programs.halves
        ]
        return sum(halves) if halves else flops(programs.pieces[0], rows)

    @property
    def kernels(self) -> int:
        return sum(plan.kernels for plan in self.plans)

    @property
    def plans(self) -> list[Plan]:
        return [piece.program for piece in self.programs.pieces]

    @property
    def layers(self) -> LayerSummary:
        root = self.programs.pieces[0].graph.staged.result.objectives[0].staged.layers
        return _summary(root, self.programs.manifest, self.programs.batch_sizes)


def _summary(layer: Layer, manifest: Manifest, sizes: dict[str, int]) -> LayerSummary:
    prefix = f"{layer.path}." if layer.path else ""
    own = [path for path in manifest.weights if any(name.startswith(prefix) for name in manifest.names(path))]
    flops = sum(_flops(node, sizes) for node in layer.nodes())
    children = [_summary(child, manifest, sizes) for child in layer.children]
    shapes = [g.format_shape(output.shape) for output in layer.outputs]
    return LayerSummary(layer.path, layer.struct, shapes, manifest.count(own), flops, children)


def _flops(node: g.Node, sizes: dict[str, int]) -> int:
    if not isinstance(node.op, g.Contract):
        return 0
    left, right = node.inputs
    terms = g.product(dict(zip(node.op.left + node.op.right, left.shape + right.shape)).values())
    at_batch = g.substitute(terms, g.bind(g.variables(terms), sizes))
    return 2 * at_batch if isinstance(at_batch, int) else 0
