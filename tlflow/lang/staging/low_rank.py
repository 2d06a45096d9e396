"""LoRA: a layer's weight stands for itself plus a product of two thin matrices, with no change to the layer's TL.

`linear` and `matmul` take the input through the thin matrices in turn, so the sum is never computed for them. Any other
use of the weight sees the sum. A model therefore always computes what it will once its adapters are merged.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tlflow import graph as g
from tlflow.lang.definitions import CheckedProgram, FunctionDef, StructValue
from tlflow.lang.syntax import tree
from tlflow.lang.values import Tensor, by_path
from tlflow.ops import creation, products

PRODUCTS = ("Tensor.linear", "Tensor.matmul")


class LowRank(NamedTuple):
    """The matrix `base + scale * left @ right`."""

    base: g.Node
    left: g.Node
    right: g.Node
    scale: float

    @classmethod
    def of(cls, base: g.Node, down: g.Node, up: g.Node, scale: float, is_transposed: bool) -> LowRank:
        """`down` is `[rank, inputs]` and `up` is `[outputs, rank]`, whichever way the weight lies."""
        if is_transposed:
            return cls(base, g.transpose(down, (1, 0)), g.transpose(up, (1, 0)), scale)
        return cls(base, up, down, scale)

    def whole(self) -> g.Node:
        return self.base + products.matmul(self.left, self.right) * self.scale

    def product(self, builtin: str) -> Callable[[g.Node, g.Node, g.Node], g.Node]:
        """One of `PRODUCTS` with this matrix, as a function of the input and the two factors."""

        def linear(x: g.Node, left: g.Node, right: g.Node) -> g.Node:
            return products.linear(x, self.base) + products.linear(products.linear(x, right) * self.scale, left)

        def matmul(x: g.Node, left: g.Node, right: g.Node) -> g.Node:
            return products.matmul(x, self.base) + products.matmul(products.matmul(x, left) * self.scale, right)

        return linear if builtin == "Tensor.linear" else matmul


def first_factors(key: g.Node, inputs: int, outputs: int, rank: int, dtype: g.DType) -> tuple[g.Node, g.Node]:
    """As in PEFT, `down` starts as a `Linear` does and `up` at zero, so an adapter changes nothing at first."""
    down = (creation.uniform(key, [rank, inputs]) * 2.0 - 1.0) * max(inputs, 1) ** -0.5
    return g.cast(down, dtype), g.constant(0, (outputs, rank), dtype)


def linear_layers(model: StructValue, program: CheckedProgram) -> dict[str, bool]:
    """The structs whose `forward` multiplies by their parameter `weight`, and whether that is `[inputs, outputs]`."""
    layers = {}
    for path, part in by_path(model):
        if isinstance(part, StructValue) and "weight" in part.record.fields:
            weight = part[part.record.position("weight")]
            is_matrix = isinstance(weight, Tensor) and weight.history and len(weight.shape) == 2
            if is_matrix and (product := _product_with_weight(program.methods.get(part.record, {}))):
                layers[path] = product == "matmul"
    return layers


def _product_with_weight(methods: Mapping[str, FunctionDef]) -> str | None:
    for node in methods["forward"].syntax.walk() if "forward" in methods else ():
        match node:
            case tree.Call(
                callee=tree.Member(name="linear" | "matmul" as product),
                arguments=[tree.Argument(value=tree.Member(owner=tree.Path(text="self"), name="weight"))],
            ):
                return product
    return None
