"""The histories of single numbers: read from a tensor, computed with, and put into a tensor again.

Python computes the numbers at once, as it does all scalars. The steps here only say how, in case a gradient is wanted.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tlflow import graph as g
from tlflow.lang import scalars
from tlflow.lang.followed import FOLLOWED_NAMES, followed, plain
from tlflow.lang.running.provisional import Provisional, ProvisionalHistories
from tlflow.lang.semantics.evaluator import OPERATORS
from tlflow.lang.semantics.tensors import from_numbers, same, with_element_at
from tlflow.lang.values import NUMBER_NAMES, Tensor, source_of


class _Call(NamedTuple):
    """A function of some settings and then the operands' nodes."""

    function: Callable[..., g.Node]
    settings: tuple[Any, ...] = ()
    result_count: int = 1

    def results_on(self, operands: Sequence[Any]) -> Sequence[g.Node]:
        return [self.function(*self.settings, *operands)]


def _position(x: g.Node, at: Sequence[g.Node]) -> g.Node:
    return sum((k * stride for k, stride in zip(at, g.row_major_strides(x.shape))), g.constant(0))


def _read(x: g.Node, *at: g.Node) -> g.Node:
    number = g.take(g.reshape(x, [-1]), _position(x, at))
    return g.cast(number, g.DType.f32) if x.dtype.is_half else number


def with_element(x: g.Node, new: g.Operand, *at: g.Node) -> g.Node:
    return with_element_at(x, _position(x, at), new)


def _in_type(name: str, function: Callable[..., g.Node], *operands: g.Node) -> g.Node:
    return function(*(g.cast(x, g.DType[name]) for x in operands))


@functools.lru_cache(maxsize=256)
def _call_in_type(name: str, function: Callable[..., g.Node]) -> _Call:
    return _Call(_in_type, (name, function))


_SAME, _READ, _WRITE = _Call(same), _Call(_read), _Call(with_element)


def _history(number: Any) -> Any:
    return number.history if type(number) in FOLLOWED_NAMES else None


class Elements:
    def __init__(self, provisional: ProvisionalHistories) -> None:
        self._provisional = provisional

    def _derived(self, call: _Call, operands: list[Any], sources: list[Any]) -> Provisional:
        return Provisional(self._provisional.derived(call, operands, sources), 0)

    def read(self, number: Any, tensor: Tensor, at: Sequence[int]) -> Any:
        """The number, as that element of a tensor that has a history."""
        source = source_of(tensor)
        if type(source) is not Provisional:
            origin = self._provisional.newest
            if origin is None or origin.operands[0] is not tensor.value or origin.sources[0] is not source:
                origin = self._provisional.newest = self._provisional.origin(_SAME, [tensor.value], [source])
            source = Provisional(origin, 0)
        return followed(number, self._derived(_READ, [None, *at], [source, *[None] * len(at)]), self)

    def written(self, tensor: Tensor, number: Any, at: Sequence[int]) -> Provisional | None:
        """The history that an untracked tensor has once this number is written to it."""
        if not tensor.dtype.is_float or (tensor.history is None and _history(number) is None):
            return None
        sources = [tensor.history, _history(number), *[None] * len(at)]
        return self._derived(_WRITE, [tensor.value, plain(number), *at], sources)

    def joined(self, numbers: Sequence[Any], shape: g.Shape, dtype: g.DType) -> Provisional | None:
        """The history of a tensor of these numbers."""
        if not dtype.is_float or FOLLOWED_NAMES.keys().isdisjoint(map(type, numbers)):
            return None
        return self._derived(_Call(from_numbers, (shape, dtype)), [*map(plain, numbers)], [*map(_history, numbers)])

    def applied(self, result: Any, on_nodes: Callable[..., g.Node], arguments: Sequence[Any]) -> Any:
        """The result that a function gave for some plain numbers, with their histories."""
        if not isinstance(result, np.floating):
            return result
        call = _call_in_type(NUMBER_NAMES[type(result)], on_nodes)
        return followed(result, self._derived(call, [*map(plain, arguments)], [*map(_history, arguments)]), self)

    def operate(self, symbol: str, a: Any, b: Any) -> Any:
        """As `applied`, written out for speed: a loop over a tensor's elements may do little else."""
        sources: list[Any] = [None, None]
        if type(a) in FOLLOWED_NAMES:
            a, sources[0] = a.plain, a.history
        if type(b) in FOLLOWED_NAMES:
            b, sources[1] = b.plain, b.history
        result = scalars.operate(symbol, a, b)
        if type(result) is bool:
            return result
        step = self._provisional.derived(_call_in_type(NUMBER_NAMES[type(result)], OPERATORS[symbol]), [a, b], sources)
        return followed(result, Provisional(step, 0), self)

    def converted(self, number: Any, result: Any) -> Any:
        return number if type(result) is type(number.plain) else self.applied(result, same, [number])

    def following(self, method: Callable[..., Any], on_nodes: Callable[..., g.Node]) -> Callable[..., Any]:
        """A method of floats that passes on its arguments' histories."""

        def call(*arguments: Any) -> Any:
            for argument in arguments:
                if type(argument) in FOLLOWED_NAMES:
                    return self.applied(method(*map(plain, arguments)), on_nodes, arguments)
            return method(*arguments)

        return call
