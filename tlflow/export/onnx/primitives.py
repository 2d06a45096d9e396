"""Each primitive of a lowered graph as ONNX nodes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from onnx import TensorProto, ValueInfoProto, helper

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.export.onnx.lowering import Operator
from tlflow.export.onnx.scope import OnnxScope, element_type
from tlflow.graph import Dim, DType, Node, Shape
from tlflow.ops.lapack import builtins_of

_ELEMENTWISE = {
    **{name: name.title() for name in ("add", "sqrt", "exp", "log", "sin", "cos", "tanh", "erf", "floor")},
    "negate": "Neg",
    "absolute": "Abs",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "quotient": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "select": "Where",
}
_LOGICAL = {"bit_and": "And", "bit_or": "Or", "bit_xor": "Xor"}
_REDUCTIONS = {g.SUM: "Sum", g.PRODUCT: "Prod", g.MAX: "Max", g.MIN: "Min", g.LOG_SUM_EXP: "LogSumExp"}


class Broadcastable(NamedTuple):
    """An ONNX tensor that broadcasts to a node's shape. Elementwise operators take it as it is."""

    name: str
    shape: Shape


def value_info(name: str, shape: Shape, dtype: DType) -> ValueInfoProto:
    sizes = [size if isinstance(size, int) else str(size) for size in shape]
    return helper.make_tensor_value_info(name, element_type(dtype), sizes)


