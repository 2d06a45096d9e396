"""Where a gradient counts.

Compiled code computes both sides of an `if`, and the rows that a mask leaves out. Giving those a gradient of 0 is not
enough, because the chain rule multiplies that 0 by whatever they hold, and 0 times NaN is NaN. So a gradient that has
passed a `choose` travels with a mask of the elements that the result depends on. Each primitive maps that mask to its
inputs, and the gradient is set to 0 outside it just before it is summed with any other.

A mask may hold more elements than it must, but never fewer. It has rank 0, or its tensor's rank with a size of 1 along
each axis where it does not vary. None stands for every element.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tlflow import graph as g
from tlflow.base.dtypes import DType
from tlflow.graph.node import Node, older_than, topological
from tlflow.graph.sizes import Shape, product


@dataclass(frozen=True)
class Masked:
    """A gradient and its mask. Outside the mask it holds zeros if it is clean, and else anything."""

    grad: Node
    mask: Node | None = None
    is_clean: bool = True

    @classmethod
    def nowhere(cls, x: Node) -> Masked:
        return cls(g.zeros_like(x), g.constant(False))

    @property
    def is_nowhere(self) -> bool:
        return self.mask is not None and g.constant_value(self.mask) is False

    def cleaned(self) -> Node:
        return self.grad if self.mask is None or self.is_clean else g.choose(self.mask, self.grad, 0)

    def only_where(self, condition: Node) -> Masked:
        return Masked(self.grad, condition if self.mask is None else self.mask & condition, is_clean=False)

    def fitted(self, x: Node) -> Masked:
        """As the gradient of `x`, whose sizes may have other names."""
        assert self.grad.rank == x.rank, f"{x} got the gradient {self.grad}"
        mask = None if self.mask is None else fit(self.mask, x.shape)
        return Masked(g.resize(g.cast(self.grad, x.dtype), x.shape), mask, self.is_clean)

    def __add__(self, other: Masked) -> Masked:
        if self.is_nowhere or other.is_nowhere:
            return other if self.is_nowhere else self
        if is_same(self.mask, other.mask):
            return Masked(self.grad + other.grad, self.mask, self.is_clean and other.is_clean)
        return Masked(self.cleaned() + other.cleaned(), _union(self.mask, other.mask))


def fit(mask: Node, shape: Shape) -> Node:
    """A condition that broadcasts to the shape, as a mask."""
    if all(size == 1 for size in mask.shape):
        return g.reshape(mask, ())
    mask = g.reshape(mask, (*[1] * (len(shape) - mask.rank), *mask.shape))
    return g.resize(mask, [1 if own == 1 else size for own, size in zip(mask.shape, shape)])


def _parts(mask: Node) -> tuple[Node | None, Node, bool]:
    """As `only_where` built it: the earlier mask, the condition, and whether that must hold or fail."""
    earlier, condition = mask.inputs if mask.op is g.bit_and else (None, mask)
    if condition.op is g.bit_xor and g.constant_value(condition.inputs[1]) is True:
        return earlier, condition.inputs[0], False
    return earlier, condition, True


def is_same(a: Node | None, b: Node | None) -> bool:
    return a is b or (a is not None and b is not None and _parts(a) == _parts(b))


def _union(a: Node | None, b: Node | None) -> Node | None:
    """The two sides of one `if` give back the mask from before it, so the code above the `if` pays nothing."""
    if a is None or b is None:
        return None
    (before_a, condition_a, holds_a), (before_b, condition_b, holds_b) = _parts(a), _parts(b)
    if before_a is before_b and condition_a is condition_b:
        return a if holds_a == holds_b else before_a
    if before_a is b or before_b is a:
        return b if before_a is b else a
    return a | b


def _any(mask: Node, axes: Sequence[int] | None = None) -> Node:
    """Over these axes, which stay; or over all, to rank 0."""
    if axes is None:
        return g.reduce(g.MAX, mask)
    return g.reduce(g.MAX, mask, [axis for axis in axes if mask.shape[axis] != 1], keep=True)


def can_stay_dirty(node: Node, mask: Node) -> bool:
    """Whether the node's gradient rule keeps what is outside the mask apart from what is inside."""
    if isinstance(node.op, g.Take | g.Slice | g.Scatter):
        return False  # it could, but cleaning a whole table afterwards costs more
    return not mask.rank or isinstance(node.op, g.Elementwise | g.Cast | g.Reduce | g.Reshape | g.Transpose)


def stays_clean(node: Node) -> bool:
    """Whether the node's gradient rule only moves and adds elements."""
    return isinstance(node.op, g.View | g.Take | g.Scatter | g.Concat | g.Cast) or node.op in (g.add, g.subtract)


def without_unused(node: Node, mask: Node) -> Node:
    """A contraction's gradient sums over the other operand's rows too, so those that do not count become zeros."""
    if not mask.rank or not isinstance(node.op, g.Contract):
        return node
    pairs = zip(node.inputs, _of_inputs(node, mask))
    return node.rebuilt(tuple(g.choose(own, x, 0) if own.rank else x for x, own in pairs))


def of_inputs(node: Node, mask: Node, reached: Collection[Node]) -> list[Node]:
    """For each input, the elements that the masked elements of the node depend on. `reached` have gradients."""
    if mask.rank and isinstance(node.op, g.Composite) and node.op.rule and reached:
        return _through_composition(node, mask, reached)
    return _of_inputs(node, mask)


