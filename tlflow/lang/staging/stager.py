"""The evaluator that stages a model: its calls, control flow and subscripts, on top of `TensorStager`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tlflow.base.errors import NotStatic
from tlflow.lang import limits
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import FunctionDef
from tlflow.lang.diagnostics import TooLarge
from tlflow.lang.semantics.tensors import as_tensor
from tlflow.lang.staging import branches, comprehensions, loops, low_rank, printing, subscripts, while_loops
from tlflow.lang.staging.calls import call_on_unknowns
from tlflow.lang.staging.layers import Layer
from tlflow.lang.staging.tensors import DERIVED, TensorStager
from tlflow.lang.values import SYMBOLIC, Span, Tensor, has_rows, tensors_by_path

_CHANGE_THEIR_RECEIVER = {
    *(f"Vec.{name}" for name in ("push", "pop", "set", "insert", "remove", "extend", "clear", "reverse", "sort")),
    *(f"HashMap.{name}" for name in ("insert", "remove", "clear")),
}


class Stager(TensorStager):
    # Calls

    def enter(self, function: FunctionDef, code: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        self.count_iteration()
        if self._depth == limits.STAGED_CALL_DEPTH:
            raise TooLarge(f"in a model, calls may be nested at most {limits.STAGED_CALL_DEPTH} deep")
        outer = self.layer
        path = self.paths.get(id(arguments[0])) if function.signature.is_method and arguments else None
        if path is not None and (path != outer.path or not outer.struct):
            self.layer = Layer(path, arguments[0].record.name)
            outer.children.append(self.layer)
        self._depth += 1
        try:
            result = code(*arguments, **keywords)
            if self.layer is not outer:
                self.layer.outputs = [tensor.value for tensor in tensors_by_path(result).values()]
            return result
        finally:
            self.layer, self._depth = outer, self._depth - 1

    @contextmanager
    def _performing(self, operation: str) -> Iterator[None]:
        outer, self.operation = self.operation, operation
        try:
            yield
        finally:
            self.operation = outer

    def binary(self, symbol: str, a: Any, b: Any) -> Any:
        with self._performing(symbol):
            return super().binary(symbol, a, b)

    def call(self, builtin: Builtin, *arguments: Any) -> Any:
        if builtin.name in printing.BUILTINS:
            printing.print_as_it_runs(self, builtin, arguments)
        if builtin.name == "Tensor.dropout" and self.truth(arguments[2]) and arguments[1] != 0:
            self.dropouts.setdefault(self.layer.path, self.stage().place)
        if builtin.name == "Tensor.batch_norm" and self.truth(arguments[5]):
            self.batch_norms.append((self.stage().place, as_tensor(arguments[0]).shape))
        with self._performing(builtin.name.rpartition(".")[2]):
            return self._call(builtin, arguments)

    def _call(self, builtin: Builtin, arguments: tuple[Any, ...]) -> Any:
        result = call_on_unknowns(self, builtin, arguments) if builtin.group.raw else NotImplemented
        if result is not NotImplemented:
            return result
        if builtin.name in _CHANGE_THEIR_RECEIVER:
            self.aliases.note_update(arguments[0])
        is_product = builtin.name in low_rank.PRODUCTS and type(arguments[1]) is Tensor
        if is_product and (matrix := self.adapted.get(arguments[1].value)):
            factors = Tensor(matrix.left, DERIVED), Tensor(matrix.right, DERIVED)
            return self.compute(matrix.product(builtin.name), as_tensor(arguments[0]), *factors)
        return super().call(builtin, *arguments)

    # Control

    branch = branch_to_end = branches.branch
    loop = loops.loop
    loop_while = while_loops.loop_while
    comprehension = comprehensions.comprehension
    element = subscripts.element
    set_element = subscripts.set_element

    def iterate(self, source: Any) -> Iterable[Any]:
        if isinstance(source, Span) or has_rows(source):
            raise NotStatic("a loop of symbolic length cannot `break` or `return`", source)
        return super().iterate(source)

    def repeat(self, value: Any, count: Any) -> list[Any]:
        if isinstance(count, SYMBOLIC):
            raise NotStatic("an array's length must be known before the model runs", count)
        return super().repeat(value, count)

    def index(self, owner: Any, *at: Any) -> Any:
        if type(owner) is list and len(at) == 1 and (isinstance(at[0], SYMBOLIC) or has_rows(owner)):
            return subscripts.element_of_vec(self, owner, at[0])
        return super().index(owner, *at)

    def store(self, new: Any, owner: Any, *at: Any) -> None:
        if type(owner) is list and (isinstance(at[0], SYMBOLIC) or has_rows(owner)):
            raise NotStatic("the element of a Vec to assign must be known before the model runs", at[0])
        super().store(new, owner, *at)
        self.aliases.note_update(owner)

    def set_member(self, new: Any, owner: Any, name: str) -> None:
        super().set_member(new, owner, name)
        self.aliases.note_update(owner)

    def current(self, value: Any) -> Any:
        """A value that is being read. A tensor is checked only once its elements are."""
        if type(value) is not Tensor:
            self.aliases.require_current(value)
        return value

    def extent(self, name: str, owners: list[Any], axes: list[int]) -> range | Span:
        self.stage()
        return super().extent(name, owners, axes)
