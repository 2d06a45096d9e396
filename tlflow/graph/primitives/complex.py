"""Complex numbers. `passes/split_complex.py` turns them into real arithmetic before anything is scheduled.

The gradient of a complex tensor is that of its real part plus i times that of its imaginary part, as in PyTorch.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array
from tlflow.graph.context import current_stage
from tlflow.graph.node import Gradients, Node, Operand, Primitive, Type


@dataclass(frozen=True)
class Complex(Primitive):
    """From its real and its imaginary part."""

    def infer(self, *inputs: Node) -> Type:
        return inputs[0].shape, inputs[0].dtype.complex

    def reference(self, *inputs: Array) -> Array:
        return np.stack(inputs, -1).view(np.result_type(inputs[0], np.complex64))[..., 0]

    def vjp(self, grad: Node, out: Node) -> Gradients:
        return real(grad), imaginary(grad)


@dataclass(frozen=True)
class Imaginary(Primitive):
    """The real part needs no primitive of its own: it is a cast."""

    def infer(self, *inputs: Node) -> Type:
        return inputs[0].shape, inputs[0].dtype.real

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].imag

    def vjp(self, grad: Node, out: Node) -> Gradients:
        return [from_parts(0, grad)]


def from_parts(re: Operand, im: Operand) -> Node:
    dtype = g.common_type([re, im])
    if dtype.is_complex:
        raise current_stage().error(f"the parts of a complex number must be real, not {dtype}")
    return Complex()(*g.broadcast_together([g.as_node(part, dtype.complex.real) for part in (re, im)]))


def real(x: Node) -> Node:
    return g.cast(x, x.dtype.real)


def imaginary(x: Node) -> Node:
    return Imaginary()(x) if x.dtype.is_complex else g.zeros_like(x)


def conjugate(x: Node) -> Node:
    return from_parts(real(x), -imaginary(x)) if x.dtype.is_complex else x


def complex_vjp(grad: Node, out: Node) -> Gradients:
    """Arithmetic is holomorphic, so its real rule holds between two conjugations. Other rules hold as they are."""
    if not isinstance(out.op, g.Elementwise | g.Contract | g.Reduce):
        return out.op.vjp(grad, out)
    return [None if found is None else conjugate(found) for found in out.op.vjp(conjugate(grad), out)]