def _through_composition(node: Node, mask: Node, operands: Collection[Node]) -> list[Node]:
    """A rule tells nothing of which elements it mixes, but the composition that it stands for does."""
    is_older = older_than(min(x.serial for x in operands))
    found = {node.inputs[0]: mask}
    for inner in reversed(topological(node.inputs[:1], lambda x: x in operands or is_older(x))):
        if inner in operands or is_older(inner) or inner not in found:
            continue
        inputs = inner.inputs[:1] if isinstance(inner.op, g.Composite) else inner.inputs
        for x, own in zip(inputs, _of_inputs(inner, found[inner])):
            found[x] = own if found.get(x, own) is own else found[x] | own
    return [found[x] if x in found else _any(mask) for x in node.inputs]


def _of_inputs(node: Node, mask: Node) -> list[Node]:
    """The inputs that `_known` leaves out count whole, as long as any element of the node does."""
    if not mask.rank:
        return [mask] * len(node.inputs)
    known = _known(node, mask)
    return [fit(known[k], x.shape) if k in known else _any(mask) for k, x in enumerate(node.inputs)]


def _known(node: Node, mask: Node) -> dict[int, Node]:
    op = node.op
    match op:
        case g.Elementwise() | g.Cast() | g.Complex() | g.Imaginary():
            return dict.fromkeys(range(len(node.inputs)), mask)
        case g.Composite() | g.After():
            return {0: mask}
        case g.Transpose():
            return {0: g.transpose(mask, op.inverse)}
        case g.Reshape():
            return {0: _reshaped(mask, node.shape, node.inputs[0].shape)}
        case g.Reduce():
            kept = iter(mask.shape)
            return {0: g.reshape(mask, [1 if axis in op.axes else next(kept) for axis in range(node.inputs[0].rank)])}
        case g.Broadcast():
            own = {axis for axis, size in zip(op.axes, node.inputs[0].shape) if size != 1}
            merged = _any(mask, [axis for axis in range(node.rank) if axis not in own])
            return {0: g.reshape(merged, [merged.shape[axis] for axis in op.axes])}
        case g.Contract():
            return {0: _by_letters(mask, op.out, op.left), 1: _by_letters(mask, op.out, op.right)}
        case g.CumulativeSum():
            return {0: _any(mask, [op.axis])}
        case g.Scatter():
            table = g.broadcast(mask, node.shape[: op.batch] + mask.shape[op.batch :])
            return {0: mask, 2: g.Take(op.axis, op.batch)(table, node.inputs[1])}
        case g.Concat():
            if mask.shape[op.axis] == 1:
                return dict.fromkeys(range(len(node.inputs)), mask)
            parts = enumerate(zip(op.starts(node), node.inputs))
            return {k: _moved_back(mask, g.Slice(x.shape, at, (1,) * x.rank)) for k, (at, x) in parts}
        case g.Slice():
            return {0: _moved_back(mask, g.Pad(node.inputs[0].shape, op.starts, op.steps))}
        case g.Pad():
            return {0: _moved_back(mask, g.Slice(node.inputs[0].shape, op.starts, op.steps))}
        case g.Take():
            return {0: _taken(mask, node, op)}
    return {}


def _reshaped(mask: Node, old: Shape, new: Shape) -> Node:
    """The last axes keep their size of 1, as far as the two shapes can be cut at the same place."""
    first = max(axis for axis, size in enumerate(mask.shape) if size != 1) + 1
    for cut in range(first, len(old)):
        for new_cut in range(len(new)):
            if product(old[cut:]) == product(new[new_cut:]) != 0:
                whole = g.broadcast(mask, old[:cut] + mask.shape[cut:])
                return g.Reshape((*new[:new_cut], *[1] * (len(new) - new_cut)))(whole)
    return g.Reshape(new)(g.broadcast(mask, old))


def _by_letters(mask: Node, out: str, own: str) -> Node:
    merged = _any(mask, [axis for axis, letter in enumerate(out) if letter not in own])
    sizes = dict(zip(out, merged.shape))
    shared = [letter for letter in out if letter in own]
    merged = g.reshape(merged, [sizes[letter] for letter in shared])
    merged = g.transpose(merged, [shared.index(letter) for letter in own if letter in shared])
    return g.reshape(merged, [sizes.get(letter, 1) for letter in own])


def _moved_back(mask: Node, adjoint: g.Slice | g.Pad) -> Node:
    """Axes along which the mask does not vary keep their size of 1."""
    varies = [size != 1 for size in mask.shape]

    def only_varying(values: Sequence[Any], neutral: int) -> tuple[Any, ...]:
        return tuple(value if is_varying else neutral for value, is_varying in zip(values, varies))

    view = type(adjoint)(
        only_varying(adjoint.shape, 1), only_varying(adjoint.starts, 0), only_varying(adjoint.steps, 1)
    )
    return view(mask) if isinstance(view, g.Slice) else view(mask, g.constant(False))


def _taken(mask: Node, node: Node, op: g.Take) -> Node:
    """Counts how often each part of the table is taken. The axes that the index does not touch may keep a size of 1."""
    table, index = node.inputs
    after = op.axis + index.rank - op.batch
    shape = (*table.shape[: op.batch], *mask.shape[op.batch : op.axis], table.shape[op.axis], *mask.shape[after:])
    uses = g.cast(g.broadcast(mask, op.selected_shape(shape, index.shape)), DType.f32)
    return g.Scatter(op.axis, op.batch, True)(g.constant(0.0, shape), index, uses) > 0
