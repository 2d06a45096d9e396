"""What `train.watch` measures of each layer. All are sums, which add up over batches, phases and ranks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from tlflow import graph as g
from tlflow.lang.staging.layers import Layer
from tlflow.model.configured import ConfiguredModel
from tlflow.ops.arithmetic import squared_magnitude
from tlflow.training.staging.state import Updates

_WHOLE_MODEL = "output"


def activations(root: Layer) -> dict[str, g.Node]:
    """Of the first tensor that each call of a layer returns. A call inside a loop node has no value outside it."""

    def sums(layer: Layer) -> Iterator[tuple[str, g.Node]]:
        for child in layer.children:
            yield from sums(child)
        outputs = [x for x in layer.outputs if x.dtype.is_float and not x.dtype.is_complex]
        if layer.runs_once and outputs and (layer.path or not layer.children):
            x, path = g.cast(outputs[0], g.DType.f64), layer.path or _WHOLE_MODEL
            yield f"elements/{path}", g.size_value(x.count, g.DType.f64)
            yield f"sum/{path}", g.reduce(g.SUM, x)
            yield f"squares/{path}", _squares(x)

    return added(sums(root))


def updates(model: ConfiguredModel, gradients: Mapping[str, g.Node], moved: Updates) -> dict[str, g.Node]:
    """A layer is the struct that holds a weight, or the weight itself if the model holds it."""

    def sums() -> Iterator[tuple[str, g.Node]]:
        for path, gradient in gradients.items():
            layer, weight = path.rpartition(".")[0] or path, model.tensors[path]
            yield f"gradient/{layer}", _squares(gradient)
            yield f"weight/{layer}", _squares(weight)
            yield f"change/{layer}", _squares(moved[weight] - weight)

    return added(sums())


def added(terms: Iterable[tuple[str, g.Node]]) -> dict[str, g.Node]:
    sums: dict[str, g.Node] = {}
    for name, term in terms:
        sums[name] = sums[name] + term if name in sums else term
    return sums


def _squares(x: g.Node) -> g.Node:
    """In f64, since the squares of a vanishing gradient are below f32's range."""
    return g.reduce(g.SUM, squared_magnitude(g.cast(x, g.promote(x.dtype, g.DType.f64))))
