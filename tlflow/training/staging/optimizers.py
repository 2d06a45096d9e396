"""SGD, Adam and AdamW as graphs, with PyTorch's formulas.

Each weight's update is plain elementwise work on its gradient, with every scalar factor computed once for its group,
so the compiler can fuse it into the kernel that makes the gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from tlflow import graph as g
from tlflow.data import SettingError
from tlflow.model.manifest import Manifest, matching
from tlflow.ops.arithmetic import squared_magnitude
from tlflow.training.hyperparameters import Hyperparameters
from tlflow.training.specs import OptimizerSpec
from tlflow.training.staging.state import StagedState, Updates

Rule = Callable[[str, g.Node, g.Node], tuple[g.Node, Updates]]
"""From a weight's path, value and gradient to its new value, and the updates of the state that the rule declares."""


@dataclass(frozen=True)
class Optimizer:
    """`rates` and `table`, which holds `Hyperparameters`, have a row for each group, and then one for all the rest."""

    spec: OptimizerSpec
    rates: g.Node
    table: g.Node

    def updates(self, state: StagedState, gradients: Mapping[str, g.Node], step: g.Node) -> Updates:
        """Of the weights at the gradients' paths, and of the state that belongs to them."""
        spec, model = self.spec, state.model
        ungrouped = len(spec.groups)

        @cache
        def rule(group: int, dtype: g.DType) -> Rule:
            numbers, rate = self._numbers(group, dtype), _element(self.rates, group)
            if spec.name == "sgd":
                return _sgd(spec, state, numbers, rate)
            return _adam(spec, state, numbers, rate, g.cast(step + 1, dtype))

        gradients = {path: _widened(gradient) for path, gradient in gradients.items()}
        if spec.clips:
            gradients = _clipped(gradients, self._numbers(ungrouped, self.table.dtype).clip_norm)
        updates: Updates = {}
        with model.places.blame("optimizer"):
            group_of = _groups(spec, model.manifest)
            for path, gradient in gradients.items():
                weight = model.tensors[path]
                move = rule(group_of.get(path, ungrouped), _widened(weight).dtype.real)
                if weight.dtype.is_half:
                    updates |= _through_master(state, path, gradient, move)
                else:
                    moved, own = move(path, weight, g.cast(gradient, weight.dtype))
                    updates |= {weight: moved} | own
                if spec.averages:
                    share = self._numbers(ungrouped, weight.dtype.real).one_minus_ema
                    updates |= _moving_average(state, path, updates[weight], share)
        return updates

    def _numbers(self, group: int, dtype: g.DType) -> Hyperparameters[g.Node]:
        row = g.cast(_element(self.table, group), dtype)
        return Hyperparameters(*(_element(row, column) for column in range(len(Hyperparameters._fields))))


def _through_master(state: StagedState, path: str, gradient: g.Node, move: Rule) -> Updates:
    """A step is often below the spacing of 16-bit numbers, so an f32 copy moves, and the weight is that, rounded."""
    weight = state.model.tensors[path]
    master = start = state.declare("master", path, _widened(weight), first="owner")
    if state.is_writable:  # a weight that was written without its copy wins over it
        start = g.select(g.equal(g.cast(master, weight.dtype), weight), master, _widened(weight))
    moved, own = move(path, start, g.cast(gradient, master.dtype))
    return {weight: g.cast(moved, weight.dtype), **own, master: moved}


def _moving_average(state: StagedState, path: str, moved: g.Node, share: g.Node) -> Updates:
    if moved.dtype.is_half:
        raise SettingError("train.ema", f"needs weights of f32 or f64, and `{path}` is {moved.dtype}")
    average = state.declare("average", path, moved, first="owner", stands_in=True)
    return {average: _blend(average, moved, share)}


def _groups(spec: OptimizerSpec, manifest: Manifest) -> dict[str, int]:
    """The first group that matches each path."""
    group_of: dict[str, int] = {}
    for group, patterns in enumerate(spec.groups):
        for path in matching(patterns, manifest.weights, manifest.ties, f"optimizer.groups.{group}.match"):
            group_of.setdefault(path, group)
    return group_of


def _sgd(spec: OptimizerSpec, state: StagedState, numbers: Hyperparameters[g.Node], rate: g.Node) -> Rule:
    def rule(path: str, weight: g.Node, gradient: g.Node) -> tuple[g.Node, Updates]:
        gradient = gradient + numbers.weight_decay * weight
        if not spec.has_momentum:
            return weight - rate * gradient, {}
        velocity = state.declare("velocity", path, weight)
        new_velocity = numbers.momentum * velocity + gradient
        return weight - rate * new_velocity, {velocity: new_velocity}

    return rule


def _adam(
    spec: OptimizerSpec, state: StagedState, numbers: Hyperparameters[g.Node], rate: g.Node, steps: g.Node
) -> Rule:
    # The second moment's bias correction is moved into the scalars, which saves a division for each element.
    root_correction = g.sqrt(_bias_correction(numbers.log_beta2, steps))
    step_size = rate * root_correction / _bias_correction(numbers.log_beta1, steps)
    eps, shrink = numbers.eps * root_correction, 1 - rate * numbers.weight_decay

    def rule(path: str, weight: g.Node, gradient: g.Node) -> tuple[g.Node, Updates]:
        if spec.name == "adamw":
            weight = weight * shrink
        else:
            gradient = gradient + numbers.weight_decay * weight
        first, second = state.declare("first_moment", path, weight), state.declare("second_moment", path, weight)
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
