"""Calling a program's functions and the builtins. What the static types left open is found by a value's type."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.lang.analysis import Region
from tlflow.lang.builtins import builtin_methods
from tlflow.lang.builtins.signatures import match_arguments
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import OPTION, CheckedProgram, FunctionDef, Parameter, StructValue, Variant
from tlflow.lang.evaluation import slices
from tlflow.lang.evaluation.constraints import ConstraintChecker
from tlflow.lang.evaluation.tensor_calls import call_tensor_builtin
from tlflow.lang.overloading import INDEX, SET_INDEX, SHOW, unary_symbol
from tlflow.lang.semantics.evaluator import ValueEvaluator
from tlflow.lang.translation.translator import Translator
from tlflow.lang.translation.writer import local_name
from tlflow.lang.types import FLOATS, INTEGERS, NUMBERS, Type, TypeParameter
from tlflow.lang.values import NUMBER_NAMES, BoundMethod, type_key, type_name

Names = Sequence[str | None]

_SCALARS = (*NUMBERS, "bool")
_ACCEPTED: dict[str, Sequence[str]] = {
    **dict.fromkeys(INTEGERS, INTEGERS),
    **dict.fromkeys(FLOATS, NUMBERS),
    "Number": _SCALARS,
    "Operand": (*_SCALARS, "Tensor"),
    "Shape": ("Tensor", "Vec"),
    "Ints": (*INTEGERS, "Tensor", "Vec"),
    "Stacked": ("Tensor", "Vec"),
    "Array": ("Vec",),
    "String": ("String", "Char"),
}


class ProgramEvaluator(ValueEvaluator):
    """Adds a program's functions to the operations on values. `Stager` and `Runner` complete it."""

    def __init__(self, program: CheckedProgram, staged: bool) -> None:
        super().__init__()
        self.program = program
        self.translator = Translator(program, self, staged)
        self.constraints = ConstraintChecker(self)

    def enter(self, function: FunctionDef, code: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        return code(*arguments, **keywords)

    def call(self, builtin: Builtin, *arguments: Any) -> Any:
        if not builtin.group.raw:
            return call_tensor_builtin(self, builtin, arguments)
        return self.implementation(builtin)(*arguments)

    def implementation(self, builtin: Builtin) -> Callable[..., Any]:
        """A builtin on TL's own values, ready to call."""
        return functools.partial(builtin.implementation, self) if builtin.needs_evaluator else builtin.implementation

    def call_function(self, function: FunctionDef, arguments: Sequence[Any], names: Names, own: Any) -> Any:
        """`own` is the key of the type that `Self` stands for."""
        parameters, keywords = function.signature.parameters, {}
        for slot, value in zip(match_arguments(function.name, parameters, names), arguments):
            keywords[local_name(function.syntax.parameters[slot].variable)] = _passed(self, parameters[slot], value)
        if function.signature.generics:
            keywords["types"] = {"Self": own}
        receiver = [keywords.pop(next(iter(keywords)))] if function.signature.is_method else []
        return self.enter(function, self.translator.function(function), *receiver, **keywords)

    def function_value(self, function: FunctionDef, own: Any = None) -> Callable[..., Any]:
        return lambda *arguments: self.call_function(function, arguments, [None] * len(arguments), own)

    def call_method(self, name: str, arguments: list[Any], names: Names) -> Any:
        receiver = arguments[0]
        key = type_key(receiver)
        if method := self.program.method(key, name):
            return self.call_function(method, arguments, [None, *names], key)
        if isinstance(receiver, StructValue) and name in receiver.record.fields:
            return self.member(receiver, name)(*arguments[1:])
        overloads = builtin_methods(key, name)
        if not overloads and key in INTEGERS and (overloads := builtin_methods("f32", name)):
            arguments = [self.convert(receiver, "f32"), *arguments[1:]]
        if not overloads:
            raise TlflowError(f"`{type_name(receiver)}` has no method `{name}`")
        for builtin in overloads:
            try:
                filled = _fill(self, builtin, arguments, [None, *names])
            except TlflowError:
                if len(overloads) == 1:
                    raise
            else:
                return self.call(builtin, *filled)
        raise TlflowError(f"these arguments fit no form of `{name}`", notes=[one.declaration for one in overloads])

    def call_associated(self, owner: Any, name: str, arguments: list[Any], names: Names) -> Any:
        """`T::name(...)`, where `owner` is the key of the type that `T` stands for, if that is known."""
        owner = type_key(arguments[0]) if owner is None and arguments else owner
        function = self.program.method(owner, name)
        if function is None:
            raise TlflowError(f"cannot tell which type's `{name}` this calls; state the type arguments")
        return self.call_function(function, arguments, names, owner)

    def _overload(self, symbol: str, *operands: Any) -> Callable[..., Any] | None:
        """The method that an `impl` has made this operator for these operands."""
        key = type_key(operands[0])
        for method in self.program.operators.get((key, symbol), ()):
            kinds = [parameter.type for parameter in method.signature.parameters]
            if len(kinds) == len(operands) and all(map(accepts, kinds, map(type_key, operands))):
                return self.function_value(method, key)
        return None

    def overloaded_binary(self, symbol: str, a: Any, b: Any) -> Any:
        if not any(isinstance(operand, StructValue | Variant) for operand in (a, b)):
            return self.binary(symbol, a, b)
        if symbol == "!=" and (equals := self._overload("==", a, b)):
            return self.unary("!", equals(a, b))
        method = self._overload(symbol, a, b)
        return method(a, b) if method else self.binary(symbol, a, b)

    def overloaded_unary(self, symbol: str, value: Any) -> Any:
        method = self._overload(unary_symbol(symbol), value) if isinstance(value, StructValue | Variant) else None
        return method(value) if method else self.unary(symbol, value)

    def overloaded_update(self, symbol: str, old: Any, value: Any) -> Any:
        if not any(isinstance(operand, StructValue | Variant) for operand in (old, value)):
            return self.update(symbol, old, value)
        if method := self._overload(f"{symbol}=", old, value):
            method(old, value)
            return old
        return self.overloaded_binary(symbol, old, value)

    def index(self, owner: Any, *subscripts: Any) -> Any:
        method = self._overload(INDEX, owner, *subscripts) if isinstance(owner, StructValue | Variant) else None
        return method(owner, *subscripts) if method else super().index(owner, *subscripts)

    def store(self, new: Any, owner: Any, *subscripts: Any) -> None:
        if isinstance(owner, StructValue) and (method := self._overload(SET_INDEX, owner, *subscripts, new)):
            method(owner, *subscripts, new)
        else:
            super().store(new, owner, *subscripts)

    def own_text(self, value: Any) -> str | None:
        method = self._overload(SHOW, value) if isinstance(value, StructValue | Variant) else None
        return self.show(method(value)) if method else super().own_text(value)

    def member(self, owner: Any, name: str) -> Any:
        key = type_key(owner)
        if name not in getattr(key, "fields", ()) and (method := self.program.method(key, name)):
            return BoundMethod(owner, self.function_value(method, key))
        return owner[_position(owner, name)]

    def set_member(self, new: Any, owner: Any, name: str) -> None:
        owner[_position(owner, name)] = new

    def sliced(self, owner: Any, *subscripts: Any) -> Any:
        return slices.read(self, self.call, owner, subscripts)

    def store_slice(self, new: Any, owner: Any, *subscripts: Any) -> None:
        slices.write(self, self.call, owner, subscripts, new)

    def native_entry(self, region: Region) -> Any:
        raise NotImplementedError("only a running program has native code")

    def method_table(self, name: str) -> MethodTable:
        return MethodTable(self, name)


class MethodTable(dict[type, Callable[..., Any]]):
    """For one call, whose arguments the checker has seen to: what to call for each class of receiver."""

    def __init__(self, evaluator: ProgramEvaluator, name: str) -> None:
        self._evaluator, self._name = evaluator, name

    def __missing__(self, cls: type) -> Callable[..., Any]:
        evaluator, record = self._evaluator, getattr(cls, "record", None)
        key = (record.enum or record) if record else NUMBER_NAMES.get(cls)
        method = evaluator.program.method(key, self._name)
        builtins = builtin_methods(key, self._name) if key in NUMBERS else []
        found: Callable[..., Any]
        if method and method.signature.is_method:
            found = evaluator.translator.function(method)
            found = functools.partial(found, types={"Self": key}) if method.signature.generics else found
        elif len(builtins) == 1 and len(builtins[0].signature.parameters) == 1:
            found = evaluator.implementation(builtins[0])
        else:
            found = self._in_general
        self[cls] = found
        return found

    def _in_general(self, *arguments: Any) -> Any:
        return self._evaluator.call_method(self._name, [*arguments], [None] * (len(arguments) - 1))


def accepts(kind: Type, key: Any) -> bool:
    """Whether a value can be passed as this type, judged by the key of its own."""
    if kind.name == "_" or isinstance(kind.definition, TypeParameter):
        return True
    return key in _ACCEPTED.get(kind.key, (kind.key,))


def _passed(evaluator: ValueEvaluator, parameter: Parameter, value: Any) -> Any:
    if parameter.type.name in NUMBERS:
        return evaluator.convert(value, parameter.type.name)
    if not accepts(parameter.type, type_key(value)):
        raise TlflowError(f"expected {parameter.type} for `{parameter.name}`, found {type_name(value)}")
    return value


def _fill(evaluator: ValueEvaluator, builtin: Builtin, arguments: list[Any], names: Names) -> list[Any]:
    parameters = builtin.signature.parameters
    filled: list[Any] = [[] if parameter.variadic else parameter.default for parameter in parameters]
    for slot, value in zip(match_arguments(builtin.name, parameters, names), arguments):
        parameter = parameters[slot]
        if parameter.type.title == "Self" and type_key(arguments[0]) in NUMBERS:
            value = evaluator.convert(value, type_key(arguments[0]))
        elif parameter.type.name in INTEGERS and type_key(value) in FLOATS and not builtin.group.raw:
            raise TlflowError(f"expected {parameter.type} for `{parameter.name}`, found {type_name(value)}")
        elif parameter.type.definition is not OPTION or builtin.group.raw:
            value = _passed(evaluator, parameter, value)
        filled[slot] = [*filled[slot], value] if parameter.variadic else value
    return filled


def _position(owner: Any, name: str) -> int:
    fields = list(owner.record.fields) if isinstance(owner, StructValue) else []
    if isinstance(owner, tuple) and not isinstance(owner, Variant):
        fields = [*map(str, range(len(owner)))]
    if name not in fields:
        raise TlflowError(f"`{type_name(owner)}` has no field `{name}`{did_you_mean(name, fields)}")
    return fields.index(name)
