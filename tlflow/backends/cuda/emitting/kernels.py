"""One launch as a kernel. Its parameters are each stage's buffers in turn, and then the run-time sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import gcd
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.cuda.arranging.commands import LARGEST_BLOCK, WARP, LimitedNest, groups
from tlflow.backends.cuda.emitting.functions import LIBM
from tlflow.backends.llvm import arithmetic
from tlflow.backends.llvm.builder import I32, I64, POINTER, Builder, IrType, Operand, Register
from tlflow.backends.llvm.point import Point, fits_32_bits
from tlflow.graph import Dim, Size
from tlflow.graph.sizes import terms
from tlflow.schedule.axes import unravel
from tlflow.schedule.nest import LONGEST_RUN, Axis, Load, Nest, axis, extent, looked_up

# Denormal f32 count as zero, as they do on the CPU.
PRELUDE = f"""@totals = internal addrspace(3) global [{LARGEST_BLOCK} x i64] undef, align 8
attributes #0 = {{ convergent nounwind "denormal-fp-math-f32"="preserve-sign,preserve-sign" }}"""

_TOTALS = "addrspacecast (ptr addrspace(3) @totals to ptr)"


class KernelCode(NamedTuple):
    """All that decides a kernel, so equal layers share one."""

    nests: tuple[Nest, ...]
    threads: int
    chunk: Size | None

    @property
    def sizes(self) -> list[Size]:
        axes = [a for nest in self.nests for a in nest.axes + nest.inner]
        used = g.variables(*(size for nest in self.nests for size in nest.sizes()), *(a.extent for a in axes))
        return sorted((x for x in used - {self.chunk, *(a.variable for a in axes)} if looked_up(x) is None), key=str)


def emit_kernel(name: str, code: KernelCode) -> str:
    b = _Builder()
    thread, block = (b.call(I32, f"llvm.nvvm.read.ptx.sreg.{x}.x").resized("i64") for x in ("tid", "ctaid"))
    sizes = {size: b.parameter(f"size{k}") for k, size in enumerate(code.sizes)}
    parameters: list[Register] = []
    for nest in code.nests:
        if parameters:
            b.barrier()
        slots = range(1 + max(slot for slot, _ in nest.accesses))
        buffers = [b.parameter(f"buffer{len(parameters) + slot}", POINTER) for slot in slots]
        parameters += buffers
        point = _Point(b, nest, buffers, sizes | ({code.chunk: block} if code.chunk else {}))
        if code.chunk:
            with b.loop(0, point.size(groups(nest, code.threads))) as loop:
                _Group(point, code.threads, thread, loop.index).emit()
        else:
            _Group(point, code.threads, thread, block).emit()
    b.do("ret void")
    signature = ", ".join(map(str, [*parameters, *sizes.values()]))
    return b.text(f'ptx_kernel void @{name}({signature}) #0 "nvvm.maxntid"="{code.threads}"')


class _Builder(Builder):
    def call(self, result: IrType, name: str, *arguments: Register | str) -> Register:
        if name not in LIBM:
            return super().call(result, name, *arguments)
        wide = [x.convert("fpext", "double") for x in arguments if isinstance(x, Register)]
        return LIBM[name](*wide).convert("fptrunc", result.element)

    def barrier(self) -> None:
        self.run("llvm.nvvm.barrier.cta.sync.aligned.all", self.constant(0, I32))


class _Point(Point):
    def size(self, size: Dim, element: str = "i64") -> Register:
        """A GPU's integers have 32 bits; wider ones take several instructions."""
        return super().size(size, "i32" if fits_32_bits(size) else element).resized(element)

    def _load(self, load: Load) -> Register:
        """A guarded load is skipped. Reading another element instead, as a CPU does, could race with its writer."""
        offset, *guards = load.sizes
        if (allowed := self._all_hold(guards)) is None:
            return super()._load(load)
        b, type = self.builder, IrType(arithmetic.memory_element(load.dtype))
        address = self.address(load.slot, load.dtype, offset)
        with b.when(allowed, [b.constant(0, type)]) as inside:
            inside.carried = [b.load(type, address)]
        return arithmetic.from_memory(inside.carried[0], load.dtype)


