"""Turns each group, in order, into commands on buffers. A loop's body is lowered where the loop stands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from typing import Protocol

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node, Shape
from tlflow.graph.passes.bf16_pairs import PAIRED
from tlflow.schedule.buffers import Buffers, temporary
from tlflow.schedule.commands import Assertion, Buffer, Command, ExternalCall, Kernel, Repeat, Stage, squeezed
from tlflow.schedule.expressions import Body, axes_over, offset
from tlflow.schedule.fusion import Group
from tlflow.schedule.nest import Arrangement, Axis, Nest, OpenResults, Store, estimate
from tlflow.schedule.regions import Port, Region


class Arranger(Protocol):
    def __call__(self, nest: Nest, open_results: OpenResults, node: Node) -> Arrangement:
        """The best way to run the nest that computes `node`, with stores added for the open results."""


Arrangers = Callable[[g.Function], Arranger]


def lower(region: Region, arguments: Mapping[Port, Buffer], arranger: Arrangers) -> list[Command]:
    return _Lowering(region, arguments, arranger, set()).run()


class _Lowering:
    def __init__(
        self, region: Region, arguments: Mapping[Port, Buffer], arranger: Arrangers, invariant: Set[Buffer]
    ) -> None:
        self.region, self.arguments, self.arranger, self.invariant = region, arguments, arranger, invariant
        self.arrange = arranger(region.function)
        self.buffers = Buffers(region, arguments)
        self.commands: list[Command] = []

    def run(self) -> list[Command]:
        for group in self.region.groups:
            self.buffers.begin(group)
            self._lower(group)
        for node, port in self.region.results.items():
            if self.buffers.of[node] is not self.arguments[port]:  # the old value there was needed for too long
                self._copy(node, self.arguments[port], node)
        return self.commands

    def _lower(self, group: Group) -> None:
        head = group.head
        match head.op:
            case g.Check(message=message):
                self.commands.append(Assertion(message, head.place, [self.buffers.of[x] for x in head.inputs]))
            case g.Loop() as loop:
                self._loop(head, loop, self._starting_buffers(group))
            case g.External() as external:
                self.commands.append(ExternalCall(external, head.place, self._starting_buffers(group)))
            case g.Scatter() as scatter:
                self._scatter(head, scatter, *self._starting_buffers(group))
            case g.Concat() as concat:
                self._concat(head, concat)
            case g.CumulativeSum(axis=along):
                self._scan(head, along)
            case _:
                self._fused(group)

    def _starting_buffers(self, group: Group) -> list[Buffer]:
        """For an operation that works in place: each result's buffer, holding the value that it starts from."""
        buffers = []
        for node, start in group.in_place_results():
            buffer = self.buffers.dense_buffer(node, start)
            if self.buffers.of.get(start) is not buffer:
                self._copy(start, buffer, node)
            self.buffers.place(node, buffer)
            buffers.append(buffer)
        return buffers

    def _loop(self, node: Node, loop: g.Loop, carried: list[Buffer]) -> None:
        operands = carried + [self.buffers.of[x] for x in node.inputs[len(carried) :]]
        arguments = {Port(g.operand_name(k)): buffer for k, buffer in enumerate(operands)}
        body = _Lowering(self.region.bodies[node], arguments, self.arranger, set(operands[len(carried) :])).run()
        self.commands.append(Repeat(loop.counter, loop.count, body, flag=carried[0] if loop.may_stop else None))

    def _concat(self, node: Node, concat: g.Concat) -> None:
        buffer = self.buffers.dense_buffer(node)
        if buffer.kind == "temporary" and node not in self.region.destinations:
            buffer.strides = self._strides_like(node.inputs[0], node) or buffer.strides
        for part, start in zip(node.inputs, concat.starts(node)):
            self._copy(part, buffer, node, start)
        self.buffers.place(node, buffer)

    def _strides_like(self, part: Node, whole: Node) -> Shape | None:
        """The axes of a whole in the order that the back end would give a copy of one part."""
        body, sizes = Body(self.buffers.of), squeezed(whole.shape)
        axes, index = axes_over(part.shape, "i")
        if len(axes) != len(sizes) or len(axes) < 2 or part.count == 0:
            return None
        value = body.read(part, index)
        strides = self.arrange(Nest(axes, (), body.values, ()), ((len(body.slots), value),), whole).strides
        order = sorted(range(len(axes)), key=lambda axis: -estimate(strides[axis]))
        laid_out = dict(zip(order, g.row_major_strides([sizes[axis] for axis in order])))
        return tuple(laid_out[axis] for axis in range(len(axes)))

    def _copy(self, node: Node, buffer: Buffer, whole: Node, start: Shape | None = None) -> None:
        """Write a node to its part of the buffer of `whole`."""
        body = Body(self.buffers.of)
        axes, index = axes_over(node.shape, "i")
        value = body.read(node, index)
        position = tuple(i + first for i, first in zip(index, start)) if start else index
        store = Store(body.slot(buffer), offset(buffer.strides, whole.shape, position), value)
        self._add_kernel(Nest(axes, (), body.values, (store,)), body, "copy", whole)

    def _scan(self, node: Node, along: int) -> None:
        body, buffer = Body(self.buffers.of), self.buffers.dense_buffer(node)
        axes, index = axes_over(node.shape, "i")
        term = body.read(node.inputs[0], index)
        if node.dtype is DType.f32:  # an f32 running total would drift, and at last stand still
            total = body.fold(g.SUM, DType.f64, body.apply(g.Cast(DType.f64), DType.f64, [term]))
            value = body.apply(g.Cast(DType.f32), DType.f32, [total])
        else:
            value = body.fold(g.SUM, node.dtype, term)
        store = Store(body.slot(buffer), offset(buffer.strides, node.shape, index), value)
        self._add_kernel(_in_order(axes, {index[along]}, body, store), body, node.op.label, node)
        self.buffers.place(node, buffer)

    def _scatter(self, node: Node, scatter: g.Scatter, buffer: Buffer) -> None:
        """Threads and lanes share out only the axes that are not indexed, so no two of them write one element."""
        _, indices, values = node.inputs
        body = Body(self.buffers.of)
        axes, index = axes_over(values.shape, "i")
        position = body.indexed(scatter, node, indices, index)
        value = body.read(values, index)
        if scatter.adds:
            value = body.apply(g.add, node.dtype, [body.load(buffer, node.shape, position), value])
        store = Store(body.slot(buffer), offset(buffer.strides, node.shape, position), value)
        within_indices, _, _ = scatter.split(index, indices.rank)
        self._add_kernel(_in_order(axes, set(within_indices[scatter.batch :]), body, store), body, scatter.label, node)

    def _fused(self, group: Group) -> None:
        """A map, a reduction or a contraction, and the elementwise members that follow it."""
        head, body = group.head, Body(self.buffers.of)
        axes, index = axes_over(head.shape, "i")
        inner, body.results[head] = body.head(head, index)
        for node in group.members[1:]:
            body.results[node] = body.compute(node, axes_over(node.shape, "i")[1])

        stores: list[Store] = []
        open_results: dict[Buffer, int] = {}
        placed: dict[Node, Buffer] = {}
        for node, value in body.results.items():
            buffer = self.buffers.free_destination(node)
            if buffer and buffer not in placed.values():
                position = offset(buffer.strides, node.shape, axes_over(node.shape, "i")[1])
                stores.append(Store(body.slot(buffer), position, value))
                placed[node] = buffer
            elif self.buffers.is_needed_later(node):
                placed[node] = temporary(node)
                open_results[placed[node]] = value
        label = head.op.label if isinstance(head.op, g.Reduce | g.Contract) else "map"
        self._add_kernel(Nest(axes, inner, body.values, tuple(stores)), body, label, head, open_results)
        for node, buffer in placed.items():
            self.buffers.place(node, buffer)

    def _add_kernel(self, nest: Nest, body: Body, label: str, node: Node, results: Mapping[Buffer, int] = {}) -> None:
        """The back end chooses the layout of `results`, and their readers follow it."""
        if any(a.extent == 0 for a in nest.axes) or not (nest.stores or results):
            return
        nest = replace(
            nest, invariant=frozenset(slot for buffer, slot in body.slots.items() if buffer in self.invariant)
        )
        arranged = self.arrange(nest, tuple((body.slot(buffer), value) for buffer, value in results.items()), node)
        for buffer in results:
            buffer.strides = arranged.strides
        label += g.format_shape(squeezed(node.shape))
        stage = Stage(arranged.nest, tuple(body.slots), label, node.place, arranged.cycles, _flops(node, nest))
        self.commands.append(Kernel([stage]))


def _in_order(axes: tuple[Axis, ...], serial: set[Dim], body: Body, store: Store) -> Nest:
    """A nest that stores at every point, and takes the points of the `serial` axes one after another."""
    parallel = tuple(a for a in axes if a.variable not in serial)
    inner = tuple(a for a in axes if a.variable in serial)
    return Nest(parallel, inner, body.values, (store,), stores_inside=True)


def _flops(node: Node, nest: Nest) -> Dim:
    if not isinstance(node.op, g.Contract):
        return 0
    products_in_a_term = 2 if node.op.semiring is PAIRED else 1
    return 2 * products_in_a_term * nest.points
