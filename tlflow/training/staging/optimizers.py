"""SGD, Adam and AdamW as graphs, with PyTorch's formulas.

Each weight's update is plain elementwise work on its gradient, with every scalar factor computed once for its group,
so the compiler can fuse it into the kernel that makes the gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce

from tlflow import graph as g
from tlflow.data import SettingError
from tlflow.ops.arithmetic import squared_magnitude
from tlflow.training.config import Config, OptimizerConfig
from tlflow.training.manifest import Manifest, matching

Rule = Callable[[str, g.Node, g.Node], dict[str, g.Node]]
"""From a weight's path, value and gradient to its new state by role."""


def optimizer_updates(
    config: Config,
    manifest: Manifest,
    weights: Mapping[str, g.Node],
    gradients: Mapping[str, g.Node],
    rates: g.Node,
    step: g.Node,
) -> dict[str, g.Node]:
    """New weights and optimiser state by input name. `rates` has one for each group, then one for all the rest."""
    settings = config.optimizer
    decays = [settings.decay if group.weight_decay is None else group.weight_decay for group in settings.groups]
    make_rule = _sgd if settings.name == "sgd" else _adam
    rules = [
        make_rule(settings, g.reshape(g.narrow(rates, 0, index, 1), ()), decay, step)
        for index, decay in enumerate([*decays, settings.decay])
    ]
    rule_of: dict[str, Rule] = {}
    for index, group in enumerate(settings.groups):
        members = matching(group.match, manifest.weights, manifest.ties, f"optimizer.groups.{index}.match")
        rule_of = dict.fromkeys(members, rules[index]) | rule_of
    if settings.clip_norm is not None:
        gradients = _clipped(gradients, settings.clip_norm)
    updates: dict[str, g.Node] = {}
    for path, gradient in gradients.items():
        weight = _widened(weights[path])
        new = rule_of.get(path, rules[-1])(path, weight, g.cast(gradient, weight.dtype))
        if (decay := config.train.ema) is not None:
            if weights[path].dtype.is_half:
                raise SettingError("train.ema", f"needs weights of f32 or f64, and `{path}` is {weights[path].dtype}")
            new["average"] = _blend(_state("average", path, weight), new["weight"], decay)
        new["weight"] = g.cast(new["weight"], weights[path].dtype)
        updates |= {f"{role}/{path}": value for role, value in new.items()}
    return updates


def _sgd(settings: OptimizerConfig, rate: g.Node, decay: float, step: g.Node) -> Rule:
    def rule(path: str, weight: g.Node, gradient: g.Node) -> dict[str, g.Node]:
        gradient = gradient + decay * weight if decay else gradient
        if not settings.momentum:
            return {"weight": weight - rate * gradient}
        velocity = settings.momentum * _state("velocity", path, weight) + gradient
        return {"weight": weight - rate * velocity, "velocity": velocity}

    return rule


def _adam(settings: OptimizerConfig, rate: g.Node, decay: float, step: g.Node) -> Rule:
    beta1, beta2 = settings.betas
    steps = g.cast(step + 1, g.DType.f32)
    # The second moment's bias correction is moved into the scalars, which saves a division for each element.
    root_correction = g.sqrt(_bias_correction(beta2, steps))
    step_size, eps = rate * root_correction / _bias_correction(beta1, steps), settings.eps * root_correction
    shrink = 1 - rate * decay

    def rule(path: str, weight: g.Node, gradient: g.Node) -> dict[str, g.Node]:
        if decay and settings.name == "adamw":
            weight = weight * shrink
        elif decay:
            gradient = gradient + decay * weight
        first = _blend(_state("first_moment", path, weight), gradient, beta1)
        second = _blend(_state("second_moment", path, weight), _by_parts(lambda x: x * x, gradient), beta2)
        moved = weight - step_size * _by_parts(lambda m, v: m / (g.sqrt(v) + eps), first, second)
        return {"weight": moved, "first_moment": first, "second_moment": second}

    return rule


def _bias_correction(beta: float, steps: g.Node) -> g.Node:
    """1 - beta ** steps, without the cancellation that f32 would suffer in the first steps."""
    return -g.expm1(steps * math.log(beta)) if beta else g.constant(1.0)


def _clipped(gradients: Mapping[str, g.Node], limit: float) -> dict[str, g.Node]:
    squares = [g.reduce(g.SUM, squared_magnitude(_widened(gradient))) for gradient in gradients.values()]
    factor = g.minimum(limit / (g.sqrt(reduce(g.add, squares)) + 1e-6), 1.0)
    return {path: gradient * factor for path, gradient in gradients.items()}


def _by_parts(function: Callable[..., g.Node], *operands: g.Node) -> g.Node:
    """To Adam, a complex number is two real ones."""
    if not operands[0].dtype.is_complex:
        return function(*operands)
    return g.from_parts(function(*map(g.real, operands)), function(*map(g.imaginary, operands)))


def _blend(old: g.Node, new: g.Node, decay: float) -> g.Node:
    return old + (1 - decay) * (new - old)


def _state(role: str, path: str, weight: g.Node) -> g.Node:
    return g.input(f"{role}/{path}", weight.shape, weight.dtype)


def _widened(x: g.Node) -> g.Node:
    return g.cast(x, g.DType.f32) if x.dtype.is_half else x
