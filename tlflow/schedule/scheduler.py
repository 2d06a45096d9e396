"""Turns ordered groups into steps, and decides which buffer holds each stored node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node, Shape
from tlflow.graph.precision import PAIRED
from tlflow.schedule.arranging import arrange, turned
from tlflow.schedule.costs import is_worth_turning
from tlflow.schedule.fusion import Group, fuse, overwritten
from tlflow.schedule.gpu.layout import lay_out
from tlflow.schedule.layouts import sliding_axes
from tlflow.schedule.lowering import Body, axes_over, offset
from tlflow.schedule.nest import Axis, Load, Nest, Store
from tlflow.schedule.ordering import order
from tlflow.schedule.plan import Buffer, Call, Kernel, Repeat, Report, Stage, Step, dense, squeezed
from tlflow.schedule.target import Target


class Settings(NamedTuple):
    target: Target
    fuses: bool = True


def schedule(
    function: g.Function, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer], settings: Settings
) -> list[Step]:
    """The steps that compute the function in these buffers, updates in their inputs'."""
    return _Scheduler(function, inputs, outputs, settings).steps


class _Scheduler:
    def __init__(
        self, function: g.Function, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer], settings: Settings
    ) -> None:
        self.settings = settings
        self.steps: list[Step] = []
        self.memory: dict[Node, Buffer] = {}
        self.holder: dict[Buffer, Node] = {}
        self.destination: dict[Node, Buffer] = {}
        ends = [(x, outputs[name]) for name, x in function.outputs.items()]
        for node, buffer in ends + [(x, inputs[name]) for name, x in function.updates.items()]:
            needs_copy = node in self.destination or isinstance(node.op, g.Input | g.Literal)
            self.destination[node.rebuilt((node,), g.Cast(node.dtype)) if needs_copy else node] = buffer
        self.results = dict(self.destination)
        function = g.Function({str(k): node for k, node in enumerate(self.results)}, {}, function.checks)
        for node in function.nodes:
            if isinstance(node.op, g.Input):
                self._place(node, inputs[node.op.name])
            elif isinstance(node.op, g.Literal):
                array = node.dtype.encode(node.op.array)
                self._place(node, Buffer("literal", node.dtype, node.count, dense(node.shape), array=array))

        self.sliding = sliding_axes(function)
        groups = fuse(function, settings.fuses)
        self.readers = Counter(node for group in groups for node in group.reads)
        self._pass_destinations_back(groups)
        for group in order(groups, {group: self._overwrites(group) for group in groups}, self.destination.keys()):
            self.group = group
            self.readers.subtract(group.reads.keys())
            self._emit(group)
        for node, buffer in self.results.items():
            if self.memory[node] is not buffer:  # its old value was needed for too long
                self._copy(node, buffer, node)

    def _pass_destinations_back(self, groups: Sequence[Group]) -> None:
        """A chain of writes in place starts in the buffer where it has to end."""
        stored = {node for group in groups for node in group.members}
        for group in reversed(groups):
            for node, start in self._starts(group):
                if node in self.destination and start in stored and start not in self.destination:
                    self.destination[start] = self.destination[node]

    @staticmethod
    def _starts(group: Group) -> list[tuple[Node, Node]]:
        """Each result that begins as a copy of an input, with that input."""
        head = group.head
        if not isinstance(head.op, g.Several):
            return [(head, head.inputs[k]) for k in overwritten(head)]
        picked = {x.op: x for x in group.members[1:]}
        return [(picked.get(g.Result(k), g.Result(k)(head)), head.inputs[k]) for k in overwritten(head)]

    def _overwrites(self, group: Group) -> list[Node]:
        olds = [self.holder.get(self.destination[node]) for node in group.members if node in self.destination]
        starts = [start for _, start in self._starts(group) if not isinstance(start.op, g.Input)]
        return [old for old in olds if old is not None] + starts

    def _place(self, node: Node, buffer: Buffer) -> Buffer:
        self.memory[node], self.holder[buffer] = buffer, node
        return buffer

    def _is_free(self, buffer: Buffer, start: Node | None = None) -> bool:
        """Whether the current group may overwrite a buffer, element by element or else as the copy of `start`."""
        old = self.holder.get(buffer)
        if old is None:
            return True
        if self.readers[old] or old in self.results or old in self.group.members:
            return False
        if old not in self.group.reads:
            return True
        if overwritten(self.group.head):
            only_copied = old is start and self.group.head.inputs.count(old) == 1
            others = [x for x in self.group.head.inputs if x is not old]
            return only_copied and old not in g.topological(others, self.memory.__contains__)
        return self.group.reads[old]

    def _buffer_for(self, node: Node, start: Node | None = None) -> Buffer:
        """Where a node goes whose layout is not open: its destination, else over its start, else somewhere new."""
        options = [self.destination.get(node)]
        if start in self.memory and not isinstance(start.op, g.Input | g.Literal) and start not in self.destination:
            reused = self.memory[start]
            options.append(reused if reused.strides == dense(node.shape) else None)
        free = (buffer for buffer in options if buffer and self._is_free(buffer, start))
        return next(free, None) or Buffer("temporary", node.dtype, node.count, dense(node.shape))

    def _emit(self, group: Group) -> None:
        head = group.head
        op = head.op
        if isinstance(op, g.Check):
            self.steps.append(Report(op.message, head.place, [self.memory[x] for x in head.inputs]))
        elif isinstance(op, g.Several | g.Scatter):
            self._in_place(group)
        elif isinstance(op, g.Concat):
            buffer = self._buffer_for(head)
            for part, start in zip(head.inputs, op.starts(head)):
                self._copy(part, buffer, head, start)
            self._place(head, buffer)
        elif isinstance(op, g.CumulativeSum):
            self._scan(head, op.axis)
        else:
            self._fused(group)

    def _in_place(self, group: Group) -> None:
        head, op = group.head, group.head.op
        buffers: list[Buffer] = []
        for node, start in self._starts(group):
            buffers.append(self._buffer_for(node, start))
            if self.memory.get(start) is not buffers[-1]:
                self._copy(start, buffers[-1], node)
            self._place(node, buffers[-1])
        if isinstance(op, g.Loop):
            buffers += [self.memory[x] for x in head.inputs[len(buffers) :]]
            operands = {g.operand_name(k): buffer for k, buffer in enumerate(buffers)}
            self.steps.append(Repeat(op.counter, op.count, schedule(op.body, operands, {}, self.settings)))
        elif isinstance(op, g.External):
            self.steps.append(Call(op, head.place, buffers))
        elif isinstance(op, g.Scatter):
            self._scatter(head, op, *buffers)

    def _copy(self, node: Node, buffer: Buffer, whole: Node, start: Shape | None = None) -> None:
        """Write a node to its part of the buffer of `whole`."""
        body = Body(self.memory)
        axes, index = axes_over(node.shape, "i")
        value = body.read(node, index)
        at = tuple(i + first for i, first in zip(index, start)) if start else index
        store = Store(body.slot(buffer), offset(buffer.strides, whole.shape, at), value)
        self._add(Nest(axes, (), body.values, (store,)), body, "copy", whole)

    def _scan(self, node: Node, along: int) -> None:
        body, buffer = Body(self.memory), self._buffer_for(node)
        axes, index = axes_over(node.shape, "i")
        term = body.read(node.inputs[0], index)
        if node.dtype is DType.f32:  # an f32 running total would drift, and at last stand still
            total = body.fold(g.SUM, DType.f64, body.apply(g.Cast(DType.f64), DType.f64, [term]))
            value = body.apply(g.Cast(DType.f32), DType.f32, [total])
        else:
            value = body.fold(g.SUM, node.dtype, term)
        self._ordered(node, body, buffer, axes, {index[along]}, index, value)

    def _scatter(self, node: Node, op: g.Scatter, buffer: Buffer) -> None:
        """Threads and lanes share out only the axes that are not indexed, so no two of them write one element."""
        _, indices, values = node.inputs
        body = Body(self.memory)
        axes, index = axes_over(values.shape, "i")
        at = body.indexed(op, node, indices, index)
        value = body.read(values, index)
        if op.adds:
            value = body.apply(g.add, node.dtype, [body.load(buffer, node.shape, at), value])
        self._ordered(node, body, buffer, axes, set(op.split(index, indices.rank)[0][op.batch :]), at, value)

    def _ordered(
        self, node: Node, body: Body, buffer: Buffer, axes: tuple[Axis, ...], serial: set[Dim], at: Shape, value: int
    ) -> None:
        store = Store(body.slot(buffer), offset(buffer.strides, node.shape, at), value)
        outer, inner = (tuple(a for a in axes if (a.variable in serial) is kind) for kind in (False, True))
        self._add(Nest(outer, inner, body.values, (store,), stores_inside=True), body, node.op.label, node)
        self._place(node, buffer)

    def _fused(self, group: Group) -> None:
        head, body = group.head, Body(self.memory)
        axes, index = axes_over(head.shape, "i")
        inner, body.results[head] = _head(head, index, body)
        for node in group.members[1:]:
            body.results[node] = body.compute(node, axes_over(node.shape, "i")[1])
        stores: list[Store] = []
        free: dict[Buffer, int] = {}
        placed: dict[Node, Buffer] = {}
        for node, value in body.results.items():
            buffer = self.destination.get(node)
            if buffer and buffer not in placed.values() and self._is_free(buffer):
                at = offset(buffer.strides, node.shape, axes_over(node.shape, "i")[1])
                stores.append(Store(body.slot(buffer), at, value))
            elif self.readers[node] or node in self.results:
                buffer = Buffer("temporary", node.dtype, node.count, dense(node.shape))
                free[buffer] = value
            else:
                continue
            placed[node] = buffer
        label = head.op.label if isinstance(head.op, g.Reduce | g.Contract) else "map"
        self._add(Nest(axes, inner, body.values, tuple(stores)), body, label, head, free)
        for node, buffer in placed.items():
            self._place(node, buffer)

    def _add(self, nest: Nest, body: Body, label: str, node: Node, free: Mapping[Buffer, int] = {}) -> None:
        if any(a.extent == 0 for a in nest.axes) or not (nest.stores or free):
            return
        results = tuple((body.slot(buffer), value) for buffer, value in free.items())
        sliding = tuple((node, k) in self.sliding for k, size in enumerate(node.shape) if size != 1)
        target = self.settings.target
        arranged = lay_out(nest, results, target) if target.gpu else arrange(nest, results, target, sliding)
        for buffer in free:
            buffer.strides = arranged.strides
        flops = (4 if node.op.semiring is PAIRED else 2) * nest.points if isinstance(node.op, g.Contract) else 0
        label += g.format_shape(squeezed(node.shape))
        nest, buffers = arranged.nest, list(body.slots)
        for number, value in enumerate(nest.body):
            if isinstance(value, Load) and is_worth_turning(nest, value):
                copy, nest = turned(nest, number, len(buffers))
                buffers.append(Buffer("temporary", value.dtype, copy.points, ()))
                copy, _, cycles = arrange(copy, (), self.settings.target, ())
                self.steps.append(Kernel([Stage(copy, (buffers[value.slot], buffers[-1]), "turn", node.place, cycles)]))
        self.steps.append(Kernel([Stage(nest, tuple(buffers), label, node.place, arranged.cycles, flops)]))


def _head(node: Node, index: Shape, body: Body) -> tuple[tuple[Axis, ...], int]:
    """The inner axes and the value of a group's first node."""
    op = node.op
    if isinstance(op, g.Reduce):
        source = node.inputs[0]
        inner, within = axes_over(tuple(source.shape[k] for k in op.axes), "k")
        kept, folded = iter(index), iter(within)
        term = body.read(source, tuple(next(folded if k in op.axes else kept) for k in range(source.rank)))
        return inner, body.fold(op.monoid, node.dtype, term) if inner else term
    if isinstance(op, g.Contract):
        extents = op.extents(*node.inputs)
        inner, within = axes_over(tuple(extents[letter] for letter in op.summed), "k")
        at = dict(zip(op.out + op.summed, index + within))
        factors = [body.read(x, tuple(at[c] for c in letters)) for x, letters in zip(node.inputs, (op.left, op.right))]
        term = body.apply(op.semiring.times, node.dtype, factors)
        return inner, body.fold(op.semiring.plus, node.dtype, term) if inner else term
    return (), body.compute(node, index)
