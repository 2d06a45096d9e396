"""Convolution: padding, sliding windows, and one contraction.

Tensors are `[batch, channels, *space]`. A setting is one number, or one for each axis of space.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import TypeAlias

from tlflow import graph as g
from tlflow.graph import Dim, Gradients, Node, Number
from tlflow.graph.sizes import ceil_div
from tlflow.ops.common import as_float, error, expect_rank, fixed, pull_back, require, shown

Setting: TypeAlias = "Dim | Sequence[Dim]"


def per_axis(setting: Setting, rank: int, name: str) -> list[Dim]:
    values = list(setting) if isinstance(setting, Sequence) else [setting] * rank
    if len(values) != rank:
        raise error(f"the {name} {values} needs one number for each of {rank} axes")
    return values


@dataclass(frozen=True)
class Sliding:
    """How a window moves over the axes of space. A composite's settings begin with these four tuples."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @staticmethod
    def checked(rank: int, kernel: Setting, stride: Setting, padding: Setting, dilation: Setting = 1) -> Sliding:
        def for_each_axis(setting: Setting, name: str, least: int) -> tuple[int, ...]:
            values = [fixed(n, f"the {name}") for n in per_axis(setting, rank, name)]
            if min(values) < least:
                raise error(f"the {name} must be at least {least}, but is {min(values)}")
            return tuple(values)

        return Sliding(
            for_each_axis(kernel, "kernel size", 1),
            for_each_axis(stride, "stride", 1),
            for_each_axis(padding, "padding", 0),
            for_each_axis(dilation, "dilation", 1),
        )

    @property
    def last_axes(self) -> range:
        """The axes of space in a tensor, and those within a window in its `windows`."""
        return range(-len(self.kernel), 0)

    def windows(self, x: Node, fill: Number = 0) -> Node:
        """`[..., *positions, *kernel]`. Negative padding crops."""
        axes = [x.rank + axis for axis in self.last_axes]
        for axis, margin in zip(axes, self.padding):
            size = x.shape[axis]
            x = g.pad(x, axis, margin, margin, fill) if margin >= 0 else g.narrow(x, axis, -margin, size + 2 * margin)
        for axis, size, stride, dilation in zip(axes, self.kernel, self.stride, self.dilation):
            x = g.windows(x, axis, size, stride, dilation)
        return x


def convolve(
    x: Node, weight: Node, padding: Setting = 0, stride: Setting = 1, dilation: Setting = 1, groups: Dim = 1
) -> Node:
    """With a weight of shape `[outputs, inputs / groups, *kernel]`."""
    expect_rank(x, weight.rank, f"for a weight of shape {shown(weight)}, the input", exactly=True)
    sliding = Sliding.checked(weight.rank - 2, weight.shape[2:], stride, padding, dilation)
    count, (outputs, inputs) = fixed(groups, "`groups`"), weight.shape[:2]
    if count < 1 or outputs % count != 0:
        raise error(f"{outputs} output channels do not divide into {count} groups", weight)
    message = f"the convolution takes {count * inputs} channels, but gets {x.shape[1]}, in a tensor of shape {shown(x)}"
    g.unify(x.shape[1], count * inputs, message, [x, weight])

    settings = [*astuple(sliding), count]
    if cropped := _without_idle_taps(x, weight, sliding):
        value = convolve(*cropped, 0, stride, dilation, groups)
        return g.composite("convolution", value, [x, weight], settings=settings)

    def rule(grad: Node, value: Node, x: Node, weight: Node) -> Gradients:
        of_weight = pull_back(lambda weight: _correlate(x, weight, sliding, count), weight, grad)
        return _input_gradient(grad, weight, x, sliding, count), of_weight

    value = _correlate(x, weight, sliding, count)
    return g.composite("convolution", value, [x, weight], rule, settings)


