"""The files of tensors that TL programs save and load: safetensors, and for reading also NumPy's npy and npz."""

from __future__ import annotations

import contextlib
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from tlflow import graph as g
from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.base.tensorfile import TensorFile, write_tensors

ONLY_KEY = "tensor"  # of a file that holds one

_NUMPY_MARKS = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")  # npy, and npz with arrays or with none
_DAMAGE = (ValueError, EOFError, SyntaxError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)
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


def open_file(path: Path) -> _Safetensors | _NumpyArrays:
    """By how it begins, as a program may have saved safetensors under any name."""
    with contextlib.suppress(OSError), _valid(path).open("rb") as file:
        if file.read(6).startswith(_NUMPY_MARKS):
            return _NumpyArrays(path)
    return _Safetensors(path)


def _misshapen(key: str, path: Path, found: tuple[int, ...], wanted: tuple[int, ...]) -> TlflowError:
    shapes = f"the shape {g.format_shape(found)}, but the program's has {g.format_shape(wanted)}"
    return TlflowError(f"`{key}` in {path} has {shapes}")


def _absent(key: str, path: Path, keys: Collection[str]) -> TlflowError:
    notes = [f"it has {', '.join(list(keys)[:8]) or 'none'}{', ...' if len(keys) > 8 else ''}"]
    return TlflowError(f"{path} has no tensor `{key}`{did_you_mean(key, keys)}", notes=notes)


class _NumpyArrays:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self, key: str) -> tuple[g.Array, g.DType]:
        """Integers of a width that TL lacks become `i64`."""
        values = self._array(key)
        return self._converted(key, values, dtype := _BY_STORAGE.get(values.dtype.name, g.DType.i64)), dtype

    def read_like(self, key: str, shape: tuple[int, ...], dtype: g.DType) -> g.Array:
        values = self._array(key)
        if values.shape != shape:
            raise _misshapen(key, self._path, values.shape, shape)
        return self._converted(key, values, dtype)

    def _array(self, key: str) -> g.Array:
        try:
            with self._path.open("rb") as file:
                loaded = np.load(file, allow_pickle=False)
                arrays = {ONLY_KEY: loaded} if isinstance(loaded, np.ndarray) else loaded
                if key == ONLY_KEY and len(arrays) == 1:
                    (key,) = arrays
                if key not in arrays:
                    raise _absent(key, self._path, [*arrays])
                return np.asarray(arrays[key])
        except (OSError, *_DAMAGE) as error:
            raise TlflowError(f"cannot read {self._path} as NumPy's arrays: {error}") from None

    def _converted(self, key: str, values: g.Array, dtype: g.DType) -> g.Array:
        kinds = "biufc" if dtype.is_complex else "biuf" if dtype.is_float else "biu"
        if values.dtype.kind not in kinds:
            raise TlflowError(f"`{key}` in {self._path} holds {values.dtype}, which a tensor of {dtype} cannot")
        for extreme in (values.min(), values.max()) if values.size and not dtype.is_float else ():
            if not dtype.holds(int(extreme)):
                raise TlflowError(f"`{key}` in {self._path}: {dtype.misfit(extreme)}")
        return values


class _Safetensors(TensorFile):
    @_at_the_call()
    def __init__(self, path: Path) -> None:
        super().__init__(path)

    @_at_the_call()
    def read(self, key: str) -> tuple[g.Array, g.DType]:
        """A tensor as it is stored. Integers of a width that TL lacks become `i32`."""
        shape = self._shape(key)
        dtype = _BY_STORAGE.get(self.storage(key), g.DType.i32)
        return self.read_like(key, shape, dtype), dtype

    @_at_the_call()
    def read_like(self, key: str, shape: tuple[int, ...], dtype: g.DType) -> g.Array:
        found = self._shape(key)
        if not self.fits(key, shape, dtype.storage.name):
            raise _misshapen(key, self.path, found, shape)
        self.read_into(key, stored := np.empty(shape, dtype.storage))
        return dtype.decode(stored)

    def _shape(self, key: str) -> tuple[int, ...]:
        if key not in self.shapes:
            raise _absent(key, self.path, self.shapes)
        return self.shapes[key]
