"""The optimiser's numbers. A step reads them from one small table, so changing them compiles nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from tlflow.config import Config

T = TypeVar("T")


class Hyperparameters(NamedTuple, Generic[T]):
    """Those of one parameter group. A decay near 1 comes as its complement and its logarithm, which f32 holds well."""

    weight_decay: T
    momentum: T
    one_minus_beta1: T
    one_minus_beta2: T
    log_beta1: T
    log_beta2: T
    eps: T
    clip_norm: T
    one_minus_ema: T


def hyperparameters(config: Config) -> Sequence[Hyperparameters[float]]:
    """A row for each group, and then one for all other parameters."""
    optimizer, (beta1, beta2) = config.optimizer, config.optimizer.betas
    default = Hyperparameters(
        weight_decay=optimizer.decay,
        momentum=optimizer.momentum,
        one_minus_beta1=1 - beta1,
        one_minus_beta2=1 - beta2,
        log_beta1=math.log(beta1) if beta1 else -math.inf,
        log_beta2=math.log(beta2) if beta2 else -math.inf,
        eps=optimizer.eps,
        clip_norm=optimizer.clip_norm or math.inf,
        one_minus_ema=1 - (config.train.ema or 0.0),
    )
    decays = [optimizer.decay if group.weight_decay is None else group.weight_decay for group in optimizer.groups]
    return [*(default._replace(weight_decay=decay) for decay in decays), default]


def peak_rates(config: Config) -> list[float]:
    """In the same order."""
    peak = config.optimizer.lr
    return [*(peak if group.lr is None else group.lr for group in config.optimizer.groups), peak]
