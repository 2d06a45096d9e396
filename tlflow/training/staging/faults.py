"""Which operation of a graph made a NaN or an infinity.

Many such values are harmless: a mask's infinities, or the side of an `if` that is not taken. So the search starts from
the results that are not finite, and goes back only through values that are not finite either. Of the operations that
it meets, the culprit is the first whose result is worse than its operands. If that is a loop, the search goes on in
the first iteration that went wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tlflow import graph as g
from tlflow.base.dtypes import Array
from tlflow.base.errors import Place
from tlflow.graph.primitives.composites import Choice, Recomputed
from tlflow.model import names

Evaluate = Callable[[Mapping[str, g.Node]], Mapping[str, Array]]

FINITE, INFINITE, NAN = range(3)  # the grades of a value, by its worst element
_REARRANGING = (g.Broadcast, g.Reshape, g.Transpose, g.Windows, g.After)  # these have their source's grade


class Fault(NamedTuple):
    origin: g.Origin
    place: Place | None
    grade: int
    stored: str | None  # the name of the input, if one held it from the start
    computed: str | None  # an elementwise primitive with its operands, at the first bad element
    rows: list[int]  # of the batch, if only some went wrong


class _Source(NamedTuple):
    node: g.Node
    used: g.Node  # the part of it that reaches its user


def first_fault(results: Sequence[g.Node], may_be_infinite: Sequence[g.Node], evaluate: Evaluate) -> Fault | None:
    with g.staging():
        results = [*results, *(g.select(_element_grades(x) >= NAN, x, 0) for x in may_be_infinite if x.dtype.is_float)]
        while found := _culprit(results, evaluate):
            node, grade = found
            if not (isinstance(node.op, g.Result | g.History) and isinstance(node.inputs[0].op, g.Loop)):
                return _described(node, grade, evaluate)
            results = [_first_bad_iteration(node.inputs[0], node.op.position, grade, evaluate)]
    return None


def _culprit(results: Sequence[g.Node], evaluate: Evaluate) -> tuple[g.Node, int] | None:
    roots = [_original(x) for x in results if x.dtype.is_float]
    sources, pending = dict[g.Node, list[_Source]](), list(roots)
    while pending:
        if (node := pending.pop()) not in sources:
            sources[node] = _sources(node)
            pending += [x.node for x in sources[node]]
    grade = _grades([*sources, *(x.used for own in sources.values() for x in own)], evaluate)
    bad, pending = set[g.Node](), [x for x in roots if grade[x]]
    while pending:
        if (node := pending.pop()) not in bad:
            bad.add(node)
            pending += [x.node for x in sources[node] if grade[x.used]]

    def rank(node: g.Node) -> tuple[bool, bool, int]:
        is_meant = not node.inputs and grade[node] == INFINITE and not _is_weight(node)
        only_passes_it_on = any(grade[x.used] >= grade[node] for x in sources[node])
        return is_meant, only_passes_it_on, node.serial

    return (culprit := min(bad, key=rank), grade[culprit]) if bad else None


def _sources(node: g.Node) -> list[_Source]:
    """A named operation, such as attention, is blamed as a whole. So is the gathering of a batch."""
    inputs = node.inputs
    if node.op is g.SELECT:
        condition, a, b = inputs
        return [_Source(_original(a), g.select(condition, a, 0)), _Source(_original(b), g.select(condition, 0, b))]
    if isinstance(node.op, g.Composite):
        inputs = inputs[:1] if isinstance(node.op, Choice | Recomputed) else inputs[1:] or inputs
    elif isinstance(node.op, g.Result | g.History):
        inputs = inputs[0].inputs
    elif node.origin.role == "data":
        inputs = ()
    return [_Source(x, x) for x in map(_original, inputs) if x.dtype.is_float]


def _original(node: g.Node) -> g.Node:
    while isinstance(node.op, _REARRANGING):
        node = node.inputs[0]
    return node


def _is_weight(node: g.Node) -> bool:
    return isinstance(node.op, g.Input) and node.op.name.startswith("weight/")


def _element_grades(x: g.Node) -> g.Node:
    if x.dtype.is_complex:
        return g.maximum(_element_grades(g.real(x)), _element_grades(g.imaginary(x)))
    is_not_finite, is_nan = g.not_equal(x - x, 0), g.not_equal(x, x)
    return g.cast(is_not_finite, g.DType.i32) + g.cast(is_nan, g.DType.i32)


def _grade(x: g.Node) -> g.Node:
    return g.maximum(g.reduce(g.MAX, _element_grades(x)), FINITE)


def _grades(nodes: Sequence[g.Node], evaluate: Evaluate) -> dict[g.Node, int]:
    numbered = {str(number): node for number, node in enumerate(dict.fromkeys(nodes))}
    found = evaluate({number: _grade(node) for number, node in numbered.items()})
    return {node: int(found[number]) for number, node in numbered.items()}


def _first_bad_iteration(loop: g.Node, position: int, grade: int, evaluate: Evaluate) -> g.Node:
    """That carried value after it, with the iteration's nodes outside any loop."""
    op = loop.op
    assert isinstance(op, g.Loop)
    start, constants = loop.inputs[: len(op.body.updates)], loop.inputs[len(op.body.updates) :]

    def iteration(number: g.Dim, state: Sequence[g.Node]) -> list[g.Node]:
        return op.iteration(number, [*state, *constants])

    def searching(counter: g.Size, carried: list[g.Node]) -> list[g.Node]:
        *state, first = carried
        new = iteration(counter, state)
        return [*new, g.select(_grade(new[position]) >= grade, g.minimum(first, counter), first)]

    first = g.loop(op.count, [*start, g.size_value(op.count - 1)], searching, may_stop=op.may_stop)[-1]
    number = int(evaluate({"first": first})["first"])
    return iteration(number, g.loop(number, start, iteration) if number else start)[position]


def _described(node: g.Node, grade: int, evaluate: Evaluate) -> Fault:
    if isinstance(node.op, g.Input):
        return Fault(node.origin, None, grade, node.op.name, None, [])
    is_bad, wanted = _element_grades(node) >= grade, {}
    if isinstance(node.op, g.Elementwise) and not node.dtype.is_complex:
        positions = g.positions(node.shape)
        is_first = g.equal(positions, g.reduce(g.MIN, g.select(is_bad, positions, node.count)))
        for k, x in enumerate(node.inputs):
            wanted[str(k)] = g.reduce(g.SUM, g.select(is_first, g.cast(x, g.DType.f64), 0))
    if (rows := _by_row(is_bad)) is not None:
        wanted["rows"] = g.reduce(g.MAX, rows, [0, 2])
    found = dict(evaluate(wanted)) if wanted else {}
    bad_rows = found.pop("rows", np.zeros(0, bool))
    computed = f"{node.op.label}({', '.join(f'{x:g}' for x in found.values())})" if found else None
    are_few = 2 * bad_rows.sum() <= len(bad_rows) + 1
    origin = node.origin._replace(operation=node.origin.operation or getattr(node.op, "name", node.op.label))
    return Fault(origin, node.place, grade, None, computed, np.flatnonzero(bad_rows).tolist() if are_few else [])


def _by_row(x: g.Node) -> g.Node | None:
    """With the batch as the middle one of three axes, if it has an axis to itself or leads the first."""
    for axis, size in enumerate(x.shape):
        for batch in g.variables(size):
            if str(batch) == names.BATCH and (size == batch or (axis == 0 and size % batch == 0)):
                return g.reshape(x, (g.product(x.shape[:axis]), batch, g.product(x.shape[axis:]) // batch))
    return None
