"""The optimisers' numbers. A step reads them as inputs, so changing them compiles nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.config import Config, OptimizerConfig, TrainConfig
from tlflow.config.optimization import BUILT_IN, RuleConfig
from tlflow.model import names
from tlflow.training.specs import OptimizerSpec, RuleSpec


def hyperparameters(config: Config) -> dict[str, Array]:
    """By the names of their inputs."""
    numbers: dict[str, Any] = {"train.ema": config.train.ema}
    numbers |= {f"{key}.clip_norm": optimizer.clip_norm for key, optimizer in config.optimizers}
    for key, (rule, rate) in config.rules.items():
        numbers |= {f"{key}.{name}": value for name, value in (_variables(rule) | {"lr": rate}).items()}
    return {names.HYPERPARAMETER + key: np.array(x, np.float64, ndmin=1) for key, x in numbers.items() if x is not None}


def optimizer_spec(key: str, optimizer: OptimizerConfig, train: TrainConfig) -> OptimizerSpec:
    groups = tuple(group.match for group in optimizer.groups)
    rules = tuple(_rule_spec(own_key, rule) for own_key, (rule, _) in optimizer.rules(key).items())
    clips, averages = optimizer.clip_norm is not None, train.ema is not None
    return OptimizerSpec(groups, rules, clips, averages, optimizer.sparse, train.batch_size)


def _rule_spec(key: str, rule: RuleConfig) -> RuleSpec:
    variables = _variables(rule)
    is_plain_sgd = rule.name == "sgd" and not rule.args and not any(variables.values())
    struct = BUILT_IN[rule.name][0] if rule.name else rule.struct
    return RuleSpec(
        key, rule.source, struct, rule.args, {name: np.size(x) for name, x in variables.items()}, is_plain_sgd
    )


def _variables(rule: RuleConfig) -> dict[str, Any]:
    """An optional momentum of 0 is left out, so that it needs no state."""
    is_optional = rule.name is not None and BUILT_IN[rule.name][1].get("momentum") == 0
    return {name: x for name, x in rule.settings.items() if not (name == "momentum" and is_optional and x == 0)}
