"""Every byte that training allocates for a model, known before any is."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

from tlflow.backends.machine import available_bytes
from tlflow.base.errors import TlflowError
from tlflow.base.wording import size_text
from tlflow.compiler import backend_for
from tlflow.config import Config
from tlflow.data import Dataset
from tlflow.model.arrays import block_bytes
from tlflow.training.factory import ProgramFactory
from tlflow.training.programs import Programs
from tlflow.training.ranks import Ranks
from tlflow.training.timeline import Timeline

_INTERPOLATIONS = 8  # and then bisection, which is sure to end soon


class Memory(NamedTuple):
    weights: int  # and buffers
    optimizer: int  # and the moving average
    gradient_sums: int  # only when a step has several batches or ranks; otherwise gradients live among the activations
    activations: int

    @classmethod
    def of(cls, programs: Programs[Any], config: Config) -> Memory:
        return cls(
            block_bytes(programs.manifest.held.values()),
            block_bytes(x.spec for x in programs.state if not x.is_sum),
            block_bytes(x.spec for x in programs.state if x.is_sum),
            programs.arena_bytes(config),
        )

    @property
    def total(self) -> int:
        return sum(self)

    @property
    def fixed(self) -> int:
        """What does not depend on the batch size."""
        return self.total - self.activations


def require_room(memory: Memory, config: Config, dataset: Dataset, ranks: Ranks) -> None:
    """Refuse a model that cannot fit, and name the largest batch that would."""
    available: float
    available, kind = available_bytes() // ranks.on_host, "memory"
    if memory.fixed <= available:  # the host holds the state, wherever the work is done
        available, kind = backend_for(config.device).working_memory(available)
    if memory.total <= available:
        return
    largest = _largest_batch(memory, available, config, dataset, ranks)
    parts = ", ".join(f"{name.replace('_', ' ')} {size_text(part)}" for name, part in memory._asdict().items() if part)
    if largest:
        advice = f"the largest batch that fits is {largest}; `train.accumulate` joins several batches into one step"
    else:
        advice = "not even a batch of 1 fits: make the model smaller, freeze some of it, or use `sgd`"
    message = f"training needs {size_text(memory.total)} of {kind}, and {size_text(available)} is available"
    raise TlflowError(message, config.place("train.batch_size" if largest else "model"), [parts, advice])


def _largest_batch(memory: Memory, available: float, config: Config, dataset: Dataset, ranks: Ranks) -> int:
    """Each guess plans every program. Memory is nearly linear in the batch, so interpolation needs only a few."""
    fits, too_large = (0, memory.fixed), (min(config.train.batch_size, dataset.train.rows), memory.total)
    for guesses in itertools.count():
        (low, low_bytes), (high, high_bytes) = fits, too_large
        if high - low == 1 or low_bytes > available:
            break
        share = (available - low_bytes) / (high_bytes - low_bytes) if guesses < _INTERPOLATIONS else 0.5
        batch = min(max(low + 1, low + int(share * (high - low))), high - 1)
        smaller = replace(config, train=replace(config.train, batch_size=batch))
        factory, timeline = ProgramFactory(smaller, dataset.preprocessing), Timeline(smaller, dataset.train.rows)
        needed = Memory.of(Programs.make(factory, dataset, timeline, factory.plan, ranks), smaller).total
        fits, too_large = ((batch, needed), too_large) if needed <= available else (fits, (batch, needed))
    return low
