"""A function as an ONNX model, and that model as a file."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper

from tlflow import graph as g
from tlflow.base.files import write_atomically
from tlflow.export.onnx.lowering import lower
from tlflow.export.onnx.primitives import Translation, value_info
from tlflow.export.onnx.scope import OnnxScope, element_type, names_read
from tlflow.graph import Array

OPSET = 20
MOST_EMBEDDED_BYTES = 2_000_000_000  # a protocol buffer ends at 2 GiB

_SMALL_TENSOR_BYTES = 1024  # shape inference reads these, and only from the model's own file


def write_onnx(
    path: Path,
    name: str,
    function: g.Function,
    arguments: Mapping[str, g.Node],
    weights: Mapping[str, tuple[g.Node, Array]],
    metadata: Mapping[str, str],
) -> None:
    """The function's inputs are the arguments and the weights, each under the name that the file gives it."""
    scope, facts = OnnxScope(), g.Facts()
    for requirement in function.requirements:
        facts.learn(requirement.condition)
    names, inputs = {}, []
    for wish, node in arguments.items():
        names[_input_name(node)] = own = scope.fresh(wish)
        shape = tuple(map(facts.simplify, node.shape))
        inputs.append(value_info(own, shape, node.dtype))
        scope.axes |= {size: (own, axis) for axis, size in enumerate(shape) if isinstance(size, g.Size)}
    results = [scope.fresh(wish) for wish in function.outputs]
    for wish, (node, array) in weights.items():
        stored = np.stack([array.real, array.imag], -1) if node.dtype.is_complex else array
        names[_input_name(node)] = scope.initializer(wish, stored, node.dtype.real)
    outputs = Translation(scope, names).outputs(list(lower(function).outputs.values()), results)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        helper.make_graph(scope.needed_for(outputs), name, inputs, outputs),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="tlflow",
        producer_version=version("tlflow"),
    )
    helper.set_model_props(model, dict(metadata))
    _store_initializers(model, scope, path.with_name(path.name + ".data"))
    write_atomically(path, [model.SerializeToString()])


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
