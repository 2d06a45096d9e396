"""Views: primitives that only move elements. Each says which element of its input a result element is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array
from tlflow.graph.node import Gradients, Node, Primitive, Type, concrete
from tlflow.graph.sizes import Dim, Shape, product

Index = tuple[Dim, ...]


def row_major_strides(shape: Sequence[Dim]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


class View(Primitive):
    """Its first input is the source."""

    def source_index(self, index: Index, source: Shape) -> Index:
        raise NotImplementedError

    def guards(self, index: Index, source: Shape) -> tuple[Dim, ...]:
        """The element comes from the source where all these are nonnegative, and elsewhere from the second input."""
        return ()


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def infer(self, *inputs: Node) -> Type:
        return self.shape, inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].reshape(concrete(self.shape))

    def vjp(self, grad: Node, out: Node) -> Gradients:
        return [Reshape(out.inputs[0].shape)(grad)]

    def source_index(self, index: Index, source: Shape) -> Index:
        # Runs of axes with equal counts map apart, so that untouched axes keep their plain indices.
        result: list[Dim] = []
        position: Dim = 0
        count: Dim = 1
        for axis, (i, size) in enumerate(zip(index, self.shape)):
            position, count = position * size + i, count * size
            ends = range(len(result), len(source) + 1)
            end = next((end for end in ends if product(source[len(result) : end]) == count), None)
            if axis == len(index) - 1:
                end = len(source)
            if end is not None:
                for stride in row_major_strides(source[len(result) : end]):
                    result.append(position // stride if stride != 0 else 0)
                    position -= result[-1] * stride
                position, count = 0, 1
        return tuple(0 if size == 1 else result[axis] for axis, size in enumerate(source))


@dataclass(frozen=True)
class Transpose(View):
    order: tuple[int, ...]

    def infer(self, *inputs: Node) -> Type:
        return tuple(inputs[0].shape[axis] for axis in self.order), inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order)

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(map(self.order.index, range(len(self.order))))

    def vjp(self, grad: Node, out: Node) -> Gradients:
        return [Transpose(self.inverse)(grad)]

    def source_index(self, index: Index, source: Shape) -> Index:
        return tuple(index[axis] for axis in self.inverse)


@dataclass(frozen=True)
class Broadcast(View):
    """The source's axes land on `axes`, which ascend; those of size 1 may stretch."""

    shape: Shape
    axes: tuple[int, ...]

    def infer(self, *inputs: Node) -> Type:
        return self.shape, inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        new = tuple(axis for axis in range(len(self.shape)) if axis not in self.axes)
        return np.broadcast_to(np.expand_dims(inputs[0], new), concrete(self.shape))

    def vjp(self, grad: Node, out: Node) -> Gradients:
        source = out.inputs[0].shape
        kept = {axis for axis, size in zip(self.axes, source) if size == self.shape[axis]}
        total = g.reduce(g.SUM, grad, [axis for axis in range(grad.rank) if axis not in kept])
        return [g.reshape(total, source)]

    def source_index(self, index: Index, source: Shape) -> Index:
        return tuple(0 if size == 1 else index[axis] for axis, size in zip(self.axes, source))


@dataclass(frozen=True)
class Slice(View):
    """Element `i` is the source's `start + step * i`."""

    shape: Shape
    starts: Shape
    steps: tuple[int, ...]

    def infer(self, *inputs: Node) -> Type:
        return self.shape, inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        return inputs[0][self.grid(self.shape)]

    def grid(self, shape: Shape) -> tuple[Array, ...]:
        spans = zip(concrete(self.starts), self.steps, concrete(shape))
        return np.ix_(*(start + step * np.arange(size) for start, step, size in spans))

    def vjp(self, grad: Node, out: Node) -> Gradients:
        source = out.inputs[0]
        if source.shape == self.shape and -1 in self.steps:
            return [self(grad)]
        return [Pad(source.shape, self.starts, self.steps)(grad, g.constant(0, (), grad.dtype))]

    def source_index(self, index: Index, source: Shape) -> Index:
        return tuple(start + step * i for start, step, i in zip(self.starts, self.steps, index))


