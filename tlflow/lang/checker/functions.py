"""Checking whole bodies: of a function, of a module's top level, and the sizes in a struct's fields."""

from __future__ import annotations

from tlflow.lang.checker import calls, expressions, indices, statements  # noqa: F401 (they declare the rules)
from tlflow.lang.checker.constraints import make_constraints
from tlflow.lang.checker.context import BodyScope, Context
from tlflow.lang.checker.declarations import Loader
from tlflow.lang.definitions import FunctionDef, Record, SourceModule
from tlflow.lang.types import IGNORED, UNIT


def check_script(loader: Loader, module: SourceModule) -> None:
    context = Context(loader, module, {}, BodyScope("the top level", None, 0))
    for statement in module.syntax.script.statements:
        context.infer(statement, IGNORED)
    module.syntax.script.type = UNIT
    module.variables = dict(context.variables)


def check_struct(loader: Loader, module: SourceModule, record: Record) -> None:
    assert record.syntax is not None
    context = Context(loader, module, {}, BodyScope("a struct", None, 0))
    annotations = [(f"the field `{field.name}`", field.annotation) for field in record.syntax.fields]
    record.constraints = make_constraints(context, annotations, record)


def check_function(loader: Loader, function: FunctionDef) -> None:
    syntax, signature = function.syntax, function.signature
    assert syntax.body is not None
    context = Context(loader, function.module, function.type_names, BodyScope("a function", signature.result, 0))
    for written, parameter in zip(syntax.parameters, signature.parameters):
        if written.default:
            with context.scope("a default value"):
                context.check(written.default, parameter.type, f"`{parameter.name}`")
        written.variable = context.declare(parameter.name, parameter.type, written, mutable=True)
    owner = signature.parameters[0].type.definition if signature.is_method else None
    owner = owner if isinstance(owner, Record) else None
    function.on_entry = make_constraints(
        context, [(f"`{one.name}`", one.annotation) for one in syntax.parameters], owner
    )
    with context.scope():
        function.on_return = make_constraints(context, [("the result", syntax.result)], owner)
    for variable in function.on_return.fields if function.on_return else ():
        context.variables[variable.name] = variable
    context.check(
        syntax.body, IGNORED if signature.result == UNIT else signature.result, f"the result of `{syntax.name}`"
    )
