"""SGD, Adam and AdamW as graphs, with PyTorch's formulas.

Each weight's update is plain elementwise work on its gradient, with every scalar factor computed once for its group,
so the compiler can fuse it into the kernel that makes the gradient.

A step is often smaller than the spacing of 16-bit numbers. So the optimiser moves an f32 master copy of such a weight,
and the weight is that copy, rounded.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from tlflow import graph as g
from tlflow.data import SettingError
from tlflow.model.configured import ConfiguredModel
from tlflow.model.manifest import Manifest, matching
from tlflow.ops.arithmetic import squared_magnitude
from tlflow.training.hyperparameters import Hyperparameters
from tlflow.training.specs import OptimizerSpec

Rule = Callable[[str, g.Node, g.Node], dict[str, g.Node]]
"""From a weight's path, value and gradient to its new state by role."""


def master_weights(model: ConfiguredModel) -> dict[str, g.Node]:
    """What the optimiser moves for each trained path: the weight itself, or its master copy."""
    weights = {path: model.tensors[path] for path in model.manifest.trained}
    return {path: _state("master", path, _widened(x)) if x.dtype.is_half else x for path, x in weights.items()}


def optimizer_updates(
    spec: OptimizerSpec,
    model: ConfiguredModel,
    masters: Mapping[str, g.Node],
    gradients: Mapping[str, g.Node],
    rates: g.Node,
    table: g.Node,
    step: g.Node,
) -> dict[str, g.Node]:
    """New weights and optimiser state by input name.

    `rates` and `table`, which holds `Hyperparameters`, have a row for each group, and then one for all the rest.
    """
    ungrouped, group_of = len(spec.groups), _groups(spec, model.manifest)

    @cache
    def numbers(group: int, dtype: g.DType) -> Hyperparameters[g.Node]:
        row = g.cast(_element(table, group), dtype)
        return Hyperparameters(*(_element(row, column) for column in range(len(Hyperparameters._fields))))

    @cache
    def rule(group: int, dtype: g.DType) -> Rule:
        rate = _element(rates, group)
        if spec.name == "sgd":
            return _sgd(spec, numbers(group, dtype), rate)
        return _adam(spec, numbers(group, dtype), rate, g.cast(step + 1, dtype))

    gradients = {path: _widened(gradient) for path, gradient in gradients.items()}
    if spec.clips:
        gradients = _clipped(gradients, numbers(ungrouped, table.dtype).clip_norm)
    updates: dict[str, g.Node] = {}
    for path, gradient in gradients.items():
        master, dtype = masters[path], model.tensors[path].dtype
        new = rule(group_of.get(path, ungrouped), master.dtype.real)(path, master, g.cast(gradient, master.dtype))
        if spec.averages:
            if dtype.is_half:
                raise SettingError("train.ema", f"needs weights of f32 or f64, and `{path}` is {dtype}")
            share = numbers(ungrouped, dtype.real).one_minus_ema
            new["average"] = _blend(_state("average", path, master), new["weight"], share)
        if dtype.is_half:
            new["master"], new["weight"] = new["weight"], g.cast(new["weight"], dtype)
        updates |= {f"{role}/{path}": value for role, value in new.items()}
    return updates


def _groups(spec: OptimizerSpec, manifest: Manifest) -> dict[str, int]:
    """The first group that matches each path."""
    group_of: dict[str, int] = {}
    for group, patterns in enumerate(spec.groups):
        for path in matching(patterns, manifest.weights, manifest.ties, f"optimizer.groups.{group}.match"):
            group_of.setdefault(path, group)
    return group_of


def _sgd(spec: OptimizerSpec, numbers: Hyperparameters[g.Node], rate: g.Node) -> Rule:
    def rule(path: str, weight: g.Node, gradient: g.Node) -> dict[str, g.Node]:
        gradient = gradient + numbers.weight_decay * weight
        if not spec.has_momentum:
            return {"weight": weight - rate * gradient}
        velocity = numbers.momentum * _state("velocity", path, weight) + gradient
        return {"weight": weight - rate * velocity, "velocity": velocity}

    return rule


def _adam(spec: OptimizerSpec, numbers: Hyperparameters[g.Node], rate: g.Node, steps: g.Node) -> Rule:
    # The second moment's bias correction is moved into the scalars, which saves a division for each element.
    root_correction = g.sqrt(_bias_correction(numbers.log_beta2, steps))
    step_size = rate * root_correction / _bias_correction(numbers.log_beta1, steps)
    eps, shrink = numbers.eps * root_correction, 1 - rate * numbers.weight_decay

    def rule(path: str, weight: g.Node, gradient: g.Node) -> dict[str, g.Node]:
        if spec.name == "adamw":
            weight = weight * shrink
        else:
            gradient = gradient + numbers.weight_decay * weight
        square = _by_parts(lambda x: x * x, gradient)
        first = _blend(_state("first_moment", path, weight), gradient, numbers.one_minus_beta1)
        second = _blend(_state("second_moment", path, weight), square, numbers.one_minus_beta2)
        moved = weight - step_size * _by_parts(lambda m, v: m / (g.sqrt(v) + eps), first, second)
        return {"weight": moved, "first_moment": first, "second_moment": second}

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


def _state(role: str, path: str, weight: g.Node) -> g.Node:
    return g.input(f"{role}/{path}", weight.shape, weight.dtype)


def _widened(x: g.Node) -> g.Node:
    return g.cast(x, g.DType.f32) if x.dtype.is_half else x
