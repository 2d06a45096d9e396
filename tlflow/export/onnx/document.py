"""A function as an ONNX model, and that model as a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from tlflow import graph as g
from tlflow.base.files import write_atomically
from tlflow.data.tables.table import Table
from tlflow.export.onnx.columns import MACHINE_LEARNING, add_columns
from tlflow.export.onnx.lowering import lower
from tlflow.export.onnx.primitives import Translation, value_info
from tlflow.export.onnx.scope import OnnxScope, element_type, names_read
from tlflow.graph import Array

OPSET = 20
MOST_EMBEDDED_BYTES = 2_000_000_000  # a protocol buffer ends at 2 GiB

_OPSETS = {"": OPSET, MACHINE_LEARNING: 2}
_SMALL_TENSOR_BYTES = 1024  # shape inference reads these, and only from the model's own file


def write_onnx(
    path: Path,
    name: str,
    function: g.Function,
    arguments: Mapping[str, g.Node],
    weights: Mapping[str, tuple[g.Node, Array]],
    metadata: Mapping[str, str],
    table: Table | None = None,
    classes: Mapping[str, Sequence[str]] = {},
) -> None:
    """The function's inputs are the arguments and the weights, each under the name that the file gives it.

    A `table`'s columns stand in for the argument `x`. `classes` has the names for any output of class numbers.
    """
    scope, facts = OnnxScope(), g.Facts()
    for requirement in function.requirements:
        facts.learn(requirement.condition)
    names, inputs = {}, []
    for wish, node in arguments.items():
        shape = tuple(map(facts.simplify, node.shape))
        if table and wish == "x":
            columns, names[_input_name(node)] = add_columns(scope, table, shape[:-1])
            inputs += columns
            continue
        names[_input_name(node)] = own = scope.fresh(wish)
        inputs.append(value_info(own, shape, node.dtype))
        scope.axes |= {size: (own, axis) for axis, size in enumerate(shape) if isinstance(size, g.Size)}
    results = [scope.fresh(f"{wish}_number" if wish in classes else wish) for wish in function.outputs]
    for wish, (node, array) in weights.items():
        stored = np.stack([array.real, array.imag], -1) if node.dtype.is_complex else array
        names[_input_name(node)] = scope.initializer(wish, stored, node.dtype.real)
    outputs = Translation(scope, names).outputs(list(lower(function).outputs.values()), results)
    outputs = [
        _named(scope, x, wish, classes[wish]) if wish in classes else x for wish, x in zip(function.outputs, outputs)
    ]
    nodes = scope.needed_for(outputs)
    opsets = [helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted({"", *(x.domain for x in nodes)})]
    model = helper.make_model(
        helper.make_graph(nodes, name, inputs, outputs),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="tlflow",
        producer_version=version("tlflow"),
    )
    helper.set_model_props(model, dict(metadata))
    _store_initializers(model, scope, path.with_name(path.name + ".data"))
    write_atomically(path, [model.SerializeToString()])


def _named(scope: OnnxScope, numbers: ValueInfoProto, wish: str, classes: Sequence[str]) -> ValueInfoProto:
    name = scope.fresh(wish)
    settings: dict[str, Any] = {"keys_int64s": range(len(classes)), "values_strings": classes, "default_string": ""}
    scope.nodes.append(
        helper.make_node("LabelEncoder", [numbers.name], [name], name, None, MACHINE_LEARNING, **settings)
    )
    numbers.name, numbers.type.tensor_type.elem_type = name, TensorProto.STRING
    return numbers


def _input_name(node: g.Node) -> str:
    assert isinstance(node.op, g.Input)
    return node.op.name


def _store_initializers(model: ModelProto, scope: OnnxScope, beside: Path) -> None:
    """In the model, or where they are too large for that in a file beside it."""
    read = set().union(*map(names_read, model.graph.node))
    used = {name: pair for name, pair in scope.initializers.items() if name in read}
    fits = sum(array.nbytes for array, _ in used.values()) <= MOST_EMBEDDED_BYTES
    outside, offset = [], 0
    for name, (array, dtype) in used.items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=element_type(dtype))
        if fits or array.nbytes < _SMALL_TENSOR_BYTES:
            tensor.raw_data = array.tobytes()
            continue
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", beside.name), ("offset", offset), ("length", array.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        outside.append(np.ascontiguousarray(array))
        offset += array.nbytes
    if outside:
        write_atomically(beside, outside)
