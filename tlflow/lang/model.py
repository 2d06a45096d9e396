"""A TL struct as a model: its tensors, their initial values, and the graphs of its methods."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tlflow import graph as g
from tlflow.base.adapters import Adapter
from tlflow.base.errors import Place, TlflowError, did_you_mean
from tlflow.lang.checker import load_program
from tlflow.lang.definitions import OPTION, CheckedProgram, FunctionDef, Record, Some, StructValue
from tlflow.lang.source import CallContext, Source, find_item
from tlflow.lang.staging.layers import Layer
from tlflow.lang.staging.low_rank import LowRank, first_factors, linear_layers
from tlflow.lang.staging.session import evaluating
from tlflow.lang.values import GradientLeaf, Scalar, Tensor, by_path, map_leaves, tensors_by_path

SEED = "seed"  # the i64 input from which the initial values derive
_INITIALISATION = -2  # folded into the seed, apart from every step
_ADAPTERS = -3  # likewise, so that adapters leave the model's own first values as they are


class ModelTensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: g.DType
    trainable: bool  # a parameter, and not a buffer
    initial: g.Node


class ParameterSpec(NamedTuple):
    """What a function takes. Of a tensor, as much as its annotation states."""

    name: str
    required: bool
    type: str  # as TL writes it, but `Tensor` for any tensor
    dtype: g.DType | None = None
    rank: int | None = None


class Method(NamedTuple):
    parameters: list[ParameterSpec]  # without `self`
    place: Place

    @classmethod
    def of(cls, function: FunctionDef) -> Method:
        claims = {claim.subject: claim for claim in getattr(function.on_entry, "claims", ()) if not claim.route}
        arguments = []
        for at, parameter in enumerate(function.signature.parameters):
            argument = ParameterSpec(parameter.name, parameter.required, str(parameter.type))
            if claim := claims.get(at):
                argument = argument._replace(dtype=g.DType[claim.element] if claim.element else None, rank=claim.rank)
            arguments.append(argument)
        return cls(arguments[1:] if function.signature.is_method else arguments, function.place)


@dataclass(frozen=True)
class Staged:
    """One call of a method. Its values are TL's, with nodes in place of tensors; see `nodes_of`."""

    result: Any
    arguments: dict[str, Any]  # as the call left them
    updates: dict[str, g.Node]  # of buffers, by path
    logs: dict[str, g.Node]
    layers: Layer
    method: FunctionDef
    dropouts: Mapping[str, Place | None] = field(default_factory=dict)  # by the path of each struct with one that is on
    batch_norms: Sequence[tuple[Place | None, g.Shape]] = ()  # those that train, with their inputs' shapes

    @property
    def output(self) -> g.Node:
        if not isinstance(self.result, g.Node):
            message = f"`{self.method.name}` must return one tensor here, not {self.method.signature.result}"
            raise TlflowError(message, self.method.place)
        return self.result


def nodes_of(value: Any) -> dict[str, g.Node]:
    """The nodes in a result or an argument, by dotted path."""
    return {path: part for path, part in by_path(value) if isinstance(part, g.Node)}


def with_nodes(value: Any, nodes: Mapping[str, g.Node]) -> Any:
    """A copy of a result, with other nodes at the paths that `nodes_of` gives."""
    handles = _with_handles(value)
    for path, tensor in tensors_by_path(handles).items():
        tensor.value = nodes[path]
    return _without_handles(handles)


def _with_handles(value: Any) -> Any:
    return map_leaves(value, lambda part: Tensor(part) if isinstance(part, g.Node) else part)


def _without_handles(value: Any) -> Any:
    return map_leaves(value, lambda x: x.value if isinstance(x, Tensor) else x.node if isinstance(x, Scalar) else x)


def _as_declared(function: FunctionDef, arguments: Mapping[str, Any]) -> list[Any]:
    """A tensor may be given for an `Option`, such as a mask that only some data has."""
    optional = {each.name for each in function.signature.parameters if each.type.definition is OPTION}
    return [Some((x,)) if name in optional and isinstance(x, Tensor) else x for name, x in arguments.items()]


def _is_copy(node: g.Node, original: g.Node) -> bool:
    while node is not original and isinstance(node.op, g.Reshape) and node.shape == node.inputs[0].shape:
        node = node.inputs[0]
    return node is original


