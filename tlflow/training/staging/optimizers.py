"""SGD, Adam and AdamW as graphs, with PyTorch's formulas.

Each weight's update is plain elementwise work on its gradient, with every scalar factor computed once for its group,
so the compiler can fuse it into the kernel that makes the gradient. The same work serves for some rows of a table.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.data import SettingError
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel
from tlflow.model.manifest import Manifest, matching
from tlflow.ops.arithmetic import squared_magnitude
from tlflow.schedule.nest import estimate
from tlflow.training.hyperparameters import Hyperparameters
from tlflow.training.specs import OptimizerSpec
from tlflow.training.staging.rows import Gradient, Lookup, MarkedRows, Rows, gradient_by_rows, lookups_in
from tlflow.training.staging.state import StagedState, Updates
from tlflow.training.state import FirstValue

_ROWS_FOR_AN_ID = 3  # in a table with fewer, gathering the batch's rows costs more than walking all of them


class _Parameter:
    """A weight and its state, as a rule sees them: only the rows that the step changes."""

    def __init__(self, state: StagedState, path: str, rows: Rows) -> None:
        self._state, self._path, self._rows = state, path, rows
        self._tables: dict[g.Node, g.Node] = {}
        self.weight = self._read(state.model.tensors[path])

    def declare(self, kind: str, first: FirstValue = 0.0) -> g.Node:
        """State with a number for each of the weight's, in at least 32 bits."""
        return self._read(self._state.declare(kind, self._path, _widened(self._tables[self.weight]), first))

    def written(self, updates: Updates) -> Updates:
        """From updates of those rows to updates of the whole tensors."""
        return {self._tables[old]: self._rows.write(self._tables[old], new) for old, new in updates.items()}

    def _read(self, table: g.Node) -> g.Node:
        values = self._rows.read(table)
        self._tables[values] = table
        return values


Rule = Callable[[_Parameter, g.Node, g.Node], tuple[g.Node, Updates]]
"""From a weight's value and gradient to its new value, and the updates of the state that the rule declares."""


@dataclass(frozen=True)
class Optimizer:
    """`rates` and `table`, which holds `Hyperparameters`, have a row for each group, and then one for all the rest."""

    spec: OptimizerSpec
    rates: g.Node
    table: g.Node

    def updates(
        self, state: StagedState, gradients: Mapping[str, g.Node], step: g.Node, uses: Mapping[str, g.Node] = {}
    ) -> Updates:
        """Of the weights at the gradients' paths, and of the state that belongs to them.

        A gradient that was summed in memory no longer shows its lookups, so `uses` counts them for each sparse table.
        """
        spec, model = self.spec, state.model
        ungrouped = len(spec.groups)

        @cache
        def rule(group: int, dtype: g.DType, is_sparse: bool) -> Rule:
            numbers, rate = self._numbers(group, dtype), _element(self.rates, group)
            if spec.name == "sgd":
                return _sgd(spec, numbers, rate)
            return _adam(spec, numbers, rate, g.cast(step + 1, dtype), is_sparse)

        updates: Updates = {}
        with model.places.blame("optimizer"):
            group_of, sparse = _groups(spec, model.manifest), sparse_tables(model, spec.sparse)
            skips_rows = {path for path, x in gradients.items() if self._skips_rows(x, group_of[path])}
            found = {}
            for path, gradient in gradients.items():
                if path in uses:
                    found[path] = Gradient(gradient, MarkedRows(uses[path]))
                elif path in sparse or path in skips_rows:
                    found[path] = gradient_by_rows(gradient, required_lookups(model, path, gradient))
                else:
                    found[path] = Gradient(gradient)
            values = {path: _widened(gradient.values) for path, gradient in found.items()}
            if spec.clips:
                values = _clipped(values, self._numbers(ungrouped, self.table.dtype).clip_norm)
            for path, gradient in values.items():
                weight, group = model.tensors[path], group_of[path]
                if path in skips_rows and not spec.clips and not weight.dtype.is_half:
                    # This update is linear in the gradient, so equal ids need not be found first.
                    updates[weight] = _descended(weight, lookups_in(gradients[path]), _element(self.rates, group))
                else:
                    parameter = _Parameter(state, path, found[path].rows)
                    move = rule(group, _widened(weight).dtype.real, path in sparse)
                    updates |= parameter.written(_moved(parameter, gradient, move, state.is_writable))
                if spec.averages:
                    share = self._numbers(ungrouped, weight.dtype.real).one_minus_ema
                    updates |= _moving_average(state, path, updates[weight], share)
        return updates

    def _skips_rows(self, gradient: g.Node, group: int) -> bool:
        """Plain SGD does not move a row whose gradient is 0. Skipping those pays if a batch looks up few rows."""
        if not self.spec.is_plain_sgd[group] or not (lookups := lookups_in(gradient)):
            return False
        ids = sum((lookup.ids.count for lookup in lookups), 0)
        in_a_batch = g.substitute(ids, g.bind(g.variables(ids), {names.BATCH: self.spec.batch_size}))
        return estimate(gradient.shape[0]) >= _ROWS_FOR_AN_ID * estimate(in_a_batch)

    def _numbers(self, group: int, dtype: g.DType) -> Hyperparameters[g.Node]:
        row = g.cast(_element(self.table, group), dtype)
        return Hyperparameters(*(_element(row, column) for column in range(len(Hyperparameters._fields))))


def sparse_tables(model: ConfiguredModel, patterns: Sequence[str]) -> set[str]:
    with model.places.blame("optimizer.sparse"):
        return matching(patterns, model.manifest.weights, model.manifest.ties, "optimizer.sparse")


