"""What a function prints becomes further outputs, which the host shows after each call."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tlflow import graph as g
from tlflow.base.printing import PRINTED, Statement
from tlflow.graph.function import Function
from tlflow.graph.node import Node
from tlflow.graph.passes.histories import recording
from tlflow.graph.passes.rewriting import transform

_MOST_ITERATIONS = 10_000  # of a loop that may stop; every one that could run needs memory for what it prints


def lift_prints(function: Function) -> tuple[Function, list[Statement]]:
    if not _prints(function):
        return function, []
    statements, values = _lifted(function, (f"{PRINTED}{number}" for number in itertools.count()))
    return without_prints(replace(function, outputs={**function.outputs, **values})), statements


def without_prints(function: Function) -> Function:
    checks = [x for x in function.checks if not isinstance(x.op, g.Print)]
    function = function if len(checks) == len(function.checks) else replace(function, checks=checks)
    return transform(function, lambda node, _: node, without_prints)


def _prints(function: Function) -> bool:
    return any(isinstance(x.op, g.Print) or (isinstance(x.op, g.Loop) and _prints(x.op.body)) for x in function.checks)


def _lifted(
    function: Function, names: Iterator[str], counters: frozenset[g.Size] = frozenset()
) -> tuple[list[Statement], dict[str, Node]]:
    """A copy of each loop that prints records those values, iteration by iteration."""
    statements: list[Statement] = []
    values: dict[str, Node] = {}
    for node in function.checks:
        if isinstance(op := node.op, g.Print):
            own = {next(names): x for x in node.inputs}
            when, *shown = own
            statements.append({"when": when, "pieces": op.pieces, "values": shown})
            values |= own
        elif isinstance(op, g.Loop) and _can_record(op, counters):
            body, inner = _lifted(op.body, names, counters | {op.counter})
            if body:
                recorder = recording(node, [(x, op.count) for x in inner.values()])
                statements.append({"when": body[0]["when"], "body": body})
                values |= {name: g.Result(k)(recorder) for k, name in enumerate(inner, len(op.body.updates))}
    return statements, values


def _can_record(loop: g.Loop, outer_counters: frozenset[g.Size]) -> bool:
    is_endless = loop.may_stop and isinstance(loop.count, int) and loop.count > _MOST_ITERATIONS
    return not is_endless and outer_counters.isdisjoint(g.variables(loop.count))
