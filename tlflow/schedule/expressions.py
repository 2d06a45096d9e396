"""From nodes to the body of a nest: views turn into indices, and unstored nodes into expressions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node, Shape
from tlflow.graph.sizes import REMEMBERED_SIZES
from tlflow.schedule.commands import Buffer
from tlflow.schedule.nest import Apply, Axis, Fold, Guarded, Index, Load, Number, Value, axis, is_index, lookup


@lru_cache(REMEMBERED_SIZES)
def axes_over(shape: Shape, prefix: str) -> tuple[tuple[Axis, ...], Shape]:
    """An axis for each size but 1, and the index that they give."""
    axes: list[Axis] = []
    index: list[Dim] = []
    for size in shape:
        if size != 1:
            axes.append(axis(f"{prefix}{len(axes)}", size))
        index.append(axes[-1].variable if size != 1 else 0)
    return tuple(axes), tuple(index)


@lru_cache(REMEMBERED_SIZES)
def offset(strides: Shape, shape: Shape, index: Shape) -> Dim:
    moving = [i for i, size in zip(index, shape) if size != 1]
    return sum((stride * i for stride, i in zip(strides, moving, strict=True)), 0)


@lru_cache(REMEMBERED_SIZES)
def _through(view: g.View, index: Shape, source: Shape) -> tuple[Shape, Shape]:
    guards = tuple(guard for guard in view.guards(index, source) if not g.is_nonnegative(guard))
    return view.source_index(index, source), guards


def _axes_in(*sizes: Dim) -> set[g.Size]:
    return {variable for variable in g.variables(*sizes) if is_index(variable)}


class Body:
    """Builds the values of one nest."""

    def __init__(self, memory: Mapping[Node, Buffer]) -> None:
        self._memory = memory
        self._numbers: dict[Value, int] = {}
        self._known: dict[tuple[Node, Shape, Shape], int] = {}
        self.slots: dict[Buffer, int] = {}
        self.results: dict[Node, int] = {}  # of this nest, which fusion lets it read only at its own position

    @property
    def values(self) -> tuple[Value, ...]:
        return tuple(self._numbers)

    def add(self, value: Value) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def slot(self, buffer: Buffer) -> int:
        return self.slots.setdefault(buffer, len(self.slots))

    def load(self, buffer: Buffer, shape: Shape, index: Shape, guards: Shape = ()) -> int:
        """A guard on other axes than the index's does not keep it in bounds, and would only slow the load."""
        at = offset(buffer.strides, shape, index)
        needed = (x for x in guards if not _axes_in(x) or _axes_in(x) & _axes_in(*index))
        return self.add(Load(buffer.dtype, sizes=(at, *needed), slot=self.slot(buffer)))

    def apply(self, op: g.Elementwise | g.Cast, dtype: DType, operands: Sequence[int]) -> int:
        return self.add(Apply(dtype, tuple(operands), op=op))

    def fold(self, monoid: g.Monoid, dtype: DType, term: int) -> int:
        return self.add(Fold(dtype, (term,), monoid=monoid))

    def read(self, node: Node, index: Shape, guards: Shape = ()) -> int:
        """A node's element. No memory is touched where a guard is negative."""
        if node in self.results:
            return self.results[node]
        if (key := (node, index, guards)) not in self._known:
            if node.count == 0:
                self._known[key] = self.add(Number(node.dtype, text="0"))
            elif node in self._memory:
                self._known[key] = self.load(self._memory[node], node.shape, index, guards)
            else:
                self._known[key] = self.compute(node, index, guards)
        return self._known[key]

    def compute(self, node: Node, index: Shape, guards: Shape = ()) -> int:
        op, inputs = node.op, node.inputs
        if isinstance(op, g.Elementwise | g.Cast):
            return self.apply(op, node.dtype, [self.read(x, index, guards) for x in inputs])
        if isinstance(op, g.Constant):
            return self.add(Number(node.dtype, text=op.text))
        if isinstance(op, g.Iota):
            return self.add(Index(node.dtype, sizes=(sum((s * i for s, i in zip(op.steps, index)), op.start),)))
        if isinstance(op, g.Take):
            return self.read(inputs[0], self.indexed(op, inputs[0], inputs[1], index, guards), guards)
        assert isinstance(op, g.View), f"{node} is neither stored nor fusible"
        source, own = _through(op, index, inputs[0].shape)
        inside = self.read(inputs[0], source, guards + own)
        return self.add(Guarded(node.dtype, (inside, self.read(inputs[1], ())), own)) if own else inside

    def head(self, node: Node, index: Shape) -> tuple[tuple[Axis, ...], int]:
        """The inner axes and the value of a group's first node, which alone may fold."""
        op = node.op
        if isinstance(op, g.Reduce):
            source = node.inputs[0]
            inner, within = axes_over(tuple(source.shape[k] for k in op.axes), "k")
            kept, folded = iter(index), iter(within)
            monoid = op.monoid
            term = self.read(source, tuple(next(folded if k in op.axes else kept) for k in range(source.rank)))
        elif isinstance(op, g.Contract):
            extents = op.extents(*node.inputs)
            inner, within = axes_over(tuple(extents[letter] for letter in op.summed), "k")
            indices = dict(zip(op.out + op.summed, index + within))
            left = self.read(node.inputs[0], tuple(indices[letter] for letter in op.left))
            right = self.read(node.inputs[1], tuple(indices[letter] for letter in op.right))
            monoid, term = op.semiring.plus, self.apply(op.semiring.times, node.dtype, [left, right])
        else:
            return (), self.compute(node, index)
        return inner, self.fold(monoid, node.dtype, term) if inner else term

    def indexed(self, op: g.Take | g.Scatter, table: Node, indices: Node, index: Shape, guards: Shape = ()) -> Shape:
        """Where in the table a selected element lies."""
        within, before, after = op.split(index, indices.rank)
        extent, chosen = table.shape[op.axis], self.read(indices, within, guards)
        value = self.values[chosen] if isinstance(indices.op, g.Iota) else None
        if isinstance(value, Index):  # known without data, so neighbours stay neighbours
            return (*before, g.smallest(g.largest(value.sizes[0], 0), extent - 1), *after)
        for limit, clamp in ((extent - 1, g.minimum), (0, g.maximum)):
            chosen = self.apply(clamp, DType.i64, [chosen, self.add(Index(DType.i64, sizes=(limit,)))])
        return (*before, lookup(chosen, extent), *after)
