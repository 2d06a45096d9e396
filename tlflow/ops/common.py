"""What the compositions share: errors, working precision, ids, and helpers for their own gradient rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError
from tlflow.graph import Dim, DType, Gradients, Node

Rest = ParamSpec("Rest")


def error(message: str, *operands: Node) -> TlflowError:
    return g.current_stage().error(message, operands)


def require(condition: g.Condition, message: str, *operands: Node) -> None:
    g.current_stage().require(condition, message, operands)


def shown(x: Node) -> str:
    return g.format_shape(x.shape)


def expect_rank(x: Node, least: int, what: str, exactly: bool = False) -> None:
    if x.rank < least or (exactly and x.rank > least):
        raise error(f"{what} must have rank {least}{'' if exactly else ' or more'}, but has shape {shown(x)}", x)


def fixed(size: Dim, what: str) -> int:
    """A number that decides the graph's structure, and so cannot be symbolic."""
    if not isinstance(size, int):
        raise NotStatic(f"{what} must be a constant, but is the size {size}", size)
    return size


def axis_of(x: Node, axis: Dim) -> int:
    return g.normal_axis(fixed(axis, "an axis"), x.rank)


def check_fit(x: Node, dtype: DType) -> None:
    """That each value lies in the type's range, if that is one of integers."""
    if not dtype.is_float and dtype is not DType.bool and g.promote(x.dtype, dtype) is not dtype:
        wide = g.cast(x, DType.f64 if x.dtype.is_float else DType.i64)
        g.check((wide >= dtype.lowest) & (wide < dtype.highest + 1), x, dtype.misfit("{value}"))


def as_element(value: g.Operand, dtype: DType) -> Node:
    """A value that goes into a tensor of this type. An integer must fit."""
    if isinstance(value, int):
        if not dtype.holds(value):
            raise error(dtype.misfit(value))
    elif not (node := g.as_node(value)).dtype.is_float:
        check_fit(node, dtype)
    return g.as_node(value, dtype)


def as_float(x: Node) -> Node:
    """In a type that is precise enough to compute in: integers and 16-bit floats become f32."""
    return x if x.dtype.is_float and not x.dtype.is_half else g.cast(x, DType.f32)


def in_full_precision(function: Callable[Concatenate[Node, Rest], Node]) -> Callable[Concatenate[Node, Rest], Node]:
    """Runs a composition on `as_float` of its first operand, so that a 16-bit result is rounded only once."""

    @wraps(function)
    def widened(x: Node, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Node:
        out = function(as_float(x), *args, **kwargs)
        return g.cast(out, x.dtype) if x.dtype.is_half else out

    return widened


def as_integers(x: Node, what: str) -> Node:
    """Floats may stand for ids and labels, as long as they are whole."""
    if x.dtype.is_float:
        g.check(g.equal(g.floor(x), x), x, f"{what} {{value}} in row {{row}} is not a whole number")
    return g.cast(x, DType.i64)


def as_indices(x: Node, size: Dim, what: str) -> Node:
    indices = as_integers(x, what)
    g.check_range(indices, size, what)
    return g.composite("checked_index", indices, [], settings=[size])


def pull_back(function: Callable[[Node], Node], x: Node, grad: Node) -> Node:
    """The gradient of `x` through a function, for a custom rule that leaves one part to autodiff."""
    leaf = g.Reshape(x.shape)(x)  # apart from any `x` that the function closes over
    (found,) = g.gradients([function(leaf)], [grad], [leaf])
    assert found is not None
    return found


def with_rules(
    rules: Mapping[str, Callable[..., Gradients]],
    results: Sequence[Node],
    operands: Sequence[Node],
    settings: Sequence[Any] = (),
) -> list[Node]:
    """Results that were computed together, each under its own name and rule, so that an unused one costs nothing.

    `rule(grad, *results, *operands)` returns the operands' gradients. The results that it gets carry these rules
    again, and so what it builds can be differentiated, to any order.
    """
    count = len(operands)

    def pull(rule: Callable[..., Gradients], grad: Node, _: Node, *inputs: Node) -> Gradients:
        own_operands, own_results = inputs[:count], inputs[count:]
        found = rule(grad, *with_rules(rules, own_results, own_operands, settings), *own_operands)
        return [*found, *[None] * len(own_results)]

    return [
        g.composite(name, result, [*operands, *results], partial(pull, rule), settings)
        for (name, rule), result in zip(rules.items(), results, strict=True)
    ]
