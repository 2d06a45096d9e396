"""The state of staging, and the operations on tensors, each of which is a node of the graph."""

from __future__ import annotations

import contextlib
import copy
import os
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import NotStatic, Place, TlflowError
from tlflow.base.printing import show_array
from tlflow.lang import inputs, limits
from tlflow.lang.builtins.table import Draw
from tlflow.lang.definitions import CheckedProgram
from tlflow.lang.diagnostics import TooLarge
from tlflow.lang.frames import current_place
from tlflow.lang.semantics.tensors import LATER_THAN_OUTPUT, as_tensor, from_numbers, is_tracked, within_limits
from tlflow.lang.staging.aliases import Aliases
from tlflow.lang.staging.heap import Logs
from tlflow.lang.staging.layers import Layer
from tlflow.lang.staging.low_rank import LowRank
from tlflow.lang.staging.operators import SymbolicEvaluator
from tlflow.lang.staging.symbolic import node_of
from tlflow.lang.values import SCALAR_CLASSES, SYMBOLIC, GradientLeaf, Rows, Tensor, by_path, has_rows
from tlflow.ops import reductions

DERIVED = "derived"  # the history of a tensor that was computed from a tracked one


class TensorStager(SymbolicEvaluator):
    is_strict_about_rank = True

    def __init__(self, program: CheckedProgram) -> None:
        super().__init__(program, staged=True)
        self.most_iterations, self.most_nodes = limits.STAGED_ITERATIONS, limits.STAGED_NODES
        self.files: dict[str, Path] = {}  # that the program has read, by the names that it gave
        self.listed: weakref.WeakKeyDictionary[g.Node, g.Array] = weakref.WeakKeyDictionary()  # brackets' scalars
        self.begin()

    def begin(self, training: bool = True, step: Any = 0, batch_rows: g.BatchRows | None = None) -> None:
        """Start on another graph."""
        self._training, self.step, self._batch_rows = training, step, batch_rows
        self.may_register = False  # parameters, which only `new` can add
        self.can_roll = True  # a long loop; not in `new`, whose tensors must stay apart
        self.logs = Logs()
        self.printed: list[str] = []
        self.paths: dict[int, str] = {}  # of the model's structs, by identity
        self.frozen: set[str] = set()  # the paths of the structs whose buffers are frozen
        self.evaluated: Container[str] = ()  # the paths of the structs that never train
        self.dropouts: dict[str, Place | None] = {}  # by the path of each struct that has dropped elements
        self.batch_norms: list[tuple[Place | None, g.Shape]] = []  # those that train, with their inputs' shapes
        self.adapted: dict[g.Node, LowRank] = {}  # the parts of each weight that has an adapter
        self.layer = Layer("", "")
        self.operation = ""  # the builtin or the operator that is being staged
        self.aliases = Aliases()
        self.index_lengths: list[g.Dim] = []  # of the enclosing comprehensions, from the last axis to the first
        self.stacks: dict[tuple[g.Node, ...], g.Node] = {}  # what some rows were cut from
        self.can_unroll = False  # inside a loop of constant length that is being tried as a loop node
        self.carried: list[tuple[int, list[g.Node]]] = []  # of each loop node around: its first serial, and its state
        self.is_rehearsal = False  # only the types of what is being staged will be used
        self.open_branches = 0  # whose conditions are not known
        self._leaves: dict[g.Node, GradientLeaf] = {}  # each value that a leaf of this graph has had
        self._first_serial = g.next_serial()
        self._iterations = self._depth = 0

    def stage(self) -> g.StagingContext:
        """The current stage, set to the current place."""
        stage = g.current_stage()
        stage.place = current_place() or stage.place
        stage.origin = g.Origin(stage.origin.role, self.layer.path, self.operation)
        if g.next_serial() - self._first_serial > self.most_nodes:
            raise self.too_many_nodes()
        return stage

    def too_many_nodes(self, *notes: str) -> TooLarge:
        notes += ("a loop of constant length is unrolled unless it only changes tensors of fixed shapes",)
        return TooLarge(f"the graph of a method may have at most {self.most_nodes:,} nodes", notes=[*notes])

    def count_iteration(self) -> None:
        self._iterations += 1
        if self._iterations > self.most_iterations:
            raise TooLarge(f"a method may stage at most {self.most_iterations:,} calls and iterations of loops")

    @contextlib.contextmanager
    def tentatively(self, keep: bool = True) -> Iterator[None]:
        """Forget what was checked, learnt and printed inside, if it fails or is not to be kept."""
        stage = g.current_stage()
        records: list[list[Any]] = [stage.checks, stage.requirements, self.printed, self.layer.children]
        records.append(self.aliases.stale)
        lengths, draws = [*map(len, records)], stage.draws
        facts = {name: copy.copy(part) for name, part in vars(stage.facts).items()}
        kept = False
        try:
            yield
            kept = keep
        finally:
            if not kept:
                for record, length in zip(records, lengths):
                    del record[length:]
                vars(stage.facts).update(facts)
                stage.draws = draws

    # Tensors

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        stage = self.stage()
        tracked: set[g.Node] = set()
        since = g.next_serial()

        def unwrapped(argument: Any) -> Any:
            if type(argument) is not Tensor:
                return [*map(unwrapped, argument)] if type(argument) is list else argument
            self.aliases.require_current(argument)
            if argument.history:
                tracked.add(argument.value)
            return argument.value

        def wrapped(node: g.Node) -> Tensor:
            within_limits(node.shape)
            if node.serial < since and node.dtype.is_float and node not in self.listed:
                node = g.Reshape(node.shape)(node)  # a copy has a gradient of its own
            return Tensor(node, DERIVED if is_tracked(node, tracked, since) else None)

        nodes, predicate = [*map(unwrapped, arguments)], stage.predicate
        stage.predicate = predicate if predicate is None else g.reduce(g.MAX, predicate)
        try:
            result = function(*nodes)
        finally:
            stage.predicate = predicate
        return wrapped(result) if isinstance(result, g.Node) else tuple(map(wrapped, result))

    def draw(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.index_lengths:
            raise NotStatic("a comprehension cannot draw random numbers; draw a tensor first, and subscript it")
        rows = self._batch_rows
        key = g.draw_key(rows)

        def drawn(*nodes: Any) -> Any:
            # A builtin that draws for a tensor takes that first.
            like = nodes[0] if isinstance(nodes[0], g.Node) else None
            return function(*nodes, draw=Draw(key, rows._replace(like=like) if rows else None))

        return self.compute(drawn, *arguments)

    def operand(self, value: Any) -> Any:
        if type(value) in (Tensor, g.Size, float):
            return value
        node = node_of(value)
        if node.rank:
            raise NotStatic("an operation on whole tensors cannot depend on the index of a comprehension", value)
        return Tensor(node) if isinstance(value, SYMBOLIC) else np.asarray(value).item()

    def from_array(self, values: g.Array, dtype: g.DType) -> Tensor:
        self.stage()
        if dtype.is_complex:
            return Tensor(g.from_parts(g.literal(values.real, dtype.real), g.literal(values.imag, dtype.real)))
        node = g.literal(values, dtype)
        self.listed[node] = dtype.convert(values)
        return Tensor(node)

    def from_scalars(self, values: list[Any], shape: tuple[int, ...], dtype: g.DType) -> Tensor:
        if not any(isinstance(value, SYMBOLIC) for value in values):
            return super().from_scalars(values, shape, dtype)
        tensor: Tensor = self.compute(from_numbers, shape, dtype, *map(self.operand, values))
        if dtype is g.DType.i64:
            self.listed[tensor.value] = np.array([self.cast(value, "i64") for value in values], object).reshape(shape)
        return tensor

    def elements(self, tensor: Tensor) -> g.Array:
        self.aliases.require_current(tensor)
        if tensor.value not in self.listed:
            raise NotStatic("this needs a list that is written out, such as [B, 10], and not a computed tensor")
        return self.listed[tensor.value]

    def known_element(self, tensor: Tensor, at: tuple[int, ...]) -> Any:
        value = self.listed[tensor.value][at]
        return value if isinstance(value, SYMBOLIC) else SCALAR_CLASSES.get(tensor.dtype.name, np.float32)(value)

    def item(self, tensor: Tensor) -> Any:
        self.stage()
        message = f"expected a tensor of one element, found {g.format_shape(tensor.shape)}"
        g.unify(tensor.value.count, 1, message, [tensor.value])
        return self.element(self.detach(tensor), [0] * len(tensor.shape))

    def size(self, size: g.Dim) -> g.Dim:
        return g.current_stage().facts.simplify(size)

    def stack(self, tensors: list[Any]) -> Any:
        self.aliases.require_current(*tensors)
        if not has_rows(tensors):
            whole = self.stacks.get(tuple(as_tensor(tensor).value for tensor in tensors))
            return super().stack(tensors) if whole is None else Tensor(whole, DERIVED)
        if any(isinstance(part, Rows) and part.stacked is None for part in tensors):
            raise NotStatic("a loop of symbolic length cannot read a Vec that it pushes to; keep the value in a `let`")
        runs = [Tensor(part.stacked, DERIVED) if isinstance(part, Rows) else self.stack([part]) for part in tensors]
        return self.compute(g.concat, runs)

    # Gradients

    def detach(self, tensor: Tensor) -> Tensor:
        self.aliases.require_current(tensor)
        if tensor.value in self.listed and not tensor.history:
            return Tensor(tensor.value)
        return Tensor(self.compute(g.stop_gradient, tensor).value)

    def track(self, tensor: Tensor) -> Tensor:
        self._start_at(super().track(tensor))
        return tensor

    def _start_at(self, tensor: Tensor) -> None:
        tensor.value = g.Reshape(tensor.shape)(tensor.value)  # a node of its own
        self._leaves[tensor.value] = tensor.history

    def overwrite(self, tensor: Tensor, new: Tensor) -> None:
        is_own_leaf = tensor.value in self._leaves and isinstance(tensor.history, GradientLeaf)
        self.aliases.require_current(tensor)
        super().overwrite(tensor, new)
        self.aliases.note_update(tensor)
        if is_own_leaf:
            self._start_at(tensor)

    def _outside_this_method(self, what: str) -> NotStatic:
        message = f"in a model, `{what}` is only for leaves that the method made, outside loops and branches"
        return NotStatic(message, notes=["`tlflow train` finds the parameters' gradients itself"])

    def backward(self, tensor: Tensor) -> None:
        stage = self.stage()
        if not self._leaves or stage.counters or self.open_branches:
            raise self._outside_this_method("backward")
        found = g.gradients([self.copy(tensor).value], [g.constant(1.0)], [*self._leaves])
        for leaf, gradient in zip([*self._leaves.values()], found):
            if gradient is not None:
                self.add_gradient(leaf, Tensor(gradient))

    def gradient(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor.history, GradientLeaf) or tensor.value not in self._leaves:
            raise self._outside_this_method("grad")
        return super().gradient(tensor)

    def differentiate(self, output: Tensor, tensors: list[Tensor]) -> list[Tensor]:
        self.stage()
        self.aliases.require_current(output, *tensors)
        nodes = [tensor.value for tensor in tensors]
        for node in nodes:
            self._require_visible(output.value, node)
        return [Tensor(x, DERIVED) for x in g.total_gradients([output.value], [g.constant(1.0)], nodes)]

    def _require_visible(self, output: g.Node, x: g.Node) -> None:
        """Refuse a gradient that the graph would give as zero, or in part, only for how it was built."""
        if x.serial > output.serial:
            raise TlflowError(LATER_THAN_OUTPUT, notes=["keep it in a `let` first, and compute from that"])
        if any(x in rows for rows in self.stacks):
            notes = ["call `grad` for the tensor that enters the loop, or inside the iteration that makes this one"]
            raise NotStatic("`grad` cannot be taken for a tensor that a long loop has pushed", notes=notes)
        for since, state in self.carried:
            changing = {node for node in state if node.dtype.is_float}
            if x.serial < since and not changing.isdisjoint(g.topological([output], g.older_than(since))):
                notes = ["for the gradient within one iteration, compute from a `clone()` that is made in it"]
                raise NotStatic("`grad` in this loop would have to follow its earlier iterations", notes=notes)

    def checkpoint(self, function: Callable[[], Tensor]) -> Tensor:
        self.stage()
        return Tensor(g.recompute(lambda: self.copy(function()).value), DERIVED)

    def register(self, name: str, tensor: Tensor) -> None:
        if not self.may_register:
            raise NotStatic(f"a model's parameters are made in `new`, and `{name}` is not among them")
        super().register(name, tensor)

    def is_training(self) -> bool:
        return self._training and self.layer.path not in self.frozen and self.layer.path not in self.evaluated

    def count_step(self) -> None:
        self.outside_world("Param::update_all")

    # The world outside

    def show(self, value: Any) -> str:
        """What is not known shows as its type or its formula, unless another way of staging would know it."""
        unknown = [part for _, part in by_path(value) if isinstance(part, (Tensor, *SYMBOLIC))]
        if unknown and (self.index_lengths or self.can_unroll):
            raise NotStatic("compiled code has no text", *unknown)
        return super().show(value)

    def show_tensor(self, tensor: Tensor) -> str:
        values = self.listed.get(tensor.value)
        return repr(tensor) if values is None or values.dtype == object else show_array(values)

    def write(self, text: str) -> None:
        self.printed.append(text)

    def log(self, name: str, value: Any) -> None:
        if name in self.logs:
            raise TlflowError(f"`{name}` is logged twice in one step")
        self.logs[name] = self.compute(lambda x: g.stop_gradient(reductions.mean(g.as_node(x))), self.operand(value))

    def choose_device(self, name: str) -> None:
        """The config chooses a model's device."""

    def outside_world(self, builtin: str, waits: bool = False) -> Sequence[str]:
        raise NotStatic(f"`{builtin}` works only under `tlflow run`")

    def input_file(self, path: str) -> Path:
        source, dependencies = self.program.root.path, self.program.dependencies
        dependencies.add(inputs.copy_of(path, source))
        dependencies.add(found := inputs.locate(path, source))
        if not os.path.isfile(found):
            raise NotStatic(f"cannot read {path}: there is no such file")
        return self.files.setdefault(path, found)
