"""The graph's one node type, and what every primitive defines."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from tlflow import graph as g
from tlflow.base.dtypes import DType, Number
from tlflow.graph.sizes import Dim, Shape, Size, format_shape, product, substitute, variables

Operand: TypeAlias = "Node | Number | Size"
Gradients: TypeAlias = "Sequence[Node | None]"
Type: TypeAlias = tuple[Shape, DType]

next_serial = itertools.count().__next__


class Origin(NamedTuple):
    """What a node was built for, in the user's terms. With its place, this names the operation that made a NaN."""

    role: Literal["data", "forward", "gradient", "update"] = "forward"
    layer: str = ""  # the path of the struct that was being called, or of the weight that is updated
    operation: str = ""  # as TL spells it


class Primitive:
    """An operation with its attributes: a frozen dataclass that holds its shape rule, meaning and gradient."""

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    def infer(self, *inputs: Node) -> Type:
        """The result's type. Builders have already checked the operands and told the user of any mistake."""
        raise NotImplementedError

    def reference(self, *inputs: Any) -> Any:
        """What it means in NumPy, once its sizes are numbers. Only tests and constant folding call this."""
        raise NotImplementedError

    def vjp(self, grad: Node, out: Node) -> Gradients:
        """The gradient of each input, or None."""
        return [None] * len(out.inputs)

    def attributes(self) -> dict[str, Any]:
        """What tells this operation from others of its class."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.compare}  # type: ignore[arg-type]

    def sizes(self) -> list[Size]:
        """The symbolic sizes among its attributes."""
        values = vars(self).values()
        return [x for v in values for x in (v if isinstance(v, tuple) else (v,)) if isinstance(x, Size)]

    def with_sizes(self, values: Mapping[Size, Dim]) -> Primitive:
        if variables(*self.sizes()).isdisjoint(values):
            return self

        def replaced(x: Any) -> Any:
            return tuple(map(replaced, x)) if type(x) is tuple else substitute(x, values) if isinstance(x, Size) else x

        return dataclasses.replace(self, **{k: replaced(v) for k, v in self.attributes().items()})  # type: ignore[type-var]

    def __call__(self, *inputs: Node) -> Node:
        return Node(self, inputs)


class Node:
    """An immutable tensor value. Nodes compare by identity; `g.equal` compares their elements."""

    __slots__ = ("__weakref__", "dtype", "inputs", "op", "origin", "place", "serial", "shape")
    __array_ufunc__ = None  # NumPy's scalars defer to the operators below

    def __init__(self, op: Primitive, inputs: tuple[Node, ...]) -> None:
        self.op = op
        self.inputs = inputs
        self.shape, self.dtype = op.infer(*inputs)
        self.place, self.origin = g.current_source()
        self.serial = next_serial()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Dim:
        return product(self.shape)

    def rebuilt(self, inputs: tuple[Node, ...], op: Primitive | None = None) -> Node:
        """This node at its own place, on other inputs."""
        if inputs == self.inputs and (op is None or op is self.op):
            return self
        node = Node(op or self.op, inputs)
        node.place, node.origin = self.place, self.origin
        return node

    def __repr__(self) -> str:
        return f"<{self.op.label}: {self.dtype}{format_shape(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a node has no value while the graph is built")

    def __neg__(self) -> Node:
        return g.negate(self)

    def __invert__(self) -> Node:
        return g.bit_xor(self, -1 if self.dtype.is_signed else self.dtype.highest)

    def __add__(self, other: Operand) -> Node:
        return g.add(self, other)

    def __radd__(self, other: Operand) -> Node:
        return g.add(other, self)

    def __sub__(self, other: Operand) -> Node:
        return g.subtract(self, other)

    def __rsub__(self, other: Operand) -> Node:
        return g.subtract(other, self)

    def __mul__(self, other: Operand) -> Node:
        return g.multiply(self, other)

    def __rmul__(self, other: Operand) -> Node:
        return g.multiply(other, self)

    def __truediv__(self, other: Operand) -> Node:
        return g.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return g.divide(other, self)

    def __pow__(self, other: Operand) -> Node:
        return g.power(self, other)

    def __and__(self, other: Operand) -> Node:
        return g.bit_and(self, other)

    def __or__(self, other: Operand) -> Node:
        return g.bit_or(self, other)

    def __xor__(self, other: Operand) -> Node:
        return g.bit_xor(self, other)

    def __lshift__(self, other: Operand) -> Node:
        return g.shift_left(self, other)

    def __rshift__(self, other: Operand) -> Node:
        return g.shift_right(self, other)

    def __lt__(self, other: Operand) -> Node:
        return g.less(self, other)

    def __le__(self, other: Operand) -> Node:
        return g.less_equal(self, other)

    def __gt__(self, other: Operand) -> Node:
        return g.less(other, self)

    def __ge__(self, other: Operand) -> Node:
        return g.less_equal(other, self)


def older_than(serial: int) -> Callable[[Node], bool]:
    return lambda node: node.serial < serial


def topological(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The roots and all that they use, each after its inputs. Nodes where `stop` holds are listed but not entered."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Any]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                if node.inputs and not (stop and stop(node)):
                    stack.append((node, iter(node.inputs)))
                    break
                order.append(node)
        else:
            if (finished := stack.pop()[0]) is not None:
                order.append(finished)
    return order


def replay(roots: Sequence[Node], replaced: Mapping[Node, Node], sizes: Mapping[Size, Dim] | None = None) -> list[Node]:
    """The roots, built again with some nodes and size variables replaced."""
    new = dict(replaced)
    for node in topological(roots, replaced.__contains__):
        if node not in new:
            new[node] = node.rebuilt(tuple(new[x] for x in node.inputs), node.op.with_sizes(sizes) if sizes else None)
    return [new[root] for root in roots]


def copied(root: Node, is_kept: Callable[[Node], bool]) -> Node:
    """An expression made again, down to the nodes that are kept. In a loop's body, the copy is part of the body."""
    new: dict[Node, Node] = {}
    for node in topological([root], is_kept):
        new[node] = node if is_kept(node) else node.op(*(new[x] for x in node.inputs))
    return new[root]


def concrete(shape: Sequence[Dim]) -> tuple[int, ...]:
    """A shape that is known to hold numbers."""
    numbers = tuple(size for size in shape if isinstance(size, int))
    assert len(numbers) == len(shape), f"{format_shape(shape)} is symbolic"
    return numbers
