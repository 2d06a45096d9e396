"""What training keeps from step to step: how a step declares it, and the arrays that hold it."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.tensorfile import as_numbers
from tlflow.compiler import TensorSpec, zeros
from tlflow.config import Config
from tlflow.model import names
from tlflow.model.manifest import Manifest
from tlflow.model.pretrained.weights import StartingWeights
from tlflow.runs.checkpoints import Checkpoint

FirstValue = float | Literal["owner"]

_CACHE_LINE = 64


class StateTensor(NamedTuple):
    """A tensor that a step keeps beside the model's own. It is cached, as JSON, with the program that has it."""

    name: str  # in programs, in checkpoints and in an exported library
    shape: Sequence[int]
    dtype: str  # NumPy's name for it
    owner: str | None  # the name of the weight that it belongs to
    first: FirstValue = 0.0  # every element's, or a copy of the owner
    stands_in: bool = False  # evaluation reads it in place of its owner
    is_sum: bool = False  # the batches and ranks of a step add to it, and the step clears it, so it is never saved

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(tuple(self.shape), np.dtype(self.dtype))


class State:
    """A few large blocks, which waste no part of a huge page, and which ranks can pass around whole."""

    def __init__(self, manifest: Manifest, declared: Sequence[StateTensor], shared: Container[str] = ()) -> None:
        """`shared` names the buffers that ranks exchange after each batch. They lie together, in `buffer_block`."""
        self._manifest = manifest
        self._saved = [x for x in declared if not x.is_sum]
        buffers = {name: spec for name, spec in manifest.specs.items() if name in shared}
        model_block, self.model = _one_block(buffers | manifest.specs)
        optimizer_block, self.optimizer = _one_block({x.name: x.spec for x in self._saved})
        sum_block, self.sums = _one_block({x.name: x.spec for x in declared if x.is_sum})
        self.blocks = model_block, optimizer_block
        self.buffer_block = model_block[: block_bytes(buffers.values())]
        self.sum_block = sum_block.view(self.sums[names.FAILURES].dtype) if self.sums else sum_block
        self.frozen = {name: self.model[name] for name in map(manifest.state_name, manifest.frozen)}
        self.changing = {name: x for name, x in (self.model | self.optimizer).items() if name not in self.frozen}

    @property
    def evaluated(self) -> dict[str, Array]:
        """The model as evaluation sees it."""
        return self.model | {x.owner: self.optimizer[x.name] for x in self._saved if x.owner and x.stands_in}

    def leave_unsaved(self, pretrained: Container[str]) -> None:
        """These tensors are as the pretrained model has them, so no checkpoint needs the frozen ones."""
        self.frozen = {name: x for name, x in self.frozen.items() if name not in pretrained}

    def start_optimizer(self) -> None:
        """Give the declared tensors their first values, once the model has its own."""
        for tensor in self._saved:
            self._start(tensor)

    def restore(self, checkpoint: Checkpoint, config: Config) -> None:
        """Declared tensors that the checkpoint lacks start afresh, since the optimiser or `freeze` may have changed."""
        self.leave_unsaved(read_model(self.model, checkpoint, config, self._manifest))
        for tensor in self._saved:
            if tensor.name in checkpoint.tensors:
                checkpoint.read_into(tensor.name, self.optimizer[tensor.name])
            else:
                self._start(tensor)

    def _start(self, tensor: StateTensor) -> None:
        if tensor.owner and tensor.first == "owner":
            self.optimizer[tensor.name][...] = as_numbers(self.model[tensor.owner])
        elif tensor.first:  # a new block is zero already
            self.optimizer[tensor.name][...] = tensor.first


def model_arrays(manifest: Manifest) -> dict[str, Array]:
    return _one_block(manifest.specs)[1]


def read_model(arrays: Mapping[str, Array], checkpoint: Checkpoint, config: Config, manifest: Manifest) -> set[str]:
    """Fill a model's arrays. Returns the names of those that the checkpoint leaves to `model.pretrained`."""
    absent = {name: x for name, x in arrays.items() if name not in checkpoint.tensors}
    pretrained = StartingWeights.of(config, manifest).read_into(absent) if absent and config.model.pretrained else set()
    for name, array in arrays.items():
        if name not in pretrained:
            checkpoint.read_into(name, array)
    return pretrained


def block_bytes(tensors: Iterable[TensorSpec]) -> int:
    """In a block, each tensor starts on a cache line."""
    return sum(-(-prod(x.sized({})) * x.dtype.itemsize // _CACHE_LINE) * _CACHE_LINE for x in tensors)


def _one_block(specs: Mapping[str, TensorSpec]) -> tuple[Array, dict[str, Array]]:
    """Some bytes, and arrays that lie in them."""
    block, arrays, start = zeros(block_bytes(specs.values()), np.uint8), {}, 0
    for name, spec in specs.items():
        arrays[name] = np.ndarray(spec.sized({}), spec.dtype, block, start)
        start += block_bytes([spec])
    return block, arrays