class _Group:
    """As many results as a block works on at once. Idle threads too reach every barrier and shuffle."""

    def __init__(self, point: Point, threads: int, thread: Register, group: Register) -> None:
        self.nest, self.b, self.threads, self.thread = point.nest, point.builder, threads, thread
        lanes, width, results = self.nest.lanes, threads // self.nest.lanes, extent(self.nest.axes)
        is_along_fold = self.nest.along in self.nest.inner
        self.apart = 1 if is_along_fold else width  # from one of a result's threads to the next
        self.lane, place = (thread % lanes, thread // lanes) if is_along_fold else (thread // width, thread % width)
        position = group * width + place
        self.has_result = position < point.size(results)
        self.point = _unravelled(point, position, self.nest.axes)

    def emit(self) -> None:
        b, point, fold = self.b, self.point, self.nest.fold
        if isinstance(self.nest, LimitedNest):
            with b.when(self.has_result):
                self._up_to(point.value(self.nest.limit).resized("i64"))
            return
        if self.nest.stores_inside:
            with b.when(self.has_result):
                self._in_order()
            return
        if fold is not None:
            with b.when(self.has_result, [point.identity(fold, 1)]) as folding:
                folding.carried = [self._fold(fold)]
            point.values[fold] = self._join(fold, *folding.carried)
        with b.when(self.has_result & self.lane.equals(0)):
            point.store(self.nest.stores)

    def _fold(self, fold: int) -> Register:
        """A lane takes every `lanes`-th term. Whole rounds need no test, so that their loads can overlap."""
        b, lanes, count = self.b, self.nest.lanes, extent(self.nest.inner)
        rounds, identity = self.point.size(count // lanes), self.point.identity(fold, 1)

        def add_term(position: Register, total: Register) -> Register:
            return _unravelled(self.point, position, self.nest.inner).accumulate(fold, total)

        def add_rounds(first: Operand, end: Register, total: Register) -> Register:
            with b.loop(first, end, carried=[total]) as loop:
                loop.carried = [add_term(loop.index * lanes + self.lane, *loop.carried)]
            return loop.carried[0]

        if self.nest.drifts and g.bounds(count // lanes)[1] > LONGEST_RUN:
            with b.loop(0, rounds, LONGEST_RUN, [identity, identity]) as runs:
                total, start = runs.carried
                run = add_rounds(runs.index, b.intrinsic("smin", runs.index + LONGEST_RUN, rounds), start)
                runs.carried = self.point.end_run(fold, total, run)
            total = runs.carried[0]
        else:
            total = add_rounds(0, rounds, identity)
        if count % lanes == 0:
            return total
        position = rounds * lanes + self.lane
        with b.when(position < self.point.size(count), [total]) as rest:
            rest.carried = [add_term(position, total)]
        return rest.carried[0]

    def _up_to(self, limit: Register) -> None:
        point, fold = self.point, self.nest.fold
        with self.b.when(limit > 0):
            if fold is not None:
                with self.b.loop(0, limit, carried=[point.identity(fold, 1)]) as loop:
                    loop.carried = [_unravelled(point, loop.index, self.nest.inner).accumulate(fold, *loop.carried)]
                point.values[fold] = loop.carried[0]
            point.store(self.nest.stores)

    def _in_order(self) -> None:
        """A scan or a scatter. Each lane reads all of a scatter's indices, and serves the places that it owns."""
        fold = self.nest.fold
        totals = [] if fold is None else [self.point.identity(fold, 1)]
        with self.b.loop(0, self.point.size(extent(self.nest.inner)), carried=totals) as loop:
            point = _unravelled(self.point, loop.index, self.nest.inner)
            if fold is not None:
                point.values[fold] = point.accumulate(fold, *loop.carried)
                loop.carried = [point.values[fold]]
            with self.b.when((point.size(self._destination()) % self.nest.lanes).equals(self.lane)):
                point.store(self.nest.stores)

    def _destination(self) -> Dim:
        """A number for the place that is written, which is the same for neighbouring results."""
        [store] = self.nest.stores
        if lookups := [x for x in g.variables(store.offset) if looked_up(x) is not None]:
            return min(lookups, key=str)
        moving = g.substitute(store.offset, {a.variable: 0 for a in self.nest.axes})
        return moving // (gcd(*(factor for _, factor in terms(moving))) or 1)

    def _join(self, number: int, total: Register) -> Register:
        """The first lane gets the total of all: by shuffles within a warp, and then through shared memory."""
        b, span = self.b, self.apart * self.nest.lanes
        for distance in (1, 2, 4, 8, 16):
            if self.apart <= distance < span:
                total = self.point.combine(number, total, _from_lane(total, distance))
        if (step := max(self.apart, WARP)) >= span:
            return total
        own = b.at(Register(b, POINTER, _TOTALS), "i64", self.thread)
        with self._between_barriers():
            b.store(_as_word(total), own)
        with b.when(self.lane.equals(0), [total]) as first:
            with b.loop(step, span, step, [total]) as loop:
                other = _from_word(b.load(_as_word(total).type, b.at(own, "i64", loop.index)), total.type)
                loop.carried = [self.point.combine(number, loop.carried[0], other)]
            first.carried = loop.carried
        return first.carried[0]

    @contextmanager
    def _between_barriers(self) -> Iterator[None]:
        """The first keeps the last group's totals until they have been read."""
        assert isinstance(self.b, _Builder)
        self.b.barrier()
        yield
        self.b.barrier()


def _unravelled(point: Point, position: Register, axes: Sequence[Axis]) -> Point:
    """The point at a position in the row-major order of these axes."""
    flat = axis("position", extent(axes)).variable
    counting = point.at({flat: position})
    indices: Mapping[Size, Dim] = unravel(flat, axes)
    return point.at({index: counting.size(size) for index, size in indices.items()})


def _as_word(x: Register) -> Register:
    return x.convert("bitcast", f"i{x.type.bits}").resized(f"i{max(32, x.type.bits)}", signed=False)


def _from_word(word: Register, type: IrType) -> Register:
    return word.resized(f"i{type.bits}").convert("bitcast", type.element)


def _from_lane(x: Register, distance: int) -> Register:
    """The value of the thread whose number differs in that one bit."""
    b, word = x.builder, _as_word(x)

    def shuffled(part: Register) -> Register:
        return b.call(I32, "llvm.nvvm.shfl.sync.bfly.i32", "i32 -1", part, f"i32 {distance}", f"i32 {WARP - 1}")

    if word.type == I64:
        low, high = (shuffled(part.resized("i32")).resized("i64", signed=False) for part in (word, word >> 32))
        return _from_word(low | high << 32, x.type)
    return _from_word(shuffled(word), x.type)
