"""The nodes of one ONNX graph as they are added, and the arithmetic of run-time sizes in them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from functools import reduce
from typing import Any

from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from tlflow import graph as g
from tlflow.graph import Array, Dim, DType, Size
from tlflow.graph.sizes import Atom, terms


def element_type(dtype: DType) -> int:
    return TensorProto.BFLOAT16 if dtype is DType.bf16 else helper.np_dtype_to_tensor_dtype(dtype.storage)


def names_read(node: NodeProto) -> set[str]:
    """By the node, and by the nodes of its body."""
    return set(node.input).union(*(names_read(inner) for setting in node.attribute for inner in setting.g.node))


class OnnxScope:
    """Values are known by name. A node that is asked for twice is added once."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: dict[str, tuple[Array, DType]] = {}  # as memory holds them
        self.axes: dict[Size, tuple[str, int]] = {}  # the input and the axis that show each variable
        self.counters: dict[Size, str] = {}
        self._made: dict[tuple[Any, ...], str] = {}
        self._constants: dict[tuple[Any, ...], str] = {}
        self._uses: dict[str, int] = {}

    def inner(self) -> OnnxScope:
        """For a loop's body, which sees this scope's values and shares its names and initializers."""
        scope = copy(self)
        scope.nodes, scope.counters, scope._made = [], dict(self.counters), dict(self._made)
        return scope

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._uses:
            self._uses[wish] += 1
            name = f"{wish}_{self._uses[wish]}"
        self._uses[name] = 0
        return name

    def add(self, kind: str, *inputs: str, **settings: Any) -> str:
        key = kind, inputs, repr(settings)
        if key not in self._made:
            name = self._made[key] = self.fresh(kind)
            self.nodes.append(helper.make_node(kind, inputs, [name], name, **settings))
        return self._made[key]

    def needed_for(self, outputs: Sequence[ValueInfoProto]) -> list[NodeProto]:
        wanted, kept = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.output):
                wanted |= names_read(node)
                kept.append(node)
        return kept[::-1]

    def initializer(self, wish: str, stored: Array, dtype: DType) -> str:
        name = self.fresh(wish)
        self.initializers[name] = stored, dtype
        return name

    def constant(self, values: Any, dtype: DType = DType.i64) -> str:
        stored = dtype.encode(values)
        key = dtype, stored.shape, stored.tobytes()
        if key not in self._constants:
            self._constants[key] = self.initializer("constant", stored, dtype)
        return self._constants[key]

    def cast(self, name: str, dtype: DType) -> str:
        return self.add("Cast", name, to=element_type(dtype))

    def unsqueeze(self, name: str, axes: Sequence[int]) -> str:
        return self.add("Unsqueeze", name, self.constant(list(axes))) if axes else name

    def sizes(self, sizes: Sequence[Dim]) -> str:
        """An i64 vector."""
        if not g.variables(*sizes):
            return self.constant(list(sizes))
        parts = [self.constant([n]) if isinstance(n, int) else self.unsqueeze(self.size(n), [0]) for n in sizes]
        return self.add("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def size(self, size: Dim, indices: Mapping[Size, str] = {}) -> str:
        """An i64 scalar; or a tensor, where `indices` gives tensors for some of its variables."""

        def term(atoms: Sequence[Atom], factor: int) -> str:
            scale = [] if atoms and factor == 1 else [self.constant(factor)]
            return self._fold("Mul", [self._atom(atom, indices) for atom in atoms] + scale)

        return self._fold("Add", [term(*part) for part in terms(size)] or [self.constant(0)])

    def _fold(self, kind: str, names: Sequence[str]) -> str:
        return reduce(lambda a, b: self.add(kind, a, b), names)

    def _atom(self, atom: Atom, indices: Mapping[Size, str]) -> str:
        if atom.kind == "variable":
            if known := indices.get(atom.size) or self.counters.get(atom.size):
                return known
            name, axis = self.axes[atom.size]
            return self.add("Gather", self.add("Shape", name), self.constant(axis))
        operands = [self.size(operand, indices) for operand in atom.operands]
        if atom.kind != "floor":
            return self.add(atom.kind.title(), *operands)
        a, b = operands
        truncates_alike = all(map(g.is_nonnegative, atom.operands))
        return self.add("Div", a if truncates_alike else self.add("Sub", a, self.add("Mod", a, b)), b)
