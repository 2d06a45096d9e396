"""The builtins on TL's own values, where some of those are symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tlflow.base.errors import NotStatic
from tlflow.lang.builtins.numbers import ON_NODES
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import NONE, Some
from tlflow.lang.staging.symbolic import SIZE_METHODS, is_size, node_of
from tlflow.lang.staging.tensors import TensorStager
from tlflow.lang.types import TypeParameter
from tlflow.lang.values import SYMBOLIC, Scalar, Tensor, by_path, has_rows


def call_on_unknowns(stager: TensorStager, builtin: Builtin, arguments: Sequence[Any]) -> Any:
    """The result, or `NotImplemented` where the builtin itself can be called."""
    name = builtin.name
    if name in ON_NODES and any(isinstance(value, SYMBOLIC) for value in arguments):
        return _scalar_method(stager, name, arguments)
    is_on_vec = builtin.group.title == "Vec" and arguments and name not in ("Vec.push", "Box::new")
    if is_on_vec and (has_rows(arguments[0]) or (type(arguments[0]) is Tensor and name != "Any.clone")):
        return _vec_method(stager, name, *arguments)
    if name in ("Vec.contains", "Vec.sort"):
        looked_at = [part for _, part in by_path(arguments)]
    else:  # a value of a type parameter is only moved about, and the evaluator takes care of its own
        kinds = (parameter.type.definition for parameter in builtin.signature.parameters)
        pairs = () if builtin.needs_evaluator else zip(arguments, kinds)
        looked_at = [value for value, kind in pairs if not isinstance(kind, TypeParameter)]
    if unknown := [value for value in looked_at if isinstance(value, SYMBOLIC)]:
        raise NotStatic(f"`{name}` needs values that are known before the model runs", *unknown)
    return NotImplemented


def _scalar_method(stager: TensorStager, name: str, arguments: Sequence[Any]) -> Any:
    stager.stage()
    on_sizes = SIZE_METHODS.get(name) if all(map(is_size, arguments)) else None
    if on_sizes and (result := on_sizes(*arguments)) is not None:
        return result
    nodes: list[Any] = [node_of(value) for value in arguments]
    if name.startswith("Float.pow") and not isinstance(arguments[1], SYMBOLIC):
        nodes[1] = float(arguments[1])
    return Scalar(ON_NODES[name](*nodes))


def _vec_method(stager: TensorStager, name: str, items: Any, *rest: Any) -> Any:
    """On a Vec of symbolic length, or on a tensor that stands for a Vec of numbers."""
    length = (items if type(items) is Tensor else stager.stack(items)).shape[0]
    if name in ("Vec.len", "len"):
        return length
    if name == "Vec.get":
        inside = stager.binary("&", stager.binary(">=", rest[0], 0), stager.binary("<", rest[0], length))
        return Some((stager.index(items, *rest),)) if stager.truth(inside) else NONE
    raise NotStatic(f"`{name}` needs a Vec whose length is known before the model runs", length)
