"""The arrays that training updates in place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tlflow.compiler import TensorSpec, zeros
from tlflow.tensorfile import Array
from tlflow.training import names
from tlflow.training.checkpoints import Checkpoint
from tlflow.training.manifest import Manifest
from tlflow.training.memory import block_bytes
from tlflow.training.programs import Programs


def model_arrays(manifest: Manifest) -> dict[str, Array]:
    return _one_block(manifest.specs)[1]


class State:
    """A few large blocks, which waste no part of a huge page, and which ranks can pass around whole."""

    def __init__(self, programs: Programs[Any]) -> None:
        manifest, shared = programs.manifest, programs.shared_buffers
        model_block, self.model = _one_block(shared | manifest.specs)
        optimizer_block, self.optimizer = _one_block(programs.optimizer_state)
        sum_block, self.sums = _one_block(programs.sums)
        self.blocks = model_block, optimizer_block
        self.buffer_block = model_block[: block_bytes(shared.values())]
        self.sum_block = sum_block.view(self.sums[names.FAILURES].dtype) if self.sums else sum_block
        self.frozen = {name: self.model[name] for name in map(manifest.state_name, manifest.frozen)}
        self.changing = {name: x for name, x in (self.model | self.optimizer).items() if name not in self.frozen}

    @property
    def evaluated(self) -> dict[str, Array]:
        """The model as evaluation sees it: a weight's moving average, if it has one, stands in for it."""
        return self.model | {_weight_of(name): average for name, average in self._averages().items()}

    def start_averages(self, unless_in: Mapping[str, object] = {}) -> None:
        for name, average in self._averages().items():
            if name not in unless_in:
                average[...] = self.model[_weight_of(name)]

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
    """Some bytes, and arrays that lie in them."""
    block, arrays, start = zeros(block_bytes(specs.values()), np.uint8), {}, 0
    for name, spec in specs.items():
        arrays[name] = np.ndarray(spec.sized({}), spec.dtype, block, start)
        start += block_bytes([spec])
    return block, arrays
