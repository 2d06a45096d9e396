"""LoRA's adapters added into the weights, which leaves a plain model that computes the same."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from tlflow.base.dtypes import Array, DType
from tlflow.base.tensorfile import StoredTensor, TensorFile, as_numbers, write_tensors
from tlflow.model.manifest import Manifest


def with_merged_weights(stored: Mapping[str, StoredTensor], manifest: Manifest, path: Path) -> dict[str, StoredTensor]:
    """The sums go into a file, from which they are mapped or narrowed as any other weights are."""

    def values(tensor: str) -> Array:
        found = stored[manifest.state_name(tensor)]
        return as_numbers(found.file.mapped(found.key))

    sums = {}
    for adapter in manifest.adapters:
        change = adapter.scale * values(adapter.up) @ values(adapter.down)
        total = values(adapter.weight) + (change.T if adapter.is_transposed else change)
        sums[manifest.state_name(adapter.weight)] = DType(manifest.tensors[adapter.weight].dtype).encode(total)
    write_tensors(path, sums, {})
    file = TensorFile(path)
    return {**stored, **{name: StoredTensor(file, name) for name in sums}}
