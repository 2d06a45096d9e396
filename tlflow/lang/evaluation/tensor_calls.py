"""Calling a tensor builtin: TL's values become what the table promises to its implementation."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tlflow.base.errors import NotStatic
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import OPTION, Variant
from tlflow.lang.semantics.evaluator import ValueEvaluator
from tlflow.lang.semantics.tensors import as_tensor
from tlflow.lang.types import Type
from tlflow.lang.values import SYMBOLIC, Tensor

Converter = Callable[[ValueEvaluator, Any], Any]


def call_tensor_builtin(evaluator: ValueEvaluator, builtin: Builtin, arguments: tuple[Any, ...]) -> Any:
    converters, takes_tracked = _converters(builtin)
    passed = [convert(evaluator, value) for convert, value in zip(converters, arguments)]
    result = (evaluator.draw if builtin.is_random else evaluator.compute)(builtin.implementation, *passed)
    if builtin.signature.result.name == "Vec":
        return list(result)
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

        def optional(evaluator: ValueEvaluator, value: Any) -> Any:
            value = next(iter(value), None) if isinstance(value, Variant) else value
            return None if value is None else inner(evaluator, value)

        return optional
    return _CONVERTERS[kind.name]


def _as_float(evaluator: ValueEvaluator, value: Any) -> float:
    if isinstance(value, SYMBOLIC):
        raise NotStatic("this setting must be known before the model runs", value)
    return value if type(value) is float else float(evaluator.convert(value, "f64"))


def _as_integers(evaluator: ValueEvaluator, value: Any) -> Any:
    return evaluator.shape_of(value) if type(value) in (Tensor, list) else evaluator.as_size(value)


_CONVERTERS: dict[str, Converter] = {
    "Tensor": lambda evaluator, value: as_tensor(value),
    "i64": ValueEvaluator.as_size,
    "f32": _as_float,
    "f64": _as_float,
    "bool": lambda evaluator, value: evaluator.truth(value),
    "String": lambda evaluator, value: str(value),
    "Number": lambda evaluator, value: evaluator.operand(value),
    "Operand": lambda evaluator, value: evaluator.operand(value),
    "Shape": lambda evaluator, value: evaluator.shape_of(value),
    "Ints": _as_integers,
    "Stacked": lambda evaluator, value: value if type(value) is Tensor else evaluator.stack(value),
    "Semiring": lambda evaluator, value: value.record.name,
}
