"""The graphs behind a library's functions that call the model's methods."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tlflow import graph as g
from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.export.library.inputs import MOST_ROWS, Inputs, argument_names, with_open_sizes
from tlflow.export.library.routines import Answer, Argument, Routine
from tlflow.infer.trained import TrainedModel
from tlflow.lang.model import Method
from tlflow.model.configured import batch_size
from tlflow.training.factory import ProgramFactory


class Stager:
    def __init__(self, trained: TrainedModel) -> None:
        config, self._preprocessing = trained.run.config, trained.run.preprocessing
        self.factory = ProgramFactory(replace(config, device="cpu"), self._preprocessing)
        self.model = self.factory.model.staged
        self._batch = batch_size(MOST_ROWS)

    def method(self, name: str, tensors: Mapping[str, g.Node]) -> Routine:
        """The method in evaluation mode, on these parameters and buffers."""
        model = self.model.model
        if name not in model.methods:
            message = f"`{model.name}` has no method `{name}`{did_you_mean(name, model.methods)}"
            raise TlflowError(message, notes=[f"it has: {', '.join(model.methods)}"])

        def stage_method(inputs: Inputs) -> Routine:
            with g.staging() as stage:
                arguments = self._arguments(model.methods[name], inputs)
                result = model.stage(name, arguments, tensors, context=self.model.evaluation_step()).result
                results = result if isinstance(result, tuple) else (result,)
                if not results or not all(isinstance(x, g.Node) for x in results):
                    message = f"to be exported, `{name}` must return a tensor or a tuple of tensors"
                    raise TlflowError(message, model.methods[name].place)
                answer: Answer = "values"
                outputs, meaning = [_passable(x) for x in results], "what it returns"
                if name == "forward" and len(outputs) == 1:
                    outputs[0], answer, meaning = self._answer(outputs[0])
            named = {"output" + str(k) * (len(outputs) > 1): x for k, x in enumerate(outputs)}
            inputs.arguments += [Argument(key, x.shape, x.dtype, meaning, is_output=True) for key, x in named.items()]
            function = g.Function(named, {}, stage.checks, stage.requirements)
            return Routine(name, [*inputs.extents.values()], inputs.arguments, [function], answer)

        return with_open_sizes(self._preprocessing, self._batch, stage_method)

    def _arguments(self, method: Method, inputs: Inputs) -> dict[str, g.Node]:
        """A parameter takes the data if it is named as one of `forward`'s that does, or is first and has no rank."""
        arrays = list(self._preprocessing.raw_inputs())
        sources = dict(zip(arrays, arrays))
        if len(arrays) == 1:
            forward = self.model.model.methods.get("forward", method)
            firsts = [
                *forward.parameters[:1],
                *(x for x in method.parameters[:1] if x.type == "Tensor" and x.rank is None),
            ]
            sources = {parameter.name: arrays[0] for parameter in firsts}
        wanted = [x for x in method.parameters if x.required or x.name in sources]
        names = argument_names([x.name for x in wanted])
        data = inputs.data({sources[name]: own for name, own in names.items() if name in sources})
        arguments = {}
        for x in wanted:
            if x.name in sources:
                arguments[x.name] = data[sources[x.name]]
            elif x.rank is not None:
                arguments[x.name] = inputs.tensor(names[x.name], x.rank, x.dtype or g.DType.f32)
            else:
                notes = ["give it a default value, or a type with a rank, such as `Tensor<f32, 2>`"]
                raise TlflowError(f"an exported method cannot take `{x.name}`", method.place, notes)
        return arguments

    def _answer(self, output: g.Node) -> tuple[g.Node, Answer, str]:
        """What `forward` returns, in the data's own units."""
        fitted = self._preprocessing
        if not output.dtype.is_float or output.shape[:1] != (self._batch,):
            return output, "values", "what it returns"
        has_scores = output.rank > 1 and isinstance(output.shape[-1], int)
        scores_labels = fitted.task == "any" and output.shape[-1:] == (len(fitted.class_counts),)
        if has_scores and (fitted.task == "classes" or scores_labels):
            return output, "classes", "a logit for each class; the largest is the prediction"
        if fitted.task == "binary":
            return output, "binary", "logits; one above 0 predicts 1, or the second class"
        if g.product(output.shape[1:]) == len(fitted.output_names()):
            return fitted.unscale(output), "values", "the predictions, in the data's own units"
        return output, "values", "what it returns"


def _passable(x: g.Node) -> g.Node:
    """In a type that C has."""
    if x.dtype.is_complex:
        return g.concat([g.reshape(part, (*x.shape, 1)) for part in (g.real(x), g.imaginary(x))], x.rank)
    return g.cast(x, g.DType.f32) if x.dtype.is_half else x
