"""Tensors that are written out in brackets."""

from __future__ import annotations

import functools
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.lang.semantics.tensors import stack, within_limits
from tlflow.lang.types import NUMBERS
from tlflow.lang.values import NUMBER_NAMES, Tensor, type_key, type_name


def flatten(parts: list[Any], element: str | None) -> tuple[list[Any], tuple[int, ...], g.DType] | None:
    """The scalars in nested lists, with their shape and element type. None if there are tensors among them."""
    shape, flat, kinds = [len(parts)], parts, set(map(type, parts))
    while kinds == {list}:
        if len(lengths := set(map(len, flat))) > 1:
            raise TlflowError(f"the rows of a tensor must have one length, not {min(lengths)} and {max(lengths)}")
        shape.append(lengths.pop())
        flat = [inner for row in flat for inner in row]
        kinds = set(map(type, flat))
    if Tensor in kinds:
        return None
    if list in kinds:
        raise TlflowError("a tensor cannot have both numbers and rows side by side")
    names = {NUMBER_NAMES[kind] for kind in kinds} if kinds <= NUMBER_NAMES.keys() else set(map(type_key, flat))
    if not names <= {*NUMBERS, "bool"}:
        stranger = next(part for part in flat if type_key(part) not in (*NUMBERS, "bool"))
        raise TlflowError(f"a tensor's elements are numbers, not {type_name(stranger)}")
    if len(shape) > 2:
        within_limits(tuple(shape))
    return flat, tuple(shape), _element_type(frozenset(names), element)


@functools.cache
def _element_type(names: frozenset[str], stated: str | None) -> g.DType:
    own = functools.reduce(g.promote, [g.DType[name] for name in names] or [g.DType[stated or "f32"]])
    return g.DType[stated] if stated and (g.DType[stated].is_float or not own.is_float) else own


def stack_operands(*parts: g.Operand) -> g.Node:
    return stack([*map(g.as_node, parts)])
