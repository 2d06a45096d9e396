"""What is done with a tensor's handle: reading it, changing it in place, and tracking its gradient."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tlflow import graph as g
from tlflow.backends.devices import device_problem
from tlflow.base.errors import TlflowError
from tlflow.lang.builtins.table import BuiltinGroup
from tlflow.lang.definitions import Variant
from tlflow.lang.semantics.evaluator import ValueEvaluator
from tlflow.lang.semantics.tensors import stack
from tlflow.lang.values import NUMBER_NAMES, GradientLeaf, Tensor, map_tensors, tensors_by_path, type_name
from tlflow.ops import arithmetic, creation, reductions
from tlflow.ops.common import fixed

_NORM_FLOOR = 1e-6  # PyTorch's

create = BuiltinGroup("Create", raw=True)


@create("Tensor::from_vec(v: Any, shape: Shape) -> Tensor", "A Vec's numbers, in row-major order and their own type.")
def _from_vec(evaluator: ValueEvaluator, items: Any, shape: Any) -> Any:
    if type(items) is Tensor:  # as brackets are, here
        return evaluator.reshaped(items, evaluator.shape_of(shape))
    if not isinstance(items, list):
        raise TlflowError(f"expected a Vec of numbers, found {type_name(items)}")
    flat = evaluator.brackets(items, NUMBER_NAMES.get(type(items[0])) if items else None)
    return evaluator.reshaped(flat, evaluator.shape_of(shape))


@create(
    "Tensor::from_vec_u8_offset(bytes: Vec<u8>, shape: Shape, offset: i64 = 0) -> Tensor",
    "The bytes from `offset` on, as `f32` values from 0 to 255.",
)
def _from_bytes(evaluator: ValueEvaluator, items: list[Any], shape: Any, offset: g.Dim) -> Tensor:
    sizes = [fixed(size, "a size") for size in evaluator.shape_of(shape)]
    start, count = fixed(offset, "the offset"), math.prod(sizes)
    if min(sizes, default=0) < 0 or not 0 <= start <= len(items) - count:
        raise TlflowError(f"the shape {sizes} from offset {start} does not fit {len(items)} bytes")
    values = np.frombuffer(bytes(items[start : start + count]), np.uint8)
    return evaluator.from_array(values.reshape(sizes), g.DType.f32)


read = BuiltinGroup("Read", raw=True)


def _declare_item(name: str, kind: str) -> None:
    @read(f"Tensor.{name}() -> {kind}", f"The only element, as `{kind}`. No gradient flows through it.")
    def _item(evaluator: ValueEvaluator, tensor: Tensor) -> Any:
        return evaluator.cast(evaluator.item(tensor), kind)


def _declare_conversion(dtype: g.DType) -> None:
    @read(f"Tensor.to_{dtype}() -> Tensor", f"`t as {dtype}`.")
    def _converted(evaluator: ValueEvaluator, tensor: Tensor) -> Any:
        return evaluator.cast(tensor, dtype.name)


_declare_item("item", "f32")
_declare_item("item_i64", "i64")
_declare_conversion(g.DType.f32)
_declare_conversion(g.DType.i64)


@read("Tensor.get(...subscripts: Number) -> Number", "`t[i, ...]`.")
def _get(evaluator: ValueEvaluator, tensor: Tensor, subscripts: list[Any]) -> Any:
    return evaluator.index(tensor, *subscripts)


@read("Tensor.dim(k: i64) -> i64", "The size of an axis.")
def _dim(evaluator: ValueEvaluator, tensor: Tensor, axis: g.Dim) -> g.Dim:
    return evaluator.size(tensor.shape[g.normal_axis(fixed(axis, "an axis"), len(tensor.shape))])


@read("len(t: Tensor) -> i64", "As the method.")
@read("Tensor.len() -> i64", "The size of the first axis; 1 for rank 0.")
def _length(evaluator: ValueEvaluator, tensor: Tensor) -> g.Dim:
    return evaluator.size(tensor.shape[0]) if tensor.shape else 1


@read("Tensor.shape() -> Vec<i64>", "The sizes.")
def _shape(evaluator: ValueEvaluator, tensor: Tensor) -> list[g.Dim]:
    return [*map(evaluator.size, tensor.shape)]


read("Tensor.ndim() -> i64", "The rank.")(lambda tensor: len(tensor.shape))
read("Tensor.is_floating_point() -> bool", "Whether its elements are real floats.")(
    lambda tensor: tensor.dtype.is_float and not tensor.dtype.is_complex
)
read("Tensor.contiguous() -> Tensor", "The same tensor: its layout is the compiler's choice.")(lambda tensor: tensor)

update = BuiltinGroup("Update in place", raw=True)


def _declare_update(name: str, symbol: str) -> None:
    @update(f"Tensor.{name}_assign(other: Operand)", f"`t {symbol}= other`, which every alias sees.")
    def _assign(evaluator: ValueEvaluator, tensor: Tensor, other: Any) -> None:
        evaluator.update(symbol, tensor, other)


for name, symbol in {"add": "+", "sub": "-", "mul": "*", "div": "/"}.items():
    _declare_update(name, symbol)


@update("Tensor.set(...subscripts_and_value: Number) -> Tensor", "`t[i, ...] = v`. Gives the tensor back.")
def _set(evaluator: ValueEvaluator, tensor: Tensor, numbers: list[Any]) -> Tensor:
    if not numbers:
        raise TlflowError("`set` takes the subscripts, and then the value")
    evaluator.store(numbers[-1], tensor, *numbers[:-1])
    return tensor


@update("Tensor.fill_(value: Number) -> Tensor", "Sets every element. Gives the tensor back.")
def _fill(evaluator: ValueEvaluator, tensor: Tensor, value: Any) -> Tensor:
    filled = evaluator.compute(creation.full, tensor.shape, evaluator.operand(value), tensor.dtype)
    evaluator.overwrite(tensor, Tensor(filled.value) if isinstance(tensor.history, GradientLeaf) else filled)
    return tensor


autograd = BuiltinGroup("Autograd", raw=True)


@autograd("enable_grad(t: Tensor) -> Tensor", "As the method.")
@autograd("Tensor.unfreeze() -> Tensor", "As `enable_grad`.")
@autograd("Tensor.enable_grad() -> Tensor", "Starts tracking at this tensor, unless it is tracked. Gives it back.")
def _enable_grad(evaluator: ValueEvaluator, tensor: Tensor) -> Tensor:
    return tensor if tensor.history else evaluator.track(tensor)


@autograd("Tensor.freeze() -> Tensor", "Stops tracking this tensor, for every alias. Gives it back.")
def _freeze(evaluator: ValueEvaluator, tensor: Tensor) -> Tensor:
    tensor.value, tensor.history = evaluator.detach(tensor).value, None
    return tensor


@autograd("Tensor.detach(tracked: bool = false) -> Tensor", "The values without their history; if tracked, a new leaf.")
def _detach(evaluator: ValueEvaluator, tensor: Tensor, tracked: Any) -> Tensor:
    detached = evaluator.detach(tensor)
    return evaluator.track(detached) if evaluator.truth(tracked) else detached


@autograd("Tensor.backward()", "Adds the gradient of the sum of the elements to each leaf's gradient.")
def _backward(evaluator: ValueEvaluator, tensor: Tensor) -> None:
    evaluator.backward(tensor)


@autograd("Tensor.grad() -> Tensor", "A leaf's gradient, or zeros. A later `backward` can differentiate it.")
def _grad(evaluator: ValueEvaluator, tensor: Tensor) -> Tensor:
    return evaluator.gradient(tensor)


@autograd(
    "grad(y: Tensor, x: T) -> T",
    "The gradient of `y`'s sum for a tensor, or for each in a tuple, Vec or struct. It can be differentiated again.",
)
def _gradients(evaluator: ValueEvaluator, output: Tensor, value: Any) -> Any:
    tensors = [*dict.fromkeys(x for x in tensors_by_path(value).values() if x.dtype.is_float)]
    if not tensors:
        raise TlflowError(f"this {type_name(value)} holds no floats, so it has no gradient")
    if not output.dtype.is_float or output.dtype.is_complex:
        raise TlflowError(f"`grad` needs a result of real floats, not {output.dtype}")
    found = dict(zip(tensors, evaluator.differentiate(output, tensors)))
    return map_tensors(value, lambda tensor: found.get(tensor, tensor))


@autograd("Tensor::clear_grads()", "Clears every gradient.")
def _clear_grads(evaluator: ValueEvaluator) -> None:
    for leaf in evaluator.leaves:
        leaf.gradient = None


def _leaves_with_gradients(evaluator: ValueEvaluator, value: Any) -> dict[GradientLeaf, Tensor]:
    if not (tensors := tensors_by_path(value).values()):
        raise TlflowError(f"this {type_name(value)} holds no tensors")
    gradients = {x.history: evaluator.gradient(x) for x in tensors if isinstance(x.history, GradientLeaf)}
    return {leaf: gradient for leaf, gradient in gradients.items() if leaf.gradient}


def _clipped_to_norm(gradients: list[g.Node], limit: g.Operand, order: float) -> tuple[g.Node, ...]:
    norm = reductions.norm(stack([reductions.norm(gradient, order) for gradient in gradients]), order)
    scale = g.minimum(arithmetic.divide(limit, norm + _NORM_FLOOR), 1)
    return norm, *(gradient * g.cast(scale, gradient.dtype) for gradient in gradients)


@autograd(
    "Any.clip_grad_norm(max_norm: f32, norm_type: f32 = 2.0) -> Tensor",
    "Scales the gradients of a leaf, or of all in a struct or a Vec, down to this norm. Gives the norm that they had.",
)
def _clip_norm(evaluator: ValueEvaluator, value: Any, limit: Any, order: Any) -> Any:
    if not (found := _leaves_with_gradients(evaluator, value)):
        return evaluator.compute(creation.full, (), 0)
    norm, *clipped = evaluator.compute(_clipped_to_norm, [*found.values()], evaluator.operand(limit), float(order))
    for leaf, gradient in zip(found, clipped):
        leaf.gradient = gradient
    return norm


@autograd("Any.clip_grad_value(lo: f32, hi: f32)", "Holds each element of those gradients between two bounds.")
def _clip_values(evaluator: ValueEvaluator, value: Any, low: Any, high: Any) -> None:
    for leaf, gradient in _leaves_with_gradients(evaluator, value).items():
        leaf.gradient = evaluator.compute(arithmetic.clamp, gradient, evaluator.operand(low), evaluator.operand(high))


autograd("Any.clip_grad_value(clip_value: f32)", "The same, from `-clip_value` to `clip_value`.")(
    lambda evaluator, value, limit: _clip_values(evaluator, value, evaluator.unary("-", limit), limit)
)

device = BuiltinGroup("Device", raw=True)


@device("Param::set_device(device: Device)", "Where tensor work runs from now on: `Device::Auto`, `Cpu` or `Cuda`.")
def _set_device(evaluator: ValueEvaluator, chosen: Variant) -> None:
    evaluator.choose_device(chosen.record.name.lower())


@device("Tensor.to_device(name: String) -> Tensor", "As `to`.")
@device(
    "Tensor.to(name: String) -> Tensor", 'The tensor itself, which any device can read. `"cuda"` also sets the device.'
)
def _to(evaluator: ValueEvaluator, tensor: Tensor, name: str) -> Tensor:
    if problem := device_problem(name[:40].lower()):
        raise TlflowError(f"the device {problem}")
    if name.lower().startswith("cuda"):
        evaluator.choose_device(name.lower())
    return tensor


device("Tensor.cpu() -> Tensor", '`t.to("cpu")`.')(lambda evaluator, tensor: _to(evaluator, tensor, "cpu"))
device("Tensor.cuda() -> Tensor", '`t.to("cuda")`.')(lambda evaluator, tensor: _to(evaluator, tensor, "cuda"))