def _batch_rows(arguments: Mapping[str, Any], first_row: g.Node | int) -> g.BatchRows | None:
    """The batch is the first axis of the first tensor argument."""
    size = next((x.shape[0] for x in arguments.values() if isinstance(x, g.Node) and x.rank), None)
    return g.BatchRows(size, first_row) if isinstance(size, g.Size) else None


def load_model(
    source: Path,
    struct: str | None,
    arguments: Mapping[str, Any],
    place: Place | None = None,
    having: Sequence[str] = ("forward",),
) -> LoadedModel:
    """Call a struct's `new`, in the current stage. `place` is where the arguments were written."""
    program = load_program(source)
    return LoadedModel(program, find_item(program, struct, Record, having=having), arguments, place)


class FreeFunction(Source):
    def __init__(self, program: CheckedProgram, function: FunctionDef) -> None:
        super().__init__(program)
        self.name, self._function = function.name, function
        self.parameters, self.place = Method.of(function)

    def stage(self, arguments: Mapping[str, Any], context: CallContext | None = None) -> Staged:
        """As `LoadedModel.stage`."""
        with evaluating(self._stager):
            self._begin(context or CallContext())
            given = _with_handles(dict(arguments))
            result = self._call(self._function, [*given.values()], [*given])
        logs = {name: tensor.value for name, tensor in self._stager.logs.items()}
        return Staged(_without_handles(result), _without_handles(given), {}, logs, self._stager.layer, self._function)


