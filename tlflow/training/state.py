"""The arrays that training updates in place."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from tlflow.compiler import TensorSpec, zeros
from tlflow.training import names
from tlflow.training.checkpoints import Checkpoint
from tlflow.training.manifest import Manifest
from tlflow.training.programs import Programs
from tlflow.training.tensorfile import Array, from_bfloat16

_CACHE_LINE = 64


def model_arrays(manifest: Manifest) -> dict[str, Array]:
    return {manifest.state_name(path): zeros(tuple(x.shape), x.dtype) for path, x in manifest.tensors.items()}


class State:
    def __init__(self, programs: Programs[Any]) -> None:
        manifest = programs.manifest
        self.model = model_arrays(manifest)
        self.optimizer = {name: zeros(spec.sized({}), spec.dtype) for name, spec in programs.optimizer_state.items()}
        self.frozen = {name: self.model[name] for name in map(manifest.state_name, manifest.frozen)}
        self.changing = {name: x for name, x in (self.model | self.optimizer).items() if name not in self.frozen}
        self.sum_block, self.sums = _one_block(programs.sums)

    @property
    def evaluated(self) -> dict[str, Array]:
        """The model as evaluation sees it: a weight's moving average, if it has one, stands in for it."""
        return self.model | {_weight_of(name): average for name, average in self._averages().items()}

    def start_averages(self, unless_in: Mapping[str, object] = {}) -> None:
        for name, average in self._averages().items():
            if name not in unless_in:
                weight = self.model[_weight_of(name)]
                average[...] = from_bfloat16(weight) if weight.dtype == np.uint16 else weight

    def restore(self, checkpoint: Checkpoint) -> None:
        """Optimiser state that the checkpoint lacks, after a change of optimiser or of `freeze`, starts afresh."""
        for name, array in (self.model | self.optimizer).items():
            if name in self.model or name in checkpoint.tensors:
                checkpoint.read_into(name, array)
        self.start_averages(unless_in=checkpoint.tensors)

    def _averages(self) -> dict[str, Array]:
        return {name: array for name, array in self.optimizer.items() if name.startswith("average/")}


def _weight_of(name: str) -> str:
    return "weight/" + name.partition("/")[2]


def _one_block(specs: Mapping[str, TensorSpec]) -> tuple[Array, dict[str, Array]]:
    """The sums of a step in phases, as views of one array that ranks can all-reduce. Its last element is a status."""
    spans, end = {}, 0
    for name, spec in specs.items():
        size = prod(spec.sized({})) * spec.dtype.itemsize
        spans[name] = slice(end, end + size)
        end += -(-size // _CACHE_LINE) * _CACHE_LINE
    dtype = specs[names.TOTAL + "count"].dtype if specs else np.dtype(np.float32)
    block = zeros(end // dtype.itemsize + 1, dtype)
    raw = block.view(np.uint8)
    return block, {name: raw[spans[name]].view(spec.dtype).reshape(spec.sized({})) for name, spec in specs.items()}
