"""What one method of a model takes and gives. Evaluation, `predict`, `tlflow.load` and every export read this.

`method.py` works a signature out while it stages the method. It is plain data, so a compiled program carries its own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

Encoding = Literal[
    "columns",  # a table's, in the data's own units
    "pixels",  # from 0 to 255
    "ids",
    "words",  # the ids of a bag of words
    "numbers",  # as in the training data
    "declared",  # not data: the method's own type for it, with no scaling
]
Meaning = Literal[
    "classes",  # a logit for each class, on the last axis; any beyond the data's classes are -inf
    "binary",  # logits, of which one above 0 says yes
    "labels",  # class numbers
    "targets",  # the targets' values, in the data's own units
    "quantiles",  # the same, with rising quantiles of each target on the last axis
    "plain",  # as the method returns it
]
Returns = Literal["tensor", "tuple", "struct"]

PREDICTION = "prediction"  # among several outputs, the field that stands for the targets


class ModelInput(NamedTuple):
    name: str
    shape: Sequence[int | str]  # the batch first; a size that may vary is a name
    dtype: str  # NumPy's name for it
    encoding: Encoding
    columns: Sequence[str] = ()
    categories: Mapping[str, Sequence[str]] = {}


class ModelOutput(NamedTuple):
    name: str  # a struct's field; else `output`, or `output0`, `output1` ... of a tuple
    meaning: Meaning
    parts: Sequence[str] = ()  # what each number of a row stands for, where the data says
    quantiles: Sequence[float] = ()  # then each part has a number for each of these


class Signature(NamedTuple):
    method: str
    parameters: Sequence[str]  # the inputs' names, in the order that the method declares them
    inputs: Sequence[ModelInput]  # the data's first, in the data's order
    limits: Mapping[str, int]  # the largest value of each size that may vary, apart from the batch
    outputs: Sequence[ModelOutput]
    returns: Returns
    cautions: Sequence[str]

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Signature:
        method, parameters, inputs, limits, outputs, returns, cautions = fields
        inputs, outputs = [ModelInput(*x) for x in inputs], [ModelOutput(*x) for x in outputs]
        return cls(method, parameters, inputs, limits, outputs, returns, cautions)