@dataclass(frozen=True)
class Pad(View):
    """The adjoint of a slice: the source's element `i` lands on `start + step * i`, and a scalar fills the rest."""

    shape: Shape
    starts: Shape
    steps: tuple[int, ...]

    def infer(self, *inputs: Node) -> Type:
        return self.shape, inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        out = np.full(concrete(self.shape), inputs[1])
        out[Slice(self.shape, self.starts, self.steps).grid(inputs[0].shape)] = inputs[0]
        return out

    def vjp(self, grad: Node, out: Node) -> Gradients:
        source = out.inputs[0]
        filled = self(g.constant(False, source.shape), g.constant(True))
        return Slice(source.shape, self.starts, self.steps)(grad), g.reduce(g.SUM, g.select(filled, grad, 0))

    def source_index(self, index: Index, source: Shape) -> Index:
        return tuple((i - start) // step for start, step, i in zip(self.starts, self.steps, index))

    def guards(self, index: Index, source: Shape) -> tuple[Dim, ...]:
        found: list[Dim] = []
        for i, start, step, size, padded in zip(index, self.starts, self.steps, source, self.shape):
            if (start, step, size) != (0, 1, padded):
                found += _lands(i - start if step > 0 else start - i, abs(step), size)
        return tuple(found)


def _lands(distance: Dim, step: int, count: Dim) -> tuple[Dim, ...]:
    """Guards for `distance` being one of `count` multiples of `step`."""
    return distance, (count - 1) * step - distance, -(distance % step)


@dataclass(frozen=True)
class Windows(View):
    """Sliding windows along an axis, which then counts them; a new last axis runs through each."""

    axis: int
    size: Dim
    stride: int
    dilation: int

    def infer(self, *inputs: Node) -> Type:
        shape = list(inputs[0].shape)
        shape[self.axis] = (shape[self.axis] - self.dilation * (self.size - 1) - 1) // self.stride + 1
        return (*shape, self.size), inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        span = self.dilation * (concrete([self.size])[0] - 1) + 1
        every = np.lib.stride_tricks.sliding_window_view(inputs[0], span, self.axis)[..., :: self.dilation]
        return every.take(np.arange(0, every.shape[self.axis], self.stride), self.axis)

    def vjp(self, grad: Node, out: Node) -> Gradients:
        spread = Unwindow(self.axis, out.inputs[0].shape[self.axis], self.stride, self.dilation)
        return [g.reduce(g.SUM, spread(grad, g.constant(0, (), grad.dtype)), [-1])]

    def source_index(self, index: Index, source: Shape) -> Index:
        *outer, within = index
        outer[self.axis] = outer[self.axis] * self.stride + within * self.dilation
        return tuple(outer)


@dataclass(frozen=True)
class Unwindow(View):
    """Each element of each window, back where it came from along the axis; the last axis stays."""

    axis: int
    length: Dim
    stride: int
    dilation: int

    def infer(self, *inputs: Node) -> Type:
        shape = inputs[0].shape
        return (*shape[: self.axis], self.length, *shape[self.axis + 1 :]), inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        windows = np.moveaxis(inputs[0], self.axis, 0)
        out = np.full((*concrete([self.length]), *windows.shape[1:]), inputs[1])
        for within in range(windows.shape[-1]):
            out[within * self.dilation + self.stride * np.arange(len(windows)), ..., within] = windows[..., within]
        return np.moveaxis(out, 0, self.axis)

    def vjp(self, grad: Node, out: Node) -> Gradients:
        every = Windows(self.axis, out.shape[-1], self.stride, self.dilation)(grad)
        return g.reduce(
            g.SUM, g.select(g.equal(g.iota(every.shape, -1), g.iota(every.shape, -2)), every, 0), [-1]
        ), None

    def source_index(self, index: Index, source: Shape) -> Index:
        window = (index[self.axis] - index[-1] * self.dilation) // self.stride
        return (*index[: self.axis], window, *index[self.axis + 1 :])

    def guards(self, index: Index, source: Shape) -> tuple[Dim, ...]:
        return _lands(index[self.axis] - index[-1] * self.dilation, self.stride, source[self.axis])


@dataclass(frozen=True)
class After(View):
    """The source, but only once the second input exists. It keeps a recomputation late, and apart from the original."""

    def infer(self, *inputs: Node) -> Type:
        return inputs[0].shape, inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        return inputs[0]

    def vjp(self, grad: Node, out: Node) -> Gradients:
        return grad, None

    def source_index(self, index: Index, source: Shape) -> Index:
        return index


@dataclass(frozen=True)
class Concat(Primitive):
    """Not a view, since each part is best written by a loop of its own."""

    axis: int

    def infer(self, *inputs: Node) -> Type:
        shape = list(inputs[0].shape)
        shape[self.axis] = sum((x.shape[self.axis] for x in inputs), 0)
        return tuple(shape), inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def starts(self, out: Node) -> list[Shape]:
        """Where each part begins."""
        found: list[Shape] = []
        start: Dim = 0
        for part in out.inputs:
            found.append(tuple(start if axis == self.axis else 0 for axis in range(out.rank)))
            start += part.shape[self.axis]
        return found

    def vjp(self, grad: Node, out: Node) -> Gradients:
        return [Slice(part.shape, start, (1,) * out.rank)(grad) for part, start in zip(out.inputs, self.starts(out))]
