"""Operations that rearrange, cut and extend axes."""

from __future__ import annotations

from collections.abc import Sequence

from tlflow import graph as g
from tlflow.graph import Dim, DType, Node, Operand
from tlflow.graph.sizes import ceil_div
from tlflow.ops.common import as_element, axis_of, error, expect_rank, fixed, require, shown

_MOST_PARTS = 10_000  # of a split, each of which is a node


def permute(x: Node, order: Sequence[Dim]) -> Node:
    return g.transpose(x, [axis_of(x, axis) for axis in order])


def swap_axes(x: Node, first: Dim = -2, second: Dim = -1) -> Node:
    a, b = axis_of(x, first), axis_of(x, second)
    return g.transpose(x, [b if axis == a else a if axis == b else axis for axis in range(x.rank)])


def move_axis(x: Node, source: Dim, target: Dim) -> Node:
    order = list(range(x.rank))
    order.insert(axis_of(x, target), order.pop(axis_of(x, source)))
    return g.transpose(x, order)


def squeeze(x: Node, axis: Dim | None = None) -> Node:
    """Drops the axis, or every axis, if its size is the constant 1."""
    chosen = range(x.rank) if axis is None else [axis_of(x, axis)]
    return g.reshape(x, [size for k, size in enumerate(x.shape) if not (size == 1 and k in chosen)])


def unsqueeze(x: Node, axis: Dim) -> Node:
    at = g.normal_axis(fixed(axis, "an axis"), x.rank + 1)
    return g.reshape(x, (*x.shape[:at], 1, *x.shape[at:]))


def flatten(x: Node, start: Dim = 0) -> Node:
    at = axis_of(x, start) if x.rank else 0
    return g.reshape(x, (*x.shape[:at], g.product(x.shape[at:])))


def broadcast_to(x: Node, shape: Sequence[Dim], axes: Sequence[Dim] | None = None) -> Node:
    for size in shape:
        require(g.at_most(0, size), f"cannot broadcast {shown(x)} to {g.format_shape(shape)}", x)
    return g.broadcast(x, shape, None if axes is None else [fixed(axis, "an axis") for axis in axes])


def expand(x: Node, shape: Sequence[Dim]) -> Node:
    """As `broadcast_to`, where -1 keeps the size of an axis."""
    own = [*[-1] * (len(shape) - x.rank), *x.shape]
    return broadcast_to(x, [kept if size == -1 else size for size, kept in zip(shape, own)])


def position(index: Operand, size: Dim) -> Dim | Node:
    """An index that may be known only at run time. A negative one counts from the end."""
    if isinstance(index, float) or (isinstance(index, Node) and index.dtype.is_float):
        raise error("an index must be an integer, not a float")
    if isinstance(index, Node):
        return g.select(index < 0, g.cast(index, DType.i64) + size, index)
    return index + size if g.current_stage().facts.decide(g.at_most(index, -1)) else index


def narrow(x: Node, axis: Dim, start: Operand, length: Dim) -> Node:
    along = axis_of(x, axis)
    return g.narrow(x, along, position(start, x.shape[along]), length)


def slice_span(size: Dim, start: Dim, length: Dim) -> tuple[Dim, Dim]:
    """The start and length that are left once the start has wrapped and both have clamped."""
    first, decide = g.slice_bound(start, size), g.current_stage().facts.decide
    length = length if decide(g.at_most(0, length)) else g.largest(0, length)
    return first, length if decide(g.at_most(length, size - first)) else g.smallest(length, size - first)


def slice_length(x: Node, axis: Dim, start: Dim, length: Dim) -> Node:
    along = axis_of(x, axis)
    return g.narrow(x, along, *slice_span(x.shape[along], start, length))


def slice_range(x: Node, axis: Dim, start: Dim, end: Dim, step: Dim = 1) -> Node:
    return g.slice_axis(x, axis_of(x, axis), start, end, fixed(step, "a slice's step"))


def truncate(x: Node, axis: Dim, length: Dim) -> Node:
    return slice_length(x, axis, 0, length)


def pad(x: Node, before: Dim, after: Dim, value: Operand = 0, axis: Dim = -1) -> Node:
    return g.pad(x, axis_of(x, axis), before, after, as_element(value, x.dtype))


def pad_to(x: Node, axis: int, size: Dim) -> Node:
    """With zeros at the end. A longer tensor stays as it is."""
    missing = size - x.shape[axis]
    return g.pad(
        x, axis, 0, missing if g.current_stage().facts.decide(g.at_most(0, missing)) else g.largest(0, missing)
    )


def pad_to_match(x: Node, axis: Dim, other: Node) -> Node:
    return pad_to(x, axis_of(x, axis), other.shape[axis_of(other, axis)])


def concatenate(parts: Sequence[Node], axis: Dim = 0) -> Node:
    if not parts:
        raise error("there are no tensors to join")
    return g.concat(parts, axis_of(parts[0], axis))