class Translation:
    def __init__(self, scope: OnnxScope, inputs: Mapping[str, str]) -> None:
        self._scope, self._inputs = scope, inputs
        self._values: dict[Node, Broadcastable] = {}
        self._results: dict[Node, dict[int, str]] = {}  # of each loop

    def outputs(self, nodes: Sequence[Node], names: Collection[str]) -> list[ValueInfoProto]:
        """Add all that the nodes rest on, and give them these names."""
        for node in g.topological(nodes):
            if isinstance(node.op, g.Loop):
                self._results[node] = self._loop(node, node.op)
            else:
                self._values[node] = self._value(node)
        for node, name in zip(nodes, names):
            self._scope.nodes.append(helper.make_node("Identity", [self._full(node)], [name], name))
        return [value_info(name, node.shape, node.dtype) for node, name in zip(nodes, names)]

    def _full(self, node: Node) -> str:
        name, shape = self._values[node]
        return name if shape == node.shape else self._scope.add("Expand", name, self._scope.sizes(node.shape))

    def _value(self, node: Node) -> Broadcastable:
        scope = self._scope
        match op := node.op:
            case _ if node.count == 0:
                return Broadcastable(scope.constant(0, node.dtype), ())
            case g.Constant():
                return Broadcastable(scope.constant(op.value, node.dtype), ())
            case g.Iota():
                index, ranges = self._index(node.shape)
                name = scope.size(sum((step * i for step, i in zip(op.steps, index)), op.start), ranges)
                varying = [size if step != 0 else 1 for size, step in zip(node.shape, op.steps)]
                return Broadcastable(scope.cast(name, node.dtype), tuple(varying) if set(op.steps) - {0} else ())
            case g.Broadcast():
                name, shape = self._values[node.inputs[0]]
                sizes = dict(zip(op.axes[len(op.axes) - len(shape) :], shape))
                axes = range(min(sizes, default=node.rank), node.rank)
                new = [k for k, axis in enumerate(axes) if axis not in sizes]
                return Broadcastable(scope.unsqueeze(name, new), tuple(sizes.get(axis, 1) for axis in axes))
            case g.Elementwise() | g.Cast():
                names, shapes = zip(*(self._values[x] for x in node.inputs))
                return Broadcastable(self._elementwise(node, names), g.broadcast_shape(shapes))
        return Broadcastable(self._whole(node), node.shape)

    def _elementwise(self, node: Node, names: Sequence[str]) -> str:
        scope, label = self._scope, node.op.label
        if isinstance(node.op, g.Cast):
            return scope.cast(names[0], node.dtype)
        if label in _LOGICAL:
            return scope.add(_LOGICAL[label] if node.dtype is DType.bool else f"Bitwise{_LOGICAL[label]}", *names)
        if node.op in (g.shift_left, g.shift_right):
            return self._shift(node.dtype, node.op is g.shift_left, *names)
        if node.op is g.remainder:
            return scope.add("Mod", *names, fmod=1)
        if label not in _ELEMENTWISE:
            raise _missing(f"`{label}`", node)
        return scope.add(_ELEMENTWISE[label], *names)

    def _shift(self, dtype: DType, is_left: bool, x: str, count: str) -> str:
        """BitShift takes only unsigned integers, so a negative one moves right as its complement."""
        scope = self._scope
        count = scope.add("BitwiseAnd", count, scope.constant(8 * dtype.bytes - 1, dtype))
        sign = scope.constant(0, dtype)
        if dtype.is_signed and not is_left:
            sign = scope.add("Neg", scope.cast(scope.add("Less", x, sign), dtype))
        wide = (scope.add("Cast", n, to=TensorProto.UINT64) for n in (scope.add("BitwiseXor", x, sign), count))
        moved = scope.add("BitShift", *wide, direction="LEFT" if is_left else "RIGHT")
        return scope.add("BitwiseXor", scope.cast(moved, dtype), sign)

    def _whole(self, node: Node) -> str:
        """A primitive whose operands and result have their full shapes."""
        scope, op = self._scope, node.op
        if isinstance(op, g.Result):
            return self._results[node.inputs[0]][op.position]
        names = [self._full(x) for x in node.inputs]
        match op:
            case g.Input():
                return self._inputs[op.name]
            case g.Literal():
                return scope.constant(op.array, node.dtype)
            case Operator(kind="TopK"):
                values, indices = scope.fresh("values"), scope.fresh("TopK")
                scope.nodes.append(helper.make_node("TopK", names, [values, indices], indices, **dict(op.settings)))
                return indices
            case Operator():
                return scope.add(op.kind, *names, **dict(op.settings))
            case g.Reduce():
                return scope.add(f"Reduce{_REDUCTIONS[op.monoid]}", *names, scope.constant(op.axes), keepdims=0)
            case g.CumulativeSum():
                return scope.add("CumSum", *names, scope.constant(op.axis))
            case g.Concat():
                return scope.add("Concat", *names, axis=op.axis)
            case g.Take():
                index = self._clamped(names[1], node.inputs[0].shape[op.axis])
                return scope.add("Gather", names[0], index, axis=op.axis)
            case g.Scatter():
                index = scope.unsqueeze(self._clamped(names[1], node.shape[0]), [-1])
                return scope.add("ScatterND", names[0], index, names[2], reduction="add" if op.adds else "none")
            case g.View():
                return self._view(op, node.inputs[0].shape, node.shape, names)
        raise _missing(builtins_of(op) if isinstance(op, g.External) else f"`{op.label}`", node)

    def _clamped(self, index: str, size: Dim) -> str:
        return self._scope.add("Clip", index, self._scope.constant(0), self._scope.size(size - 1))

    def _view(self, op: g.View, source: Shape, shape: Shape, names: Sequence[str]) -> str:
        scope = self._scope
        match op:
            case g.After():
                return names[0]
            case g.Reshape():
                return scope.add("Reshape", names[0], scope.sizes(_reshape_target(source, shape)))
            case g.Transpose():
                return scope.add("Transpose", names[0], perm=op.order)
            case g.Slice():
                # Counted from the end, a backward slice can stop before element 0.
                spans = [
                    (start, start + step * size - (whole if step < 0 else 0), axis, step)
                    for axis, (start, step, size, whole) in enumerate(zip(op.starts, op.steps, shape, source))
                    if (start, step, size) != (0, 1, whole)
                ]
                return scope.add("Slice", names[0], *map(scope.sizes, zip(*spans))) if spans else names[0]
            case g.Pad() if set(op.steps) == {1}:
                after = (padded - start - size for padded, start, size in zip(shape, op.starts, source))
                return scope.add("Pad", names[0], scope.sizes([*op.starts, *after]), names[1])
        return self._gathered(op, source, shape, names)

    def _gathered(self, op: g.View, source: Shape, shape: Shape, names: Sequence[str]) -> str:
        """Any view, from the place in the source of each element."""
        scope, (index, ranges) = self._scope, self._index(shape)
        offset = sum((stride * i for stride, i in zip(g.row_major_strides(source), op.source_index(index, source))), 0)
        offsets = scope.add("Expand", self._clamped(scope.size(offset, ranges), g.product(source)), scope.sizes(shape))
        name = scope.add("Gather", scope.add("Reshape", names[0], scope.constant([-1])), offsets)
        for guard in op.guards(index, source):
            name = scope.add("Where", scope.add("Less", scope.size(guard, ranges), scope.constant(0)), names[1], name)
        return name

    def _index(self, shape: Shape) -> tuple[Shape, dict[g.Size, str]]:
        """A variable for each axis, and for each variable the tensor that counts along that axis."""
        scope, ranges = self._scope, {}
        for axis, size in enumerate(shape):
            steps = scope.add("Range", scope.constant(0), scope.size(size), scope.constant(1))
            others = [other for other in range(len(shape)) if other != axis]
            ranges[g.variable(f"${axis}", 0)] = scope.unsqueeze(steps, others)
        return tuple(ranges), ranges

    def _loop(self, node: Node, op: g.Loop) -> dict[int, str]:
        """The name of each result, by position."""
        scope, inner = self._scope, self._scope.inner()
        operands, count, rows = [self._full(x) for x in node.inputs], scope.size(op.count), _stacked_rows(op)
        carried = {k: x for k, x in enumerate(op.body.updates.values()) if k not in rows}
        inner.counters[op.counter], going, still_going = map(scope.fresh, ("turn", "going", "going"))
        before = {k: scope.fresh("carried") for k in carried}
        after, results = ({k: scope.fresh(role) for k in carried | rows} for role in ("next", "Loop"))
        inputs = [value_info(inner.counters[op.counter], (), DType.i64), value_info(going, (), DType.bool)]
        inputs += [value_info(before[k], x.shape, x.dtype) for k, x in carried.items()]
        body = Translation(inner, {g.operand_name(k): before.get(k, name) for k, name in enumerate(operands)})
        outputs = [value_info(still_going, (), DType.bool), *body.outputs([*(carried | rows).values()], after.values())]
        inner.nodes.append(
            helper.make_node("Identity", [after[0] if op.may_stop else going], [still_going], still_going)
        )
        graph = helper.make_graph(inner.needed_for(outputs), scope.fresh("body"), inputs, outputs)
        starts = [count, scope.constant(True, DType.bool), *(operands[k] for k in carried)]
        scope.nodes.append(helper.make_node("Loop", starts, list(results.values()), scope.fresh("loop"), body=graph))
        return results


