"""The memory plan: lifetimes, reuse in place at last use, and offsets in one arena.

Buffers whose sizes are multiples of one symbolic unit share a zone, which is packed once, in units. So the
arena's size is a polynomial, and one plan serves every value of the sizes.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, dropwhile, product
from operator import itemgetter
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim
from tlflow.graph.sizes import terms
from tlflow.schedule.commands import Buffer, Command, Kernel, ParallelLoop, Repeat, Stage, parallel_loops
from tlflow.schedule.nest import Load, extent

ALIGNMENT = 64
# Whoever takes over a block must wait for its last reader. A small block stays taken for a few more commands instead.
_SMALL_BYTES, _LINGERING = 32 << 10, 4
PRIVATE = 0  # in place of a unit, for the bytes of a thread's own memory


class Slot(NamedTuple):
    """Bytes `start * unit` to `end * unit` of the zone of that unit."""

    unit: Dim
    start: int
    end: int


@dataclass(eq=False)
class Block:
    """Memory that is in use from the time `first` to the time `last`."""

    size: int
    first: int
    last: int
    buffers: list[Buffer] = field(default_factory=list)
    start: int = 0

    def ends_with(self, buffer: Buffer, time: int) -> bool:
        return self.last == time and self.buffers[-1] is buffer


@dataclass
class Arena:
    slots: dict[Buffer, Slot] = field(default_factory=dict)
    zones: dict[Dim, int] = field(default_factory=dict)  # the bytes for each unit
    live_bytes: Dim = 0  # what no packing could go below
    unshared_bytes: Dim = 0
    private_bytes: int = 0  # for each thread

    @property
    def bytes(self) -> Dim:
        return sum((unit * size for unit, size in self.zones.items()), 0)

    def overlap(self, x: Buffer, y: Buffer) -> bool:
        """Whether two buffers share memory, as any does with itself."""
        a, b = self.slots.get(x), self.slots.get(y)
        if a is None or b is None or x is y:
            return x is y
        return a.unit == b.unit and a.start < b.end and b.start < a.end

    def conflict(self, a: Command, b: Command) -> bool:
        """Whether one command writes memory that the other touches."""
        pairs = chain(product(a.writes, b.buffers), product(b.writes, a.buffers))
        return any(self.overlap(x, y) for x, y in pairs)


def plan_memory(commands: Sequence[Command], in_place: bool = True) -> Arena:
    """With `in_place`, a result takes the block of an operand that dies where the result is born."""
    arena = _plan(commands, "temporary", in_place)
    for loop in parallel_loops(commands):
        own = _plan(loop.commands, "private", in_place)
        arena.slots |= {buffer: slot._replace(unit=PRIVATE) for buffer, slot in own.slots.items()}
        arena.private_bytes = max(arena.private_bytes, own.zones.get(1, 0))
    return arena


def _plan(commands: Sequence[Command], kind: str, in_place: bool) -> Arena:
    arena = Arena()
    by_unit: dict[Dim, list[Block]] = defaultdict(list)
    block_of: dict[Buffer, Block] = {}
    lifetimes, command_at = _lifetimes(commands, kind)
    for buffer, (first, last) in lifetimes.items():
        unit, size = _measure(buffer)
        arena.unshared_bytes += unit * size
        donors = _donors(command_at[first], buffer) if in_place else []
        dying = [block_of[x] for x in donors if x in block_of and block_of[x].ends_with(x, first)]
        if dying:
            block = dying[0]
        else:
            block = Block(size, first, last)
            by_unit[unit].append(block)
        block.last = last
        block.buffers.append(buffer)
        block_of[buffer] = block

    for block in by_unit.get(1, ()) if kind == "temporary" else ():
        if block.size <= _SMALL_BYTES:
            block.last += _LINGERING
    for unit, blocks in by_unit.items():
        arena.zones[unit] = pack(blocks)
        arena.live_bytes += unit * _peak(blocks)
        for block in blocks:
            arena.slots |= dict.fromkeys(block.buffers, Slot(unit, block.start, block.start + block.size))
    return arena


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _measure(buffer: Buffer) -> tuple[Dim, int]:
    """A buffer's unit, and its bytes for each."""
    size = buffer.bytes
    if isinstance(size, int):
        return 1, aligned(max(size, 0))
    factor = math.gcd(*(factor for _, factor in terms(size)))
    return g.largest(size // factor, 0), aligned(factor)


def _lifetimes(commands: Sequence[Command], kind: str) -> tuple[dict[Buffer, list[int]], dict[int, Command]]:
    """Each buffer's first and last use, in order of first use, and the command that runs at each time.

    What a loop reads from before it is touched once more at the loop's end, since the next iteration needs it too.
    A parallel loop uses all its buffers at one time, since each thread may be at another stage.
    """
    lives: dict[Buffer, list[int]] = {}
    command_at: dict[int, Command] = {}
    clock = 0

    def touch(buffers: Sequence[Buffer]) -> list[Buffer]:
        nonlocal clock
        clock += 1
        planned = [buffer for buffer in buffers if buffer.kind == kind]
        for buffer in planned:
            lives.setdefault(buffer, [clock, clock])[1] = clock
        return planned

    def walk(commands: Sequence[Command]) -> list[Buffer]:
        touched: list[Buffer] = []
        for command in commands:
            start = clock
            if type(command) is Repeat:
                inside = walk(command.commands)
                touched += inside + touch([buffer for buffer in inside if lives[buffer][0] <= start])
            else:
                touched += touch(command.buffers)
                command_at[clock] = command
        return touched

    walk(commands)
    return lives, command_at


def _donors(command: Command, result: Buffer) -> list[Buffer]:
    """The buffers whose place a result may take, if they die with the command that it is born in."""
    if isinstance(command, Kernel) and len(command.stages) == 1:
        return _overwritable(command.stages[0], result, 1)
    if not (isinstance(command, ParallelLoop) and result in command.divided):
        return []
    writer, *later = dropwhile(lambda inner: result not in inner.buffers, command.commands)
    donors = _overwritable(writer.stages[0], result, command.count) if isinstance(writer, Kernel) else []
    return [x for x in donors if x in command.divided and not any(x in inner.buffers for inner in later)]


def _overwritable(stage: Stage, result: Buffer, times: Dim) -> list[Buffer]:
    """The buffers of which a stage reads each element only to compute the same element of `result`."""
    nest = stage.nest
    written = {store.offset for store in nest.stores if stage.buffers[store.slot] is result}
    if nest.stores_inside or len(written) != 1 or times * extent(nest.axes) != result.count:
        return []
    read: dict[int, set[Dim | None]] = defaultdict(set)
    for number, value in enumerate(nest.body):
        if isinstance(value, Load):
            is_factor = nest.factors is not None and number in nest.factors  # a tile reads those in its own order
            read[value.slot].add(None if is_factor else value.sizes[0])
    same = (stage.buffers[slot] for slot, offsets in read.items() if offsets == written)
    return [x for x in same if (x.kind, x.count, x.dtype.bytes) == (result.kind, result.count, result.dtype.bytes)]


def _peak(blocks: Sequence[Block]) -> int:
    """The most bytes that are in use at once."""
    births = [(block.first, block.size) for block in blocks]
    deaths = [(block.last + 1, -block.size) for block in blocks]
    return max(accumulate(change for _, change in sorted(births + deaths)))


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
        if low & 1:
            spans.append(low)
        if high & 1:
            spans.append(high - 1)
        low, high = (low + 1) >> 1, high >> 1
    return spans


def _take(ranges: list[tuple[int, int]], block: Block) -> None:
    """Add the block's bytes to sorted ranges, merged with those that they touch."""
    start, end = block.start, block.start + block.size
    first, last = bisect_left(ranges, start, key=itemgetter(1)), bisect_right(ranges, end, key=itemgetter(0))
    if first < last:
        start, end = min(start, ranges[first][0]), max(end, ranges[last - 1][1])
    ranges[first:last] = [(start, end)]
