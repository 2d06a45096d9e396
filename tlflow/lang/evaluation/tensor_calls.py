"""Calling a tensor builtin: TL's values become what the table promises to its implementation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError
from tlflow.lang import limits
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import OPTION, Variant
from tlflow.lang.diagnostics import TooLarge
from tlflow.lang.types import Type
from tlflow.lang.values import SYMBOLIC, Rows, Scalar, Tensor, type_name

if TYPE_CHECKING:
    from tlflow.lang.evaluation.evaluator import Evaluator

Converter = Callable[["Evaluator", Any], Any]


def call_tensor_builtin(evaluator: Evaluator, builtin: Builtin, arguments: tuple[Any, ...]) -> Any:
    converters, takes_tracked = _converters(builtin)
    passed = [convert(evaluator, value) for convert, value in zip(converters, arguments)]
    result = (evaluator.draw if builtin.is_random else evaluator.compute)(builtin.implementation, *passed)
    return evaluator.track(result) if takes_tracked and evaluator.truth(arguments[-1]) else result


@functools.cache
def _converters(builtin: Builtin) -> tuple[list[Converter], bool]:
    parameters = builtin.signature.parameters
    kinds = [Type("Vec", (one.type,)) if one.variadic else one.type for one in parameters if one.name != "tracked"]
    return [*map(_converter, kinds)], len(kinds) < len(parameters)


def _converter(kind: Type) -> Converter:
    if kind.name == "Vec":
        each = _converter(kind.arguments[0])
        return lambda evaluator, values: [each(evaluator, value) for value in values]
    if kind.definition is OPTION:
        inner = _converter(kind.arguments[0])

        def optional(evaluator: Evaluator, value: Any) -> Any:
            value = next(iter(value), None) if isinstance(value, Variant) else value
            return None if value is None else inner(evaluator, value)

        return optional
    return _CONVERTERS[kind.name]


def as_tensor(value: Any) -> Tensor:
    if type(value) is Tensor:
        return value
    if isinstance(value, Rows):
        raise NotStatic("this Vec's length is symbolic, so it can only be stacked or subscripted", value)
    raise TlflowError(f"expected Tensor, found {type_name(value)}")


def as_size(evaluator: Evaluator, value: Any) -> g.Dim:
    if isinstance(value, Scalar):
        raise NotStatic("a size cannot depend on a tensor's elements", value)
    return int(value) if isinstance(value, int) else evaluator.convert(value, "i64")


def _as_float(evaluator: Evaluator, value: Any) -> float:
    if isinstance(value, SYMBOLIC):
        raise NotStatic("this setting must be known before the model runs", value)
    return value if type(value) is float else float(evaluator.convert(value, "f64"))


_CONVERTERS: dict[str, Converter] = {
    "Tensor": lambda evaluator, value: as_tensor(value),
    "i64": as_size,
    "f32": _as_float,
    "f64": _as_float,
    "bool": lambda evaluator, value: evaluator.truth(value),
    "String": lambda evaluator, value: str(value),
    "Number": lambda evaluator, value: evaluator.operand(value),
    "Operand": lambda evaluator, value: evaluator.operand(value),
    "Shape": lambda evaluator, value: evaluator.shape_of(value),
    "Stacked": lambda evaluator, value: value if type(value) is Tensor else evaluator.stack(value),
    "Semiring": lambda evaluator, value: value.record.name,
}


def stack(parts: list[g.Node]) -> g.Node:
    if not parts:
        raise TlflowError("there are no tensors to stack")
    rows = [g.expect_shape(part, parts[0].shape, "each tensor of a stack") for part in parts]
    return g.concat([g.reshape(row, (1, *row.shape)) for row in rows])


def is_tracked(result: g.Node, tracked: Collection[g.Node], since: int = 0) -> bool:
    """Whether a gradient can flow from a result, which was built since then, to one of these operands."""

    def blocks(node: g.Node) -> bool:
        return not node.dtype.is_float or (isinstance(node.op, g.Composite) and node.op.name == "stop_gradient")

    def is_end(node: g.Node) -> bool:
        return node.serial < since or blocks(node)

    return bool(tracked) and any(node in tracked for node in g.topological([result], is_end))


@functools.lru_cache(maxsize=1024)
def within_limits(shape: g.Shape) -> None:
    if len(shape) > limits.RANK:
        raise TooLarge(f"a tensor may have at most {limits.RANK} axes, and this one has {len(shape)}")
    if g.bounds(g.product(g.largest(size, 1) for size in shape))[0] > limits.ELEMENTS:
        raise TooLarge(
            f"a tensor may have at most {limits.ELEMENTS:,} elements, and this one is {g.format_shape(shape)}"
        )
