"""The contraction of two tensors over a semiring: matmul, convolution and attention are all this."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array
from tlflow.graph.node import Gradients, Node, Primitive, Type
from tlflow.graph.primitives import elementwise
from tlflow.graph.primitives.elementwise import Elementwise
from tlflow.graph.primitives.reductions import LOG_SUM_EXP, MAX, MIN, SUM, Monoid, Reduce, accumulating_type
from tlflow.graph.sizes import Dim, format_shape


@dataclass(frozen=True, repr=False)
class Semiring:
    name: str
    plus: Monoid
    times: Elementwise

    def __repr__(self) -> str:
        return self.name


ARITHMETIC = Semiring("arithmetic", SUM, elementwise.multiply)
MAX_PLUS = Semiring("max_plus", MAX, elementwise.add)
MIN_PLUS = Semiring("min_plus", MIN, elementwise.add)
MAX_TIMES = Semiring("max_times", MAX, elementwise.multiply)
LOG_PLUS = Semiring("log_plus", LOG_SUM_EXP, elementwise.add)
BOOLEAN = Semiring("boolean", MAX, elementwise.bit_and)  # on `bool` operands


@dataclass(frozen=True)
class Contract(Primitive):
    """Axes are named by letters. Each letter is in two or three of the strings, and once in each."""

    left: str
    right: str
    out: str
    semiring: Semiring = ARITHMETIC

    @property
    def summed(self) -> str:
        return "".join(letter for letter in self.left if letter not in self.out)

    def extents(self, a: Node, b: Node) -> dict[str, Dim]:
        return dict(zip(self.right + self.left, b.shape + a.shape))

    def infer(self, *inputs: Node) -> Type:
        extents = self.extents(*inputs)
        return tuple(extents[letter] for letter in self.out), inputs[0].dtype

    def reference(self, *inputs: Array) -> Array:
        if self.semiring is ARITHMETIC:
            return np.asarray(np.einsum(f"{self.left},{self.right}->{self.out}", *inputs, optimize=True))
        letters = self.out + self.summed
        a, b = (
            np.einsum(f"{own}->{''.join(c for c in letters if c in own)}", x)[
                tuple(slice(None) if c in own else None for c in letters)
            ]
            for x, own in zip(inputs, (self.left, self.right))
        )
        return self.reduction.reference(np.asarray(self.semiring.times.reference(a, b)))

    @property
    def reduction(self) -> Reduce:
        """What turns `terms` into the result."""
        return Reduce(self.semiring.plus, tuple(range(len(self.out), len(self.out + self.summed))))

    def terms(self, a: Node, b: Node) -> Node:
        """Every product, with the summed axes last."""
        letters, extents = self.out + self.summed, self.extents(a, b)
        shape = [extents[letter] for letter in letters]
        pairs = (a, self.left), (b, self.right)
        return self.semiring.times(*(g.broadcast(x, shape, [letters.index(c) for c in own]) for x, own in pairs))

    def vjp(self, grad: Node, out: Node) -> Gradients:
        a, b = out.inputs
        if self.semiring is ARITHMETIC:
            return Contract(self.out, self.right, self.left)(grad, b), Contract(self.left, self.out, self.right)(
                a, grad
            )
        first, second = (g.After()(x, grad) for x in (a, b))  # two nodes, even where `a` is `b`
        terms = self.terms(first, second)
        return g.gradients([terms], [self.reduction.term_gradient(grad, out, terms)], [first, second])


def contract(spec: str, a: Node, b: Node, semiring: Semiring = ARITHMETIC) -> Node:
    """As einsum with a spec such as `"bij,bjk->bik"`, under the rule of `Contract`. Sizes of 1 do not stretch."""
    left, right, out = spec.replace("->", ",").split(",")
    assert all(len(set(part)) == len(part) for part in (left, right, out)), spec
    assert all(spec.count(letter) > 1 for letter in left + right + out), spec
    assert (len(left), len(right)) == (a.rank, b.rank), spec
    extents = dict(zip(left, a.shape))
    for letter, size in zip(right, b.shape):
        known = extents.get(letter, size)
        message = (
            f"cannot multiply {format_shape(a.shape)} by {format_shape(b.shape)}: {known} and {size} must be equal"
        )
        extents[letter] = g.unify(known, size, message, [a, b])
    dtype = g.common_type([a, b])
    working = accumulating_type(semiring.plus, dtype)
    a, b = (g.resize(g.cast(x, working), [extents[c] for c in own]) for x, own in ((a, left), (b, right)))
    result = Contract(left, right, out, semiring)(a, b)
    return g.cast(result, dtype) if dtype.is_half else result
