"""A very wide product, such as a language model's logits, is never stored whole.

What follows it works row by row until the result is narrow again: a loss, or the gradient of the product's input. Or it
sums over the rows, as the weight's gradient does. So one loop takes a chunk of rows at a time through all of that.
Where something needs the whole, as when a gradient depends on the total loss, the graph stays as it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tlflow import graph as g
from tlflow.graph.function import Function
from tlflow.graph.node import Node
from tlflow.graph.passes.decoding import is_decoding
from tlflow.graph.sizes import Size, ceil_div

CHUNK_BYTES = 48 << 20  # of one wide tensor; a loss and its gradient keep two to four
_FEWEST_ROWS = 128  # in a chunk, since each reads the whole weight three times
_MOST_ROWS = 8192  # of a chunk, if the rows have no bound; a product that narrow is no danger
_LEAST_WIDENING = 8  # from the terms of a result to the results in a row


class _NeedsAllRows(Exception):
    pass


def chunk_wide_products(function: Function) -> Function:
    for node in function.nodes:
        if size := _chunk_size(node):
            try:
                with g.staging() as stage:
                    stage.place = node.place
                    return chunk_wide_products(_Chunking(function, node, size).result())
            except _NeedsAllRows:
                continue
    return function


def _chunk_size(node: Node) -> int | None:
    if not (isinstance(op := node.op, g.Contract) and node.rank > 1 and isinstance(width := node.shape[-1], int)):
        return None
    extents, rows = op.extents(*node.inputs), g.product(node.shape[:-1])
    most = max(_FEWEST_ROWS, CHUNK_BYTES // max(1, width * node.dtype.bytes))
    is_wide = width >= _LEAST_WIDENING * g.bounds(g.product(extents[letter] for letter in op.summed))[1]
    if not is_wide or g.bounds(rows)[1] < 2 * most:
        return None
    if isinstance(rows, int):
        return ceil_div(rows, ceil_div(rows, most))
    return most if most <= _MOST_ROWS else None


class _Chunking:
    """In a chunk, the first axes of a node, which together count the rows, become one."""

    def __init__(self, function: Function, product: Node, size: int) -> None:
        self.function, self.product = function, product
        self.rows, self.width = g.product(product.shape[:-1]), product.shape[-1]
        self.size = g.smallest(size, self.rows)
        self.count = ceil_div(self.rows, size)
        self.step = size
        self.later, near = {product}, {product}  # all that rests on the product, and what does so through no other
        for node in function.nodes:
            if not self.later.isdisjoint(node.inputs):
                self.later.add(node)
            if not near.isdisjoint(node.inputs) and not isinstance(node.op, g.Contract):
                near.add(node)
        self.wide = set(filter(self._is_wide, near))
        self.inside = near.intersection(g.topological(self.wide, lambda node: node not in near))

    def result(self) -> Function:
        if not self.wide.isdisjoint(self.function.roots):
            raise _NeedsAllRows
        ends: dict[Node, None] = dict.fromkeys(x for x in self.function.roots if x in self.inside)
        for node in self.function.nodes:
            if node not in self.inside:
                is_end = not self.wide.isdisjoint(node.inputs)
                ends |= dict.fromkeys([node] if is_end else filter(self.inside.__contains__, node.inputs))
        starts = [g.constant(0, self._whole_shape(end), end.dtype) for end in ends]

        def body(counter: Size, wholes: list[Node]) -> list[Node]:
            self.index = g.Iota((self.size,), g.DType.i64, counter * self.step, (1,))()
            self.chunks: dict[Node, Node] = {}
            return [self._added(end, whole) for end, whole in zip(ends, wholes)]

        found = g.loop(self.count, starts, body, hoists=False)
        new, roots = {end: self._restored(end, whole) for end, whole in zip(ends, found)}, self.function.roots
        return self.function.mapped(dict(zip(roots, g.replay(roots, new))).__getitem__)

    def _is_wide(self, node: Node) -> bool:
        return node.shape[-1:] == (self.width,) and g.product(node.shape[:-1]) == self.rows

    def _lead(self, node: Node) -> int:
        """How many first axes count the rows."""
        for axes in range(1, node.rank + 1):
            if g.product(node.shape[:axes]) == self.rows:
                return axes
        raise _NeedsAllRows

    def _row_letters(self, node: Node, op: g.Contract) -> str:
        """In the order that the wide tensor has them."""
        wide, letters = next(
            pair for pair in zip((*node.inputs, node), (op.left, op.right, op.out)) if pair[0] in self.wide
        )
        return letters[: self._lead(wide)]

    def _sums_rows(self, node: Node) -> bool:
        if isinstance(op := node.op, g.Reduce):
            lead = range(self._lead(node.inputs[0]))
            return op.monoid is g.SUM and set(lead) <= set(op.axes)
        is_sum = isinstance(op, g.Contract) and op.semiring is g.ARITHMETIC
        return is_sum and isinstance(op, g.Contract) and set(self._row_letters(node, op)) <= set(op.summed)

    def _letters(self, end: Node) -> str:
        """Of a contraction that keeps the rows: its result's, with those first."""
        op = end.op
        assert isinstance(op, g.Contract)
        rows = self._row_letters(end, op)
        if not set(rows) <= set(op.out):
            raise _NeedsAllRows
        return rows + "".join(letter for letter in op.out if letter not in rows)

    def _whole_shape(self, end: Node) -> g.Shape:
        if self._sums_rows(end):
            return end.shape
        if isinstance(op := end.op, g.Contract):
            rest = self._letters(end)[len(self._row_letters(end, op)) :]
            return self.rows, *(end.shape[op.out.index(letter)] for letter in rest)
        return self.rows, *end.shape[self._lead(end) :]

    def _restored(self, end: Node, whole: Node) -> Node:
        if self._sums_rows(end) or not isinstance(op := end.op, g.Contract):
            return g.reshape(whole, end.shape)
        letters = self._letters(end)
        whole = g.reshape(whole, [end.shape[op.out.index(letter)] for letter in letters])
        return g.transpose(whole, [letters.index(letter) for letter in op.out])

    def _added(self, end: Node, whole: Node) -> Node:
        if not self._sums_rows(end):
            if (rows := self._chunk(end) if end in self.inside else self._rebuilt(end)) is None:
                raise _NeedsAllRows
            return g.Scatter(0, 0, False)(whole, self.index, rows)
        if isinstance(op := end.op, g.Contract):
            return whole + self._contracted(end, op, sums_rows=True)
        assert isinstance(op, g.Reduce)
        lead, terms = self._lead(end.inputs[0]), self._once(self._chunk(end.inputs[0]))
        return whole + g.Reduce(g.SUM, (0, *(axis - lead + 1 for axis in op.axes if axis >= lead)))(terms)

    def _once(self, chunk: Node) -> Node:
        """A last chunk that hangs over the end repeats the last row, which a sum must not count again."""
        if self.rows % self.step == 0:
            return chunk
        return g.select(g.broadcast(self.index < self.rows, chunk.shape, [0]), chunk, 0)

    def _chunk(self, node: Node) -> Node:
        """What is wide is made again for each chunk, if it can be, even where it does not rest on the product."""
        if node not in self.chunks:
            rebuilt = self._rebuilt(node) if node in self.inside or self._is_wide(node) else None
            self.chunks[node] = self._taken(node) if rebuilt is None else rebuilt
        return self.chunks[node]

    def _taken(self, node: Node) -> Node:
        if node in self.later:
            raise _NeedsAllRows
        return g.Take(0, 0)(g.reshape(node, (self.rows, *node.shape[self._lead(node) :])), self.index)

    def _rebuilt(self, node: Node) -> Node | None:
        """The same operation on the chunks of its inputs, if it keeps the rows apart."""
        op, lead = node.op, self._lead(node)
        shape = (self.size, *node.shape[lead:])

        def moved(axes: Sequence[int], lead: int = lead) -> tuple[int, ...]:
            return tuple(axis - lead + 1 for axis in axes if axis >= lead)

        match op:
            case g.Contract() if not self.wide.isdisjoint((node, *node.inputs)):
                return self._contracted(node, op, sums_rows=False)
            case g.Constant():
                return replace(op, shape=shape)()
            case g.Iota() if not any(op.steps[:lead]):
                return replace(op, shape=shape, steps=(0, *op.steps[lead:]))()
            case g.Broadcast() if min(op.axes, default=lead) >= lead and node.inputs[0] not in self.later:
                return g.Broadcast(shape, moved(op.axes))(*node.inputs)
            case g.Broadcast() if list(zip(op.axes, node.inputs[0].shape))[:lead] == list(enumerate(node.shape[:lead])):
                op = g.Broadcast(shape, (0, *moved(op.axes)))
            case g.Reshape() if node.inputs[0] in self.later or self._is_wide(node.inputs[0]):
                op = g.Reshape(shape)
            case g.Reduce() if min(op.axes, default=0) >= self._lead(node.inputs[0]):
                op = replace(op, axes=moved(op.axes, self._lead(node.inputs[0])))
            case g.Take() | g.Scatter() if op.batch >= lead:
                op = replace(op, axis=op.axis - lead + 1, batch=op.batch - lead + 1)
            case g.Elementwise() | g.Cast():
                pass
            case _:
                return None
        return node.rebuilt(tuple(map(self._chunk, node.inputs)), op)

    def _contracted(self, node: Node, op: g.Contract, sums_rows: bool) -> Node:
        rows, operands, specs = self._row_letters(node, op), [], []
        for x, letters in zip(node.inputs, (op.left, op.right)):
            rest = "".join(letter for letter in letters if letter not in rows)
            if letters.startswith(rows):
                x, letters = self._chunk(x), rows[0] + rest
            elif x in self.later or len(rest) not in (len(letters), len(letters) - len(rows)):
                raise _NeedsAllRows
            elif rest != letters:
                x, letters = self._taken(g.transpose(x, [letters.index(k) for k in rows + rest])), rows[0] + rest
            elif is_decoding(x):  # a loop would store all of it, expanded
                x = g.copied(x, lambda part: isinstance(part.op, g.Input))
            operands.append(x)
            specs.append(letters)
        if sums_rows:
            narrow = int(node.inputs[0] in self.wide)
            operands[narrow] = self._once(operands[narrow])
        out = op.out if sums_rows else rows[0] + self._letters(node)[len(rows) :]
        return node.rebuilt(tuple(operands), g.Contract(specs[0], specs[1], out, op.semiring))
