"""The optimisers' state, found without the backward pass, which takes most of the time of staging a step."""

from __future__ import annotations

from collections import defaultdict

from tlflow import graph as g
from tlflow.data import SplitSpec
from tlflow.lang.semantics.tensors import blocks_gradient
from tlflow.model.arrays import block_bytes
from tlflow.model.configured import ConfiguredModel, batch_size, data_nodes
from tlflow.training.specs import OptimizerSpec, PhaseSpec
from tlflow.training.staging.graphs import update_half
from tlflow.training.staging.objective import stage_objective
from tlflow.training.staging.optimizers import groups_of
from tlflow.training.staging.step import Moment, trained_in, training_call


def optimizer_bytes(model: ConfiguredModel, data: SplitSpec, phase: PhaseSpec, optimizer: OptimizerSpec) -> int:
    """Weights of one shape, type and group have equal state, so the update of one of them is staged for all."""
    with model.places.blame(optimizer.key):
        group_of = groups_of(optimizer, model.manifest)
    alike: dict[object, list[str]] = defaultdict(list)
    for path in _learning(model, data, phase):
        alike[model.tensors[path].shape, model.tensors[path].dtype, group_of[path]].append(path)
    counts = {paths[0]: len(paths) for paths in alike.values()}
    if not counts:
        return 0
    _, state, result = update_half(model, phase, optimizer, [*counts], [phase.prefix + "count"], watches=False)
    by_owner = {model.manifest.state_name(path): count for path, count in counts.items()}
    declared = state.declared_in(result.updates)
    return sum(block_bytes([x.spec]) * by_owner[x.owner] for x in declared if x.owner and not x.is_sum)


def _learning(model: ConfiguredModel, data: SplitSpec, phase: PhaseSpec) -> list[str]:
    """The weights that a gradient can reach."""
    with g.staging():
        batch = data.batch(data_nodes(data), g.iota([batch_size(phase.batch_size)]))
        objective = stage_objective(model, batch, training_call(model, Moment(g.constant(0), g.constant(0))), phase)
    reached = set(g.topological([objective.total], blocks_gradient))
    return [path for path in trained_in(model, phase) if model.tensors[path] in reached]
