"""The builtins of contraction and linear algebra."""

from __future__ import annotations

from tlflow.lang.builtins.table import Group
from tlflow.ops import einsum, products

contract = Group("Contract")

contract(
    "Tensor::einsum(spec: String, ...operands: Tensor) -> Tensor",
    "Einstein summation in NumPy's notation, in the cheapest order found.",
)(einsum.einsum)
contract(
    "Tensor::einsum_in(semiring: Semiring, spec: String, ...operands: Tensor) -> Tensor",
    "The same with a semiring's sum and product.",
)(lambda semiring, spec, operands: einsum.einsum(spec, operands, einsum.SEMIRINGS[semiring]))
contract(
    "Tensor.dot_general(other: Tensor, dims: Shape, other_dims: Shape) -> Tensor",
    "Sums the products over pairs of axes. This tensor's other axes come first in the result.",
)(products.dot_general)
contract(
    "Tensor.dot_general(other: Tensor, dims: Shape, other_dims: Shape, batch: Shape, other_batch: Shape) -> Tensor",
    "The same for each index of the paired batch axes, which lead the result.",
)(products.dot_general)
