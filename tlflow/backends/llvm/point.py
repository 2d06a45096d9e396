"""A nest's body at one point of its domain, or at a vector of neighbouring points."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Mapping, Sequence
from copy import copy
from functools import reduce

from tlflow import graph as g
from tlflow.backends.llvm import arithmetic
from tlflow.backends.llvm.builder import Builder, IrType, Register
from tlflow.graph import Dim, DType, Size
from tlflow.graph.passes.bf16_pairs import DOT_PAIRS
from tlflow.graph.sizes import Atom, terms
from tlflow.schedule.nest import Apply, Fold, Guarded, Index, Load, Nest, Number, Store, looked_up


class Sizes:
    """Evaluates sizes, given their variables."""

    def __init__(self, builder: Builder, known: Mapping[Size, Register]) -> None:
        self.builder = builder
        self.known: dict[Dim, Register] = {**known}  # type: ignore[dict-item]

    def variable(self, size: Size) -> Register:
        return self.known[size]

    def size(self, size: Dim, element: str = "i64") -> Register:
        b = self.builder
        constant = sum(factor for monomial, factor in terms(size) if not monomial)
        # Scalar terms come first, so that only the last sums are vector work.
        products = [([self._atom(atom, element) for atom in atoms], factor) for atoms, factor in terms(size) if atoms]
        total = b.constant(0, IrType(element))
        for atoms, factor in sorted(products, key=lambda term: max(x.type.lanes for x in term[0])):
            product = reduce(operator.mul, atoms)
            total = total + (product if factor == 1 else product * factor)
        return total + constant  # last, so that neighbouring offsets share the rest

    def advanced(self, pointer: Register, element: str, offset: Dim) -> Register:
        """The address so many elements on.

        An offset with a quotient is counted in bytes. LLVM 22 would fold the element's size into the division, and
        aborts if that leaves a constant.
        """
        if isinstance(offset, Size) and any(atom.kind == "floor" for atom in offset.atoms):
            return self.builder.at(pointer, "i8", self.size(offset * (IrType(element).bits // 8)))
        return self.builder.at(pointer, element, self.size(offset))

    def _atom(self, atom: Atom, element: str) -> Register:
        b = self.builder
        if atom.kind == "variable":
            return self.variable(atom.size).resized(element)
        operands = [self.size(x, element) for x in atom.operands]
        if atom.kind != "floor":
            return reduce(lambda x, y: b.intrinsic(f"s{atom.kind}", x, y), operands)
        x, y = operands
        if isinstance(atom.operands[1], Size):
            y = b.select(y.equals(0), 1, y)
        if all(map(g.is_nonnegative, atom.operands)):
            return x // y
        quotient = b.binary("sdiv", x, y)
        rest = x - quotient * y
        return b.select(b.compare("ne", rest, 0) & (b.binary("xor", rest, y) < 0), quotient - 1, quotient)


def fits_32_bits(size: Dim) -> bool:
    parts = (
        x for atom in (size.atoms if isinstance(size, Size) else ()) if atom.kind != "variable" for x in atom.operands
    )
    return max(map(abs, g.bounds(size))) < 1 << 30 and all(map(fits_32_bits, parts))


class Point(Sizes):
    """Values are emitted when first asked for. What does not vary across the lanes stays scalar."""

    def __init__(
        self, builder: Builder, nest: Nest, buffers: Sequence[Register], known: Mapping[Size, Register]
    ) -> None:
        super().__init__(builder, known)
        self.nest = nest
        self.buffers = buffers
        self.values: dict[int, Register] = {}
        self.lanes = 1
        self.mask: Register | None = None
        self._narrow: Point | None = None  # while the vector axis stands for all its lanes: where it is the first

    def at(self, indices: Mapping[Size, Register]) -> Point:
        """A point within this one. It sees what this one has emitted, and not the other way round."""
        point = copy(self)
        point.known, point.values = {**self.known, **indices}, dict(self.values)  # type: ignore[dict-item]
        return point

    def across(self, first: Register, lanes: int, end: Register | None = None) -> Point:
        """The vector of points from `first` along the nest's vector axis, short of `end` if that is given."""
        assert self.nest.along
        b, point = self.builder, self.at({self.nest.along.variable: first})
        point.lanes = lanes
        if end and lanes > 1:
            point.mask = b.sequence(range(lanes)) < b.intrinsic("smin", end - first, lanes).resized("i32")
        return point

    def variable(self, size: Size) -> Register:
        if (number := looked_up(size)) is not None:
            return (self._narrow or self).value(number)
        if self._narrow and self.nest.along and size is self.nest.along.variable:
            return self.known[size] + self.builder.sequence(range(self.lanes), "i64")
        return self.known[size]

    def index(self, size: Dim) -> Register:
        """A size in every lane, in as few bits as hold it."""
        if self._slope(size) == 0:
            return self.size(size)
        point = copy(self)
        point._narrow = self
        return point.size(size, "i32" if fits_32_bits(size) else "i64")

    def _slope(self, size: Dim) -> Dim | None:
        return self.nest.lane_slope(size) if self.lanes > 1 else 0

    def hoist(self) -> None:
        """Emit now whatever the loops still to come would not change."""
        unbound = {a.variable for a in self.nest.axes + self.nest.inner if a.variable not in self.known}
        ready = set(self.values)
        for number, (value, depends) in enumerate(zip(self.nest.body, self.nest.depends)):
            if not depends & unbound and not isinstance(value, Fold) and ready.issuperset(value.operands):
                ready.add(number)
                if isinstance(value, Load) and (
                    self.nest.stores_inside or len(depends) > len(g.variables(*value.sizes))
                ):
                    ready.remove(number)  # it may see an earlier store, or rests on another value
                else:
                    self.value(number)

    def value(self, number: int) -> Register:
        """Emits the value after all that it rests on. A stack does that, since a body may be deep."""
        pending = [number]
        while pending:
            if pending[-1] in self.values:
                pending.pop()
            elif missing := [k for k in self.nest.body[pending[-1]].sources if k not in self.values]:
                assert not isinstance(self.nest.body[pending[-1]], Fold), "a fold is used before its loop has run"
                pending += reversed(missing)
            else:
                self.values[pending[-1]] = self._compute(pending[-1])
        return self.values[number]

    def _compute(self, number: int) -> Register:
        b, value = self.builder, self.nest.body[number]
        operands = [self.values[k] for k in value.operands]
        match value:
            case Number(dtype=dtype, text=text):
                return b.constant(
                    float(text) if dtype.is_float else ast.literal_eval(text),
                    IrType(arithmetic.register_element(dtype)),
                )
            case Index():
                return arithmetic.cast(self.index(value.sizes[0]), DType.i64, value.dtype)
            case Load():
                return self._load(value)
            case Guarded():
                condition = self._all_hold(value.sizes)
                return b.select(condition, *operands) if condition else operands[0]
            case Apply(op=op):
                source = self.nest.body[value.operands[-1]].dtype
                if isinstance(op, g.Cast):
                    return arithmetic.cast(operands[0], source, op.dtype)
                return arithmetic.apply(op, source, operands)
        raise AssertionError(f"{value} is not known yet")

    def _all_hold(self, guards: Sequence[Dim], mask: Register | None = None) -> Register | None:
        for guard in guards:
            holds = self.index(guard) >= 0
            mask = mask & holds if mask else holds
        return mask

    def address(self, slot: int, dtype: DType, offset: Dim) -> Register:
        """Of the first lane where the lanes are neighbours in memory, else of each."""
        buffer, element = self.buffers[slot], arithmetic.memory_element(dtype)
        if self._slope(offset) in (0, 1):
            return self.advanced(buffer, element, offset)
        return self.builder.at(buffer, element, self.index(offset))

    def _strided(self, slot: int, dtype: DType, offset: Dim, guards: Sequence[Dim] = ()) -> list[Register]:
        """Each lane's address, where all are a constant apart: plain moves are faster than a gather or a scatter."""
        slope, element = self._slope(offset), arithmetic.memory_element(dtype)
        if self.mask or guards or not isinstance(slope, int) or slope in (0, 1):
            return []
        first = self.advanced(self.buffers[slot], element, offset)
        return [self.builder.at(first, element, lane * slope) for lane in range(self.lanes)]

    def _load(self, load: Load) -> Register:
        b, element = self.builder, arithmetic.memory_element(load.dtype)
        offset, *guards = load.sizes
        if all(self._slope(size) == 0 for size in load.sizes):
            address, allowed = self.address(load.slot, load.dtype, offset), self._all_hold(guards)
            stored = b.load(
                IrType(element), b.select(allowed, address, self.buffers[load.slot]) if allowed else address
            )
        elif addresses := self._strided(load.slot, load.dtype, offset, guards):
            stored = b.vector([b.load(IrType(element), address) for address in addresses])
        elif all(self._slope(guard) == 0 for guard in guards) and (allowed := self._all_hold(guards)):
            # All lanes agree, and a branch is far cheaper than a mask.
            vector = IrType(element, self.lanes)
            with b.when(allowed, [b.constant(0, vector)]) as inside:
                inside.carried = [b.load(vector, self.address(load.slot, load.dtype, offset), self.mask)]
            [stored] = inside.carried
        else:
            address = self.address(load.slot, load.dtype, offset)
            address = b.splat(address, self.lanes) if self._slope(offset) == 0 else address
            stored = b.load(IrType(element, self.lanes), address, self._all_hold(guards, self.mask))
        return arithmetic.from_memory(stored, load.dtype)

    def store(self, stores: Sequence[Store]) -> None:
        """Every value is computed before any is written, since a result may take its operand's place."""
        b, values = self.builder, [self.value(store.value) for store in stores]
        for store, value in zip(stores, values):
            dtype = self.nest.body[store.value].dtype
            stored = b.splat(arithmetic.to_memory(value, dtype), self.lanes)
            addresses = self._strided(store.slot, dtype, store.offset)
            for lane, address in enumerate(addresses):
                b.store(b.shuffle(stored, stored, [lane]), address)
            if not addresses:
                b.store(stored, self.address(store.slot, dtype, store.offset), self.mask)

    def identity(self, number: int, lanes: int) -> Register:
        """What a fold starts from."""
        fold = self._fold(number)
        return self.builder.constant(
            fold.monoid.identity(fold.dtype), IrType(arithmetic.register_element(fold.dtype), lanes)
        )

    def accumulate(self, number: int, total: Register) -> Register:
        """A fold's total with this point's term."""
        [term] = self.nest.body[number].operands
        if total.type.lanes < self.lanes and self.nest.scaled_integers:
            integers, scale = map(self.value, self.nest.scaled_integers)
            return arithmetic.sums_of_four(integers).convert("sitofp", "float").multiply_add(scale, total)
        if self._is_sum_of_products(number):
            return self.multiply_add(number, total, *map(self.value, self.nest.body[term].operands))
        return self.combine(number, total, self.value(term))

    def multiply_add(self, number: int, total: Register, a: Register, b: Register) -> Register:
        """One more term of a contraction's fold, in its semiring.

        The product may fuse with the sum, since no fold is ever computed twice.
        """
        term = self.nest.body[self.nest.body[number].operands[0]]
        assert isinstance(term, Apply) and isinstance(term.op, g.Elementwise)
        if term.op is DOT_PAIRS and a.type.lanes == 16:
            return arithmetic.add_pair_products(total, a, b)
        if self._is_sum_of_products(number):
            return a.multiply_add(b, total)
        return self.combine(number, total, arithmetic.apply(term.op, term.dtype, [a, b]))

    def _is_sum_of_products(self, number: int) -> bool:
        fold = self._fold(number)
        term = self.nest.body[fold.operands[0]]
        return fold.monoid is g.SUM and fold.dtype.is_float and isinstance(term, Apply) and term.op is g.multiply

    def combine(self, number: int, total: Register, term: Register) -> Register:
        fold = self._fold(number)
        return arithmetic.apply(fold.monoid.combine, fold.dtype, [term, total])

    def end_run(self, number: int, total: Register, run: Register) -> list[Register]:
        """The total with one more run of terms, and what the next run starts from.

        A long sum in one accumulator grows until it rounds away most of each term. So its terms are added in short
        runs, and each run starts from what rounding took from the one before (Kahan's summation, a run at a time).
        """
        b, joined = self.builder, self.combine(number, total, run)
        if self._fold(number).monoid is not g.SUM:
            return [joined, self.identity(number, joined.type.lanes)]
        lost = run - (joined - total)
        return [joined, b.select(b.intrinsic("fabs", lost) < math.inf, lost, 0)]

    def _fold(self, number: int) -> Fold:
        fold = self.nest.body[number]
        assert isinstance(fold, Fold)
        return fold
