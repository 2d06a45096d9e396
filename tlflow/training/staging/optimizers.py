"""From the gradients of a phase to the updates of its weights: groups, clipping, sparse tables and the average."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.data import SettingError
from tlflow.lang.source import CallContext
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel
from tlflow.model.manifest import Manifest, matching
from tlflow.ops.arithmetic import squared_magnitude
from tlflow.schedule.nest import estimate
from tlflow.training.specs import OptimizerSpec, PhaseSpec, RuleSpec
from tlflow.training.staging.rows import Gradient, Lookup, MarkedRows, gradient_by_rows, lookups_in
from tlflow.training.staging.rules import Parameter, Rule, widened
from tlflow.training.staging.state import StagedState, Updates

_ROWS_FOR_AN_ID = 3  # in a table with fewer, gathering the batch's rows costs more than walking all of them


@dataclass(frozen=True)
class Optimizer:
    spec: OptimizerSpec
    rate_factor: g.Node  # what the schedule multiplies each peak rate by
    hyperparameter: Callable[[str, int], g.Node]  # so many f64 numbers, by the name of their input

    def updates(
        self,
        state: StagedState,
        gradients: Mapping[str, g.Node],
        phase: PhaseSpec,
        context: CallContext,
        uses: Mapping[str, g.Node],
    ) -> tuple[Updates, g.Node | None]:
        """Of the weights at the gradients' paths and of their state; and the gradients' norm, if they are clipped.

        A gradient that was summed in memory no longer shows its lookups, so `uses` counts them for each sparse table.
        """
        spec, model, stage = self.spec, state.model, g.current_stage()
        rule_of = cache(lambda group: self._rule(state, spec.rules[group], phase))
        decay = cache(lambda: _warmed_up(self._numbers("train.ema"), context.step))
        updates: Updates = {}
        with model.places.blame(spec.key):
            group_of, sparse = groups_of(spec, model.manifest), sparse_tables(model, spec.sparse, spec.key)
            skips_rows = {
                path for path, x in gradients.items() if _skips_rows(x, spec.rules[group_of[path]], spec.batch_size)
            }
            found = {}
            for path, gradient in gradients.items():
                if path in uses:
                    found[path] = Gradient(gradient, MarkedRows(uses[path]))
                elif path in sparse or path in skips_rows:
                    found[path] = gradient_by_rows(gradient, required_lookups(model, path, gradient, spec.key))
                else:
                    found[path] = Gradient(gradient)
            stage.place, stage.origin = None, g.Origin("update", operation="clip_norm")
            values, norm = {path: widened(gradient.values) for path, gradient in found.items()}, None
            if spec.clips:
                values, norm = _clipped(values, self._numbers(f"{spec.key}.clip_norm"))
            for number, (path, gradient) in enumerate(values.items()):
                stage.origin = g.Origin("update", path)
                weight, rule = model.tensors[path], rule_of(group_of[path])
                if path in skips_rows and not spec.clips and not weight.dtype.is_half:
                    # This update is linear in the gradient, so equal ids need not be found first.
                    updates[weight] = _descended(weight, lookups_in(gradients[path]), rule.rate)
                else:
                    own = replace(context, seed=g.fold_key(g.as_node(context.seed), number))
                    updates |= rule.updates(Parameter(state, path, found[path].rows), gradient, path in sparse, own)
                if spec.averages:
                    updates |= _moving_average(state, path, updates[weight], decay())
        return updates, norm

    def _rule(self, state: StagedState, spec: RuleSpec, phase: PhaseSpec) -> Rule:
        optimizer, places = state.optimizer(spec), state.model.places
        for name in spec.variables.keys() - set(optimizer.parameters):
            message = f"`{spec.key}.{name}` needs an argument `{name}` in `{optimizer.name}::new`"
            raise TlflowError(message, places.of(f"{spec.key}.{name}"))
        variables = {name: self._numbers(f"{spec.key}.{name}", count) for name, count in spec.variables.items()}
        rate = g.cast(self._numbers(f"{spec.key}.lr") * self.rate_factor, g.DType.f32)
        return Rule(spec, optimizer, variables | spec.constants, rate, phase.prefix)

    def _numbers(self, key: str, count: int = 1) -> Any:
        """One number, or a tuple of them."""
        vector = self.hyperparameter(names.HYPERPARAMETER + key, count)
        numbers = tuple(g.reshape(g.narrow(vector, 0, k, 1), ()) for k in range(count))
        return numbers if count > 1 else numbers[0]


def _skips_rows(gradient: g.Node, rule: RuleSpec, batch_size: int) -> bool:
    """Plain SGD does not move a row whose gradient is 0. Skipping those pays if a batch looks up few rows."""
    if not rule.is_plain_sgd or not (lookups := lookups_in(gradient)):
        return False
    ids = sum((lookup.ids.count for lookup in lookups), 0)
    in_a_batch = g.substitute(ids, g.bind(g.variables(ids), {names.BATCH: batch_size}))
    return estimate(gradient.shape[0]) >= _ROWS_FOR_AN_ID * estimate(in_a_batch)


def sparse_tables(model: ConfiguredModel, patterns: Sequence[str], section: str) -> set[str]:
    with model.places.blame(f"{section}.sparse"):
        return matching(patterns, model.manifest.weights, model.manifest.ties, f"{section}.sparse")


def required_lookups(model: ConfiguredModel, path: str, gradient: g.Node, section: str) -> list[Lookup]:
    """Those of a table that `optimizer.sparse` names."""
    if lookups := lookups_in(gradient):
        return lookups
    message = f"`{section}.sparse` names `{path}`, whose gradient does not come from lookups of its rows alone"
    notes = [
        "a sparse table is read only by `embedding` or `index_select(0, ..)`, directly and outside rolled loops",
        "a table that is tied to a head has a gradient in every row",
    ]
    raise TlflowError(message, model.places.of(f"{section}.sparse"), notes)


def _warmed_up(decay: g.Node, steps: g.Node | int) -> g.Node:
    """Early on, an average looks back over about a tenth of the steps so far, so that it forgets the first weights."""
    count = g.as_node(steps, g.DType.f64)
    return g.minimum(decay, (1 + count) / (10 + count))


def _moving_average(state: StagedState, path: str, moved: g.Node, decay: g.Node) -> Updates:
    if moved.dtype.is_half:
        raise SettingError("train.ema", f"needs weights of f32 or f64, and `{path}` is {moved.dtype}")
    average = state.declare("average", path, state.model.tensors[path], stands_in=True)
    return {average: average + g.cast(1 - decay, moved.dtype.real) * (moved - average)}


def groups_of(spec: OptimizerSpec, manifest: Manifest) -> dict[str, int]:
    """For each weight, the first group that matches it, or else the one after the last."""
    group_of: dict[str, int] = {}
    for group, patterns in enumerate(spec.groups):
        for path in matching(patterns, manifest.weights, manifest.ties, f"{spec.key}.groups.{group}.match"):
            group_of.setdefault(path, group)
    return dict.fromkeys(manifest.weights, len(spec.groups)) | group_of


def _descended(table: g.Node, lookups: Sequence[Lookup], rate: g.Node) -> g.Node:
    """Plain SGD, straight onto the rows that were looked up."""
    for ids, gradient in lookups:
        table = g.scatter(table, ids, -rate * gradient)
    return table


def _clipped(gradients: Mapping[str, g.Node], limit: g.Node) -> tuple[dict[str, g.Node], g.Node]:
    """With their norm before that."""
    norm = g.sqrt(_pairwise_sum([g.reduce(g.SUM, squared_magnitude(gradient)) for gradient in gradients.values()]))
    factor = g.minimum(g.cast(limit, norm.dtype) / (norm + 1e-6), 1.0)
    return {path: gradient * g.cast(factor, gradient.dtype.real) for path, gradient in gradients.items()}, norm


def _pairwise_sum(terms: Sequence[g.Node]) -> g.Node:
    """A tree, whose depth and rounding error grow only with the logarithm of the number of terms."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return _pairwise_sum(terms[:half]) + _pairwise_sum(terms[half:])
