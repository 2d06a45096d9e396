"""What every evaluator needs to know about tensors and their nodes."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError
from tlflow.lang import limits
from tlflow.lang.diagnostics import TooLarge
from tlflow.lang.values import Rows, Tensor, type_name
from tlflow.ops.common import as_element

LATER_THAN_OUTPUT = "`grad` is asked for a tensor that was made after the result, which cannot depend on it"


def as_tensor(value: Any) -> Tensor:
    if type(value) is Tensor:
        return value
    if isinstance(value, Rows):
        raise NotStatic("this Vec's length is symbolic, so it can only be stacked or subscripted", value)
    raise TlflowError(f"expected Tensor, found {type_name(value)}")


def same(x: g.Node) -> g.Node:
    return x


def from_numbers(shape: g.Shape, dtype: g.DType, *numbers: g.Operand) -> g.Node:
    return g.reshape(g.concat([g.reshape(as_element(number, dtype), [1]) for number in numbers]), shape)


def with_element_at(x: g.Node, position: g.Node, new: g.Operand) -> g.Node:
    """The position counts in row-major order."""
    return g.reshape(g.scatter(g.reshape(x, [x.count]), position, as_element(new, x.dtype), adds=False), x.shape)


def require_real(dtype: g.DType) -> None:
    if dtype.is_complex:
        raise TlflowError("TL has no complex scalars; read the tensor's `real()` and `imag()`")


def stack(parts: list[g.Node]) -> g.Node:
    if not parts:
        raise TlflowError("there are no tensors to stack")
    rows = [g.expect_shape(part, parts[0].shape, "each tensor of a stack") for part in parts]
    return g.concat([g.reshape(row, (1, *row.shape)) for row in rows])


def blocks_gradient(node: g.Node) -> bool:
    return not node.dtype.is_float or (isinstance(node.op, g.Composite) and node.op.name == "stop_gradient")


def is_tracked(result: g.Node, tracked: Collection[g.Node], since: int = 0) -> bool:
    """Whether a gradient can flow from a result, which was built since then, to one of these operands."""

    def is_end(node: g.Node) -> bool:
        return node.serial < since or blocks_gradient(node)

    return bool(tracked) and any(node in tracked for node in g.topological([result], is_end))


@functools.lru_cache(maxsize=1024)
def within_limits(shape: g.Shape) -> None:
    if len(shape) > limits.RANK:
        raise TooLarge(f"a tensor may have at most {limits.RANK} axes, and this one has {len(shape)}")
    if g.bounds(g.product(g.largest(size, 1) for size in shape))[0] > limits.ELEMENTS:
        raise TooLarge(
            f"a tensor may have at most {limits.ELEMENTS:,} elements, and this one is {g.format_shape(shape)}"
        )
