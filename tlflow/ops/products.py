"""Products of two tensors. Batch axes stay axes of the contraction, so nothing is reshaped or copied."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_letters, ascii_uppercase

from tlflow import graph as g
from tlflow.graph import Dim, Node
from tlflow.ops.common import axis_of, error, expect_rank, shown


def batch_letters(count: int) -> str:
    """Names for leading axes, apart from the lower-case letters of a spec."""
    return ascii_uppercase[:count]


def _without_stretched(x: Node, core: int, batch: g.Shape) -> tuple[Node, str]:
    """The tensor without the batch axes that only broadcast, and the letters of the others."""
    leading = x.rank - core
    aligned = zip(batch_letters(len(batch))[len(batch) - leading :], x.shape, batch[len(batch) - leading :])
    kept = {letter: size for letter, size, common in aligned if size != 1 or common == 1}
    return g.reshape(x, (*kept.values(), *x.shape[leading:])), "".join(kept)


def matmul(a: Node, b: Node) -> Node:
    """As NumPy's: batch axes broadcast, and a vector is a row on the left and a column on the right."""
    for x in (a, b):
        expect_rank(x, 1, "an operand of `matmul`")
    rows = "i" if a.rank > 1 else ""
    columns = "j" if b.rank > 1 else ""
    batch = g.broadcast_shape([a.shape[:-2], b.shape[:-2]], [a, b])
    a, left = _without_stretched(a, len(rows) + 1, batch)
    b, right = _without_stretched(b, len(columns) + 1, batch)
    return g.contract(f"{left}{rows}k,{right}k{columns}->{batch_letters(len(batch))}{rows}{columns}", a, b)


def dot(a: Node, b: Node) -> Node:
    for x in (a, b):
        expect_rank(x, 1, "an operand of `dot`", exactly=True)
    return matmul(a, b)


def linear(x: Node, weight: Node) -> Node:
    """The last axis times a weight of shape `[outputs, inputs]`."""
    expect_rank(x, 1, "a linear layer's input")
    expect_rank(weight, 2, "a linear layer's weight", exactly=True)
    message = f"the layer takes {weight.shape[1]} inputs, but gets {x.shape[-1]}, in a tensor of shape {shown(x)}"
    g.unify(x.shape[-1], weight.shape[1], message, [x, weight])
    batch = batch_letters(x.rank - 1)
    return g.contract(f"{batch}i,oi->{batch}o", x, weight)


def dot_general(
    a: Node,
    b: Node,
    summed_a: Sequence[Dim],
    summed_b: Sequence[Dim],
    batch_a: Sequence[Dim] = (),
    batch_b: Sequence[Dim] = (),
) -> Node:
    """The result has the batch axes, then the other axes of `a`, then those of `b`."""
    if len(summed_a) != len(summed_b) or len(batch_a) != len(batch_b):
        raise error("both tensors need as many contracting axes, and as many batch axes", a, b)
    paired_a, paired_b = (
        [axis_of(x, axis) for axis in axes] for x, axes in ((a, (*batch_a, *summed_a)), (b, (*batch_b, *summed_b)))
    )
    if len(set(paired_a)) < len(paired_a) or len(set(paired_b)) < len(paired_b):
        raise error("an axis appears twice among the contracting and batch axes", a, b)
    left = ascii_letters[: a.rank]
    shared = {axis_b: left[axis_a] for axis_a, axis_b in zip(paired_a, paired_b)}
    right = "".join(shared.get(axis, ascii_letters[a.rank + axis]) for axis in range(b.rank))
    batch = "".join(left[axis] for axis in paired_a[: len(batch_a)])
    free = "".join(letter for letter in left + right if letter not in shared.values())
    return g.contract(f"{left},{right}->{batch}{free}", a, b)
