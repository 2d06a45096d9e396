"""An input for each of a table's columns, and the nodes that make the raw input `x` of them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import TensorProto, ValueInfoProto

from tlflow import graph as g
from tlflow.data.tables import spelling
from tlflow.data.tables.columns import Column
from tlflow.data.tables.table import Table
from tlflow.export.onnx.lowering import lower
from tlflow.export.onnx.primitives import Translation, value_info
from tlflow.export.onnx.scope import OnnxScope
from tlflow.graph import DType, Node

MACHINE_LEARNING = "ai.onnx.ml"

_DAY = 86400
_DAYS_TO_1970 = 719468  # from 1 March of the year 0
_DAYS_IN_400_YEARS = 146097


def add_columns(scope: OnnxScope, table: Table, shape: g.Shape) -> tuple[list[ValueInfoProto], str]:
    """The inputs, each of this shape, and the name of `x`. A date is the seconds of its local time from 1970."""
    inputs = [_declared(scope.fresh(column.name), column, shape) for column in table.columns]
    scope.axes |= {size: (inputs[0].name, axis) for axis, size in enumerate(shape) if isinstance(size, g.Size)}
    names, parts = {}, []
    with g.staging():
        for column, declared in zip(table.columns, inputs):
            names[column.name] = _indices(scope, declared.name, column, table) if column.is_indexed else declared.name
            values = g.input(column.name, shape, DType.f64 if column.kind == "date" else DType.f32)
            parts += _raw_values(values, column, spelling.missing_numbers(table.csv.missing))
        x = g.concat([g.reshape(g.cast(part, DType.f32), (*shape, 1)) for part in parts], len(shape))
    [result] = Translation(scope, names).outputs([*lower(g.Function({"x": x})).outputs.values()], [scope.fresh("row")])
    return inputs, result.name


def _declared(name: str, column: Column, shape: g.Shape) -> ValueInfoProto:
    declared = value_info(name, shape, DType.f64 if column.kind == "date" else DType.f32)
    if column.is_indexed:
        declared.type.tensor_type.elem_type = TensorProto.STRING
    return declared


def _indices(scope: OnnxScope, texts: str, column: Column, table: Table) -> str:
    known: dict[str, float] = {text: float(index) for text, index in column.spellings().items()}
    known |= dict.fromkeys(("", *table.csv.missing), math.nan)
    settings = {
        "keys_strings": [*known],
        "values_floats": [*known.values()],
        "default_float": float(len(column.values)),
    }
    return scope.add("LabelEncoder", texts, domain=MACHINE_LEARNING, **settings)


def _raw_values(values: Node, column: Column, missing: Sequence[float]) -> list[Node]:
    if column.kind == "date":
        parts = _calendar(values)
        return [parts[part] for part in column.scales]
    for mark in missing if column.kind == "number" else ():
        values = g.select(g.equal(values, mark), math.nan, values)
    return [values]


def _calendar(seconds: Node) -> dict[str, Node]:
    """Years are counted from March here, so that a leap day ends its year. NaN stays NaN."""

    def whole(x: Node, divisor: int) -> Node:
        return g.floor(x / divisor)

    def rest(x: Node, divisor: int) -> Node:
        return x - whole(x, divisor) * divisor

    days = whole(seconds, _DAY) + _DAYS_TO_1970
    of_cycle = rest(days, _DAYS_IN_400_YEARS)
    leap_days = whole(of_cycle, 1460) - whole(of_cycle, 36524) + whole(of_cycle, _DAYS_IN_400_YEARS - 1)
    years = whole(of_cycle - leap_days, 365)
    of_year = of_cycle - (365 * years + whole(years, 4) - whole(years, 100))
    months = whole(5 * of_year + 2, 153)  # five months from March have 153 days
    return {
        "year": 400 * whole(days, _DAYS_IN_400_YEARS) + years + whole(months, 10),
        "month": rest(months + 2, 12) + 1,
        "day": of_year - whole(153 * months + 2, 5) + 1,
        "weekday": rest(days + 2, 7),
        "hour": whole(rest(seconds, _DAY), 60) / 60,
    }