def convolve_transposed(
    x: Node,
    weight: Node,
    stride: Setting = 1,
    padding: Setting = 0,
    output_padding: Setting = 0,
    groups: Dim = 1,
    dilation: Setting = 1,
) -> Node:
    """The adjoint of `convolve` with the same weight, whose shape is here `[inputs, outputs / groups, *kernel]`."""
    expect_rank(x, weight.rank, f"for a weight of shape {shown(weight)}, the input", exactly=True)
    sliding = Sliding.checked(weight.rank - 2, weight.shape[2:], stride, padding, dilation)
    count, inputs = fixed(groups, "`groups`"), weight.shape[0]
    if count < 1 or inputs % count != 0:
        raise error(f"{inputs} input channels do not divide into {count} groups", weight)
    message = f"the convolution takes {inputs} channels, but gets {x.shape[1]}, in a tensor of shape {shown(x)}"
    g.unify(x.shape[1], inputs, message, [x, weight])
    extras = tuple(fixed(n, "the output padding") for n in per_axis(output_padding, x.rank - 2, "output padding"))
    shape = [x.shape[0], count * weight.shape[1]]
    for size, extra, (kernel, step, margin, spacing) in zip(x.shape[2:], extras, zip(*astuple(sliding))):
        if not 0 <= extra < max(step, spacing):
            raise error(f"the output padding must be from 0 up to the stride or the dilation, but is {extra}")
        shape.append((size - 1) * step + spacing * (kernel - 1) + 1 + extra - 2 * margin)
        require(g.at_most(1, size) & g.at_most(1, shape[-1]), f"a padding of {margin} leaves nothing of {shown(x)}", x)
    dtype = g.common_type([x, weight])
    x, weight = (as_float(g.cast(part, dtype)) for part in (g.resize(x, (x.shape[0], inputs, *x.shape[2:])), weight))

    def extended(x: Node) -> Node:
        """With a zero for each further window that the output padding makes room for."""
        for axis, extra, step in zip(sliding.last_axes, extras, sliding.stride):
            x = g.pad(x, axis, 0, extra // step)
        return x

    def rule(grad: Node, value: Node, x: Node, weight: Node) -> Gradients:
        of_x = convolve(grad, g.conjugate(weight), sliding.padding, sliding.stride, sliding.dilation, count)
        for axis in sliding.last_axes:
            of_x = g.narrow(of_x, axis, 0, x.shape[axis])
        return of_x, g.conjugate(
            pull_back(lambda weight: _correlate(grad, weight, sliding, count), weight, extended(x))
        )

    value = _input_gradient(extended(x), g.conjugate(weight), g.constant(0, shape, x.dtype), sliding, count)
    value = g.composite("transposed_convolution", value, [x, weight], rule, [*astuple(sliding), count, extras])
    return g.cast(value, dtype) if dtype.is_half else value


def _input_gradient(grad: Node, weight: Node, x: Node, sliding: Sliding, groups: int) -> Node:
    """Of the convolution of a tensor like `x`. No way of computing it multiplies by the zeros between strides."""
    if _has_phases(x, sliding):
        return _gradient_by_phases(grad, g.conjugate(weight), x.shape, sliding, groups)
    if set(sliding.stride) != {1}:
        return pull_back(lambda x: _correlate(x, weight, sliding, groups), x, grad)
    # It is the gradient's own convolution with the mirrored weight.
    for axis in sliding.last_axes:
        weight = g.flip(weight, axis)
    margins = tuple(d * (k - 1) - p for k, p, d in zip(sliding.kernel, sliding.padding, sliding.dilation))
    return _correlate(grad, g.conjugate(weight), replace(sliding, padding=margins), groups, backward=True)


def _without_idle_taps(x: Node, weight: Node, sliding: Sliding) -> tuple[Node, Node] | None:
    """On a small image, a kernel's edge may see only padding. If so, gives the padded input and the kernel's rest."""
    idle = []
    for size, (kernel, stride, margin, dilation) in zip(x.shape[2:], zip(*astuple(sliding))):
        before = after = 0
        if isinstance(size, int):
            last_start = (size + 2 * margin - dilation * (kernel - 1) - 1) // stride * stride
            before = sum(tap * dilation + last_start < margin for tap in range(margin // dilation))
            after = sum((kernel - 1 - tap) * dilation >= margin + size for tap in range(margin // dilation))
        idle.append((before, after) if before + after < kernel else (0, 0))
    if not any(map(any, idle)):
        return None
    for axis, (before, after), margin, dilation in zip(sliding.last_axes, idle, sliding.padding, sliding.dilation):
        x = g.pad(x, axis, margin - before * dilation, margin - after * dilation)
    # The gradient of a `take` is a scatter, which leaves the weight's update one dense loop.
    taps = g.positions(sliding.kernel)
    for axis, (before, after) in zip(sliding.last_axes, idle):
        taps = g.narrow(taps, axis, before, taps.shape[axis] - before - after)
    return x, g.take(g.reshape(weight, (*weight.shape[:2], g.product(sliding.kernel))), taps, 2)


def _has_phases(x: Node, sliding: Sliding) -> bool:
    """Whether the windows take strides, and yet overlap."""
    is_plain = set(sliding.dilation) == {1} and not g.variables(*x.shape[2:]) and 1 < math.prod(sliding.stride) <= 8
    return is_plain and all(map(operator.lt, sliding.stride, sliding.kernel))


def _gradient_by_phases(grad: Node, weight: Node, shape: g.Shape, sliding: Sliding, groups: int) -> Node:
    """The input's gradient. Positions that lie a stride apart meet the same taps, so they are one plain convolution."""
    rank, sizes = len(sliding.kernel), g.concrete(shape[2:])
    steps = [ceil_div(size, stride) for size, stride in zip(sizes, sliding.stride)]
    axes = list(zip(sliding.last_axes, steps, sliding.kernel, sliding.stride, sliding.padding))
    for axis, count, kernel, stride, margin in axes:
        after = count + ceil_div(margin, stride) - grad.shape[axis]
        grad = g.pad(grad, axis, (kernel - 1) // stride, g.largest(after, 0))
    phases = []
    for phase in itertools.product(*map(range, sliding.stride)):
        rows, taps = grad, weight
        for offset, (axis, count, kernel, stride, margin) in zip(phase, axes):
            shift, first = divmod(offset + margin, stride)
            own = range(first, kernel, stride)
            taps = g.narrow(taps, axis, own[-1], len(own), -stride)
            rows = g.narrow(rows, axis, (kernel - 1) // stride + shift - len(own) + 1, count + len(own) - 1)
        plain = Sliding(g.concrete(taps.shape[2:]), (1,) * rank, (0,) * rank, (1,) * rank)
        part = g.transpose(_correlate(rows, taps, plain, groups, backward=True), (0, *range(2, 2 + rank), 1))
        phases.append(g.reshape(part, (*part.shape[:-1], 1, shape[1])))
    # Channels go last in memory, as in the products.
    woven = g.reshape(g.concat(phases, -2), (shape[0], *steps, *sliding.stride, shape[1]))
    woven = g.transpose(woven, (0, 2 * rank + 1, *(axis for k in range(1, rank + 1) for axis in (k, k + rank))))
    woven = g.reshape(woven, (*shape[:2], *map(operator.mul, steps, sliding.stride)))
    for axis, size in zip(sliding.last_axes, sizes):
        woven = g.narrow(woven, axis, 0, size)
    return woven


def _correlate(x: Node, weight: Node, sliding: Sliding, groups: int, backward: bool = False) -> Node:
    """Backward, the sum runs over the weight's outputs and not its inputs."""
    space, taps = "xyz"[: len(sliding.kernel)], "uvw"[: len(sliding.kernel)]
    if groups == weight.shape[0] and weight.shape[1] == 1:  # depthwise
        filters = g.reshape(weight, (groups, *sliding.kernel))
        return g.contract(f"nc{space}{taps},c{taps}->nc{space}", sliding.windows(x), filters)
    channels = "co" if backward else "oc"
    if groups == 1:
        return g.contract(f"nc{space}{taps},{channels}{taps}->no{space}", sliding.windows(x), weight)
    grouped = g.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    filters = g.reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    out = g.contract(f"ngc{space}{taps},g{channels}{taps}->ngo{space}", sliding.windows(grouped), filters)
    return g.reshape(out, (out.shape[0], groups * out.shape[2], *out.shape[3:]))
