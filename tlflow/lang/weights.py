"""The safetensors files that TL programs save and load."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tlflow import graph as g
from tlflow.errors import TlflowError, did_you_mean

_DTYPES = {dtype.name.upper(): dtype for dtype in g.DType if not dtype.is_complex} | {"C64": g.DType.c32}


def write(path: str, tensors: Mapping[str, g.Array]) -> None:
    """Atomically. The format has no pairs of f64, so those are stored with a last axis of two."""
    from safetensors.numpy import save

    stored = {key: x[..., None].view(np.float64) if x.dtype == np.complex128 else x for key, x in tensors.items()}
    partial = Path(f"{path}.{os.getpid()}.partial")
    try:
        partial.write_bytes(save(stored, {"format": "pt"}))
        partial.replace(path)
    except (OSError, ValueError) as error:
        if os.path.exists(partial):
            partial.unlink()
        raise TlflowError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


class File:
    def __init__(self, path: Path) -> None:
        import safetensors

        self.path = path
        try:
            self._entries = dict(safetensors.deserialize(path.read_bytes()))  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise TlflowError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        except safetensors.SafetensorError as error:
            raise TlflowError(f"{path} is not a whole safetensors file ({error})") from None

    def read(self, key: str) -> tuple[g.Array, g.DType]:
        if key not in self._entries:
            raise TlflowError(f"{self.path} has no tensor `{key}`{did_you_mean(key, self._entries)}")
        entry = self._entries[key]
        if (dtype := _DTYPES.get(entry["dtype"])) is None:
            raise TlflowError(f"`{key}` in {self.path} holds {entry['dtype']}, which TL has no tensors of")
        return dtype.decode(np.frombuffer(entry["data"], dtype.storage).reshape(entry["shape"])), dtype

    def read_like(self, key: str, shape: g.Shape, dtype: g.DType) -> g.Array:
        values, stored = self.read(key)
        if dtype is g.DType.c64 and stored is g.DType.f64 and values.shape == (*shape, 2):
            return values.view(np.complex128).reshape(values.shape[:-1])
        if values.shape != shape:
            found, wanted = g.format_shape(values.shape), g.format_shape(shape)
            raise TlflowError(f"`{key}` in {self.path} has the shape {found}, but the program's has {wanted}")
        if stored.is_float > dtype.is_float or stored.is_complex > dtype.is_complex:
            raise TlflowError(f"`{key}` in {self.path} holds {stored}, but the program's holds {dtype}")
        return values