class LoadedModel(Source):
    def __init__(
        self, program: CheckedProgram, record: Record, arguments: Mapping[str, Any], place: Place | None
    ) -> None:
        super().__init__(program)
        self.name, self._record = record.name, record
        self._functions = program.methods.get(record, {})
        self.methods = {name: Method.of(one) for name, one in self._functions.items() if one.signature.is_method}
        with evaluating(self._stager):
            self._begin(CallContext(training=True, seed=g.input(SEED, (), g.DType.i64), step=_INITIALISATION))
            self._stager.step, self._stager.may_register, self._stager.can_roll = 0, True, False
            self._instance = self._construct(record, arguments, "model.args", place)
        self._registry = dict(self._stager.registry)
        self.tensors: dict[str, ModelTensor] = {}
        self.ties: dict[str, str] = {}  # each further path of a tensor, with its first
        self.adapters: list[Adapter] = []
        self._paths: dict[Tensor, str] = {}
        fields = tensors_by_path(self._instance)
        for path, tensor in [*fields.items(), *self._registry.items()]:
            if fields.get(path, tensor) is not tensor:
                raise TlflowError(f"`{path}` names both a field and another registered tensor", self._record.place)
            if (first := self._paths.setdefault(tensor, path)) != path:
                self.ties[path] = first
            else:
                shape = g.concrete(tensor.shape)
                self.tensors[path] = ModelTensor(shape, tensor.dtype, bool(tensor.history), tensor.value)
        map_leaves(self._instance, self._refuse_unsaved, in_closures=True)

    def method(self, name: str, place: Place | None = None) -> Method:
        """`place` is where it was asked for."""
        if name not in self.methods:
            message = f"`{self.name}` has no method `{name}`{did_you_mean(name, self.methods)}"
            raise TlflowError(message, place, [f"it has: {', '.join(self.methods) or 'none'}"])
        return self.methods[name]

    @cached_property
    def parts(self) -> list[str]:
        """The paths of the structs and Vecs inside it."""
        return [path for path, part in by_path(self._instance) if path and isinstance(part, StructValue | list)]

    @cached_property
    def linear_layers(self) -> dict[str, bool]:
        """By path, whether each keeps its weight as `[inputs, outputs]`."""
        return linear_layers(self._instance, self._stager.program)

    def adapt(self, layers: Sequence[str], rank: int, scale: float) -> set[str]:
        """Give some linear layers an adapter each, in the stage of `new`. Returns the paths of the added tensors."""
        key, added = g.fold_key(g.input(SEED, (), g.DType.i64), _ADAPTERS), {}
        for number, layer in enumerate(layers):
            adapter = Adapter(layer, self.linear_layers[layer], scale)
            weight = self.tensors[adapter.weight]
            inputs, outputs = weight.shape if adapter.is_transposed else reversed(weight.shape)
            dtype = g.promote(weight.dtype, g.DType.f32)
            added[adapter.down], added[adapter.up] = first_factors(
                g.fold_key(key, number), inputs, outputs, rank, dtype
            )
            self.adapters.append(adapter)
        for path, node in added.items():
            if path in self.tensors:
                raise TlflowError(
                    f"an adapter needs the name `{path}`, which the model has already", self._record.place
                )
            self.tensors[path] = ModelTensor(g.concrete(node.shape), node.dtype, True, node)
        return set(added)

    def _with_adapters(self, tensors: Mapping[str, g.Node]) -> dict[str, g.Node]:
        adapted = dict(tensors)
        for x in self.adapters:
            matrix = LowRank.of(tensors[x.weight], tensors[x.down], tensors[x.up], x.scale, x.is_transposed)
            adapted[x.weight] = matrix.whole()
            self._stager.adapted[adapted[x.weight]] = matrix
        return adapted

    def _refuse_unsaved(self, part: Any) -> None:
        """What is in no tensor field is compiled in, so it can neither be trained nor depend on the seed."""
        if not isinstance(part, Tensor | Scalar) or part in self._paths:
            return
        node = part.value if isinstance(part, Tensor) else part.node
        is_tracked = isinstance(part, Tensor) and part.history
        if is_tracked or SEED in g.Function({"kept": node}).inputs:
            what = "number" if isinstance(part, Scalar) else "tensor in a closure"
            message = f"`{self.name}` keeps this {'tracked' if is_tracked else 'random'} {what}, which cannot be saved"
            raise TlflowError(message, node.place or self._record.place, ["keep it in a field, as a tensor"])

    def stage(
        self,
        method: str,
        arguments: Mapping[str, Any],
        tensors: Mapping[str, g.Node],
        context: CallContext | None = None,
    ) -> Staged:
        """Call a method in the current stage, on a model whose tensors are these nodes, by path.

        An argument is a node, a number, a size, or the result of another call, perhaps changed by `with_nodes`.
        """
        context, stager, function = context or CallContext(), self._stager, self._functions[method]

        def bound(part: Any) -> Any:
            if not isinstance(part, Tensor):
                return part
            node = tensors[self._paths[part]] if part in self._paths else part.value
            return Tensor(node, GradientLeaf() if part.history else None)

        with evaluating(self._stager):
            self._begin(context, _batch_rows(arguments, context.first_row))
            tensors = self._with_adapters(tensors)
            instance, stager.registry = map_leaves((self._instance, self._registry), bound, in_closures=True)
            before = dict(by_path(instance))
            stager.paths = {id(part): path for path, part in reversed(before.items()) if isinstance(part, StructValue)}
            stager.frozen = {path.rpartition(".")[0] for path in context.frozen if not self.tensors[path].trainable}
            stager.evaluated = context.evaluated
            given = _with_handles(dict(arguments))
            result = self._call(function, [instance, *_as_declared(function, given)], [None, *given], self._record)
            g.current_stage().place = function.place
            after = dict(by_path(instance)) | stager.registry
            updates = self._updates(before | stager.registry, after, tensors, function)
        logs = {name: tensor.value for name, tensor in stager.logs.items()}
        updates = {path: node for path, node in updates.items() if path not in context.frozen}
        (layers,) = stager.layer.children
        result, given = _without_handles(result), _without_handles(given)
        return Staged(result, given, updates, logs, layers, function, stager.dropouts, stager.batch_norms)

    def _updates(
        self, before: dict[str, Any], after: dict[str, Any], tensors: Mapping[str, g.Node], function: FunctionDef
    ) -> dict[str, g.Node]:
        def refuse(path: str, reason: str, place: Place | None = None) -> TlflowError:
            return TlflowError(f"`{function.name}` changes `{path}`, {reason}", place or function.place)

        updates = {}
        for path in before | after:
            old, new = before.get(path), after.get(path)
            if isinstance(old, Tensor) and isinstance(new, Tensor):
                first = self.ties.get(path, path)
                if not _is_copy(new.value, tensors[first]):
                    if self.tensors[first].trainable:
                        raise refuse(path, "which is a parameter; only the optimiser may", new.value.place)
                    value = g.expect_shape(new.value, self.tensors[first].shape, f"the buffer `{path}`")
                    updates[first] = g.stop_gradient(g.cast(value, self.tensors[first].dtype))
            elif type(old) is not type(new) or not (
                isinstance(old, list | tuple | dict | StructValue) or old is new or old == new
            ):
                raise refuse(path, "but only the values of tensors last from one step to the next")
        return updates
