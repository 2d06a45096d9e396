"""One driver for all rewrites."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tlflow import graph as g
from tlflow.graph.function import Function
from tlflow.graph.node import Node, Primitive

_MOST_STEPS = 100


class GraphPass(NamedTuple):
    name: str
    run: Callable[[Function], Function]


@dataclass(frozen=True)
class Rule:
    """Gives an equal node, or None. Its second argument counts each node's users."""

    matches: tuple[type[Primitive] | Primitive, ...]
    apply: Callable[[Node, Any, Counter[Node]], Node | None]


def rule(*matches: type[Primitive] | Primitive) -> Callable[[Callable[[Node, Any, Counter[Node]], Node | None]], Rule]:
    """A rule for nodes of these classes of primitive, or of these elementwise ones. It gets (node, op, users)."""
    return lambda apply: Rule(matches, apply)


def transform(
    function: Function, visit: Callable[[Node, Node], Node], bodies: Callable[[Function], Function]
) -> Function:
    """Map each node in order by `visit(node on its new inputs, original)`, and each loop's body by `bodies`."""
    new: dict[Node, Node] = {}
    for node in function.nodes:
        op = node.op
        if type(op) is g.Loop and (body := bodies(op.body)) is not op.body:
            op = replace(op, body=body)
        new[node] = visit(node.rebuilt(tuple([new[x] for x in node.inputs]), op), node)
    return function if all(new[root] is root for root in function.roots) else function.mapped(new.__getitem__)


def rewrite(function: Function, rules: Sequence[Rule]) -> Function:
    """Apply the rules bottom-up, to what they build too, until none fires."""
    by_kind: dict[Any, list[Rule]] = {}
    original_users = function.user_counts()
    users: Counter[Node] = Counter()

    def rules_for(op: Primitive) -> list[Rule]:
        kind = op if type(op) is g.Elementwise else type(op)
        if kind not in by_kind:
            by_kind[kind] = [
                r for r in rules if any(op is m or (isinstance(m, type) and isinstance(op, m)) for m in r.matches)
            ]
        return by_kind[kind]

    def settle(node: Node, steps: int = 0) -> Node:
        assert steps < _MOST_STEPS, f"the rules do not settle on {node}"
        for candidate in rules_for(node.op):
            stage.place, since = node.place, g.next_serial()
            if (result := candidate.apply(node, node.op, users)) is not None:
                new: dict[Node, Node] = {}
                for made in g.topological([result], g.older_than(since)):
                    is_new = made.serial > since
                    new[made] = settle(made.rebuilt(tuple(new[x] for x in made.inputs)), steps + 1) if is_new else made
                return new[result]
        return node

    def visit(node: Node, original: Node) -> Node:
        node = settle(node)
        users[node] += original_users[original]
        return node

    with g.staging() as stage:
        return transform(function, visit, lambda body: rewrite(body, rules))


def merge_equal(function: Function, kinds: tuple[type[Primitive], ...] = (Primitive,)) -> Function:
    """Common subexpressions of these kinds become one node."""
    seen: dict[tuple[Primitive, tuple[Node, ...]], Node] = {}

    def visit(node: Node, _: Node) -> Node:
        op, inputs = node.op, node.inputs
        if not isinstance(op, kinds):
            return node
        if type(op) is g.Elementwise and op.is_commutative and inputs[0].serial > inputs[1].serial:
            inputs = inputs[::-1]
        return seen.setdefault((op, inputs), node)

    return transform(function, visit, lambda body: merge_equal(body, kinds))


def renumber_operands(body: Function, positions: Sequence[int]) -> Function:
    """The body with the operands in `positions` as its operands 0, 1, ..."""
    names = {g.operand_name(old): g.operand_name(new) for new, old in enumerate(positions)}

    def visit(node: Node, _: Node) -> Node:
        return node.rebuilt((), replace(node.op, name=names[node.op.name])) if isinstance(node.op, g.Input) else node

    body = transform(body, visit, lambda inner: inner)
    return replace(body, updates={new: body.updates[old] for old, new in names.items() if old in body.updates})
