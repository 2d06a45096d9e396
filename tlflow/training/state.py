"""What training keeps from step to step: how a step declares it, and the arrays that hold it."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.tensorfile import StoredTensor
from tlflow.compiler import TensorSpec
from tlflow.model import names
from tlflow.model.arrays import block_bytes, changing_specs, frozen_arrays, one_block
from tlflow.model.manifest import Manifest
from tlflow.runs.checkpoints import Checkpoint


class StateTensor(NamedTuple):
    """A tensor that a step keeps beside the model's own. It is cached, as JSON, with the program that has it."""

    name: str  # in programs, in checkpoints and in an exported library
    shape: Sequence[int]
    dtype: str  # NumPy's name for it
    owner: str | None  # the name of the weight that it belongs to
    starts_at_zero: bool = True  # or else a program computes its first value
    stands_in: bool = False  # evaluation reads it in place of its owner
    is_sum: bool = False  # the batches and ranks of a step add to it, and the step clears it, so it is never saved

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(tuple(self.shape), np.dtype(self.dtype))


class State:
    """A few large blocks, which waste no part of a huge page, and which ranks can pass around whole."""

    def __init__(
        self,
        manifest: Manifest,
        declared: Sequence[StateTensor],
        stored: Mapping[str, StoredTensor],
        shared: Container[str] = (),
    ) -> None:
        """The model's tensors that are not `stored` start at zero.

        `shared` names the buffers that ranks exchange after each batch. They lie together, in `buffer_block`.
        """
        self._saved = [x for x in declared if not x.is_sum]
        buffers = {name: spec for name, spec in manifest.specs.items() if name in shared}
        model_block, trained = one_block(buffers | changing_specs(manifest), stored)
        optimizer_block, self.optimizer = one_block({x.name: x.spec for x in self._saved}, {})
        sum_block, self.sums = one_block({x.name: x.spec for x in declared if x.is_sum}, {})
        frozen = frozen_arrays(manifest, stored)
        tensors = trained | frozen
        self.model = {name: tensors[name] for name in buffers | manifest.held}
        self.blocks = (
            model_block,
            optimizer_block,
            *(frozen[name].reshape(-1).view(np.uint8) for name in sorted(frozen)),
        )
        self.buffer_block = model_block[: block_bytes(buffers.values())]
        self.sum_block = sum_block.view(self.sums[names.FAILURES].dtype) if self.sums else sum_block
        self.changing = trained | self.optimizer
        whole = {name: frozen[name] for name in manifest.specs if name in frozen}
        whole |= {name: stored[name].file.mapped(stored[name].key) for name in manifest.narrow if name in stored}
        self.saved_once = {name: x for name, x in whole.items() if not (name in stored and stored[name].is_published)}

    @property
    def evaluated(self) -> dict[str, Array]:
        """The model as evaluation sees it."""
        return self.model | {x.owner: self.optimizer[x.name] for x in self._saved if x.owner and x.stands_in}

    def restore_optimizer(self, checkpoint: Checkpoint) -> set[str]:
        """Returns the names of the declared tensors that the checkpoint lacks, or has in another shape."""
        lacking = set(self.optimizer)
        for tensor in self._saved:
            if (file := checkpoint.tensors.get(tensor.name)) and file.fits(tensor.name, tensor.shape, tensor.dtype):
                StoredTensor(file, tensor.name).read_into(self.optimizer[tensor.name])
                lacking.remove(tensor.name)
        return lacking
