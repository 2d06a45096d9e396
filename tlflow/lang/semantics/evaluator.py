"""The operations of TL on its values, as far as they are the same in a model and in a program that runs."""

from __future__ import annotations

import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError
from tlflow.lang import display, scalars
from tlflow.lang.definitions import StructValue
from tlflow.lang.diagnostics import Panic
from tlflow.lang.frames import outside
from tlflow.lang.semantics import literals
from tlflow.lang.semantics.capacities import Capacities
from tlflow.lang.semantics.tensors import as_tensor, same, stack
from tlflow.lang.syntax import tree
from tlflow.lang.values import NUMBER_NAMES, GradientLeaf, Scalar, Span, Tensor, hashable, map_tensors, type_name
from tlflow.ops import arithmetic, creation


def _on_bits(bitwise: arithmetic.Binary, logical: arithmetic.Binary) -> arithmetic.Binary:
    return lambda a, b: (logical if g.common_type([a, b]).is_float else bitwise)(a, b)


OPERATORS: dict[str, arithmetic.Binary] = {
    "+": arithmetic.add,
    "-": arithmetic.subtract,
    "*": arithmetic.multiply,
    "/": arithmetic.divide,
    "%": arithmetic.remainder,
    "==": arithmetic.equal,
    "!=": arithmetic.not_equal,
    "<": arithmetic.less,
    "<=": arithmetic.less_equal,
    ">": arithmetic.greater,
    ">=": arithmetic.greater_equal,
    "&": _on_bits(g.bit_and, arithmetic.logical_and),
    "|": _on_bits(g.bit_or, arithmetic.logical_or),
    "^": _on_bits(g.bit_xor, arithmetic.logical_xor),
    "<<": g.shift_left,
    ">>": g.shift_right,
}


def inside(at: int, length: int) -> int:
    if not 0 <= at < length:
        raise outside(at, length)
    return at


def _fitted(new: g.Node, shape: g.Shape, dtype: g.DType) -> g.Node:
    if (new.dtype.is_float and not dtype.is_float) or (new.dtype.is_complex and not dtype.is_complex):
        raise TlflowError(f"an update in place cannot turn a tensor of {dtype} into one of {new.dtype}")
    if new.rank != len(shape) and new.count == 1 == g.product(shape):
        new = g.reshape(new, shape)
    return g.cast(g.expect_shape(new, shape, "to update a tensor in place, the result"), dtype)


