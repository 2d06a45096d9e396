"""A model's tensors in memory, and the one way by which they come there from files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import prod

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.tensorfile import StoredTensor
from tlflow.compiler import TensorSpec, zeros
from tlflow.model.manifest import Manifest
from tlflow.model.narrowing import encoded

_CACHE_LINE = 64


def frozen_arrays(manifest: Manifest, stored: Mapping[str, StoredTensor]) -> dict[str, Array]:
    """The arrays of all frozen tensors. One that is not stored is zero, for the caller to fill.

    A tensor that its file holds as the programs read it is a read-only map of that file.
    """
    changing, stored = changing_specs(manifest), dict(stored)
    ready: dict[str, Array] = {}
    for format in sorted(set(manifest.narrow.values())):
        tensors = {name: stored[name] for name, own in manifest.narrow.items() if own == format and name in stored}
        if format == "bf16":
            stored |= {f"{name}/values": tensor for name, tensor in tensors.items()}
        elif tensors:
            ready |= {
                f"{name}/{part}": x for name, parts in encoded(tensors, format).items() for part, x in parts.items()
            }
    specs = {name: spec for name, spec in manifest.held.items() if name not in changing and name not in ready}
    maps = {name: stored[name].file.mapped(stored[name].key) for name in specs if name in stored}
    usable = {name: x for name, x in maps.items() if x.dtype == specs[name].dtype and x.flags.aligned}
    _, copies = one_block({name: spec for name, spec in specs.items() if name not in usable}, stored)
    return ready | usable | copies


def changing_specs(manifest: Manifest) -> dict[str, TensorSpec]:
    frozen = set(map(manifest.state_name, manifest.frozen))
    return {name: spec for name, spec in manifest.specs.items() if name not in frozen}


def model_arrays(manifest: Manifest, stored: Mapping[str, StoredTensor]) -> dict[str, Array]:
    return one_block(changing_specs(manifest), stored)[1] | frozen_arrays(manifest, stored)


def one_block(specs: Mapping[str, TensorSpec], stored: Mapping[str, StoredTensor]) -> tuple[Array, dict[str, Array]]:
    """Some bytes, and arrays that lie in them, so that no part of a huge page is wasted. The stored ones are read."""
    block, arrays, start = zeros(block_bytes(specs.values()), np.uint8), {}, 0
    for name, spec in specs.items():
        arrays[name] = np.ndarray(spec.sized({}), spec.dtype, block, start)
        start += block_bytes([spec])
        if name in stored:
            stored[name].read_into(arrays[name])
    return block, arrays


def block_bytes(tensors: Iterable[TensorSpec]) -> int:
    """In a block, each tensor starts on a cache line."""
    return sum(-(-prod(x.sized({})) * x.dtype.itemsize // _CACHE_LINE) * _CACHE_LINE for x in tensors)
