"""The safetensors files that TL programs save and load."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.base.tensorfile import TensorFile, write_tensors

_BY_STORAGE = {dtype.storage.name: dtype for dtype in g.DType}


def _valid(path: Path) -> Path:
    if "\0" in str(path):
        raise TlflowError("a file's name cannot hold the character `\\0`")
    return path


def write(path: str, tensors: Mapping[str, tuple[g.Array, g.DType]]) -> None:
    stored = {key: dtype.encode(values) for key, (values, dtype) in tensors.items()}
    write_tensors(_valid(Path(path)), stored, {"format": "pt"})


@contextlib.contextmanager
def _at_the_call() -> Iterator[None]:
    """An error about a file is shown at the program's line, and names the file."""
    try:
        yield
    except TlflowError as error:
        if error.place:
            error.message, error.place = f"{error.place.file}: {error.message}", None
        raise


class File(TensorFile):
    @_at_the_call()
    def __init__(self, path: Path) -> None:
        super().__init__(_valid(path))

    @_at_the_call()
    def read(self, key: str) -> tuple[g.Array, g.DType]:
        """A tensor as it is stored. Integers of a width that TL lacks become `i32`."""
        shape = self._shape(key)
        dtype = _BY_STORAGE.get(self.storage(key), g.DType.i32)
        return self.read_like(key, shape, dtype), dtype

    @_at_the_call()
    def read_like(self, key: str, shape: tuple[int, ...], dtype: g.DType) -> g.Array:
        found = g.format_shape(self._shape(key))
        if not self.fits(key, shape, dtype.storage.name):
            wanted = g.format_shape(shape)
            raise TlflowError(f"`{key}` in {self.path} has the shape {found}, but the program's has {wanted}")
        self.read_into(key, stored := np.empty(shape, dtype.storage))
        return dtype.decode(stored)

    def _shape(self, key: str) -> tuple[int, ...]:
        if key not in self.shapes:
            raise TlflowError(f"{self.path} has no tensor `{key}`{did_you_mean(key, self.shapes)}")
        return self.shapes[key]