def _stacked_rows(op: g.Loop) -> dict[int, Node]:
    """The row of each carried tensor that is only filled, row by row. Carrying it would copy all of it each time."""
    users = op.body.user_counts()
    rows = {}
    for k, (name, update) in enumerate(op.body.updates.items()):
        if update.op == g.Scatter(0, 0, False) and update.shape[0] == op.count and g.bounds(op.count)[0] > 0:
            stack, index, row = update.inputs
            is_own = stack.op == op.body.inputs[name] and users[stack] == users[update] == 1
            if is_own and index.op == g.size_value(op.counter).op:
                rows[k] = row
    return rows


def _reshape_target(source: Shape, shape: Shape) -> list[Dim]:
    """Constant where it can be, which lets a runtime infer shapes: 0 keeps an axis, and -1 stands for the rest."""
    target = [0 if isinstance(size, g.Size) and source[k : k + 1] == (size,) else size for k, size in enumerate(shape)]
    unknown = next((k for k, size in enumerate(target) if isinstance(size, g.Size)), None)
    if unknown is not None and g.bounds(g.product(shape))[0] > 0:
        target[unknown] = -1
    return target


def _missing(operation: str, node: Node) -> TlflowError:
    return TlflowError(f"ONNX has no operator for {operation}", node.place)
