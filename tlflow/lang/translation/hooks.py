"""The places at which a running program may go over to native code."""

from __future__ import annotations

import ast
from typing import Any

from tlflow.lang.analysis import Region, assigned_variables, free_variables, is_recursive
from tlflow.lang.definitions import FunctionDef
from tlflow.lang.syntax import tree
from tlflow.lang.translation.writer import PythonWriter

_AT_LOOP_HEAD = """
if IS_OPEN:
    ENTRY.fuel -= WORK
    if ENTRY.fuel < 0:
        if outcome := ENTRY.run((INPUTS,), REMAINING):
            if outcome.returns:
                return outcome.values[0]
            (ASSIGNED,) = outcome.values
            break
        IS_OPEN = ENTRY.is_open
"""
_TO_THE_END = """
ENTRY.fuel -= PASSES * WORK
if ENTRY.fuel < 0 and (outcome := ENTRY.run((INPUTS,))):
    return outcome.values[0]
"""
_PURE = (tree.Literal, tree.Path, tree.Segment, tree.Binary, tree.Cast)


def for_loop_head(
    writer: PythonWriter, loop: tree.For | tree.While, remaining: ast.expr | None = None
) -> list[ast.stmt]:
    """The start of each iteration. `remaining` is what a `for` has yet to run over."""
    inside = [loop.pattern, loop.body] if isinstance(loop, tree.For) else [loop]
    region = _region(writer, loop, inside)
    region.assigned = [variable for variable in assigned_variables(*inside) if not variable.top_level]
    entry = writer.namespace.runtime.native_entry(region)
    # A loop that stays in Python then pays only for testing a local variable.
    is_open = writer.saved(writer.py("ENTRY.is_open", ENTRY=writer.constant(entry)))
    with writer.nested() as head:
        writer.emit(
            _AT_LOOP_HEAD,
            **_parts(writer, entry),
            IS_OPEN=is_open,
            REMAINING=remaining or writer.constant(None),
            ASSIGNED=[writer.read(variable) for variable in region.assigned],
        )
    return head


def at_function_start(writer: PythonWriter, function: FunctionDef) -> None:
    """Any other function is hot only in a loop, or for a loop of its own."""
    if is_recursive(function) and not function.on_return:
        variables = [parameter.variable for parameter in function.syntax.parameters]
        _to_the_end(writer, Region(function, writer.title, variables), writer.constant(1))


def before_let(writer: PythonWriter, let: tree.Let) -> None:
    """A long `[x; n]` is best made where it will be used, as it would otherwise be copied there."""
    if not isinstance(let.value, tree.Repeat):
        return
    region, parts = _region(writer, let, [let]), [*let.value.count.walk()]
    can_fail = any(isinstance(part, tree.Binary) and part.operator not in ("+", "-", "*") for part in parts)
    can_be_repeated = all(isinstance(part, _PURE) for part in parts) and not can_fail
    if can_be_repeated and any(isinstance(later, tree.For | tree.While) for later in region.rest or ()):
        _to_the_end(writer, region, writer.value(let.value.count))


def _region(writer: PythonWriter, start: tree.Expression, parts: list[Any]) -> Region:
    ending = writer.ending if writer.ending and writer.ending.statement is start else None
    rest = ending.rest if ending else ()
    # A variable that a closure shares outlives the function, so it must come back even from a `return`.
    is_shared = any(variable.shared and not variable.top_level for variable in assigned_variables(*parts, *rest))
    region = Region(start, writer.title, [], may_return=not (is_shared or writer.on_return))
    if ending and region.may_return:
        region.rest, region.rest_has_value = list(rest), ending.has_value
    region.inputs = [variable for variable in free_variables(*parts, *region.rest or ()) if not variable.top_level]
    return region


def _to_the_end(writer: PythonWriter, region: Region, passes: ast.expr) -> None:
    writer.emit(_TO_THE_END, **_parts(writer, writer.namespace.runtime.native_entry(region)), PASSES=passes)


def _parts(writer: PythonWriter, entry: Any) -> dict[str, Any]:
    inputs = [writer.read(variable) for variable in entry.region.inputs]
    return {"ENTRY": writer.constant(entry), "WORK": writer.constant(entry.work_of_a_pass), "INPUTS": inputs}


def remaining(source: range | list[Any], iterator: Any, item: Any) -> range | list[Any]:
    """What a `for` has yet to run over, with the item that it has just taken."""
    if isinstance(source, range):
        return range(item, source.stop)
    return source[len(source) - iterator.__length_hint__() - 1 :]
