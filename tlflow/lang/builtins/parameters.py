"""Parameters: their registry, their updates and their files, and what a model may ask of its trainer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError, did_you_mean
from tlflow.lang import weights
from tlflow.lang.builtins.table import BuiltinGroup, Draw
from tlflow.lang.semantics.evaluator import ValueEvaluator
from tlflow.lang.values import GradientLeaf, Tensor, tensors_by_path, type_name
from tlflow.ops import arithmetic, creation

_GRADIENT_LIMIT = 5

model = BuiltinGroup("Models", raw=True)

model("Param::training() -> bool", "False in evaluation and export, and in a struct whose buffers are frozen.")(
    lambda evaluator: evaluator.is_training()
)


@model("Param::step() -> i64", "The number of finished training steps; under `run`, of `update_all` calls.")
def _step(evaluator: ValueEvaluator) -> Any:
    if evaluator.step is None:
        raise NotStatic("the step is not known here")
    return evaluator.step


@model("Param::log(name: String, value: Operand)", "Reports the value's mean as a metric; `run` prints it.")
def _log(evaluator: ValueEvaluator, name: str, value: Any) -> None:
    evaluator.log(name, value)


@model(
    "Param::checkpoint(f: Any, ...arguments: Any) -> Tensor",
    "`f(arguments)`, computed again in the backward pass so that its intermediate tensors are not kept.",
)
def _checkpoint(evaluator: ValueEvaluator, function: Callable[..., Any], arguments: list[Any]) -> Tensor:
    def call() -> Tensor:
        if not isinstance(result := function(*arguments), Tensor):
            raise TlflowError(f"`Param::checkpoint` needs a function that returns a tensor, not {type_name(result)}")
        return result

    return evaluator.checkpoint(call)


registry = BuiltinGroup("Parameters", raw=True)


def _normal(shape: g.Shape, *, draw: Draw) -> g.Node:
    return creation.normal(draw.key, shape)


@registry("varbuilder_get(name: String, shape: Shape) -> Tensor", "As `VarBuilder::get`.")
@registry(
    "VarBuilder::get(name: String, shape: Shape) -> Tensor", "A named parameter, at first tracked N(0, 1) values."
)
def _get(evaluator: ValueEvaluator, name: str, shape: Any) -> Tensor:
    sizes = evaluator.shape_of(shape)
    if name not in evaluator.registry:
        evaluator.register(name, evaluator.draw(_normal, sizes))
    found = evaluator.registry[name]
    if found.shape != sizes:
        raise TlflowError(f"`{name}` has the shape {g.format_shape(found.shape)}, not {g.format_shape(sizes)}")
    return found


for name in ("VarBuilder::get", "varbuilder_get"):
    registry(f"{name}(name: String, ...sizes: i64) -> Tensor", "The same, with the sizes one by one.")(_get)


@registry("VarBuilder::grad(name: String) -> Tensor", "The gradient of a named parameter.")
def _gradient(evaluator: ValueEvaluator, name: str) -> Tensor:
    if name not in evaluator.registry:
        raise TlflowError(f"no parameter is named `{name}`{did_you_mean(name, evaluator.registry)}")
    return evaluator.gradient(evaluator.registry[name])


@registry("Param::add(name: String, t: Tensor)", "Registers a tensor under a name, and makes it a tracked leaf.")
def _add(evaluator: ValueEvaluator, name: str, tensor: Tensor) -> None:
    evaluator.register(name, tensor)


@registry("Param::register(t: Tensor) -> Tensor", "The same, as `param_0`, `param_1` and so on. Gives it back.")
def _register(evaluator: ValueEvaluator, tensor: Tensor) -> Tensor:
    number = sum(name.removeprefix("param_").isdigit() for name in evaluator.registry)
    while f"param_{number}" in evaluator.registry:
        number += 1
    evaluator.register(f"param_{number}", tensor)
    return tensor


@registry("Param::register_modules(model: Any)", "Registers each tracked tensor in a struct by its dotted path.")
def _register_modules(evaluator: ValueEvaluator, value: Any) -> None:
    for path, tensor in _fields(value).items():
        if tensor.history:
            evaluator.register(path, tensor)


def _descend(weight: g.Node, gradient: g.Node, rate: g.Operand) -> g.Node:
    return weight - arithmetic.multiply(gradient, rate)


@registry("Param::update_all(lr: f32)", "One step of SGD on the registered parameters. Clears their gradients.")
def _update_all(evaluator: ValueEvaluator, rate: Any) -> None:
    evaluator.count_step()
    operand = evaluator.operand(rate)
    for tensor in evaluator.registry.values():
        if isinstance(leaf := tensor.history, GradientLeaf) and leaf.gradient:
            evaluator.overwrite(tensor, evaluator.compute(_descend, Tensor(tensor.value), leaf.gradient, operand))
            leaf.gradient = None


def _adam(weight: g.Node, gradient: g.Node, first: g.Node, second: g.Node, *settings: g.Operand) -> tuple[g.Node, ...]:
    for what, x in (("the gradient", gradient), ("`m`", first), ("`v`", second)):
        g.expect_shape(x, weight.shape, what)
    step, rate, beta1, beta2, eps, decay = (g.as_node(x, g.promote(weight.dtype, g.DType.f32)) for x in settings)
    gradient = arithmetic.clamp(gradient, -_GRADIENT_LIMIT, _GRADIENT_LIMIT)
    first, second = beta1 * first + (1 - beta1) * gradient, beta2 * second + (1 - beta2) * gradient * gradient
    correction1, correction2 = (-g.expm1((step + 1) * g.log(beta)) for beta in (beta1, beta2))
    change = (rate / correction1) * first / (g.sqrt(second) * (1 / g.sqrt(correction2)) + eps)
    return weight * (1 - rate * decay) - change, first, second


@registry(
    "Tensor.adam_step(g: Tensor, m: Tensor, v: Tensor, step: i64, lr: f32,"
    " b1: f32 = 0.9, b2: f32 = 0.999, eps: f32 = 1e-8, wd: f32 = 0.0) -> Tensor",
    "One step of AdamW, in place on this tensor, `m` and `v`. `step` counts from 0, and `g` is clamped to ±5."
    " Clears this tensor's gradient, and gives it back.",
)
def _adam_step(
    evaluator: ValueEvaluator, weight: Tensor, gradient: Tensor, first: Tensor, second: Tensor, *rest: Any
) -> Any:
    operands = [Tensor(tensor.value) for tensor in (weight, gradient, first, second)]
    for tensor, new in zip((weight, first, second), evaluator.compute(_adam, *operands, *map(evaluator.operand, rest))):
        evaluator.overwrite(tensor, new)
    if isinstance(weight.history, GradientLeaf):
        weight.history.gradient = None
    return weight


files = BuiltinGroup("Parameter files", raw=True)


def _fields(value: Any) -> dict[str, Tensor]:
    if isinstance(value, Tensor):
        return {weights.ONLY_KEY: value}
    if not (found := tensors_by_path(value)):
        raise TlflowError(f"this {type_name(value)} holds no tensors")
    return found


def _save(evaluator: ValueEvaluator, tensors: Mapping[str, Tensor], path: str) -> None:
    evaluator.outside_world("Param::save")
    weights.write(path, {key: (evaluator.elements(tensor), tensor.dtype) for key, tensor in tensors.items()})


def _load(evaluator: ValueEvaluator, tensors: Mapping[str, Tensor], path: str) -> None:
    """Nothing changes unless all can be read."""
    file = weights.open_file(evaluator.input_file(path))
    loaded = {tensor: file.read_like(key, g.concrete(tensor.shape), tensor.dtype) for key, tensor in tensors.items()}
    for tensor, values in loaded.items():
        if tensor.history and not isinstance(tensor.history, GradientLeaf):
            evaluator.track(tensor)
        evaluator.overwrite(tensor, evaluator.from_array(values, tensor.dtype))


@files("Tensor.save(path: String)", "Writes a safetensors file with the one key `tensor`.")
@files("Param::save(model: Any, path: String)", "Writes every tensor in a struct by its dotted path, or one tensor.")
def _save_value(evaluator: ValueEvaluator, value: Any, path: str) -> None:
    _save(evaluator, _fields(value), path)


@files("Param::load(model: Any, path: String)", "Reads them in place. A missing key or a wrong shape is an error.")
def _load_value(evaluator: ValueEvaluator, value: Any, path: str) -> None:
    _load(evaluator, _fields(value), path)


@files('Tensor::load(path: String, key: String = "tensor") -> Tensor', "One tensor of a file, untracked.")
def _load_tensor(evaluator: ValueEvaluator, path: str, key: str) -> Tensor:
    return evaluator.from_array(*weights.open_file(evaluator.input_file(path)).read(key))


files("Param::load(path: String) -> Tensor", "As `Tensor::load(path)`.")(
    lambda evaluator, path: _load_tensor(evaluator, path, weights.ONLY_KEY)
)


def _declare_for_all(name: str, action: Callable[..., None], verb: str) -> None:
    files(f"Param::{name}_all(path: String)", f"{verb} the registered parameters by name.")(
        lambda evaluator, path: action(evaluator, evaluator.registry, path)
    )
    files(f"Param::{name}_all(model: Any, path: String)", f"{verb} those, and the struct's tensors by path.")(
        lambda evaluator, value, path: action(evaluator, evaluator.registry | tensors_by_path(value), path)
    )


_declare_for_all("save", _save, "Writes")
_declare_for_all("load", _load, "Reads")
