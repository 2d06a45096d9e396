"""A TL model as a config uses it: which tensors are frozen, and how a batch reaches its methods."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.compiler import Build
from tlflow.config import Places
from tlflow.data import Batch, SplitSpec
from tlflow.data.dataset import FOLD, POSITIONS
from tlflow.lang.model import Staged, load_model
from tlflow.lang.source import CallContext
from tlflow.model import names
from tlflow.model.lora import LoraSpec
from tlflow.model.manifest import Manifest, Stored, matching
from tlflow.ops import narrow


class ConfiguredModel:
    def __init__(
        self,
        source: str,
        struct: str | None,
        arguments: Mapping[str, Any],
        freeze: Sequence[str],
        trainable: Sequence[str] | None,
        places: Places,
        lora: LoraSpec | None,
        format: str,
        eval_mode: Sequence[str],
        having: tuple[str, ...],
        quantiles: tuple[float, ...],
    ) -> None:
        self.places, self.quantiles = places, quantiles
        self.freezing_key = "model.freeze" if trainable is None else "model.trainable"
        with g.staging() as stage, self.places.blame("model.struct" if struct else "model.source"):
            model = load_model(Path(source), struct, arguments, self.places.of("model.args"), having)
            adapted = lora.apply(model) if lora else None
            matched = matching(freeze if trainable is None else trainable, model.tensors, model.ties, self.freezing_key)
            self.evaluated = _parts_matching(eval_mode, model.parts)
        if trainable is not None:
            frozen = model.tensors.keys() - matched - (adapted or set())
        else:
            frozen = matched | (model.tensors.keys() - adapted if adapted else set())
        self.loaded = model
        stored = {
            path: Stored(x.shape, x.dtype.storage.name, "weight" if x.trainable else "buffer", path in frozen)
            for path, x in model.tensors.items()
        }
        sources = [str(path) for path in model.user_files]
        self.manifest = Manifest(model.name, sources, stored, dict(model.ties), model.inputs, model.adapters, format)
        with g.staging():
            self.tensors = {path: self._held(path, x.shape, x.dtype) for path, x in model.tensors.items()}
        self._construction = stage

    def _held(self, path: str, shape: Sequence[int], dtype: g.DType) -> g.Node:
        name = self.manifest.state_name(path)
        if (format := self.manifest.narrow.get(name)) is None:
            return g.input(name, shape, dtype)
        return narrow.held(name, shape, format)

    def initialisation(self, loaded: Container[str] = ()) -> g.Function:
        """Gives each tensor the value that `new` gives it, apart from those with these state names."""
        initial = {self.manifest.state_name(path): x.initial for path, x in self.loaded.tensors.items()}
        updates = {name: value for name, value in initial.items() if name not in loaded}
        return g.Function({}, updates, self._construction.checks, self._construction.requirements)

    def build(self, function: g.Function, sizes: Mapping[str, int] | None = None, **facts: Any) -> Build:
        """A program of this model. Its metadata holds the facts, and the model's `manifest`."""
        return Build(function, sizes or {}, {"manifest": self.manifest.to_json(), **facts}, self.loaded.dependencies)

    @cached_property
    def precision(self) -> g.DType:
        """Of a step's sums: f64 if any trained weight is."""
        is_wide = any(self.tensors[path].dtype.real is g.DType.f64 for path in self.manifest.trained)
        return g.DType.f64 if is_wide else g.DType.f32

    def forward(self, inputs: Mapping[str, g.Node], context: CallContext) -> Staged:
        return self.loaded.stage("forward", self._arguments("forward", inputs), self.tensors, context)

    def own_loss(self, name: str, batch: Batch, context: CallContext, key: str) -> Staged:
        """A method that gives a loss, as that config key names it. The first argument left over takes the target."""
        if name == "loss" and name not in self.loaded.methods:
            message = f"`loss: model` needs `fn loss(self, x, y)` or `fn loss(self, x)` in `{self.loaded.name}`"
            raise TlflowError(message, self.places.of(key))
        method = self.loaded.method(name, self.places.of(key))
        if FOLD in batch.inputs:
            self._require_fold(name)
            self._require_fold("forward")
        arguments = self._arguments(name, batch.inputs) if method.parameters else {}
        if batch.weight is not None and any(each.name == "weight" for each in method.parameters):
            arguments["weight"] = batch.weight
        if unfilled := [each.name for each in method.parameters if each.required and each.name not in arguments]:
            if batch.target is None:
                raise TlflowError(f"`{name}` takes `{unfilled[0]}`, but the data has no target", method.place)
            arguments[unfilled[0]] = batch.target
        return self.loaded.stage(name, arguments, self.tensors, context)

    def _arguments(self, name: str, inputs: Mapping[str, g.Node]) -> dict[str, g.Node]:
        method = self.loaded.method(name, self.places.of("model.struct"))
        if further := self.further_arguments(name, inputs):
            data = {array: x for array, x in inputs.items() if array not in (POSITIONS, FOLD)}
            return self._arguments(name, data) | further
        known = [parameter.name for parameter in method.parameters]
        if len(inputs) == 1 and known and (inputs.keys() - {"x"}).isdisjoint(known):
            return dict(zip(known, inputs.values()))
        for array in inputs:
            if array not in known:
                message = f"the data has the array `{array}`, which `{name}` does not take{did_you_mean(array, known)}"
                raise TlflowError(message, method.place)
        return dict(inputs)

    def further_arguments(self, name: str, inputs: Mapping[str, g.Node]) -> dict[str, g.Node]:
        """The optional ones, which only some batches have."""
        return self._positions(name, inputs) | ({"fold": inputs[FOLD]} if FOLD in inputs else {})

    def _require_fold(self, name: str) -> None:
        method = self.loaded.method(name, self.places.of("data.out_of_fold"))
        if not any(parameter.name == "fold" and not parameter.required for parameter in method.parameters):
            notes = ["it holds the fold of each training row, which one member of the model must never learn from"]
            message = f"`data.out_of_fold` needs `{name}` to take `fold: Option<Tensor> = None`"
            raise TlflowError(message, method.place, notes)

    def _positions(self, name: str, inputs: Mapping[str, g.Node]) -> dict[str, g.Node]:
        """The argument that tells a method where the examples in a row begin, if rows hold several."""
        if POSITIONS not in inputs:
            return {}
        method = self.loaded.methods[name]
        if any(parameter.name == "positions" for parameter in method.parameters):
            return {"positions": inputs[POSITIONS]}
        notes = [
            "add `positions: Option<Tensor> = None`, as models/llama.tl has it",
            "or set `data.pack: false`, which gives each example a row of its own",
        ]
        raise TlflowError(f"`{name}` cannot keep the examples of a row apart without `positions`", method.place, notes)

    def evaluation_context(self, first_row: g.Node | int = 0) -> CallContext:
        """Random draws are the same in every evaluation, and a row's do not depend on its batch."""
        return CallContext(training=False, seed=0, step=0, first_row=first_row)


def _parts_matching(patterns: Sequence[str], parts: Sequence[str]) -> set[str]:
    """With all that lies inside them. `teacher.*` means the teacher, as it does among tensors."""
    named = matching([x.removesuffix(".*") for x in patterns], parts, {}, "model.eval_mode")
    return {part for part in parts if any(f"{part}.".startswith(f"{outer}.") for outer in named)}


def scalar(name: str) -> g.Node:
    return g.input(name, (), g.DType.i64)


def batch_size(largest: int) -> g.Size:
    return g.variable(names.BATCH, 1, largest)


def data_nodes(split: SplitSpec) -> dict[str, g.Node]:
    """An input for each array. Their lengths are run-time sizes, so more rows are no reason to compile."""
    return {
        name: g.input(names.DATA + name, (g.variable(f"rows{index}"), *row.shape), g.DType(row.dtype))
        for index, (name, row) in enumerate(split.arrays.items())
    }
