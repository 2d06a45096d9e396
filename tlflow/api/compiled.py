"""`tlflow.compile`."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.base.files import explained
from tlflow.compiler import Program, cache_folder, compile_function, eviction, store
from tlflow.infer.arrays import by_name, converted
from tlflow.lang.checker import load_program
from tlflow.lang.definitions import FunctionDef, Record
from tlflow.lang.model import SEED, FreeFunction, LoadedModel, ParameterSpec, Staged
from tlflow.lang.source import CallContext, find_item
from tlflow.lang.types import FLOATS
from tlflow.lang.values import by_path

_ARGUMENT, _WEIGHT, _RESULT, _BUFFER, _STEP = "argument/", "weight/", "result/", "buffer/", "step"
_MOST_PROGRAMS = 64  # of one function; another is loaded again from the disk's cache
_staging = threading.RLock()  # a staged source keeps state while it runs


class Gradients(NamedTuple):
    value: Array
    arguments: dict[str, Array]  # for each argument that holds floats
    weights: dict[str, Array]  # for each parameter


def compile(
    source: str | os.PathLike[str],
    name: str | None = None,
    args: Mapping[str, object] | None = None,
    *,
    method: str = "forward",
    seed: int = 0,
    training: bool = False,
) -> Compiled:
    """A function or a struct of a `.tl` file, or of TL text.

    `name` is by default the last struct that has `forward`, or else the last function. A struct is built by `new` from
    `args` and the seed, and calls go to its `method`. In `training`, each call is a step with fresh random draws.
    """
    is_text = isinstance(source, str) and ("\n" in source or "{" in source) and not source.endswith(".tl")
    with _staging:
        path = _saved(str(source)) if is_text else Path(source)
        return Compiled(path, name, args or {}, method, seed, training)


def _saved(text: str) -> Path:
    """Diagnostics name a file and a line, so text gets a file."""
    content = text.encode()
    path = cache_folder() / "sources" / f"{hashlib.sha256(content).hexdigest()[:16]}.tl"
    if path.exists():
        eviction.record_use(path)
    else:
        with explained(f"cannot write to {path.parent}"):
            store(path, content)
    return path


class Compiled:
    """It is compiled at the first call with each combination of shapes, element types and other arguments.

    Its random draws follow from the seed, and while `training` is true also from `step`.
    """

    def __init__(
        self, source: Path, name: str | None, args: Mapping[str, object], method: str, seed: int, training: bool = False
    ) -> None:
        self.weights: dict[str, Array] = {}
        """A struct's parameters and buffers by dotted path. Change them in place, or replace them."""
        self.training = training
        """What `Param::training()` gives. While it is true, each call also updates the buffers, and counts a step."""
        self.step = 0
        _require_i64("seed", seed)
        self._seed, self._method = seed, method
        self._programs: dict[object, tuple[Program, bool]] = {}
        self._model: LoadedModel | None = None
        checked = load_program(source)
        if isinstance(item := find_item(checked, name, FunctionDef, Record), FunctionDef):
            self._function = FreeFunction(checked, item)
            if args:
                raise TypeError(f"`args` are for a struct's `new`, and `{self._function.name}` is a function")
            self._parameters = self._function.parameters
            return
        with g.staging() as stage:
            self._model = model = LoadedModel(checked, item, args, None)
        self._parameters = model.method(method).parameters
        initial = {path: _widened(tensor.initial) for path, tensor in model.tensors.items()}
        program = compile_function(g.Function(initial, {}, stage.checks, stage.requirements))
        self.weights = program({SEED: np.array(seed, np.int64)}, program.useful_threads)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """An array, or a tuple of arrays where the result is a tuple."""
        outputs, is_tuple = self._run(arguments, named, differentiate=False)
        return tuple(outputs.values()) if is_tuple else outputs[f"{_RESULT}0"]

    def gradients(self, *arguments: Any, **named: Any) -> Gradients:
        """The result, and the gradients of its sum."""
        outputs, _ = self._run(arguments, named, differentiate=True)
        found = (
            {name.removeprefix(kind): x for name, x in outputs.items() if name.startswith(kind)}
            for kind in (_ARGUMENT, _WEIGHT)
        )
        return Gradients(outputs[f"{_RESULT}0"], *found)

    def _run(
        self, positional: tuple[Any, ...], named: dict[str, Any], differentiate: bool
    ) -> tuple[dict[str, Array], bool]:
        known = {parameter.name: parameter for parameter in self._parameters}
        optional = [name for name, parameter in known.items() if not parameter.required]
        given = {name: _value(known[name], x) for name, x in by_name(list(known), positional, named, optional).items()}
        arrays = {_ARGUMENT + name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        for path, tensor in self._model.tensors.items() if self._model else ():
            arrays[_WEIGHT + path] = converted(path, self.weights[path], _outside(tensor.dtype).storage)
        key = (
            differentiate,
            self.training,
            *((name, x.shape, x.dtype) if isinstance(x, np.ndarray) else (name, repr(x)) for name, x in given.items()),
        )
        if (found := self._programs.get(key)) is None:
            with _staging:
                if len(self._programs) == _MOST_PROGRAMS:
                    del self._programs[next(iter(self._programs))]
                found = self._programs[key] = self._compile(given, differentiate)
        program, is_tuple = found
        outputs = program(arrays | {_STEP: np.array(self.step, np.int64)}, program.useful_threads)
        for name in [name for name in outputs if name.startswith(_BUFFER)]:
            self.weights[name.removeprefix(_BUFFER)] = outputs.pop(name)
        if self.training:
            self.step += 1
        return outputs, is_tuple

    def _compile(self, given: Mapping[str, Any], differentiate: bool) -> tuple[Program, bool]:
        with g.staging() as stage:
            leaves: dict[str, g.Node] = {}
            staged = self._stage(given, leaves)
            is_tuple = isinstance(staged.result, tuple)
            results = [_result(part, staged) for part in (staged.result if is_tuple else [staged.result])]
            outputs = {f"{_RESULT}{index}": result for index, result in enumerate(results)}
            if self.training:
                outputs |= {_BUFFER + path: _widened(x) for path, x in staged.updates.items()}
            if differentiate:
                if is_tuple or not results[0].dtype.is_float or results[0].dtype.is_complex:
                    message = f"gradients need one result of real floats, not {staged.method.signature.result}"
                    raise TlflowError(message, staged.method.place)
                found = g.gradients(results, [g.constant(1.0)], list(leaves.values()))
                outputs |= {name: g.zeros_like(x) if d is None else d for (name, x), d in zip(leaves.items(), found)}
        return compile_function(g.Function(outputs, {}, stage.checks, stage.requirements)), is_tuple

    def _stage(self, given: Mapping[str, Any], leaves: dict[str, g.Node]) -> Staged:
        """Adds the inputs that have gradients to `leaves`."""

        def node(name: str, shape: g.Shape, dtype: g.DType, has_gradient: bool = True) -> g.Node:
            source = g.input(name, shape, _outside(dtype))
            if has_gradient and dtype.is_float:
                leaves[name] = source
            return g.cast(source, dtype)

        declared = {parameter.name: parameter.dtype for parameter in self._parameters}
        arguments = {
            name: node(_ARGUMENT + name, x.shape, declared[name] or g.DType(x.dtype.name))
            if isinstance(x, np.ndarray)
            else x
            for name, x in given.items()
        }
        context = CallContext(self.training, self._seed, g.input(_STEP, (), g.DType.i64) if self.training else 0)
        if self._model is None:
            return self._function.stage(arguments, context)
        tensors = {path: node(_WEIGHT + path, x.shape, x.dtype, x.trainable) for path, x in self._model.tensors.items()}
        return self._model.stage(self._method, arguments, tensors, context)


def _value(parameter: ParameterSpec, value: Any) -> Any:
    """An array for a tensor. Anything else is a constant of the compiled code."""
    if parameter.type != "Tensor":
        plain = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        if parameter.type not in FLOATS:
            _require_i64(parameter.name, plain)
        return plain
    array = np.asarray(value)
    if parameter.dtype is not None:
        return converted(parameter.name, array, _outside(parameter.dtype).storage)
    is_known = array.dtype != np.uint16 and any(array.dtype == dtype.storage for dtype in g.DType)
    return converted(
        parameter.name, array, array.dtype if is_known else np.dtype("i8" if array.dtype.kind in "iu" else "f8")
    )


def _require_i64(name: str, value: Any) -> None:
    """Python's integers have no bounds, and TL takes each for an i64."""
    for _, part in by_path(value):
        if isinstance(part, int) and not g.DType.i64.holds(part):
            raise TlflowError(f"`{name}`: {g.DType.i64.misfit(part)}")


def _result(part: Any, staged: Staged) -> g.Node:
    if not isinstance(part, g.Node | int | float):
        message = f"Python takes tensors, numbers and tuples of them, not {staged.method.signature.result}"
        raise TlflowError(message, staged.method.place)
    return _widened(g.as_node(part))


def _outside(dtype: g.DType) -> g.DType:
    """NumPy has no bf16, so callers see f32."""
    return g.DType.f32 if dtype is g.DType.bf16 else dtype


def _widened(x: g.Node) -> g.Node:
    return g.cast(x, _outside(x.dtype))