def required_lookups(model: ConfiguredModel, path: str, gradient: g.Node) -> list[Lookup]:
    """Those of a table that `optimizer.sparse` names."""
    if lookups := lookups_in(gradient):
        return lookups
    message = f"`optimizer.sparse` names `{path}`, whose gradient does not come from lookups of its rows alone"
    notes = [
        "a sparse table is read only by `embedding` or `index_select(0, ..)`, directly and outside rolled loops",
        "a table that is tied to a head has a gradient in every row",
    ]
    raise TlflowError(message, model.places.of("optimizer.sparse"), notes)


def _moved(parameter: _Parameter, gradient: g.Node, move: Rule, is_writable: bool) -> Updates:
    weight = parameter.weight
    if not weight.dtype.is_half:
        moved, own = move(parameter, weight, g.cast(gradient, weight.dtype))
        return {weight: moved} | own
    # A step is often below the spacing of 16-bit numbers, so an f32 copy moves, and the weight is that, rounded.
    master = start = parameter.declare("master", first="owner")
    if is_writable:  # a weight that was written without its copy wins over it
        start = g.select(g.equal(g.cast(master, weight.dtype), weight), master, _widened(weight))
    moved, own = move(parameter, start, g.cast(gradient, master.dtype))
    return {weight: g.cast(moved, weight.dtype), **own, master: moved}


def _moving_average(state: StagedState, path: str, moved: g.Node, share: g.Node) -> Updates:
    if moved.dtype.is_half:
        raise SettingError("train.ema", f"needs weights of f32 or f64, and `{path}` is {moved.dtype}")
    average = state.declare("average", path, moved, first="owner", stands_in=True)
    return {average: _blend(average, moved, share)}


def _groups(spec: OptimizerSpec, manifest: Manifest) -> dict[str, int]:
    """For each weight, the first group that matches it, or else the one after the last."""
    group_of: dict[str, int] = {}
    for group, patterns in enumerate(spec.groups):
        for path in matching(patterns, manifest.weights, manifest.ties, f"optimizer.groups.{group}.match"):
            group_of.setdefault(path, group)
    return dict.fromkeys(manifest.weights, len(spec.groups)) | group_of


def _sgd(spec: OptimizerSpec, numbers: Hyperparameters[g.Node], rate: g.Node) -> Rule:
    def rule(parameter: _Parameter, weight: g.Node, gradient: g.Node) -> tuple[g.Node, Updates]:
        gradient = gradient + numbers.weight_decay * weight
        if not spec.has_momentum:
            return weight - rate * gradient, {}
        velocity = parameter.declare("velocity")
        new_velocity = numbers.momentum * velocity + gradient
        return weight - rate * new_velocity, {velocity: new_velocity}

    return rule


def _descended(table: g.Node, lookups: Sequence[Lookup], rate: g.Node) -> g.Node:
    """Plain SGD, straight onto the rows that were looked up."""
    for ids, gradient in lookups:
        table = g.scatter(table, ids, -rate * gradient)
    return table


def _adam(spec: OptimizerSpec, numbers: Hyperparameters[g.Node], rate: g.Node, steps: g.Node, is_sparse: bool) -> Rule:
    # The second moment's bias correction is moved into the scalars, which saves a division for each element.
    root_correction = g.sqrt(_bias_correction(numbers.log_beta2, steps))
    step_size = rate * root_correction / _bias_correction(numbers.log_beta1, steps)
    eps = numbers.eps if is_sparse else numbers.eps * root_correction  # SparseAdam adds it to the uncorrected root
    shrink = 1 - rate * numbers.weight_decay

    def rule(parameter: _Parameter, weight: g.Node, gradient: g.Node) -> tuple[g.Node, Updates]:
        if spec.name == "adamw":
            weight = weight * shrink
        else:
            gradient = gradient + numbers.weight_decay * weight
        first, second = parameter.declare("first_moment"), parameter.declare("second_moment")
        new_first = _blend(first, gradient, numbers.one_minus_beta1)
        new_second = _blend(second, _by_parts(lambda x: x * x, gradient), numbers.one_minus_beta2)
        moved = weight - step_size * _by_parts(lambda m, v: m / (g.sqrt(v) + eps), new_first, new_second)
        return moved, {first: new_first, second: new_second}

    return rule


def _bias_correction(log_beta: g.Node, steps: g.Node) -> g.Node:
    """1 - beta ** steps, without the cancellation that f32 would suffer in the first steps."""
    return -g.expm1(steps * log_beta)


def _clipped(gradients: Mapping[str, g.Node], limit: g.Node) -> dict[str, g.Node]:
    squares = [g.reduce(g.SUM, squared_magnitude(gradient)) for gradient in gradients.values()]
    factor = g.minimum(limit / (g.sqrt(_pairwise_sum(squares)) + 1e-6), 1.0)
    return {path: gradient * g.cast(factor, gradient.dtype.real) for path, gradient in gradients.items()}


def _pairwise_sum(terms: Sequence[g.Node]) -> g.Node:
    """A tree, whose depth and rounding error grow only with the logarithm of the number of terms."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return _pairwise_sum(terms[:half]) + _pairwise_sum(terms[half:])


def _by_parts(function: Callable[..., g.Node], *operands: g.Node) -> g.Node:
    """To Adam, a complex number is two real ones."""
    if not operands[0].dtype.is_complex:
        return function(*operands)
    return g.from_parts(function(*map(g.real, operands)), function(*map(g.imaginary, operands)))


def _blend(old: g.Node, new: g.Node, share: g.Node) -> g.Node:
    return old + share * (new - old)


def _element(x: g.Node, index: int) -> g.Node:
    return g.reshape(g.narrow(x, 0, index, 1), x.shape[1:])


def _widened(x: g.Node) -> g.Node:
    return g.cast(x, g.DType.f32) if x.dtype.is_half else x
