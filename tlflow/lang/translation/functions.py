"""Translating whole functions."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tlflow.lang.analysis import free_variables
from tlflow.lang.definitions import FunctionDef, Record, SourceModule
from tlflow.lang.frames import PART
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Constraints, Variable
from tlflow.lang.translation import control, hooks
from tlflow.lang.translation.constraints import enforce, read_fields
from tlflow.lang.translation.writer import Ending, PythonWriter, local_name, rule
from tlflow.lang.types import BOOL, NUMBER, UNIT


def function(writer: PythonWriter, function: FunctionDef) -> ast.expr:
    syntax = function.syntax
    assert syntax.body is not None
    variables = [parameter.variable for parameter in syntax.parameters]
    receiver = variables[0] if function.signature.is_method else None
    with writer.at(syntax.place):
        with writer.nested() as body:
            for parameter in syntax.parameters:
                if parameter.default:
                    with writer.nested() as default:
                        writer.emit(
                            "NAME = VALUE", NAME=local_name(parameter.variable), VALUE=writer.value(parameter.default)
                        )
                    writer.emit("if NAME is missing:\n DEFAULT", NAME=local_name(parameter.variable), DEFAULT=default)
                _box(writer, parameter.variable)
            _enter(writer, function.on_entry, variables, receiver)
            if not writer.staged:
                hooks.at_function_start(writer, function)
            if function.on_return:
                read_fields(writer, function.on_return, writer.read(receiver) if receiver else None)
                writer.on_return = function.on_return, receiver
            control.finish(writer, [syntax.body], is_wanted=function.signature.result != UNIT)
        first_default = next((at for at, one in enumerate(syntax.parameters) if one.default), len(variables))
        defaults = [writer.py("missing")] * (len(variables) - first_default)
        types = [("types", writer.py("no_types"))] if writer.has_types else []
        return writer.define("function", list(map(local_name, variables)), body, defaults, types)


def script(writer: PythonWriter, module: SourceModule, statements: Sequence[tree.Expression]) -> ast.expr:
    with writer.at(module.syntax.place):
        with writer.nested() as body:
            for at, statement in enumerate(statements):
                writer.ending = Ending(statement, statements[at + 1 :], has_value=False)
                writer.effect(statement)
        return writer.define("script", [], body)


def struct_check(writer: PythonWriter, record: Record) -> ast.expr:
    assert record.constraints is not None and record.syntax is not None
    with writer.at(record.syntax.place):
        with writer.nested() as body:
            fields = [writer.py("value[AT]", AT=writer.constant(at)) for at in range(len(record.fields))]
            read_fields(writer, record.constraints, writer.py("value"))
            enforce(writer, record.constraints, fields)
            writer.emit("return value")
        return writer.define("struct", ["value"], body)


@rule(tree.Closure)
def _closure(writer: PythonWriter, closure: tree.Closure) -> ast.expr:
    variables = [parameter.variable for parameter in closure.parameters]
    captured = [v for v in free_variables(closure) if not (v.top_level and writer.is_boxed(v))]
    outer = writer.on_return, writer.on_continue
    writer.on_return = writer.on_continue = None
    with writer.nested() as body:
        for variable in variables:
            _box(writer, variable)
        _enter(writer, closure.constraints, variables, None)
        control.finish(writer, [closure.body], is_wanted=closure.type.arguments[-1].known() != UNIT)
    writer.on_return, writer.on_continue = outer
    keywords = [(local_name(variable), writer.py("NAME", NAME=local_name(variable))) for variable in captured]
    return writer.define("closure", list(map(local_name, variables)), body, keywords=keywords)


def element_parts(node: tree.Comprehension | tree.Aggregate) -> tuple[list[Variable], list[Variable]]:
    """What the function of one element takes: the variables that it captures, then its indices."""
    if isinstance(node, tree.Aggregate):
        generators, inside = [node.generator], [node.condition, node.body]
    else:
        generators, inside = node.generators, [*node.conditions, node.body]
    indices = [generator.variable for generator in generators]
    return [v for v in free_variables(*filter(None, inside)) if v not in indices], indices


def element(writer: PythonWriter, node: tree.Comprehension | tree.Aggregate) -> ast.expr:
    """A function that returns two more: whether an element counts, and its value."""
    captured, indices = element_parts(node)
    writer.unshared = set(captured)
    conditions = node.conditions if isinstance(node, tree.Comprehension) else [node.condition] if node.condition else []
    condition: tree.Expression = tree.Literal(node.place, True)
    condition.type = BOOL
    for at, clause in enumerate(conditions):
        condition = tree.Binary(clause.place, "&&", condition, clause) if at else clause
        condition.type = BOOL if at else clause.type
    value = node.body or tree.Literal(node.place, 1)
    value.type = value.type if node.body else NUMBER
    with writer.at(node.place):
        with writer.nested() as body:
            halves = []
            for expression in (condition, value):
                with writer.nested() as half:
                    writer.emit("return VALUE", VALUE=writer.value(expression))
                halves.append(writer.define(PART, [], half))
            writer.emit("return (HALVES,)", HALVES=halves)
        return writer.define(PART, [local_name(variable) for variable in (*captured, *indices)], body)


def _box(writer: PythonWriter, parameter: Variable) -> None:
    if parameter.shared:
        writer.declare(parameter, writer.py("NAME", NAME=local_name(parameter)))


def _enter(
    writer: PythonWriter, constraints: Constraints | None, variables: list[Variable], receiver: Variable | None
) -> None:
    if constraints:
        read_fields(writer, constraints, writer.read(receiver) if receiver else None)
        enforce(writer, constraints, [writer.read(variable) for variable in variables], of_arguments=True)
    for variable in variables if writer.namespace.observer else ():
        writer.saved(writer.observed(variable, writer.read(variable)))
