"""Operators, conversions and conditions, where a scalar may be a size, a condition on sizes or a node."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import NotStatic
from tlflow.lang.definitions import StructValue
from tlflow.lang.evaluation.dispatch import ProgramEvaluator
from tlflow.lang.semantics.evaluator import OPERATORS
from tlflow.lang.staging import symbolic
from tlflow.lang.staging.symbolic import is_size, node_of
from tlflow.lang.types import FLOATS, INTEGERS
from tlflow.lang.values import SYMBOLIC, Scalar, Tensor, by_path, type_key
from tlflow.ops.common import check_fit


class SymbolicEvaluator(ProgramEvaluator):
    @abstractmethod
    def stage(self) -> g.StagingContext: ...

    def binary(self, symbol: str, a: Any, b: Any) -> Any:
        if type(a) is Tensor or type(b) is Tensor or not (isinstance(a, SYMBOLIC) or isinstance(b, SYMBOLIC)):
            if isinstance(a, list | tuple | StructValue) and (
                unknown := [x for _, x in by_path([a, b]) if isinstance(x, SYMBOLIC)]
            ):
                raise NotStatic("values that hold symbolic parts cannot be compared as a whole", *unknown)
            return super().binary(symbol, a, b)
        self.stage()
        result = None
        if is_size(a) and is_size(b):
            result = symbolic.on_sizes(symbol, a, b)
        elif isinstance(a, bool | g.Condition) and isinstance(b, bool | g.Condition):
            result = symbolic.on_conditions(symbol, a, b)
        if result is not None:
            return result
        nodes = [x if type(x) is float else node_of(x) for x in (a, b)]
        # A scalar's type is its own, even beside one that has an axis for an index.
        dtype = g.common_type(nodes[:1] if symbol in ("<<", ">>") else nodes)
        if symbol in ("<<", ">>"):
            bits, count = 8 * dtype.bytes, node_of(b)
            g.check((count >= 0) & (count < bits), count, f"cannot shift a value of {bits} bits by {{value}}")
        node = OPERATORS[symbol](*(g.as_node(x, dtype) for x in nodes))
        return symbolic.with_structure(node, symbol, a, b)

    def unary(self, symbol: str, value: Any) -> Any:
        if not isinstance(value, SYMBOLIC):
            return super().unary(symbol, value)
        if isinstance(value, g.Condition):
            return ~value
        if isinstance(value, g.Size):
            return -value if symbol == "-" else -value - 1
        self.stage()
        return Scalar(-value.node if symbol == "-" else ~value.node)

    def convert(self, value: Any, name: str) -> Any:
        if not isinstance(value, SYMBOLIC):
            return super().convert(value, name)
        if type_key(value) in FLOATS and name not in FLOATS:
            self.stage()
            node = node_of(value)
            g.check(g.equal(g.floor(node), node), node, f"expected {name}, found the {node.dtype} {{value}}")
        if name in INTEGERS and type_key(value) != name:
            self.stage()
            check_fit(node_of(value), g.DType[name])
        return self.cast(value, name)

    def cast(self, value: Any, name: str) -> Any:
        if name == "condition":
            return self.condition(value)
        if not isinstance(value, SYMBOLIC):
            return super().cast(value, name)
        if type_key(value) == name:
            return value
        if name == "Char":
            raise NotStatic("compiled code has no characters", value)
        if isinstance(value, g.Condition) and name == "i64":
            return value.indicator
        self.stage()
        return Scalar(g.cast(node_of(value), g.DType[name]))

    def condition(self, value: Any) -> bool | g.Condition | Scalar:
        value = self.item(value) if type(value) is Tensor else value
        if isinstance(value, g.Condition):
            return symbolic.decided(value)
        return Scalar(g.cast(value.node, g.DType.bool)) if isinstance(value, Scalar) else bool(value)

    def truth(self, value: Any) -> bool:
        if isinstance(verdict := self.condition(value), bool):
            return verdict
        cause = "a tensor's elements" if isinstance(verdict, Scalar) else "a symbolic size"
        notes = ["`if` and `while` may depend on them; `break`, `continue`, `match` and flags may not"]
        raise NotStatic(f"this depends on {cause}, but must be known before the model runs", verdict, notes=notes)

    def require(self, condition: Any, message: str) -> None:
        verdict = self.condition(condition)
        if isinstance(verdict, Scalar):
            self.stage()
            g.check(verdict.node, verdict.node, message)
        elif isinstance(verdict, g.Condition):
            self.stage().require(verdict, message)
        else:
            super().require(verdict, message)
