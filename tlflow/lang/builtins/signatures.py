"""Reading a builtin's declaration, and matching a call's arguments to a signature."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.lang.definitions import PRELUDE, Enum, FunctionSignature, Parameter
from tlflow.lang.types import UNIT, UNKNOWN, Type, TypeParameter

_WORD = re.compile(r'"[^"]*"|->|::|\.\.\.|-?\d[\w.-]*|\w+|\S')
_GENERICS = {name: TypeParameter(name, []) for name in ("T", "U", "E", "K", "V", "Self")}
_RECEIVERS = {
    "Vec": "Vec<T>",
    "HashMap": "HashMap<K, V>",
    "Option": "Option<T>",
    "Result": "Result<T, E>",
    "Float": "Self",
    "Int": "Self",
    "Any": "Self",
}


def read_signature(declaration: str) -> FunctionSignature:
    name, _, rest = declaration.partition("(")
    if "." in name:
        owner = name.partition(".")[0]
        rest = f"self: {_RECEIVERS.get(owner, owner)}, {rest}"
    words = ["", *reversed(_WORD.findall(rest))]
    used = [parameter for name, parameter in _GENERICS.items() if name in words]

    def take(word: str) -> bool:
        return words[-1] == word and words.pop() == word

    def types_until(closer: str) -> tuple[Type, ...]:
        found = []
        while not take(closer):
            found.append(read_type())
            take(",")
        return tuple(found)

    def read_type() -> Type:
        word = words.pop()
        if word == "(":
            return Type("()", types_until(")"))
        if word == "Fn" and take("("):
            return Type("Fn", (*types_until(")"), read_type() if take("->") else UNIT))
        if word in _GENERICS:
            return _GENERICS[word].type
        enum = PRELUDE.get(word)
        arguments = types_until(">") if take("<") else ()
        return UNKNOWN if word == "Any" else Type(word, arguments, enum if isinstance(enum, Enum) else None)

    parameters = []
    while not take(")"):
        variadic = take("...")
        parameter = Parameter(words.pop(), read_type() if take(":") else UNKNOWN, not variadic, variadic)
        if take("="):
            default = words.pop()
            parameter.required, parameter.default = False, None if default == "None" else json.loads(default)
        parameters.append(parameter)
        take(",")
    return FunctionSignature(parameters, read_type() if take("->") else UNIT, used)


def match_arguments(title: str, parameters: Sequence[Parameter], names: Sequence[str | None]) -> list[int]:
    """The position of the parameter that each argument fills, given the arguments' names."""
    known = [parameter.name for parameter in parameters]
    variadic = next((at for at, parameter in enumerate(parameters) if parameter.variadic), len(names))
    slots: list[int] = []
    for at, name in enumerate(names):
        if name is None:
            if any(names[:at]):
                raise TlflowError("an argument without a name cannot follow a named one")
            if min(at, variadic) >= len(parameters):
                raise TlflowError(f"`{title}` takes {_count(parameters)}, but was given {len(names)}")
            slots.append(min(at, variadic))
        elif name not in known:
            raise TlflowError(f"`{title}` has no argument `{name}`{did_you_mean(name, known)}")
        elif known.index(name) in slots:
            raise TlflowError(f"the argument `{name}` is given twice")
        else:
            slots.append(known.index(name))
    missing = [f"`{one.name}`" for at, one in enumerate(parameters) if one.required and at not in slots]
    if missing:
        raise TlflowError(f"`{title}` takes {_count(parameters)}; {', '.join(missing)} missing")
    return slots


def _count(parameters: Sequence[Parameter]) -> str:
    least, most = sum(parameter.required for parameter in parameters), len(parameters)
    if any(parameter.variadic for parameter in parameters):
        return f"{least} or more arguments"
    return f"{least} to {most} arguments" if least < most else f"{most} argument{'' if most == 1 else 's'}"