class ValueEvaluator(ABC):
    is_strict_about_rank: bool
    step: Any

    def __init__(self) -> None:
        self.registry: dict[str, Tensor] = {}
        self.leaves: weakref.WeakSet[GradientLeaf] = weakref.WeakSet()  # those that may have a gradient
        self.capacities = Capacities()
        self._warned: set[Any] = set()

    # What each kind of evaluator does in its own way

    @abstractmethod
    def is_training(self) -> bool: ...

    @abstractmethod
    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A tensor, or a tuple of them, from a pure function. Tensors, alone or in a list, become its nodes."""

    @abstractmethod
    def draw(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """As `compute`, for a function that also takes a `draw`."""

    @abstractmethod
    def operand(self, value: Any) -> Any:
        """A tensor or a scalar, as an argument of `compute`."""

    @abstractmethod
    def from_array(self, values: g.Array, dtype: g.DType) -> Tensor: ...

    @abstractmethod
    def elements(self, tensor: Tensor) -> g.Array:
        """All elements, to be read now and not kept."""

    @abstractmethod
    def element(self, tensor: Tensor, subscripts: Sequence[Any]) -> Any: ...

    @abstractmethod
    def set_element(self, tensor: Tensor, subscripts: Sequence[Any], value: Any) -> None: ...

    @abstractmethod
    def item(self, tensor: Tensor) -> Any: ...

    @abstractmethod
    def detach(self, tensor: Tensor) -> Tensor: ...

    @abstractmethod
    def backward(self, tensor: Tensor) -> None: ...

    @abstractmethod
    def differentiate(self, output: Tensor, tensors: list[Tensor]) -> list[Tensor]:
        """The gradients of the output's sum, which can be differentiated in turn."""

    @abstractmethod
    def checkpoint(self, function: Callable[[], Tensor]) -> Tensor: ...

    @abstractmethod
    def comprehension(
        self, node: tree.Comprehension | tree.Aggregate, title: str, sources: list[Any], captured: list[Any]
    ) -> Any: ...

    @abstractmethod
    def show_tensor(self, tensor: Tensor) -> str: ...

    @abstractmethod
    def write(self, text: str) -> None: ...

    @abstractmethod
    def log(self, name: str, value: Any) -> None: ...

    @abstractmethod
    def count_step(self) -> None: ...

    @abstractmethod
    def choose_device(self, name: str) -> None: ...

    @abstractmethod
    def outside_world(self, builtin: str, waits: bool = False) -> Sequence[str]:
        """Prepare for a builtin that a model cannot use. Returns the program's arguments."""

    @abstractmethod
    def input_file(self, path: str) -> Path: ...

    # Operators

    def binary(self, symbol: str, a: Any, b: Any) -> Any:
        if type(a) is Tensor or type(b) is Tensor:
            return self.compute(OPERATORS[symbol], self.operand(a), self.operand(b))
        return scalars.operate(symbol, a, b)

    def unary(self, symbol: str, value: Any) -> Any:
        if type(value) is Tensor:
            return self.compute(g.negate if symbol == "-" else arithmetic.logical_not, value)
        return scalars.operate_on_one(symbol, value)

    def update(self, symbol: str, old: Any, value: Any) -> Any:
        """`old += value`, and its like."""
        if type(old) is not Tensor:
            return self.binary(symbol, old, value)
        if isinstance(old.history, GradientLeaf):  # an update of a leaf is no part of any gradient
            value = Tensor(value.value) if type(value) is Tensor else value
            self.overwrite(old, self.binary(symbol, Tensor(old.value), value))
        else:
            self.overwrite(old, self.binary(symbol, old, value))
        return old

    def convert(self, value: Any, name: str) -> Any:
        return scalars.convert(value, name)

    def cast(self, value: Any, name: str) -> Any:
        return self.compute(g.cast, value, g.DType[name]) if type(value) is Tensor else scalars.cast(value, name)

    def truth(self, value: Any) -> bool:
        if type(value) is Tensor:
            return bool(self.item(value))
        if not isinstance(value, bool):
            raise TlflowError(f"expected bool for a condition, found {type_name(value)}")
        return value

    def require(self, condition: Any, message: str) -> None:
        if not self.truth(condition):
            raise Panic(message)

    # Containers

    def with_part(self, group: tuple[Any, ...], at: int, new: Any) -> tuple[Any, ...]:
        return (*group[:at], new, *group[at + 1 :])

    def span(self, start: Any, stop: Any) -> range | Span:
        first, end = self.as_size(start), self.as_size(stop)
        return range(first, end) if isinstance(first, int) and isinstance(end, int) else Span(first, end)

    def iterate(self, source: Any) -> Iterable[Any]:
        if type(source) is Tensor:
            self.expect_vector(source)
            snapshot = self.copy(source)
            return [self.element(snapshot, [at]) for at in self.iterate(self.span(0, source.shape[0]))]
        if not isinstance(source, list | range):
            raise TlflowError(f"`for` runs over a range, a Vec or a 1-D tensor, not {type_name(source)}")
        return source[:]

    def expect_vector(self, tensor: Tensor) -> None:
        if len(tensor.shape) != 1:
            raise TlflowError(f"`for` runs over a tensor of rank 1, but this one is {g.format_shape(tensor.shape)}")

    def repeat(self, value: Any, count: int) -> list[Any]:
        if count < 0:
            raise TlflowError(f"an array's length cannot be negative, but is {count}")
        if type(value) is list and NUMBER_NAMES.keys() >= set(map(type, value)):
            return [value[:] for _ in range(count)]
        if isinstance(value, list | dict | tuple | StructValue | Tensor):
            return [map_tensors(value, self.copy) for _ in range(count)]
        return [value] * count

    def index(self, owner: Any, *subscripts: Any) -> Any:
        if type(owner) is Tensor:
            return self.element(owner, self._one_for_each_axis(owner, subscripts))
        if isinstance(owner, dict) and len(subscripts) == 1:
            if hashable(subscripts[0]) not in owner:
                raise TlflowError(f"this HashMap has no key {display.show(subscripts[0], self.own_text, True)}")
            return owner[subscripts[0]]
        return owner[self._position(owner, subscripts)]

    def store(self, new: Any, owner: Any, *subscripts: Any) -> None:
        if type(owner) is Tensor:
            self.set_element(owner, self._one_for_each_axis(owner, subscripts), new)
        elif isinstance(owner, dict) and len(subscripts) == 1:
            owner[hashable(subscripts[0])] = new
        else:
            owner[self._position(owner, subscripts)] = new

    def _one_for_each_axis(self, tensor: Tensor, subscripts: Sequence[Any]) -> Sequence[Any]:
        if len(subscripts) != len(tensor.shape):
            if not tensor.shape and subscripts == (0,):  # as `len()` is 1
                return ()
            shape, hint = g.format_shape(tensor.shape), "`t[i, :]` or `select(dim, i)` gives a part of a tensor"
            message = f"a tensor of shape {shape} takes {len(tensor.shape)} subscripts, not {len(subscripts)}"
            raise TlflowError(message, notes=[hint] if len(subscripts) < len(tensor.shape) else [])
        return subscripts

    def _position(self, owner: Any, subscripts: Sequence[Any]) -> int:
        if type(owner) is not list or len(subscripts) != 1:
            raise TlflowError(f"{type_name(owner)} takes {'one subscript' if type(owner) is list else 'no subscripts'}")
        return inside(self.convert(subscripts[0], "i64"), len(owner))

    # Tensors

    def brackets(self, parts: list[Any], element: str | None) -> Any:
        """`element` is the type that an annotation asks for."""
        if flat := literals.flatten(parts, element):
            return self.from_scalars(*flat)
        rows = [self.brackets(part, element) if type(part) is list else self.operand(part) for part in parts]
        return self.compute(literals.stack_operands, *rows)

    def from_scalars(self, values: list[Any], shape: tuple[int, ...], dtype: g.DType) -> Tensor:
        for extreme in (min(values), max(values)) if values and not dtype.is_float else ():
            if not dtype.holds(int(extreme)):
                raise TlflowError(dtype.misfit(extreme))
        return self.from_array(np.array(values).reshape(shape), dtype)

    def as_size(self, value: Any) -> g.Dim:
        if isinstance(value, Scalar):
            raise NotStatic("a size cannot depend on a tensor's elements", value)
        return int(value) if isinstance(value, int) else self.convert(value, "i64")

    def size(self, size: g.Dim) -> g.Dim:
        """The simplest form of a size."""
        return size

    def shape_of(self, value: Any) -> g.Shape:
        if type(value) is Tensor:
            if len(value.shape) > 1:
                raise TlflowError(f"a shape is a list of sizes, not a tensor of shape {g.format_shape(value.shape)}")
            value = self.elements(value).reshape(-1).tolist()
        if type(value) is not list:
            raise TlflowError(f"expected a shape such as [2, 3], found {type_name(value)}")
        return tuple([size if type(size) is int else self.as_size(size) for size in value])

    def reshaped(self, tensor: Tensor, shape: g.Shape) -> Any:
        return self.compute(g.reshape, tensor, shape)

    def stack(self, tensors: list[Any]) -> Any:
        return self.compute(stack, [*map(as_tensor, tensors)])

    def copy(self, tensor: Tensor) -> Any:
        return self.compute(same, tensor)

    def overwrite(self, tensor: Tensor, new: Tensor) -> None:
        """Point a handle at a new value. A leaf stays a leaf."""
        if new.shape != tensor.shape or new.dtype is not tensor.dtype:
            new = self.compute(_fitted, new, tensor.shape, tensor.dtype)
        tensor.value = new.value
        if not isinstance(tensor.history, GradientLeaf):
            tensor.history = new.history

    def extent(self, name: str, owners: list[Any], axes: list[int]) -> range | Span:
        """The range of an index that has no generator."""
        sizes = []
        for owner, axis in zip(owners, axes):
            shape = owner.shape if type(owner) is Tensor else (len(owner),)
            if axis >= len(shape):
                raise TlflowError(f"a tensor of shape {g.format_shape(shape)} takes {len(shape)} subscripts")
            sizes.append(shape[axis])
        nodes = [owner.value for owner in owners if isinstance(getattr(owner, "value", None), g.Node)]
        for size in sizes:
            g.unify(sizes[0], size, f"the index `{name}` runs over both {sizes[0]} and {size} elements", nodes)
        return self.span(0, self.size(sizes[0]))

    # Gradients

    def track(self, tensor: Tensor) -> Tensor:
        """Make it a leaf."""
        if not tensor.dtype.is_float:
            raise TlflowError(f"a tensor of {tensor.dtype} has no gradient", notes=["`as f32` converts it"])
        tensor.history = GradientLeaf()
        return tensor

    def gradient(self, tensor: Tensor) -> Tensor:
        """The result may itself be differentiated."""
        if isinstance(leaf := tensor.history, GradientLeaf) and leaf.gradient:
            return Tensor(leaf.gradient.value, leaf.gradient.history)
        zeros: Tensor = self.compute(creation.full, tensor.shape, 0, tensor.dtype)
        return zeros

    def add_gradient(self, leaf: GradientLeaf, gradient: Tensor) -> None:
        leaf.gradient = self.compute(g.add, leaf.gradient, gradient) if leaf.gradient else gradient
        self.leaves.add(leaf)

    def register(self, name: str, tensor: Tensor) -> None:
        self.registry[name] = tensor if isinstance(tensor.history, GradientLeaf) else self.track(tensor)

    # Output

    def show(self, value: Any) -> str:
        return str(value) if type(value) in (str, int) else display.show(value, self.own_text)

    def own_text(self, value: Any) -> str | None:
        """The text of a value that is not shown as its parts."""
        return self.show_tensor(value) if type(value) is Tensor else None

    def is_new_warning(self, subject: Any) -> bool:
        is_new = subject not in self._warned
        self._warned.add(subject)
        return is_new

    def warn(self, warning: TlflowError) -> None:
        print(f"warning: {warning}", file=sys.stderr)
