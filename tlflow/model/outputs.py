"""What a method's result means: the names of its tensors, and which of them stand for the data's targets.

A lone result of `forward` stands for the targets. Among several tensors, so does a field that is called `prediction`
or after a target column. Units are never guessed beyond that, since a mean and a log-variance have the same shape.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.data import Preprocessing
from tlflow.data.tables.table import Table
from tlflow.data.text import Text
from tlflow.lang.definitions import StructValue
from tlflow.lang.model import Staged
from tlflow.model.signature import PREDICTION, Meaning, ModelOutput, Returns
from tlflow.ops.sorting import sort


class Outputs(NamedTuple):
    described: list[ModelOutput]
    nodes: dict[str, g.Node]  # in the units that their meanings state, and with no 16-bit floats
    returns: Returns
    cautions: list[str]  # what to warn of, wherever the method is used

    def require_rows(self, rows: g.Dim, method: str) -> None:
        for name, node in self.nodes.items():
            if node.shape[:1] != (rows,):
                shape = g.format_shape(node.shape)
                raise TlflowError(f"`{method}` must return a row for each input, but `{name}` has the shape {shape}")


def interpret_result(staged: Staged, preprocessing: Preprocessing, rows: g.Dim, quantiles: Sequence[float]) -> Outputs:
    nodes, returns = _named(staged)
    is_forward = staged.method.syntax.name == "forward"
    answers = _answers(nodes, preprocessing, is_forward)
    described, parts = [], preprocessing.output_names()
    for name, node in nodes.items():
        node = g.cast(node, g.DType.f32) if node.dtype.is_half else node
        output = ModelOutput(name, "plain")
        if name in answers and is_forward and quantiles:
            output, node = (
                ModelOutput(name, "quantiles", (), quantiles),
                _quantiles(node, preprocessing, len(quantiles)),
            )
        elif name in answers and node.shape[:1] == (rows,) and not node.dtype.is_complex:
            meaning, node = _meaning(node, answers[name])
            output = ModelOutput(name, meaning)
        width = len(parts) * max(len(output.quantiles), 1)
        has_parts = answers.get(name) is preprocessing and g.product(node.shape[1:]) == width
        described.append(output._replace(parts=parts) if has_parts else output)
        nodes[name] = node
    return Outputs(described, nodes, returns, dropout_cautions(staged))


def rising_quantiles(x: g.Node, count: int) -> g.Node:
    """As [rows, targets, quantiles]. Sorting keeps them from crossing, and never raises their loss."""
    return sort(g.reshape(x, (x.shape[0], -1, count)))[0]


def _quantiles(x: g.Node, preprocessing: Preprocessing, count: int) -> g.Node:
    """In the targets' units. A lone target has no axis."""
    by_quantile = g.transpose(rising_quantiles(x, count), (0, 2, 1))
    restored = preprocessing.unscale(g.reshape(by_quantile, (-1, by_quantile.shape[2])))
    by_target = g.transpose(g.reshape(restored, by_quantile.shape), (0, 2, 1))
    return g.reshape(by_target, (-1, count)) if by_target.shape[1] == 1 else by_target


def dropout_cautions(staged: Staged) -> list[str]:
    """Of a call in evaluation mode."""
    advice = "`dropout(p, Param::training())`, or the `Dropout` layer, is off outside training"
    places = dict.fromkeys(staged.dropouts.values())
    return [f"{place}: this dropout stays on in evaluation and prediction; {advice}" for place in places]


def class_count(preprocessing: Preprocessing) -> int | None:
    """How many logits a classifier needs. A tokenizer's file does not say: published models pad their vocabularies."""
    if isinstance(preprocessing, Text) and preprocessing.tokens == "file":
        return None
    return preprocessing.variables().get("classes")


def without_spare_logits(logits: g.Node, classes: int | None) -> g.Node:
    """Those beyond the data's classes become -inf, so that no caller's argmax or softmax picks one."""
    if classes is None or g.concrete(logits.shape[-1:])[0] <= classes:
        return logits
    return g.select(g.iota(logits.shape, -1) < classes, logits, logits.dtype.lowest)


def _named(staged: Staged) -> tuple[dict[str, g.Node], Returns]:
    result, method = staged.result, staged.method
    parts: dict[str, Any]
    returns: Returns
    if isinstance(result, StructValue):
        parts, returns = dict(zip(result.record.fields, result)), "struct"
    elif isinstance(result, tuple) and len(result) != 1:
        parts, returns = {f"output{k}": part for k, part in enumerate(result)}, "tuple"
    else:
        parts, returns = {"output": result[0] if isinstance(result, tuple) else result}, "tensor"
    if not parts or not all(isinstance(part, g.Node) for part in parts.values()):
        message = f"`{method.name}` must return a tensor, or a tuple or a struct of tensors"
        raise TlflowError(f"{message}, not {method.signature.result}", method.place)
    return parts, returns


def _answers(nodes: Mapping[str, g.Node], preprocessing: Preprocessing, is_forward: bool) -> dict[str, Preprocessing]:
    """The outputs that stand for targets, each with the preprocessing of its own targets alone."""
    if is_forward and len(nodes) == 1:
        return dict.fromkeys(nodes, preprocessing)
    if PREDICTION in nodes:
        return {PREDICTION: preprocessing}
    if isinstance(preprocessing, Table) and preprocessing.task != "binary":
        columns = [column for column in preprocessing.targets if column.name in nodes]
        if columns:
            return {column.name: replace(preprocessing, targets=[column]) for column in columns}
    # Class scores need no change of units, so their shape may tell.
    scores = [name for name, node in nodes.items() if is_forward and _scores_classes(node, preprocessing)]
    return dict.fromkeys(scores[:1], preprocessing)


def _scores_classes(x: g.Node, preprocessing: Preprocessing) -> bool:
    return x.dtype.is_float and x.rank > 1 and x.shape[-1] == len(preprocessing.class_counts)


def _meaning(x: g.Node, preprocessing: Preprocessing) -> tuple[Meaning, g.Node]:
    """Of a tensor that stands for the targets. Under a model's own loss, only its type and shape can tell."""
    if not x.dtype.is_float:
        return "labels" if preprocessing.task == "any" and preprocessing.class_counts else "plain", x
    if preprocessing.task == "binary":
        return "binary", x
    has_scores = x.rank > 1 and isinstance(x.shape[-1], int)
    if (preprocessing.task == "classes" and has_scores) or _scores_classes(x, preprocessing):
        return "classes", without_spare_logits(x, class_count(preprocessing))
    if isinstance(preprocessing, Table) and not preprocessing.classes:
        restored = _in_units(x, preprocessing)
        return ("plain", x) if restored is None else ("targets", restored)
    return "plain", x


def _in_units(x: g.Node, table: Table) -> g.Node | None:
    """A row may hold several values for each target, such as quantiles, so long as its shape says whose each is."""
    count, width = len(table.output_names()), g.product(x.shape[1:])
    if not count:
        return None
    if width == count:
        return table.unscale(x)
    if x.shape[-1] == count or (len(table.targets) == 1 and width % count == 0):
        return g.reshape(table.unscale(g.reshape(x, (-1, count))), x.shape)
    if x.rank == 3 and x.shape[1] == count:
        transposed = g.reshape(g.transpose(x, (0, 2, 1)), (-1, count))
        return g.transpose(g.reshape(table.unscale(transposed), (x.shape[0], -1, count)), (0, 2, 1))
    return None
