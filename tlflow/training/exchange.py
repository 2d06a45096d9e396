"""What ranks exchange between the halves of a phase. Sums leave a bucket at a time, while the backward pass goes on.

The buckets and their order follow from the model alone. A bucket may leave early or late, but every rank sends the same
ones in the same order, so timing changes no bit.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeVar

from tlflow.backends.protocol import Residency
from tlflow.base.dtypes import Array
from tlflow.model import names
from tlflow.training.ranks import Ranks
from tlflow.training.state import State

T = TypeVar("T")

_BUCKET_BYTES = 1 << 20  # at least; a smaller message would cost more in latency than in bytes


class _Bucket(NamedTuple):
    sums: list[str]
    span: Array  # of the block; it may take in sums of other phases, which nobody is using


class Exchange:
    def __init__(
        self, ranks: Ranks, state: State, residency: Residency, sums: Collection[str], buffers: Iterable[str]
    ) -> None:
        """The last bucket has the count of failures, which only the host knows, so it waits for `finish`."""
        self._ranks, self._state, self._residency = ranks, state, residency
        self._arrays = [*(state.sums[name] for name in sums), *(state.model[name] for name in buffers)]
        *self._early, self._last = _buckets(state, {*sums, names.FAILURES})
        self._complete: set[str] = set()
        self._started = 0
        if self._early:
            ranks.prepare_to_overlap()

    def offer(self, sums: Iterable[str]) -> None:
        """This rank has no more to add to these."""
        self._complete.update(sums)
        for bucket in self._early[self._started :]:
            if not self._complete.issuperset(bucket.sums):
                break
            self._ranks.start_adding_up(bucket.span)
            self._started += 1

    def finish(self, failure: T | None) -> T | None:
        """Afterwards every sum is that of all ranks, and every buffer the leader's. Returns any rank's failure."""
        ranks, failures = self._ranks, self._state.sums[names.FAILURES]
        failures[...] = failure is not None
        self._residency.fetch(self._arrays)
        for bucket in self._early[self._started :]:
            ranks.start_adding_up(bucket.span)
        self._complete, self._started = set(), 0
        ranks.add_up(self._last.span)
        if failures:
            return next(filter(None, ranks.from_all(failure)))
        ranks.copy_leaders(self._state.buffer_block)
        self._residency.send(self._arrays)
        return None


def _buckets(state: State, wanted: set[str]) -> list[_Bucket]:
    """Sums lie in the block in the order in which the backward pass completes them."""
    block = state.sum_block
    groups: list[list[str]] = []
    starts: list[int] = []
    ends: list[int] = []
    for name, array in state.sums.items():
        if name not in wanted or not array.size:
            continue
        start = array.ctypes.data - block.ctypes.data
        if not groups or start - starts[-1] >= _BUCKET_BYTES:
            groups.append([])
            starts.append(start)
            ends.append(start)
        groups[-1].append(name)
        ends[-1] = start + array.nbytes
    spans = (block[start // block.itemsize : end // block.itemsize] for start, end in zip(starts, ends))
    return [*map(_Bucket, groups, spans)]
