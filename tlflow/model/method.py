"""A method as every caller sees it: scale the raw inputs, call it in evaluation mode, and interpret its result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.data import Preprocessing
from tlflow.lang.model import ParameterSpec
from tlflow.model.configured import ConfiguredModel
from tlflow.model.inputs import RawInputs, with_open_sizes
from tlflow.model.outputs import Outputs, interpret_result
from tlflow.model.signature import Signature


class StagedMethod(NamedTuple):
    signature: Signature
    function: g.Function
    inputs: RawInputs
    outputs: Outputs


class ModelMethod:
    """Each parameter either takes an array of the data, scaled as in training, or has the type that it declares."""

    def __init__(self, model: ConfiguredModel, preprocessing: Preprocessing, name: str = "forward") -> None:
        method = model.loaded.method(name)
        self._model, self._preprocessing, self._name, self._place = model, preprocessing, name, method.place
        self._arrays = self._data_parameters()
        self.parameters = [x for x in method.parameters if x.required or x.name in self._arrays]
        self._declared = [x for x in self.parameters if x.name not in self._arrays]
        self._raw = self._raw_inputs()
        passed = (self._passed_for(x.name) for x in self.parameters)
        self.inputs = list(dict.fromkeys(filter(None, passed)))  # what a caller passes, in the method's order
        for x in self._declared:
            if x.rank is None:
                notes = ["give it a default value, or a type with a rank, such as `Tensor<f32, 2>`"]
                raise TlflowError(f"`{name}` cannot be given `{x.name}` from outside the model", self._place, notes)

    def _passed_for(self, parameter: str) -> str | None:
        """The input that a caller passes for a parameter. Several may come from one row of a table's columns."""
        if parameter not in self._arrays:
            return parameter
        raw = self._preprocessing.raw_input_of(self._arrays[parameter])
        return parameter if raw == self._arrays[parameter] else raw

    def _raw_inputs(self) -> dict[str, str]:
        """The data's raw input for each of the caller's that is one."""
        pairs = ((self._passed_for(name), self._preprocessing.raw_input_of(x)) for name, x in self._arrays.items())
        return {passed: raw for passed, raw in pairs if passed and raw}

    def _data_parameters(self) -> dict[str, str]:
        """The array of the data for each parameter that takes one.

        Several arrays go by name. A lone one goes to the parameter that is named as the first of `forward`, or failing
        that of `loss`; else to a first parameter that is any `Tensor`. Its declared type must admit the array.
        """
        methods, rows = self._model.loaded.methods, self._preprocessing.raw_inputs()
        parameters = methods[self._name].parameters
        with g.staging():
            scaled = self._preprocessing.scale(
                {array: g.constant(0, (1, *row.shape), g.DType(row.dtype)) for array, row in rows.items()}
            )
        if len(scaled) > 1 or any(x.name != "x" and x.name in scaled for x in parameters):
            return {x.name: x.name for x in parameters if x.name in scaled and _admits(x, scaled[x.name])}
        [(array, node)] = scaled.items()
        trained = methods.get("forward") or methods.get("loss")
        named = [x for x in parameters if trained and x.name in [first.name for first in trained.parameters[:1]]]
        untyped = [x for x in parameters[:1] if x.type == "Tensor" and x.rank is None]
        fitting = [x for x in named + untyped if self._name == "forward" or _admits(x, node)]
        return {x.name: array for x in fitting[:1]}

    def on_batch(self, data: Mapping[str, g.Node], first_row: g.Node) -> Outputs:
        """In the current stage, on a batch that the data has scaled already."""
        if self._declared:
            message = f"`{self._name}` takes `{self._declared[0].name}`, which is not one of the data's inputs"
            notes = ["a parameter takes the data if it has the name and the type of one of `forward`'s"]
            raise TlflowError(message, self._place, [*notes, "`predict` reads other tensors from .npy or .npz files"])
        rows = next(iter(data.values())).shape[0]
        arguments = {name: data[array] for name, array in self._arrays.items()}
        outputs = self._call(arguments | self._model.further_arguments(self._name, data), rows, first_row)
        outputs.require_rows(rows, self._name)
        return outputs

    def on_raw_inputs(
        self,
        batch: g.Size,
        first_row: g.Node | int = 0,
        names: Mapping[str, str] | None = None,
        tensors: Mapping[str, g.Node] | None = None,
        any_length: bool = False,
    ) -> StagedMethod:
        """As a function of its own. `names` renames each of `inputs`, and `tensors` replaces the model's."""
        if names is None:
            names = {name: name for name in self.inputs} if self._declared else self._raw

        def stage(inputs: RawInputs) -> tuple[g.Function, Outputs]:
            with g.staging() as stage:
                data = inputs.data({raw: names[passed] for passed, raw in self._raw.items()})
                arguments = {name: data[array] for name, array in self._arrays.items()}
                for x in self._declared:
                    arguments[x.name] = inputs.declared(names[x.name], x.rank or 0, x.dtype or g.DType.f32)
                outputs = self._call(arguments, batch, first_row, tensors)
            return g.Function(outputs.nodes, {}, stage.checks, stage.requirements), outputs

        inputs, function, outputs = with_open_sizes(self._preprocessing, batch, stage, any_length)
        limits = {name: size.high for name, size in inputs.sizes.items()}
        parameters = [names[name] for name in self.inputs]
        signature = Signature(
            self._name, parameters, inputs.described, limits, outputs.described, outputs.returns, outputs.cautions
        )
        return StagedMethod(signature, function, inputs, outputs)

    def _call(
        self,
        arguments: Mapping[str, g.Node],
        rows: g.Dim,
        first_row: g.Node | int,
        tensors: Mapping[str, g.Node] | None = None,
    ) -> Outputs:
        model, in_order = self._model, {x.name: arguments[x.name] for x in self.parameters} | dict(arguments)
        staged = model.loaded.stage(self._name, in_order, tensors or model.tensors, model.evaluation_context(first_row))
        return interpret_result(staged, self._preprocessing, rows, model.quantiles)


def _admits(parameter: ParameterSpec, node: g.Node) -> bool:
    return parameter.rank in (None, node.rank) and parameter.dtype in (None, node.dtype)
