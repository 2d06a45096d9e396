"""An `if` whose condition is not known. On data, both sides are computed and selected; on sizes, only one runs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import NotStatic
from tlflow.lang import limits
from tlflow.lang.diagnostics import Panic
from tlflow.lang.frames import place_of
from tlflow.lang.staging import symbolic
from tlflow.lang.staging.aliases import Merge
from tlflow.lang.staging.heap import Frozen, Heap, Route
from tlflow.lang.staging.symbolic import is_size, node_of
from tlflow.lang.staging.tensors import TensorStager
from tlflow.lang.values import Scalar

Side = Callable[..., Any]
_WHERE = "both sides of an `if` that is decided as the model runs"


def heap_of(stager: TensorStager, *values: Any) -> Heap:
    return Heap(*values, stager.logs, *stager.translator.boxes.values(), *stager.registry.values())


@contextlib.contextmanager
def only_where(holds: g.Node) -> Iterator[None]:
    """Checks inside count only where this holds."""
    stage = g.current_stage()
    outer = stage.predicate
    stage.predicate = holds if outer is None else outer & holds
    try:
        yield
    finally:
        stage.predicate = outer


def branch(
    stager: TensorStager, test: Any, then: Side, otherwise: Side, assigned: Sequence[Any], read: Sequence[Any]
) -> Any:
    condition = stager.condition(test)
    if isinstance(condition, bool):
        return (then if condition else otherwise)(*assigned)
    if isinstance(condition, g.Condition) and stager.can_unroll:
        raise NotStatic("unrolling may decide this condition", condition)
    if stager.open_branches == limits.OPEN_BRANCHES:
        raise NotStatic(
            f"at most {limits.OPEN_BRANCHES} `if`s that are decided as the model runs may be nested", condition
        )
    stager.open_branches += 1
    try:
        return _either(stager, condition, (then, otherwise), assigned, heap_of(stager, assigned, read))
    finally:
        stager.open_branches -= 1


@contextlib.contextmanager
def _rehearsing(stager: TensorStager, condition: g.Condition) -> Iterator[None]:
    """One side of a branch on sizes, staged only to find what it changes."""
    outer, stager.is_rehearsal = stager.is_rehearsal, True
    try:
        with stager.tentatively(keep=False), g.current_stage().assuming(condition):
            yield
    finally:
        stager.is_rehearsal = outer


def _either(stager: TensorStager, condition: Any, sides: tuple[Side, Side], assigned: Sequence[Any], heap: Heap) -> Any:
    start, merge = heap.freeze(None), Merge(stager.aliases, heap.cells)
    stale = stager.aliases.stale
    already_stale = len(stale)
    left_stale: dict[int, list[Any]] = {}  # by each side, which the other does not see

    def outcome(number: int) -> Frozen:
        try:
            return heap.freeze(sides[number](*assigned))
        finally:
            left_stale[number], stale[already_stale:] = stale[already_stale:], []
            heap.install(start, {})

    # Sizes in a comprehension are selected too, since its scalars have axes that a side may or may not use.
    on_data = isinstance(condition, Scalar) or bool(stager.index_lengths)
    states: list[Frozen] = []
    for number, holds in enumerate((condition, stager.unary("!", condition))):
        try:
            with stager.tentatively(), only_where(node_of(holds)) if on_data else _rehearsing(stager, holds):
                states.append(outcome(number))
        except Panic as panic:
            _rule_out(stager, holds, panic)
            return sides[1 - number](*assigned)
    try:
        routes, handles = heap.differences(states[0], states[1], _WHERE)
    except NotStatic as error:
        error.unknown = (condition,)
        raise
    tried = dict(left_stale)  # a branch on sizes is staged again, with other handles
    stager.stage()
    if on_data:
        merged = {route: _select(condition, *(state.at(route) for state in states)) for route in routes}
    else:
        merged = _by_sizes(condition, routes, states, None if stager.is_rehearsal else outcome)
    result = heap.install(states[0], merged, handles)
    for number, state in enumerate(states):
        stale[already_stale:] = tried[number]
        merge.observe({route: [handle] for route, handle in state.handles(handles).items()})
    stale[already_stale:] = tried[0] + tried[1]
    merge.apply(heap.freeze(result).handles(handles))
    return result


def _rule_out(stager: TensorStager, condition: Any, panic: Panic) -> None:
    stage = stager.stage()
    stage.place = panic.place or place_of(panic)
    if isinstance(condition, Scalar):
        g.check(~condition.node, condition.node, panic.message)
    else:
        stage.require(~condition, panic.message)


def _select(condition: Any, a: Any, b: Any) -> Any:
    holds = node_of(condition)
    if not isinstance(a, g.Node):
        return Scalar(g.choose(holds, node_of(a), node_of(b)))
    if holds.rank:
        raise NotStatic("a whole tensor cannot depend on the index of a comprehension", condition)
    return g.choose(holds, a, g.expect_shape(b, a.shape, "as in the other side of this `if`, the tensor"))


def _by_sizes(
    condition: g.Condition, routes: list[Route], trials: list[Frozen], outcome: Callable[[int], Frozen] | None
) -> dict[Route, Any]:
    """The values after a branch on sizes. A size that differs becomes one that holds on both sides.

    `outcome` stages a side in earnest. Without it the tensors are stand-ins, which keeps nested branches quick.
    """

    either = functools.partial(symbolic.either_size, condition)
    merged: dict[Route, Any] = {}
    computed: dict[Route, tuple[g.Shape, g.DType]] = {}
    for route in routes:
        a, b = (trial.at(route) for trial in trials)
        if is_size(a) and is_size(b):
            merged[route] = either(a, b)
        elif isinstance(a, bool | g.Condition) and isinstance(b, bool | g.Condition):
            first, second = symbolic.as_condition(a), symbolic.as_condition(b)
            merged[route] = symbolic.decided((condition & first) | (~condition & second))
        else:
            x, y = as_node(a), as_node(b)
            if x.rank != y.rank:
                shapes = f"{g.format_shape(x.shape)} and {g.format_shape(y.shape)}"
                raise g.current_stage().error(f"a tensor must have one rank in {_WHERE}, not {shapes}", [x, y])
            computed[route] = tuple(map(either, x.shape, y.shape)), g.promote(x.dtype, y.dtype)

    def side(state: Frozen) -> list[g.Node]:
        return [g.cast(g.resize(as_node(state.at(route)), shape), dtype) for route, (shape, dtype) in computed.items()]

    if outcome is None:
        nodes = [g.constant(0, shape, dtype) for shape, dtype in computed.values()]
    else:
        nodes = g.branch(condition, lambda: side(outcome(0)), lambda: side(outcome(1)))
    return merged | {route: like(trials[0].at(route), node) for route, node in zip(computed, nodes)}


def as_node(leaf: Any) -> g.Node:
    return leaf if isinstance(leaf, g.Node) else node_of(leaf)


def like(leaf: Any, node: g.Node) -> Any:
    """The node, as a tensor's value or as a scalar."""
    return node if isinstance(leaf, g.Node) else Scalar(node)
