"""The memory plan: lifetimes, reuse in place at last use, and offsets in one arena.

Buffers whose sizes are multiples of one symbolic unit share a region, which is packed once, in units. So the
arena's size is a polynomial, and one plan serves every value of the sizes.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim
from tlflow.graph.sizes import terms
from tlflow.schedule.nest import Load
from tlflow.schedule.plan import Buffer, Kernel, Repeat, Stage, Step, stages_of
from tlflow.schedule.tiling import scratch_bytes

ALIGNMENT = 64


class Slot(NamedTuple):
    """Bytes `start * unit` to `end * unit` of the region of that unit."""

    unit: Dim
    start: int
    end: int


@dataclass(eq=False)
class Block:
    """Memory that is in use from the step `first` to the step `last`."""

    size: int
    first: int
    last: int
    buffers: list[Buffer] = field(default_factory=list)
    start: int = 0


@dataclass
class Arena:
    slots: dict[Buffer, Slot]
    regions: dict[Dim, int]  # the bytes for each unit
    thread_bytes: int  # for each thread's panels and sums
    live_bytes: Dim  # what no packing could go below
    unshared_bytes: Dim

    @property
    def bytes(self) -> Dim:
        return sum((unit * size for unit, size in self.regions.items()), 0)


def plan_memory(steps: Sequence[Step], in_place: bool = True) -> Arena:
    by_unit: dict[Dim, list[Block]] = defaultdict(list)
    block_of: dict[Buffer, Block] = {}
    writers: dict[int, Stage] = {}
    unshared: Dim = 0
    for buffer, (first, last) in _lifetimes(steps, writers).items():
        unit, size = _measure(buffer)
        unshared += unit * size
        donors = _overwritable(writers[first], buffer) if in_place and first in writers else []
        dying = (
            block_of[x] for x in donors if x in block_of and block_of[x].last == first and block_of[x].buffers[-1] is x
        )
        if (block := next(dying, None)) is None:
            by_unit[unit].append(block := Block(size, first, last))
        block.last = last
        block.buffers.append(buffer)
        block_of[buffer] = block

    regions = {unit: pack(blocks) for unit, blocks in by_unit.items()}
    scratch = max((_aligned(sum(scratch_bytes(stage.nest))) for stage, _ in stages_of(steps)), default=0)
    slots = {
        x: Slot(unit, b.start, b.start + b.size) for unit, blocks in by_unit.items() for b in blocks for x in b.buffers
    }
    live = sum((unit * max(_loads(by_unit[unit])) for unit in regions), 0)
    return Arena(slots, regions, scratch, live, unshared)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _measure(buffer: Buffer) -> tuple[Dim, int]:
    """A buffer's unit, and its bytes for each."""
    size = buffer.bytes
    if isinstance(size, int):
        return 1, _aligned(max(size, 0))
    factor = math.gcd(*(factor for _, factor in terms(size)))
    return g.largest(size // factor, 0), _aligned(factor)


def _lifetimes(steps: Sequence[Step], writers: dict[int, Stage]) -> dict[Buffer, list[int]]:
    """First and last use, in order of first use. `writers` gets the stage that runs at each time."""
    lives: dict[Buffer, list[int]] = {}
    clock = 0

    def touch(buffers: Sequence[Buffer]) -> list[Buffer]:
        nonlocal clock
        clock += 1
        planned = [buffer for buffer in buffers if buffer.kind == "temporary"]
        for buffer in planned:
            lives.setdefault(buffer, [clock, clock])[1] = clock
        return planned

    def walk(steps: Sequence[Step]) -> list[Buffer]:
        touched: list[Buffer] = []
        for step in steps:
            start = clock
            if isinstance(step, Repeat):
                inside = walk(step.steps)
                touched += inside + touch([buffer for buffer in inside if lives[buffer][0] <= start])
            elif isinstance(step, Kernel) and len(step.stages) == 1:
                touched += touch(step.buffers)
                writers[clock] = step.stages[0]
            else:
                touched += touch(step.buffers)
        return touched

    walk(steps)
    return lives


def _overwritable(stage: Stage, result: Buffer) -> list[Buffer]:
    """The buffers of which a stage reads each element only to compute the same element of `result`."""
    nest = stage.nest
    written = {store.offset for store in nest.stores if stage.buffers[store.slot] is result}
    if nest.stores_inside or len(written) != 1 or g.product(a.extent for a in nest.axes) != result.count:
        return []
    read: dict[int, set[Dim]] = defaultdict(set)
    for k, value in enumerate(nest.body):
        if isinstance(value, Load):
            read[value.slot].add(-1 if nest.factors and k in nest.factors else value.sizes[0])
    same = (stage.buffers[slot] for slot, offsets in read.items() if offsets == written)
    return [x for x in same if (x.kind, x.count, x.dtype.bytes) == (result.kind, result.count, result.dtype.bytes)]


def _loads(blocks: Sequence[Block]) -> list[int]:
    """The bytes in use after each birth and death."""
    events = sorted([(b.first, b.size) for b in blocks] + [(b.last + 0.5, -b.size) for b in blocks])
    loads = [0]
    for _, change in events:
        loads.append(loads[-1] + change)
    return loads


def pack(blocks: Sequence[Block]) -> int:
    """Give the blocks offsets such that no two that live at once overlap, and return the size that holds all.

    The largest go first, each into the lowest gap that is free for its whole life. Time is a tree of spans, each
    with the merged ranges that are taken in it, so that a block finds its gap without meeting every other block.
    """
    throughout: dict[int, list[tuple[int, int]]] = defaultdict(list)
    at_some_time: dict[int, list[tuple[int, int]]] = defaultdict(list)
    leaves = 1 << max((block.last for block in blocks), default=0).bit_length()
    for block in sorted(blocks, key=lambda b: (-b.size, b.first - b.last, b.first)):
        covering = _spans(block.first + leaves, block.last + leaves + 1)
        above = {span >> up for span in covering for up in range(1, span.bit_length())}
        taken = [r for span in covering for r in at_some_time[span]] + [r for span in above for r in throughout[span]]
        block.start = 0
        for start, end in sorted(taken):
            if start >= block.start + block.size:
                break
            block.start = max(block.start, end)
        for span in covering:
            _take(throughout[span], block)
        for span in above.union(covering):
            _take(at_some_time[span], block)
    return max((block.start + block.size for block in blocks), default=0)


def _spans(low: int, high: int) -> list[int]:
    """The fewest nodes of a binary heap whose leaves are `low..high`."""
    spans = []
    while low < high:
        spans += [low] * (low & 1) + [high - 1] * (high & 1)
        low, high = (low + 1) >> 1, high >> 1
    return spans


def _take(ranges: list[tuple[int, int]], block: Block) -> None:
    start, end = block.start, block.start + block.size
    first, last = bisect_left(ranges, start, key=itemgetter(1)), bisect_right(ranges, end, key=itemgetter(0))
    if first < last:
        start, end = min(start, ranges[first][0]), max(end, ranges[last - 1][1])
    ranges[first:last] = [(start, end)]
