"""The slow truth: a NumPy interpreter of the graph, for tests. The product never computes a model with it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import CheckFailed, TlflowError
from tlflow.graph.function import Function
from tlflow.graph.node import Node, concrete
from tlflow.graph.primitives.effects import Check, MultiOutput
from tlflow.graph.primitives.leaves import Input
from tlflow.graph.primitives.loops import Loop, operand_name
from tlflow.graph.sizes import Dim, Size, bind, substitute


def interpret(
    function: Function, arrays: Mapping[str, Any] | None = None, sizes: Mapping[str, int] | None = None
) -> dict[str, Array]:
    """The outputs and the updated inputs, by name. Sizes that are not given are read from the arrays' shapes."""
    values = {
        name: op.dtype.convert((arrays or {})[name]) for name, op in function.inputs.items() if name in (arrays or {})
    }
    named = {str(size): n for name, x in values.items() for size, n in zip(function.inputs[name].shape, x.shape)}
    bound = bind(function.variables, {**named, **(sizes or {})})
    for requirement in function.requirements:
        if concrete([substitute(requirement.condition.slack, bound)])[0] < 0:
            raise TlflowError(requirement.message, requirement.place)
    with np.errstate(all="ignore"):
        return _call(function, values, bound)


def evaluate(node: Node, arrays: Mapping[str, Any] | None = None, sizes: Mapping[str, int] | None = None) -> Array:
    return interpret(Function({"": node}), arrays, sizes)[""]


def _call(function: Function, arrays: Mapping[str, Array], sizes: Mapping[Size, Dim]) -> dict[str, Array]:
    values: dict[Node, Any] = {}
    for node in function.nodes:
        op, inputs = node.op, [values[x] for x in node.inputs]
        if isinstance(op, Loop):
            values[node] = _repeat(op, inputs, sizes)
        elif isinstance(op, MultiOutput):
            values[node] = op.with_sizes(sizes).reference(*inputs)
        else:
            value = node.dtype.convert(
                arrays[op.name] if isinstance(op, Input) else op.with_sizes(sizes).reference(*inputs)
            )
            shape = tuple(max(size, 0) for size in concrete([substitute(size, sizes) for size in node.shape]))
            assert value.shape == shape, f"{node} has the shape {value.shape}"
            if isinstance(op, Check) and not value:
                raise CheckFailed(op.message, node.place, int(inputs[0]), float(inputs[1]))
            values[node] = value
    return {name: values[node] for name, node in (*function.updates.items(), *function.outputs.items())}


def _repeat(op: Loop, inputs: list[Array], sizes: Mapping[Size, Dim]) -> list[Array]:
    """The carried values at the end, then their histories."""
    state = {operand_name(k): x for k, x in enumerate(inputs)}
    (count,) = concrete([substitute(op.count, sizes)])
    histories = {name: np.empty((count, *state[name].shape), state[name].dtype) for name in op.body.updates}
    for iteration in range(count):
        for name, history in histories.items():
            history[iteration] = state[name]
        state |= _call(op.body, state, {**sizes, op.counter: iteration})
    return [state[name] for name in histories] + list(histories.values())
