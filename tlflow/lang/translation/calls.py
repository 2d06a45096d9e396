"""Translating calls and constructors."""

from __future__ import annotations

import ast
from typing import Any

from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import Constant, FunctionDef, Record
from tlflow.lang.syntax import tree
from tlflow.lang.translation import shortcuts
from tlflow.lang.translation.templates import at_line
from tlflow.lang.translation.writer import PythonWriter, local_name, rule
from tlflow.lang.types import TypeParameter, is_open


@rule(tree.Call)
def _call(writer: PythonWriter, call: tree.Call) -> ast.expr:
    target, callee = call.target, call.callee
    given = [argument.value for argument in call.arguments]
    if isinstance(target, Constant):
        return writer.constant(target.value)
    if isinstance(target, Record):
        return _build(writer, target, call.slots, writer.values(given))
    receiver = [callee.owner] if isinstance(callee, tree.Member) else []
    slots = [0, *(slot + 1 for slot in call.slots)] if receiver else call.slots
    if isinstance(target, Builtin):
        fused = None if writer.staged else shortcuts.fused_lookup(writer, call)
        return fused or _builtin_call(writer, target, slots, [*receiver, *given])
    if isinstance(target, FunctionDef) and (receiver or not target.belongs_to_trait):
        return _function_call(writer, call, target, slots, writer.values([*receiver, *given]))

    names = writer.constant([argument.name for argument in call.arguments])
    if isinstance(target, FunctionDef):
        owner = _type_key(writer, call.type_arguments["Self"])
        name = writer.constant(target.syntax.name)
        return writer.py(
            "rt.call_associated(OWNER, NAME, [ALL], NAMES)",
            OWNER=owner,
            NAME=name,
            ALL=writer.values(given),
            NAMES=names,
        )
    if isinstance(callee, tree.Member):
        name = writer.constant(callee.name)
        was_checked = call.slots == [*range(len(given))]
        if not writer.staged and was_checked and not any(argument.name for argument in call.arguments):
            owner, *arguments = writer.values([*receiver, *given])
            first, variable = writer.named(owner)
            table = writer.constant(writer.namespace.runtime.method_table(callee.name))
            return writer.py("TABLE[type(FIRST)](X, REST)", TABLE=table, FIRST=first, X=variable, REST=arguments)
        return writer.py(
            "rt.call_method(NAME, [ALL], NAMES)", NAME=name, ALL=writer.values([*receiver, *given]), NAMES=names
        )
    function, *arguments = writer.values([callee, *given])
    return writer.py("FUNCTION(ARGUMENTS)", FUNCTION=function, ARGUMENTS=arguments)


def _type_key(writer: PythonWriter, kind: Any) -> ast.expr:
    kind = kind.known()
    if isinstance(kind.definition, TypeParameter) and writer.has_types:
        return writer.py("types.get(NAME)", NAME=writer.constant(kind.title))
    return writer.constant(None if is_open(kind) or isinstance(kind.definition, TypeParameter) else kind.key)


def _function_call(
    writer: PythonWriter, call: tree.Call, function: FunctionDef, slots: list[int], values: list[ast.expr]
) -> ast.expr:
    in_order = next((at for at, slot in enumerate(slots) if at != slot), len(slots))
    code = writer.namespace.code_name(function)
    if writer.staged:
        result = writer.py(
            "rt.enter(FUNCTION, CODE, ALL)", FUNCTION=writer.constant(function), CODE=code, ALL=values[:in_order]
        )
    else:
        result = writer.py("CODE(ALL)", CODE=code, ALL=values[:in_order])
    parameters = function.syntax.parameters
    keywords = {local_name(parameters[slot].variable): value for slot, value in list(zip(slots, values))[in_order:]}
    if function.signature.generics:
        names, kinds = zip(*call.type_arguments.items())
        types = ast.Dict([writer.constant(name) for name in names], [_type_key(writer, kind) for kind in kinds])
        keywords["types"] = at_line(types, writer.line)
    assert isinstance(result, ast.Call)
    result.keywords = [at_line(ast.keyword(name, value), writer.line) for name, value in keywords.items()]
    return result


def _in_order(writer: PythonWriter, slots: list[int], values: list[ast.expr]) -> list[ast.expr]:
    """The values, safe to move about without changing the order in which they are computed."""
    return values if slots == sorted(slots) else [writer.saved(value) for value in values]


def _builtin_call(writer: PythonWriter, builtin: Builtin, slots: list[int], given: list[tree.Expression]) -> ast.expr:
    values = _in_order(writer, slots, writer.values(given, writer.value if builtin.group.raw else writer.operand))
    arguments = []
    for at, parameter in enumerate(builtin.signature.parameters):
        own = [value for slot, value in zip(slots, values) if slot == at]
        if parameter.variadic:
            arguments.append(writer.py("[OWN]", OWN=own))
        else:
            arguments.append(own[0] if own else writer.constant(parameter.default))
    if writer.staged or not builtin.group.raw:
        return writer.py("rt.call(BUILTIN, ALL)", BUILTIN=writer.constant(builtin), ALL=arguments)
    if quick := shortcuts.shortcut(writer, builtin, given, arguments):
        return quick
    return writer.py("CODE(ALL)", CODE=writer.constant(writer.namespace.runtime.implementation(builtin)), ALL=arguments)


@rule(tree.Construct)
def _construct(writer: PythonWriter, construct: tree.Construct) -> ast.expr:
    record = construct.path.meaning
    slots = [record.position(field.name) for field in construct.fields]
    return _build(writer, record, slots, writer.values([field.value for field in construct.fields]))


def _build(writer: PythonWriter, record: Record, slots: list[int], values: list[ast.expr]) -> ast.expr:
    if record.enum:
        by_slot = dict(zip(slots, _in_order(writer, slots, values)))
        fields = [by_slot[at] for at in sorted(slots)]
        return writer.py("CLASS((FIELDS,))", CLASS=writer.constant(record.values), FIELDS=fields)
    value = writer.saved(writer.py("new(CLASS)", CLASS=writer.constant(record.values)))
    for slot, field in zip(slots, values):
        writer.emit(f"VALUE.{record.values.__slots__[slot]} = FIELD", VALUE=value, FIELD=field)
    return (
        writer.py("CHECK(VALUE)", CHECK=writer.namespace.code_name(record), VALUE=value)
        if record.constraints
        else value
    )