def split(x: Node, sizes: Dim | Sequence[Dim], axis: Dim = 0) -> tuple[Node, ...]:
    """Parts of these sizes, or of this one size with the last part maybe smaller."""
    along = axis_of(x, axis)
    whole = x.shape[along]
    if not isinstance(sizes, Sequence):
        require(g.at_most(1, sizes), f"the size of a part must be at least 1, but is {sizes}")
        count = whole // sizes if whole % sizes == 0 else (whole - 1) // sizes + 1
        return _equal_parts(x, along, sizes, max(fixed(count, "the number of parts"), 1))
    g.unify(sum(sizes, 0), whole, f"the sizes {g.format_shape(sizes)} must add up to axis {along} of {shown(x)}", [x])
    return tuple(g.narrow(x, along, sum(sizes[:k], 0), size) for k, size in enumerate(sizes))


def chunk(x: Node, count: Dim, axis: Dim = 0) -> tuple[Node, ...]:
    """The smallest equal parts of which `count` cover the axis. Fewer may do, unless its size is symbolic."""
    along, count = axis_of(x, axis), fixed(count, "the number of chunks")
    if count < 1:
        raise error(f"the number of chunks must be at least 1, but is {count}")
    size = ceil_div(x.shape[along], count)
    return split(x, size, along) if isinstance(size, int) and size else _equal_parts(x, along, size, count)


def _equal_parts(x: Node, axis: int, size: Dim, count: int) -> tuple[Node, ...]:
    if count > _MOST_PARTS:
        raise error(f"a tensor can be cut into at most {_MOST_PARTS:,} parts, not {count:,}; loop over slices", x)
    rest = x.shape[axis] - (count - 1) * size
    require(g.at_most(1, rest) | g.at_most(x.shape[axis], 0), f"axis {axis} of {shown(x)} has no {count} chunks", x)
    return tuple(g.narrow(x, axis, k * size, size if k < count - 1 else rest) for k in range(count))


def roll(x: Node, shifts: Dim | Sequence[Dim], axes: Dim | Sequence[Dim] | None = None) -> Node:
    """What is shifted past the end comes in at the start. Without axes, all elements are one row."""
    shifts = shifts if isinstance(shifts, Sequence) else [shifts]
    if axes is None:
        return g.reshape(roll(flatten(x), shifts, 0), x.shape)
    axes = axes if isinstance(axes, Sequence) else [axes]
    if len(shifts) != len(axes):
        raise error(f"`roll` needs one axis for each shift, but has {len(axes)} for {len(shifts)}")
    for shift, axis in zip(shifts, axes):
        x = _rolled(x, shift, axis_of(x, axis))
    return x


def _rolled(x: Node, shift: Dim, axis: int) -> Node:
    size = x.shape[axis]
    if size == 0 or (kept := -shift % size) == 0:
        return x
    if isinstance(kept, int):
        return g.concat([g.narrow(x, axis, kept, size - kept), g.narrow(x, axis, 0, kept)], axis)
    sources = g.iota([size]) + kept
    return g.take(x, g.select(sources < size, sources, sources - size), axis)


def flip(x: Node, axis: Dim) -> Node:
    return g.flip(x, axis_of(x, axis))


def _past_diagonal(x: Node) -> Node:
    """For each element of the last two axes, its column less its row."""
    expect_rank(x, 2, "a matrix")
    return g.Iota(x.shape[-2:], DType.i32, 0, (-1, 1))()


def tril(x: Node, offset: Operand = 0) -> Node:
    return g.select(_past_diagonal(x) <= offset, x, g.zeros_like(x))


def triu(x: Node, offset: Operand = 0) -> Node:
    return g.select(_past_diagonal(x) >= offset, x, g.zeros_like(x))


def diagonal(x: Node, first: Dim = 0, second: Dim = 1) -> Node:
    """The two axes give way to one at the end."""
    pair = axis_of(x, first), axis_of(x, second)
    if pair[0] == pair[1]:
        raise error(f"a diagonal needs two different axes, but both are {pair[0]}", x)
    matrices = g.transpose(x, [*(axis for axis in range(x.rank) if axis not in pair), *pair])
    rows, columns = matrices.shape[-2:]
    flat, count = flatten(matrices, -2), g.smallest(rows, columns)
    if isinstance(columns, int):
        return g.Slice((*flat.shape[:-1], count), (0,) * flat.rank, (*[1] * (flat.rank - 1), columns + 1))(flat)
    return g.Take(flat.rank - 1, 0)(flat, g.Iota((count,), DType.i64, 0, (columns + 1,))())


def diag_embed(x: Node) -> Node:
    expect_rank(x, 1, "a diagonal")
    rows = g.broadcast(x, (*x.shape, x.shape[-1]), range(x.rank))
    return g.select(g.equal(_past_diagonal(rows), 0), rows, g.zeros_like(rows))
