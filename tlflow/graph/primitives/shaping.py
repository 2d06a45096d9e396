"""Builders of views, which check their operands' shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tlflow import graph as g
from tlflow.graph.context import current_stage
from tlflow.graph.facts import at_most, same_size
from tlflow.graph.node import Node, Operand
from tlflow.graph.primitives.views import Broadcast, Concat, Pad, Reshape, Slice, Transpose, Windows
from tlflow.graph.sizes import Dim, Shape, format_shape, largest, product, smallest, variables


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise current_stage().error(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def unify(a: Dim, b: Dim, message: str | Callable[[], str], operands: Sequence[Node] = ()) -> Dim:
    """Require two sizes to be equal, and return the one that stands for both."""
    if a == b:
        return a
    stage = current_stage()
    stage.require(same_size(a, b), message, operands)
    return b if isinstance(b, int) else stage.facts.simplify(a)


def resize(x: Node, shape: Sequence[Dim]) -> Node:
    """The tensor under a shape that is already known to equal its own."""
    return x if x.shape == tuple(shape) else Slice(tuple(shape), (0,) * x.rank, (1,) * x.rank)(x)


def expect_shape(x: Node, shape: Sequence[Dim], what: str = "the tensor") -> Node:
    """The tensor, required to have a shape."""

    def message() -> str:
        return f"{what} must have shape {format_shape(shape)}, but has {format_shape(x.shape)}"

    if x.rank != len(shape):
        raise current_stage().error(message(), [x])
    for have, want in zip(x.shape, shape):
        unify(have, want, message, [x])
    return resize(x, shape)


def reshape(x: Node, shape: Sequence[Dim]) -> Node:
    """One size may be -1."""
    if x.shape == tuple(shape):
        return x
    stage = current_stage()

    def message() -> str:
        return f"cannot reshape {format_shape(x.shape)} ({x.count} elements) to {format_shape(shape)}"

    given = [size for size in shape if size != -1]
    if len(shape) - len(given) > 1 or (len(given) < len(shape) and 0 in given):
        raise stage.error(f"{message()}: the size -1 is ambiguous", [x])
    for size in given:
        stage.require(at_most(0, size), message, [x])
    simplify = stage.facts.simplify
    resolved = tuple(simplify(x.count) // simplify(product(given)) if size == -1 else size for size in shape)
    unify(x.count, product(resolved), message, [x])
    return Reshape(resolved)(x)


def transpose(x: Node, order: Sequence[int]) -> Node:
    """The result's axis `k` is the tensor's axis `order[k]`."""
    axes = tuple(normal_axis(axis, x.rank) for axis in order)
    if sorted(axes) != list(range(x.rank)):
        raise current_stage().error(f"{list(order)} is not an order of the axes of {format_shape(x.shape)}", [x])
    return x if list(axes) == sorted(axes) else Transpose(axes)(x)


def broadcast(x: Node, shape: Sequence[Dim], axes: Sequence[int] | None = None) -> Node:
    """The tensor's axes land on `axes`, by default the last ones. A symbolic size never stretches."""
    shape = tuple(shape)
    if x.shape == shape and axes is None:
        return x

    def message() -> str:
        return f"cannot broadcast {format_shape(x.shape)} to {format_shape(shape)}"

    targets = range(len(shape) - x.rank, len(shape)) if axes is None else [normal_axis(a, len(shape)) for a in axes]
    if x.rank > len(shape) or len(set(targets)) != x.rank or len(targets) != x.rank:
        raise current_stage().error(message(), [x])
    for size, axis in zip(x.shape, targets):
        if size != 1:
            unify(size, shape[axis], message, [x])
    if isinstance(x.op, g.Constant):
        return g.Constant(shape, x.dtype, x.op.value, x.op.text)()
    x = resize(x, [1 if size == 1 else shape[axis] for size, axis in zip(x.shape, targets)])
    x = transpose(x, sorted(range(x.rank), key=targets.__getitem__))
    return x if x.shape == shape else Broadcast(shape, tuple(sorted(targets)))(x)


def broadcast_shape(shapes: Sequence[Shape], operands: Sequence[Node] = ()) -> Shape:
    def message() -> str:
        return f"the shapes {' and '.join(format_shape(s) for s in shapes if s)} do not broadcast"

    common: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(common) - len(shape)):
            if size != 1:
                common[axis] = size if common[axis] == 1 else unify(common[axis], size, message, operands)
    return tuple(common)


def broadcast_together(nodes: Sequence[Node]) -> Sequence[Node]:
    if all(node.shape == nodes[0].shape for node in nodes):
        return nodes
    shape = broadcast_shape([node.shape for node in nodes], [node for node in nodes if node.rank])
    return [broadcast(node, shape) for node in nodes]


def _on_axis(values: Sequence[Dim], axis: int, value: Dim) -> Shape:
    return (*values[:axis], value, *values[axis + 1 :])


def _steps(rank: int, axis: int, step: int) -> tuple[int, ...]:
    return tuple(step if k == axis else 1 for k in range(rank))


