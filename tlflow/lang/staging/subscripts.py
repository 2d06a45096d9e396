"""Reading and writing one element of a tensor, at subscripts that may be sizes, data or a comprehension's indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import NotStatic
from tlflow.lang.semantics.tensors import require_real, with_element_at
from tlflow.lang.staging.symbolic import is_size, node_of
from tlflow.lang.staging.tensors import TensorStager
from tlflow.lang.types import NUMBERS
from tlflow.lang.values import Rows, Scalar, Tensor, type_key
from tlflow.ops import indexing


def element(stager: TensorStager, tensor: Tensor, subscripts: Sequence[Any]) -> Any:
    stager.stage()
    stager.aliases.require_current(tensor)
    x: g.Node = tensor.value
    require_real(x.dtype)
    at = [stager.convert(subscript, "i64") for subscript in subscripts]
    if x in stager.listed and all(type(k) is int and 0 <= k < size for k, size in zip(at, stager.listed[x].shape)):
        return stager.known_element(tensor, tuple(at))
    found = _as_view(stager, x, at)
    if found is None:
        found = g.take(g.reshape(x, [x.count]), _flat_position(x.shape, at))
    return Scalar(g.cast(found, g.DType.f32) if x.dtype.is_half else found)


def _as_view(stager: TensorStager, x: g.Node, at: Sequence[Any]) -> g.Node | None:
    """The elements as a slice, where each subscript is a size, or an index of its own plus a size."""
    stage = g.current_stage()
    if not all(is_size(k) or k.index for k in at):
        return None
    axes = [k.index[0] for k in at if isinstance(k, Scalar) and k.index]
    spans = [(k, 1) if is_size(k) else (k.index[1], stager.index_lengths[k.index[0]]) for k in at]
    fits = [g.at_most(0, first) & g.at_most(first + count, size) for (first, count), size in zip(spans, x.shape)]
    is_certain = stage.predicate is None and all(g.is_nonnegative(count - 1) for count in stager.index_lengths)
    if len(set(axes)) < len(axes) or not (is_certain or all(map(stage.facts.decide, fits))):
        return None
    whole = x
    for axis, (first, count) in enumerate(spans):
        what = f"the index {first} is" if count == 1 else f"the indices {first}..{first + count} reach"
        stage.require(fits[axis], f"{what} outside axis {axis} of {g.format_shape(whole.shape)}", [whole])
        x = g.narrow(x, axis, first, count)
    x = g.reshape(x, [stager.index_lengths[axis] for axis in axes])
    x = g.transpose(x, sorted(range(len(axes)), key=lambda k: -axes[k]))
    return g.reshape(x, [stager.index_lengths[k] if k in axes else 1 for k in range(max(axes, default=-1), -1, -1)])


def _flat_position(shape: g.Shape, at: Sequence[Any]) -> g.Node:
    position = g.constant(0)
    for axis, (size, subscript) in enumerate(zip(shape, at)):
        k = node_of(subscript)
        g.check((k >= 0) & (k < size), k, f"the index {{value}} is outside axis {axis} of {g.format_shape(shape)}")
        position = position * size + k
    return position


def set_element(stager: TensorStager, tensor: Tensor, subscripts: Sequence[Any], value: Any) -> None:
    stager.element(tensor, subscripts)  # refuses early what is known to be outside

    def written(x: g.Node, new: g.Operand, *at: g.Operand) -> g.Node:
        return with_element_at(x, _flat_position(x.shape, [Scalar(g.as_node(k)) for k in at]), new)

    at = [stager.operand(stager.convert(subscript, "i64")) for subscript in subscripts]
    stager.overwrite(tensor, stager.compute(written, tensor, stager.operand(value), *at))


def element_of_vec(stager: TensorStager, items: list[Any], at: Any) -> Any:
    """For a subscript or a length that is not known, the Vec becomes a tensor."""
    if items and all(type_key(item) in (*NUMBERS, "bool") for item in items):
        if stager.can_unroll and is_size(at):
            raise NotStatic("unrolling keeps this Vec's elements known", at)
        return stager.index(stager.brackets(items, None), at)
    if stager.can_unroll or not items or not all(isinstance(item, Tensor | Rows) for item in items):
        raise NotStatic("the subscript of this Vec must be known before the model runs", at)
    if stager.index_lengths and isinstance(at, Scalar) and at.node.rank:
        raise NotStatic("a whole tensor cannot depend on the index of a comprehension", at)
    stacked = stager.stack(items)
    stager.require(stager.binary(">=", at, 0), "the subscript of a Vec cannot be negative")
    found = stager.compute(indexing.select, stacked, 0, stager.operand(at))
    for item in stager.aliases.with_partners(items).values():
        stager.aliases.pair(found, item)
    return found
