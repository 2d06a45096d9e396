"""A TL struct as an optimiser. `new` builds one for each weight, and `update` changes its tensors."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import Place, TlflowError
from tlflow.lang.checker import load_program
from tlflow.lang.definitions import FunctionDef, Record, StructValue
from tlflow.lang.locations import STANDARD_LIBRARY
from tlflow.lang.source import CallContext, Source, find_item
from tlflow.lang.staging.session import evaluating
from tlflow.lang.values import Scalar, Tensor, by_path, map_leaves, tensors_by_path

_FORMS = {
    "new": "fn new(weight: Tensor, ...) -> Self",
    "update": "fn update(self, weight: Tensor, gradient: Tensor, lr: f32, step: i64) -> Tensor",
}


class LoadedOptimizer(Source):
    def __init__(self, source: Path | None, struct: str | None) -> None:
        """Without a source, it is one of the standard library's."""
        program = load_program(source or STANDARD_LIBRARY / "optim.tl")
        super().__init__(program)
        self._record: Record = find_item(program, struct, Record, having=["update"])
        self.name = self._record.name
        new, self._update = map(self._function, _FORMS)
        self._weight, *self.parameters = [parameter.name for parameter in new.signature.parameters]

    def _function(self, name: str) -> FunctionDef:
        function = self._stager.program.methods.get(self._record, {}).get(name)
        if function is None:
            raise TlflowError(f"as an optimiser, `{self.name}` needs `{_FORMS[name]}`", self._record.place)
        types = [parameter.type.name for parameter in function.signature.parameters]
        if name == "new":
            fits = types[:1] == ["Tensor"]
        else:
            fits = function.signature.is_method and function.signature.result.name == "Tensor"
            fits = fits and types[1:] in (["Tensor", "Tensor", rate, "i64"] for rate in ("f32", "f64"))
        if not fits:
            raise TlflowError(f"an optimiser's `{name}` has the form `{_FORMS[name]}`", function.place)
        return function

    def new(
        self, weight: g.Node, arguments: Mapping[str, Any], context: CallContext, key: str, place: Place | None
    ) -> StructValue:
        """The arguments come from the config, under that key."""
        if self._weight in arguments:
            raise TlflowError(f"`{key}` cannot set `{self._weight}`, which is each weight in turn", place)
        with evaluating(self._stager):
            self._begin(context)
            instance = self._construct(self._record, {self._weight: weight, **arguments}, key, place)
        for path, part in by_path(instance):
            if isinstance(part, Scalar) and weight in g.topological([part.node], g.older_than(weight.serial)):
                message = f"`{path}` is a number that depends on the first weights, so it would not be saved"
                raise TlflowError(message, part.node.place, ["keep it as a tensor"])
            if isinstance(part, Tensor) and part.value.dtype.is_complex:
                message = f"the state `{path}` is complex, but to an optimiser a complex weight is two real ones"
                raise TlflowError(message, part.value.place)
        return instance

    def update(
        self,
        instance: StructValue,
        state: Mapping[str, g.Node],
        weight: g.Node,
        gradient: g.Node,
        rate: g.Node,
        context: CallContext,
    ) -> tuple[g.Node, dict[str, g.Node]]:
        """The new weight and the new state. The context's step is the number of updates before this one."""
        layer = g.current_stage().origin.layer
        with evaluating(self._stager):
            self._begin(context)
            self._stager.layer.path = layer
            own = _with_state(instance, state)
            before = dict(by_path(own))
            arguments = [own, Tensor(weight), Tensor(gradient), Scalar(rate), Scalar(g.as_node(context.step) + 1)]
            moved = self._call(self._update, arguments, [None] * len(arguments), self._record)
            g.current_stage().place = self._update.place
            if self._stager.logs:
                notes = ["`train.watch` logs the size of each layer's update, and `println` shows any value"]
                raise TlflowError("an optimiser cannot use `Param::log`", self._update.place, notes)
            self._require_same_fields(before, dict(by_path(own)))
            new = {path: _like(x, state[path], f"the state `{path}`") for path, x in state_of(own).items()}
            return _like(moved.value, weight, "the result of `update`, which is the new weight,"), new

    def _require_same_fields(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        for path in before.keys() | after.keys():
            old, new = before.get(path), after.get(path)
            is_container = isinstance(old, Tensor | list | tuple | dict | StructValue)
            if type(old) is not type(new) or not (is_container or old is new or old == new):
                message = f"`update` changes `{path}`, but only the values of tensors last from one step to the next"
                raise TlflowError(message, self._update.place, ["`step` counts the updates, from 1"])


def state_of(instance: StructValue) -> dict[str, g.Node]:
    return {path: tensor.value for path, tensor in tensors_by_path(instance).items()}


def _with_state(instance: StructValue, state: Mapping[str, g.Node]) -> Any:
    """A copy in which each field has a handle of its own, even if `new` gave two of them the same zeros."""
    nodes = map_leaves(instance, lambda part: part.value if isinstance(part, Tensor) else part)
    copy = map_leaves(nodes, lambda part: Tensor(part) if isinstance(part, g.Node) else part)
    for path, tensor in tensors_by_path(copy).items():
        tensor.value = state[path]
    return copy


def _like(new: g.Node, old: g.Node, title: str) -> g.Node:
    return g.cast(g.expect_shape(new, old.shape, title), old.dtype)
