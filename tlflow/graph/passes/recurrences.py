"""Products that a loop need not take one iteration at a time.

A recurrence multiplies a few rows by a large weight, and so spends its time reading the weight. But only the products
on the path from one state to the next have to wait for each other. One whose rows do not depend on the state moves
before the loop, and a sum of products, such as a weight's gradient, after it. Each becomes one product over all
iterations.
"""

from __future__ import annotations

import string
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tlflow import graph as g
from tlflow.graph.function import Function
from tlflow.graph.node import Node
from tlflow.graph.passes.dead_code import remove_dead_code
from tlflow.graph.passes.histories import recording
from tlflow.graph.passes.rewriting import transform

_FEW_ROWS = 128  # with more, a product is bound by its arithmetic anyway
_LEAST_WEIGHT = 1 << 12  # elements; a smaller one stays in the L1 cache


def batch_recurrences(function: Function) -> Function:
    """Only for outermost loops, since a buffer's size cannot depend on a counter."""
    sunk: dict[Node, dict[int, list[Node]]] = {}

    def visit(node: Node, _: Node) -> Node:
        with g.staging() as stage:
            stage.place = node.place
            if isinstance(node.op, g.Loop) and g.bounds(node.op.count)[1] > 1 and not node.op.may_stop:
                while (hoisted := _hoisted(node)) is not None:
                    node = hoisted
                node, sums = _sunk(node)
                sunk[node] = sums
            elif isinstance(node.op, g.Result) and (terms := sunk.get(node.inputs[0], {}).get(node.op.position)):
                return sum(terms[1:], terms[0])
            return node

    if not any(isinstance(node.op, g.Loop) for node in function.nodes):
        return function
    return remove_dead_code(transform(function, visit, lambda body: body))


def _is_bound_by(weight: Node, a: Node, b: Node) -> bool:
    """Whether a product's time goes to one large operand or result. The two others each have the rows as a factor."""
    least, sizes = g.bounds(weight.count)[0], [g.bounds(x.count)[1] for x in (a, b)]
    return least >= max(_LEAST_WEIGHT, *sizes) and sizes[0] * sizes[1] < least * _FEW_ROWS**2


def _new_letter(op: g.Contract) -> str:
    return next(letter for letter in string.ascii_letters if letter not in op.left + op.right)


def _operands(node: Node, body: Function) -> dict[Node, Node]:
    by_name = {g.operand_name(k): x for k, x in enumerate(node.inputs)}
    return {x: by_name[x.op.name] for x in body.nodes if isinstance(x.op, g.Input)}


def _hoisted(node: Node) -> Node | None:
    """The loop with its first product that does not depend on the state moved before it, if there is one."""
    loop = node.op
    assert isinstance(loop, g.Loop)
    stateful: set[Node] = set()
    varying: set[Node] = set()
    for x in loop.body.nodes:
        if (isinstance(x.op, g.Input) and x.op.name in loop.body.updates) or not stateful.isdisjoint(x.inputs):
            stateful.add(x)
        elif loop.counter in g.variables(*x.op.sizes()) or not varying.isdisjoint(x.inputs):
            varying.add(x)
            if isinstance(x.op, g.Contract):
                for side, (rows, weight) in enumerate((x.inputs, x.inputs[::-1])):
                    if weight not in varying and _is_bound_by(weight, rows, x):
                        return _with_product_before(node, loop, x, side)
    return None


def _with_product_before(node: Node, loop: g.Loop, product: Node, side: int) -> Node:
    """`side` is that of the operand that varies. A loop of its own stacks it."""
    op = product.op
    assert isinstance(op, g.Contract)
    rows, outside, t = product.inputs[side], _operands(node, loop.body), _new_letter(op)

    def record(counter: g.Size, stacks: list[Node]) -> list[Node]:
        [row] = g.replay([rows], outside, {loop.counter: counter})
        return [g.Scatter(0, 0, False)(stacks[0], g.size_value(counter), row)]

    [stack] = g.loop(loop.count, [g.constant(0, (loop.count, *rows.shape), rows.dtype)], record, hoists=False)
    [weight] = g.replay([product.inputs[1 - side]], outside)
    letters = op.left, op.right
    whole = g.Contract(t + letters[side], letters[1 - side], t + op.out, op.semiring)(stack, weight)
    passed = g.input(g.operand_name(len(node.inputs)), whole.shape, whole.dtype)
    body = _replaced(loop.body, {product: g.Take(0, 0)(passed, g.size_value(loop.counter))})
    return node.rebuilt((*node.inputs, whole), replace(loop, body=body))


def _replaced(body: Function, new: Mapping[Node, Node]) -> Function:
    return body.mapped(dict(zip(body.roots, g.replay(body.roots, new))).__getitem__)


def _sunk(node: Node) -> tuple[Node, dict[int, list[Node]]]:
    """The loop recording the factors of what it sums, and for each such sum, by its position, its terms after that."""
    loop = node.op
    assert isinstance(loop, g.Loop)
    users, carried = loop.body.user_counts(), len(loop.body.updates)

    def addends(x: Node) -> Iterator[Node]:
        pending = [x]
        while pending:
            if (x := pending.pop()).op is g.add and users[x] == 1:
                pending += x.inputs
            else:
                yield x

    def is_small_product(x: Node) -> bool:
        is_sum = isinstance(x.op, g.Contract) and x.op.semiring is g.ARITHMETIC
        return is_sum and users[x] == 1 and _is_bound_by(x, *x.inputs)

    sums: dict[int, list[Node]] = {}
    for position in range(carried):
        name = g.operand_name(position)
        terms = list(addends(loop.body.updates[name]))
        match [x for x in terms if not is_small_product(x)]:
            case [old] if isinstance(old.op, g.Input) and old.op.name == name and users[old] == 1 and terms[1:]:
                sums[position] = [x for x in terms if x is not old]
    factors = list(dict.fromkeys(x for terms in sums.values() for term in terms for x in term.inputs))
    if not factors:
        return node, {}
    node = recording(node, [(x, loop.count) for x in factors])
    stacks = {x: g.Result(k)(node) for k, x in enumerate(factors, carried)}

    def over_all_iterations(term: Node) -> Node:
        op = term.op
        assert isinstance(op, g.Contract)
        t = _new_letter(op)
        return term.rebuilt(tuple(stacks[x] for x in term.inputs), replace(op, left=t + op.left, right=t + op.right))

    starts = {k: [] if g.constant_value(node.inputs[k]) == 0 else [node.inputs[k]] for k in sums}
    return node, {k: [*starts[k], *map(over_all_iterations, terms)] for k, terms in sums.items()}
