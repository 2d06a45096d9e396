"""The graph's verifier. It runs on entry to the pipeline and after each pass, and finds faults in tlflow itself."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from tlflow import graph as g
from tlflow.base.dtypes import DType
from tlflow.graph.function import Function
from tlflow.graph.node import Node
from tlflow.graph.sizes import Dim, Shape, Size


class InvalidGraph(AssertionError):
    pass


def verify(function: Function, since: int = 0) -> None:
    """Raise unless the nodes made since a serial number are well typed."""
    _Verifier(function, since).function(function)


class _Verifier:
    def __init__(self, whole: Function, since: int) -> None:
        self._requirements, self._since = whole.requirements, since

    def function(self, function: Function) -> None:
        for node in function.nodes:
            if node.serial >= self._since:
                for problem in self._problems(node):
                    raise InvalidGraph(f"{node} {problem}; its inputs are {list(node.inputs)}")
            if isinstance(node.op, g.Input) and not self._has_type(node, function.inputs[node.op.name]):
                raise InvalidGraph(f"the input `{node.op.name}` has two types")
        for name, value in function.updates.items():
            if not self._has_type(value, function.inputs[name]):
                raise InvalidGraph(f"{value} cannot update {function.inputs[name]}")

    @cached_property
    def _equalities(self) -> dict[Size, Dim]:
        facts = g.Facts()
        for requirement in self._requirements:
            facts.learn(requirement.condition)
        return facts.equalities

    def _same(self, a: Shape, b: Shape) -> bool:
        """Two sizes may differ in name, if the function requires them to be equal."""
        if a == b or len(a) != len(b):
            return a == b
        return all(g.substitute(x - y, self._equalities) == 0 for x, y in zip(a, b))

    def _same_count(self, a: Dim, b: Dim) -> bool:
        """A size of -1 in a reshape is a quotient. That it leaves no remainder is a requirement, but no equality."""
        required = g.variables(*(requirement.condition.slack for requirement in self._requirements))
        atoms = [atom for count in (a, b) if isinstance(count, Size) for atom in count.atoms]
        has_quotient = any(atom.kind == "floor" and atom.size.variables & required for atom in atoms)
        return has_quotient or self._same((a,), (b,))

    def _has_type(self, node: Node, declared: g.Input) -> bool:
        return node.dtype is declared.dtype and self._same(node.shape, declared.shape)

    def _problems(self, node: Node) -> Iterator[str]:
        op, inputs = node.op, node.inputs
        match op:
            case g.Elementwise():
                yield from self._elementwise(node)
            case g.Contract():
                extents = op.extents(*inputs)
                for x, letters in zip(inputs, (op.left, op.right)):
                    if not self._same(x.shape, tuple(extents[letter] for letter in letters)):
                        yield "gives one letter two sizes"
                yield from _mixed_types(inputs)
            case g.Reduce():
                if list(op.axes) != [axis for axis in range(inputs[0].rank) if axis in op.axes]:
                    yield "has axes that are not its input's, each once and in order"
            case g.Concat():
                for part in inputs:
                    if not self._same(_without(part.shape, op.axis), _without(node.shape, op.axis)):
                        yield "joins parts that do not fit"
                yield from _mixed_types(inputs)
            case g.Take() | g.Scatter():
                yield from self._indexed(node, op)
            case g.View():
                yield from self._view(node, op)
            case g.Loop():
                yield from self._loop(node, op)

    def _elementwise(self, node: Node) -> Iterator[str]:
        values = node.inputs
        if not all(self._same(x.shape, node.shape) for x in values):
            yield "mixes shapes"
        if node.op is g.SELECT:
            if values[0].dtype is not DType.bool:
                yield "has a condition that is not bool"
            values = values[1:]
        yield from _mixed_types(values)

    def _indexed(self, node: Node, op: g.Take | g.Scatter) -> Iterator[str]:
        table, index, *scattered = node.inputs
        if index.dtype is not DType.i64:
            yield "has an index that is not i64"
        if not self._same(table.shape[: op.batch], index.shape[: op.batch]):
            yield "has an index whose batch is not the table's"
        for values in scattered:
            if not self._same(values.shape, op.selected_shape(table.shape, index.shape)):
                yield "has values that do not match its index"
            yield from _mixed_types((table, values))

    def _view(self, node: Node, op: g.View) -> Iterator[str]:
        source = node.inputs[0]
        match op:
            case g.Reshape() if not self._same_count(source.count, node.count):
                yield "changes the number of elements"
            case g.Transpose() if sorted(op.order) != list(range(source.rank)):
                yield "does not name each axis once"
            case g.Broadcast():
                kept = tuple(1 if size == 1 else node.shape[axis] for size, axis in zip(source.shape, op.axes))
                if len(op.axes) != source.rank or not self._same(source.shape, kept):
                    yield "stretches an axis whose size is not 1"
            case g.Slice() if _reaches_outside(op, node.shape, source.shape):
                yield "reaches outside its source"
            case g.Pad() if _reaches_outside(op, source.shape, node.shape):
                yield "has no room for its source"

    def _loop(self, node: Node, op: g.Loop) -> Iterator[str]:
        if g.bounds(op.count)[1] > 0:  # a branch that these sizes rule out need not make sense at them
            self.function(op.body)
        operands = {g.operand_name(k): x for k, x in enumerate(node.inputs)}
        for name, declared in op.body.inputs.items():
            if name not in operands or not self._has_type(operands[name], declared):
                yield f"does not give its body the {name} that it expects"


def _mixed_types(nodes: tuple[Node, ...]) -> Iterator[str]:
    if len({x.dtype for x in nodes}) > 1:
        yield "mixes types"


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def _reaches_outside(op: g.Slice | g.Pad, part: Shape, whole: Shape) -> bool:
    """Whether that is certain. Where it depends on run-time sizes, the function's requirements decide."""
    if any(g.bounds(size)[0] < 1 for size in part):
        return False
    for start, step, size, limit in zip(op.starts, op.steps, part, whole, strict=True):
        for index in (start, start + step * (size - 1)):
            if g.bounds(index)[1] < 0 or g.bounds(index - limit)[0] >= 0:
                return True
    return False