def narrow(x: Node, axis: int, start: Dim | Node, length: Dim, step: int = 1) -> Node:
    """`length` elements from `start`, which must lie inside. A start that is a scalar tensor is checked as it runs."""
    axis = normal_axis(axis, x.rank)
    stage, size = current_stage(), x.shape[axis]
    if variables(length) & stage.counters.keys():
        raise stage.error(
            f"a size must stay the same in every iteration of a loop, but the length {length} does not", [x]
        )
    stage.require(at_most(0, length), f"the length {length} must not be negative", [x])
    span = (length - 1) * step
    if isinstance(start, Node):
        first = g.cast(g.reshape(start, ()), g.DType.i64)
        inside = (g.minimum(first, first + span) >= 0) & (g.maximum(first, first + span) < size)
        g.check(inside | g.equal(length, 0), first, f"{length} elements from {{value}} do not fit an axis of {size}")
        return g.take(x, g.iota([length]) * step + first, axis)
    low, high = (start, start + span) if step > 0 else (start + span, start)
    fits = at_most(0, low) & at_most(high + 1, size)
    stage.require(
        fits if step == 1 else fits | at_most(length, 0),
        lambda: f"{length} elements from {start} do not fit axis {axis} of {format_shape(x.shape)}",
        [x],
    )
    if variables(start) & stage.counters.keys():
        # As a `take`, its gradient touches only these elements, and not the whole tensor in every iteration.
        return g.take(x, g.Iota((length,), g.DType.i64, start, (step,))(), axis)
    if (start, length, step) == (0, size, 1):
        return x
    return Slice(_on_axis(x.shape, axis, length), _on_axis([0] * x.rank, axis, start), _steps(x.rank, axis, step))(x)


def slice_bound(bound: Dim, size: Dim) -> Dim:
    """A bound that wraps if it is negative, and then clamps to `0..=size`."""
    facts = current_stage().facts
    negative = at_most(bound, -1)
    verdict = facts.decide(negative)
    wrapped = bound + size * (negative.indicator if verdict is None else int(verdict))
    wrapped = wrapped if facts.decide(at_most(0, wrapped)) else largest(0, wrapped)
    return wrapped if facts.decide(at_most(wrapped, size)) else smallest(wrapped, size)


def slice_axis(x: Node, axis: int, start: Dim, end: Dim, step: int = 1) -> Node:
    """As Python slices."""
    if step == 0:
        raise current_stage().error("a slice's step must not be 0", [x])
    if step < 0:
        return slice_axis(flip(x, axis), axis, -1 - start, -1 - end, -step)
    size = x.shape[normal_axis(axis, x.rank)]
    first = slice_bound(start, size)
    length = (slice_bound(end, size) - first + step - 1) // step
    return narrow(
        x, axis, first, length if current_stage().facts.decide(at_most(0, length)) else largest(0, length), step
    )


def flip(x: Node, axis: int) -> Node:
    axis = normal_axis(axis, x.rank)
    return Slice(x.shape, _on_axis([0] * x.rank, axis, x.shape[axis] - 1), _steps(x.rank, axis, -1))(x)


def pad(x: Node, axis: int, before: Dim, after: Dim, fill: Operand = 0, step: int = 1) -> Node:
    """With a step, `step - 1` more elements of `fill` go between neighbours."""
    axis = normal_axis(axis, x.rank)
    current_stage().require(at_most(0, before) & at_most(0, after), f"cannot pad by {before} and {after}", [x])
    if (before, after, step) == (0, 0, 1):
        return x
    shape = _on_axis(x.shape, axis, before + (x.shape[axis] - 1) * step + 1 + after)
    op = Pad(shape, _on_axis([0] * x.rank, axis, before), _steps(x.rank, axis, step))
    return op(x, reshape(g.as_node(fill, x.dtype), ()))


def windows(x: Node, axis: int, size: Dim, stride: int = 1, dilation: int = 1) -> Node:
    """Sliding windows: `axis` counts them, and a new last axis runs through each."""
    axis, stage = normal_axis(axis, x.rank), current_stage()
    span = dilation * (size - 1) + 1
    stage.require(at_most(1, smallest(size, stride, dilation)), "a window's size, stride and dilation must be positive")
    stage.require(at_most(span, x.shape[axis]), f"a window of {span} does not fit axis {axis} of {list(x.shape)}", [x])
    if size != stride or dilation != 1:
        return Windows(axis, size, stride, dilation)(x)
    count = x.shape[axis] // stride
    tiles = Reshape((*x.shape[:axis], count, size, *x.shape[axis + 1 :]))(narrow(x, axis, 0, count * size))
    return transpose(tiles, [*(k for k in range(tiles.rank) if k != axis + 1), axis + 1])


def concat(parts: Sequence[Node], axis: int = 0) -> Node:
    first = parts[0]
    axis, dtype = normal_axis(axis, first.rank), g.common_type(parts)
    shape = first.shape
    for part in parts[1:]:
        message = f"cannot join {format_shape(first.shape)} and {format_shape(part.shape)} along axis {axis}"
        if part.rank != first.rank:
            raise current_stage().error(message, [first, part])
        pairs = enumerate(zip(shape, part.shape))
        shape = tuple(a if k == axis else unify(a, b, message, [first, part]) for k, (a, b) in pairs)
    fitted = [resize(g.cast(part, dtype), _on_axis(shape, axis, part.shape[axis])) for part in parts]
    return Concat(axis)(*fitted) if parts[1:] else first
