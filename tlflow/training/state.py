"""The arrays that training updates in place."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.tensorfile import as_numbers
from tlflow.compiler import TensorSpec, zeros
from tlflow.model import names
from tlflow.model.manifest import Manifest
from tlflow.runs.checkpoints import Checkpoint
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
        averages = {_weight_of(name): x for name, x in self.optimizer.items() if name.startswith("average/")}
        return self.model | averages


def start_copies(arrays: Mapping[str, Array], unless_in: Container[str] = ()) -> None:
    """Moving averages and master copies start from their weights."""
    for name, array in arrays.items():
        if name.startswith(("average/", "master/")) and name not in unless_in:
            array[...] = as_numbers(arrays[_weight_of(name)])


def restore(arrays: Mapping[str, Array], checkpoint: Checkpoint) -> None:
    """Fill a model's and its optimiser's arrays, which are zero.

    Optimiser state that the checkpoint lacks starts afresh. The optimiser or `freeze` may have changed, and an old
    checkpoint may have no master copies.
    """
    for name, array in arrays.items():
        if name in checkpoint.tensors or name.partition("/")[0] not in names.OPTIMIZER_ROLES:
            checkpoint.read_into(name, array)
    start_copies(arrays, unless_in=checkpoint.tensors)


def _weight_of(name: str) -> str:
    return "weight/" + name.partition("/")[2]


def _one_block(specs: Mapping[str, TensorSpec]) -> tuple[Array, dict[str, Array]]:
    """Some bytes, and arrays that lie in them."""
    block, arrays, start = zeros(block_bytes(specs.values()), np.uint8), {}, 0
    for name, spec in specs.items():
        arrays[name] = np.ndarray(spec.sized({}), spec.dtype, block, start)
        start += block_bytes([spec])
    return block, arrays
