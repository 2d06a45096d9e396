"""The evaluator that runs a program. Scalars are Python's until they get hot; tensor work goes onto a tape."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.base.printing import show_array
from tlflow.compiler import claim_device
from tlflow.lang import scalars
from tlflow.lang.analysis import Region
from tlflow.lang.builtins.numbers import ON_NODES
from tlflow.lang.builtins.table import Builtin, Draw
from tlflow.lang.definitions import CheckedProgram
from tlflow.lang.evaluation.dispatch import ProgramEvaluator
from tlflow.lang.evaluation.tensor_calls import call_tensor_builtin
from tlflow.lang.followed import FOLLOWED_NAMES
from tlflow.lang.frames import current_place
from tlflow.lang.native.entries import Entry, NativeTier
from tlflow.lang.running import deferred_warnings
from tlflow.lang.running.backward import HIGHEST_ORDER, Backward
from tlflow.lang.running.comprehensions import Comprehensions
from tlflow.lang.running.elements import Elements, with_element
from tlflow.lang.running.gradients import differentiate
from tlflow.lang.running.history import Link, Step
from tlflow.lang.running.memory import Storage, TapeValue, value_of
from tlflow.lang.running.offsets import WITH_OFFSETS
from tlflow.lang.running.operations import Operation, kind_of
from tlflow.lang.running.provisional import Provisional, ProvisionalHistories
from tlflow.lang.running.tape import Tape
from tlflow.lang.running.usage import usage_of
from tlflow.lang.semantics.evaluator import OPERATORS
from tlflow.lang.semantics.tensors import require_real
from tlflow.lang.syntax import tree
from tlflow.lang.values import NUMBER_NAMES, GradientLeaf, IntegerLiteral, LeafLink, Tensor, type_name
from tlflow.ops import reductions

# A loop runs the tape between two iterations once it has added this much work. So the cuts fall in the same places
# at every iteration of the loops around it. An operation counts 1, and `backward` counts as all of it.
WORK_BETWEEN_RUNS = 256
_BYTES_OF_WORK = 1 << 18  # of new arrays, which the tape keeps alive
_MOST_OPERATIONS = 4096

_PYTHON_SCALARS: dict[Any, Any] = {np.int64: int, np.bool_: bool, np.float16: np.float32}


@functools.cache
def _with_key(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda number, *arguments: function(*arguments, draw=Draw(g.fold_key(number, 0)))


class Runner(ProgramEvaluator):
    is_strict_about_rank = False

    def __init__(
        self, program: CheckedProgram, arguments: Sequence[str] = (), seed: int = 0, explains: bool = False
    ) -> None:
        super().__init__(program, staged=False)
        self.tape = Tape()
        self.step = self.work = 0
        self._arguments = arguments
        self._last_draw = scalars.wrap(seed << 40)
        self._operations: dict[tuple[Any, ...], Operation] = {}
        self._comprehensions = Comprehensions(self)
        self.provisional = ProvisionalHistories()
        self.usage = usage_of(program)
        self._backward = Backward(self, self.usage.follows_gradients)
        self._elements = Elements(self.provisional)
        self._devices: dict[str, str] = {}  # what each name that the program has asked for stands for
        self._native = NativeTier(self, self._array_for_native_code, explains)

    def native_entry(self, region: Region) -> Entry:
        return self._native.entry(region)

    def _array_for_native_code(self, tensor: Tensor, is_written: bool) -> g.Array | None:
        """None if its elements must leave a history, which only Python can give them."""
        is_followed = is_written or self.usage.follows_elements or self._comprehensions.by_elements
        return None if tensor.history is not None and is_followed else self._array(tensor)

    def next_due(self) -> int:
        return self.work + WORK_BETWEEN_RUNS

    def settle(self) -> int:
        self.tape.run()
        return self.next_due()

    # Recording

    def call(self, builtin: Builtin, *arguments: Any) -> Any:
        if builtin.group.raw:
            return super().call(builtin, *arguments)
        with_offset = WITH_OFFSETS.get((builtin.name, len(arguments)))
        return (with_offset and with_offset(self, *arguments)) or call_tensor_builtin(self, builtin, arguments)

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        key: list[Any] = [function]
        operands: list[TapeValue] = []
        histories: list[Any] = []
        for argument in arguments:
            kind = type(argument)
            if kind is Tensor:
                key.append(argument.value.kind)
                operands.append(argument.value)
                histories.append(argument.history)
            elif kind is list:
                key.append(tuple([tensor.value.kind for tensor in argument]))
                operands += [tensor.value for tensor in argument]
                histories += [tensor.history for tensor in argument]
            else:
                key.append(repr(argument) if kind is float or kind is bool else argument)  # as 1.0 == 1 == True
        if (operation := self._operations.get(whole := tuple(key))) is None:
            if len(self._operations) == _MOST_OPERATIONS:
                del self._operations[next(iter(self._operations))]
            operation = self._operations[whole] = Operation.of(function, [*map(_outline, arguments)])
        results = [*map(Tensor, self.record(operation, operands))]
        if positions := operation.tracked_results(kinds := tuple(map(type, histories))):
            if GradientLeaf in kinds:
                histories = [history.link if type(history) is GradientLeaf else history for history in histories]
            if GradientLeaf in kinds or Link in kinds:
                link, step = Link, Step(operation, operands, histories)
            else:
                link, step = Provisional, self.provisional.derived(operation, operands, histories)
            for position in positions:
                results[position].history = link(step, position)
        return tuple(results) if operation.is_tuple else results[0]

    def record(self, operation: Operation, operands: list[TapeValue]) -> list[TapeValue]:
        if operation.is_identity:
            return operands[:1]
        self.work += 1
        return self.tape.record(operation, operands)

    def draw(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._last_draw = scalars.wrap(self._last_draw + 1)
        return self.compute(_with_key(function), self.operand(self._last_draw), *arguments)

    def operand(self, value: Any) -> Any:
        """A literal is compiled in. Any other number is an input, so that a new value needs no new code."""
        kind = type(value)
        if kind is Tensor or kind is float or kind is bool:
            return value
        if kind is IntegerLiteral:
            return int(value)
        if kind not in NUMBER_NAMES:
            raise TlflowError(f"expected a tensor or a number, found {type_name(value)}")
        return Tensor(value_of(value), value.history if kind in FOLLOWED_NAMES else None)

    def from_array(self, values: g.Array, dtype: g.DType) -> Tensor:
        array = np.asarray(dtype.encode(values), order="C")
        self.work += array.nbytes // _BYTES_OF_WORK
        return Tensor(TapeValue(kind_of(array.shape, dtype), Storage(array)))

    def from_scalars(self, values: list[Any], shape: tuple[int, ...], dtype: g.DType) -> Tensor:
        tensor = super().from_scalars(values, shape, dtype)
        tensor.history = self._elements.joined(values, shape, dtype)
        return tensor

    def comprehension(
        self, node: tree.Comprehension | tree.Aggregate, title: str, sources: list[Any], captured: list[Any]
    ) -> Any:
        return self._comprehensions.evaluate(node, title, sources, captured)

    # Scalars, which may have histories

    def binary(self, symbol: str, a: Any, b: Any) -> Any:
        if type(a) is Tensor or type(b) is Tensor:
            return self.compute(OPERATORS[symbol], self.operand(a), self.operand(b))
        if type(a) in FOLLOWED_NAMES or type(b) in FOLLOWED_NAMES:
            return self._elements.operate(symbol, a, b)
        return scalars.operate(symbol, a, b)

    def convert(self, value: Any, name: str) -> Any:
        if type(value) in FOLLOWED_NAMES:
            return self._elements.converted(value, scalars.convert(value.plain, name))
        return scalars.convert(value, name)

    def cast(self, value: Any, name: str) -> Any:
        if type(value) in FOLLOWED_NAMES:
            return self._elements.converted(value, scalars.cast(value.plain, name))
        return super().cast(value, name)

    def implementation(self, builtin: Builtin) -> Callable[..., Any]:
        if self.usage.follows_elements and builtin.name.startswith("Float."):
            return self._elements.following(builtin.implementation, ON_NODES[builtin.name])
        return super().implementation(builtin)

    # Elements

    def _array(self, tensor: Tensor) -> g.Array:
        if tensor.value.storage is None:
            self.tape.run()
        return tensor.value.storage.array  # type: ignore[no-any-return]

    def elements(self, tensor: Tensor) -> g.Array:
        return tensor.dtype.decode(self._array(tensor))

    def _inside(self, tensor: Tensor, subscripts: Sequence[Any]) -> tuple[int, ...]:
        at = tuple([k if type(k) is int else scalars.convert(k, "i64") for k in subscripts])
        for axis, size in enumerate(tensor.value.shape):
            if not 0 <= at[axis] < size:
                raise TlflowError(f"the index {at[axis]} is outside axis {axis} of {g.format_shape(tensor.shape)}")
        return at

    def element(self, tensor: Tensor, subscripts: Sequence[Any]) -> Any:
        if tensor.history and (obstacle := self._comprehensions.by_elements):
            notes = [f"{obstacle.place}: {obstacle.message}", "`detach()` the tensor if no gradient is wanted"]
            raise TlflowError("gradients cannot flow through a comprehension that cannot be compiled", notes=notes)
        at = self._inside(tensor, subscripts)
        number = self._scalar(tensor, at)
        if tensor.history is None or not self.usage.follows_elements:
            return number
        return self._elements.read(number, tensor, at)

    def _scalar(self, tensor: Tensor, at: tuple[int, ...]) -> Any:
        number = self._array(tensor)[at]
        if type(number) in NUMBER_NAMES:
            return number
        require_real(tensor.dtype)
        convert = _PYTHON_SCALARS.get(type(number))
        return convert(number) if convert else tensor.dtype.decode(np.asarray(number))[()]

    def item(self, tensor: Tensor) -> Any:
        if any(size != 1 for size in tensor.shape):
            raise TlflowError(f"expected a tensor of one element, found {g.format_shape(tensor.shape)}")
        return self._scalar(tensor, (0,) * len(tensor.shape))

    def set_element(self, tensor: Tensor, subscripts: Sequence[Any], value: Any) -> None:
        at, dtype = self._inside(tensor, subscripts), tensor.dtype
        if type(value) not in NUMBER_NAMES:
            raise TlflowError(f"a tensor's elements are numbers, not {type_name(value)}")
        if not dtype.is_float:
            value = scalars.convert(value, "i64" if dtype is g.DType.i8 else dtype.name)  # no scalar is an i8
            if not dtype.holds(value):
                raise TlflowError(dtype.misfit(value))
        if type(tensor.history) is Link:
            return self.overwrite(tensor, self.compute(with_element, tensor, *map(self.operand, (value, *at))))
        if type(tensor.history) is GradientLeaf:
            self.provisional.drop_all()
        else:
            tensor.history = self._elements.written(tensor, value, at)
        array = self._array(tensor)
        # Copy on write: the two references are the handle's and this call's.
        if sys.getrefcount(tensor.value) > 2 or tensor.value.tape is self.tape.identity:
            tensor.value = TapeValue(tensor.value.kind, Storage(array := array.copy()))
            self.work += array.nbytes // _BYTES_OF_WORK
        array[at] = dtype.encode(value) if dtype is g.DType.bf16 else value

    # Gradients

    def detach(self, tensor: Tensor) -> Tensor:
        return Tensor(tensor.value)

    def backward(self, tensor: Tensor) -> None:
        if tensor.history is None:
            return self._warn_here("`backward` does nothing, as this tensor depends on no tracked one")
        computed = self.copy(tensor) if type(tensor.history) is GradientLeaf else tensor
        if not self._backward.run(computed.history):
            self._warn_here(
                "this depends on a `grad()` or an element `t[i]` whose history is gone, so it counts as a constant",
                f"such a history lasts until a leaf is updated, up to a limited size and to order {HIGHEST_ORDER}",
                "if a constant is meant, `detach()` the tensor first",
            )
        self.work += WORK_BETWEEN_RUNS

    def differentiate(self, output: Tensor, tensors: list[Tensor]) -> list[Tensor]:
        self.work += WORK_BETWEEN_RUNS
        return differentiate(self, output, tensors)

    def deliver(self, link: LeafLink, gradient: Tensor) -> None:
        if link.warning:
            self.warn_once(link.warning)
            link.warning = None
        if leaf := link():
            self.add_gradient(leaf, gradient)

    def update(self, symbol: str, old: Any, value: Any) -> Any:
        has_gradient = value.history if type(value) is Tensor else type(value) in FOLLOWED_NAMES
        if (
            has_gradient
            and type(old) is Tensor
            and type(old.history) is GradientLeaf
            and old.history not in self.leaves
        ):
            deferred_warnings.about_update(old.history, self.operand(value))
        return super().update(symbol, old, value)

    def overwrite(self, tensor: Tensor, new: Tensor) -> None:
        super().overwrite(tensor, new)
        if type(tensor.history) is GradientLeaf:
            self.provisional.drop_all()

    def register(self, name: str, tensor: Tensor) -> None:
        earlier = self.registry.get(name, tensor)
        super().register(name, tensor)
        tensor.history.link.warning = None
        if earlier is not tensor and earlier not in self.registry.values():
            deferred_warnings.about_displaced(earlier.history, name)

    def gradient(self, tensor: Tensor) -> Tensor:
        if tensor.history and not isinstance(tensor.history, GradientLeaf):
            self._warn_here("only leaves keep gradients, and this tensor was computed; `detach(true)` makes a leaf")
        return super().gradient(tensor)

    def checkpoint(self, function: Callable[[], Tensor]) -> Tensor:
        return self._backward.checkpoint(function)

    def is_training(self) -> bool:
        return True

    def count_step(self) -> None:
        self.step += 1

    # The world outside

    def _warn_here(self, message: str, *notes: str) -> None:
        self.warn_once(TlflowError(message, current_place(), notes))

    def warn_once(self, warning: TlflowError) -> None:
        if self.is_new_warning((warning.message, warning.place and warning.place[:3])):
            self.warn(warning)

    def show_tensor(self, tensor: Tensor) -> str:
        return show_array(self.elements(tensor))

    def write(self, text: str) -> None:
        self.outside_world("print")
        sys.stdout.write(text)

    def log(self, name: str, value: Any) -> None:
        number = self.item(self.compute(reductions.mean, value)) if type(value) is Tensor else value
        self.write(f"{name}: {self.show(number)}\n")

    def choose_device(self, name: str) -> None:
        """A program that asks for a GPU still runs where there is none."""
        if name not in self._devices:
            try:
                self._devices[name] = claim_device(name)
            except TlflowError as error:
                self._devices[name] = "cpu"
                self.warn(TlflowError(error.message, current_place(), ["the program goes on with the CPU"]))
        if self._devices[name] != self.tape.device:
            self.tape.run()
            self.tape.device = self._devices[name]

    def outside_world(self, builtin: str, waits: bool = False) -> Sequence[str]:
        """Nothing is seen to happen after a check that is yet to fail."""
        if waits or self.tape.places:
            self.tape.run()
        return self._arguments

    def input_file(self, path: str) -> Path:
        return Path(path)


def _outline(argument: Any) -> Any:
    if type(argument) is list:
        return [*map(_outline, argument)]
    return argument.value.kind if type(argument) is Tensor else argument
