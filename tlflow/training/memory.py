"""Every byte that training allocates for a model, known before any is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, starmap
from typing import TYPE_CHECKING, Any, NamedTuple

from tlflow.backends.machine import available_bytes
from tlflow.base.errors import TlflowError
from tlflow.base.wording import size_text
from tlflow.compiler import Gate, backend_for
from tlflow.config import Config
from tlflow.data import Dataset
from tlflow.model import names
from tlflow.model.arrays import block_bytes
from tlflow.model.manifest import Manifest
from tlflow.training.factory import ProgramFactory
from tlflow.training.programs import Programs, threads_for
from tlflow.training.ranks import Ranks
from tlflow.training.state import StateTensor
from tlflow.training.timeline import Timeline

if TYPE_CHECKING:
    from tlflow.compiler.pipeline import Plan

_INTERPOLATIONS = 8  # and then bisection, which is sure to end soon
_STATE_FOR_A_WEIGHT = 8  # times its bytes, at most: a 16-bit weight with a master copy and two moments comes to 7
_MOST_KERNELS_TO_PLAN_AGAIN = 100  # for a larger step, the search for the exact largest batch takes many seconds
_ESTIMATE_MARGIN = 0.9  # a smaller batch is planned anew, and has been seen to take up to a tenth more for each row


class Memory(NamedTuple):
    weights: int  # and buffers
    optimizer: int  # and the moving average
    gradient_sums: int  # only when a step has several batches or ranks; otherwise gradients live among the activations
    activations: int

    @classmethod
    def of(cls, programs: Programs[Any], config: Config) -> Memory:
        return cls.of_parts(programs.manifest, programs.state, programs.arena_bytes(config))

    @classmethod
    def of_parts(cls, manifest: Manifest, state: Sequence[StateTensor], arena_bytes: int) -> Memory:
        return cls(
            block_bytes(manifest.held.values()),
            block_bytes(x.spec for x in state if not x.is_sum),
            block_bytes(x.spec for x in state if x.is_sum),
            arena_bytes,
        )

    @property
    def total(self) -> int:
        return sum(self)

    @property
    def fixed(self) -> int:
        """What does not depend on the batch size."""
        return self.total - self.activations


class EarlyRefusal(Gate):
    """Refuses as soon as a part of what training needs is too much, since compiling a large model can take minutes."""

    def __init__(self, factory: ProgramFactory, dataset: Dataset, timeline: Timeline, ranks: Ranks) -> None:
        self._factory, self._dataset, self._timeline, self._ranks = factory, dataset, timeline, ranks
        self._has_counted_state = False

    def before_staging(self) -> None:
        from tlflow.training.staging.footprint import optimizer_bytes

        if self._has_counted_state:
            return
        self._has_counted_state, factory = True, self._factory
        model = factory.model.configured
        memory = Memory(block_bytes(model.manifest.held.values()), 0, 0, 0)
        available, _ = _available(memory, factory.config, self._ranks)
        if memory.total <= available < _STATE_FOR_A_WEIGHT * memory.total:
            phases, data = zip(factory.phases, factory.optimizers), self._dataset.train.spec
            memory = memory._replace(optimizer=max(optimizer_bytes(model, data, *each) for each in phases))
        self._require(memory, is_small=False)

    def before_code(self, plan: Plan) -> None:
        if not (rows := plan.fields["fixed_sizes"].get(names.BATCH)) or "state" not in plan.metadata:
            return  # it is not the step for a whole batch
        manifest, state = Manifest.from_json(plan.metadata["manifest"]), [*starmap(StateTensor, plan.metadata["state"])]
        sizes = self._dataset.train.sizes() | {names.BATCH: rows}
        memory = Memory.of_parts(manifest, state, plan.arena_bytes(sizes, threads_for(self._factory.config, plan)))
        self._require(memory, is_small=plan.kernels <= _MOST_KERNELS_TO_PLAN_AGAIN)

    def _require(self, memory: Memory, is_small: bool) -> None:
        factory, dataset, timeline, ranks = self._factory, self._dataset, self._timeline, self._ranks
        config = factory.config
        available, kind = _available(memory, config, ranks)
        if memory.total <= available:
            return
        if is_small:
            programs = Programs.make(factory, dataset, timeline, factory.plan, ranks)
            return require_room(Memory.of(programs, config), config, dataset, ranks)
        share = (available - memory.fixed) / memory.activations if memory.fixed < available else 0
        largest = math.ceil(_ESTIMATE_MARGIN * int(share * timeline.batch_size))
        raise _refusal(memory, available, kind, largest, config, is_exact=False)


def require_room(memory: Memory, config: Config, dataset: Dataset, ranks: Ranks) -> None:
    """Refuse a model that cannot fit, and name the largest batch that would."""
    available, kind = _available(memory, config, ranks)
    if memory.total > available:
        largest = _largest_batch(memory, available, config, dataset, ranks)
        raise _refusal(memory, available, kind, largest, config, is_exact=True)


def _available(memory: Memory, config: Config, ranks: Ranks) -> tuple[float, str]:
    """The host holds the state, wherever the work is done."""
    on_host = available_bytes() // ranks.on_host
    return backend_for(config.device).working_memory(on_host) if memory.fixed <= on_host else (on_host, "memory")


def _refusal(memory: Memory, available: float, kind: str, largest: int, config: Config, is_exact: bool) -> TlflowError:
    parts = ", ".join(f"{name.replace('_', ' ')} {size_text(part)}" for name, part in memory._asdict().items() if part)
    at_least, about = ("", "") if is_exact else ("at least ", "about ")
    if largest:
        advice = f"the largest batch that fits is {about}{largest}; "
        advice += "`train.accumulate` joins several batches into one step"
    else:
        advice = "not even a batch of 1 fits: make the model smaller, freeze some of it, or use `sgd`"
    message = f"training needs {at_least}{size_text(memory.total)} of {kind}, and {size_text(available)} is available"
    return TlflowError(message, config.place("train.batch_size" if largest else "model"), [parts, advice])


def _largest_batch(memory: Memory, available: float, config: Config, dataset: Dataset, ranks: Ranks) -> int:
    """Each guess plans every program. Memory is nearly linear in the batch, so interpolation needs only a few."""
    fits, too_large = (0, memory.fixed), (min(config.train.batch_size, dataset.train.rows), memory.total)
    for guesses in count():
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
