"""A `print` of values that only the compiled code will know."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tlflow import graph as g
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.staging.symbolic import node_of
from tlflow.lang.staging.tensors import TensorStager
from tlflow.lang.values import SYMBOLIC, Scalar, Tensor, by_path, map_leaves

BUILTINS = ("print", "println", "Any.print", "Tensor.display")

_GAP = "\ud800"  # no source holds this, since UTF-8 cannot


class _Unknown:
    """Stands in for a value. Being shown leaves a gap in the text, and lists the node that will fill it."""

    def __init__(self, node: g.Node, shown: list[g.Node]) -> None:
        self._node, self._shown = node, shown

    def __str__(self) -> str:
        self._shown.append(self._node)
        return _GAP


def print_as_it_runs(stager: TensorStager, builtin: Builtin, arguments: Sequence[Any]) -> None:
    """Staging itself prints too, with types in place of values. Text that holds no data is printed only then."""
    data = [
        x
        for _, x in by_path(arguments)
        if isinstance(x, Scalar) or (type(x) is Tensor and x.value not in stager.listed)
    ]
    if not data or stager.index_lengths:
        return
    stager.stage()
    stager.aliases.require_current(*data)
    shown: list[g.Node] = []

    def stand_in(part: Any) -> Any:
        if type(part) is Tensor:
            return _Unknown(part.value, shown)
        return _Unknown(node_of(part), shown) if isinstance(part, SYMBOLIC) else part

    builtin.implementation(stager, *map_leaves(arguments, stand_in))
    g.print_values(stager.printed.pop().split(_GAP), shown)
