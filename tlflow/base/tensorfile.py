"""Safetensors files, written and read without a second copy of the tensors.

The `safetensors` package validates every file that is read. It does not write them here, because it orders metadata
at random and cannot stream a checksum.
"""

from __future__ import annotations

import json
import mmap
import os
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tlflow.base.dtypes import Array, DType
from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import explained, refuse_lfs_pointer, write_atomically

CHECKSUM = "checksum"
"""The last tensor of a checksummed file: the CRC-32 of every byte before it, header included."""

_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "C64": "complex64",
    "BF16": "uint16",  # NumPy has no bfloat16, so its bits are held as they are
    "I64": "int64",
    "I32": "int32",
    "U32": "uint32",
    "I16": "int16",
    "I8": "int8",
    "U8": "uint8",
    "BOOL": "bool",
}
_CODES = {name: code for code, name in _DTYPES.items()}
_BLOCK_BYTES = 1 << 22
_CONVERTED_AT_ONCE = 1 << 16  # elements, whose temporaries stay in the processor's cache


def write_tensors(
    path: Path, tensors: Mapping[str, Array], metadata: Mapping[str, str], checksum: bool = False
) -> None:
    """Write atomically. The same tensors and metadata always give the same bytes."""
    write_atomically(path, _pieces(tensors, metadata, checksum))


def _pieces(tensors: Mapping[str, Array], metadata: Mapping[str, str], checksum: bool) -> Iterator[Any]:
    # Widest elements first, so that every tensor is aligned.
    arrays = {name: _storable(tensors[name]) for name in sorted(tensors, key=lambda n: (-tensors[n].itemsize, n))}
    header = _header(arrays | {CHECKSUM: np.zeros(4, np.uint8)} if checksum else arrays, metadata)
    pieces = [header, *map(_bytes_of, arrays.values())]
    if not checksum:
        yield from pieces
        return
    digest: list[int] = []
    summing = threading.Thread(target=lambda: digest.append(crc_of(pieces)))
    summing.start()
    yield from pieces
    summing.join()
    yield digest[0].to_bytes(4, "little")


def crc_of(pieces: Iterable[Any]) -> int:
    crc = 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return crc


def _storable(array: Array) -> Array:
    """The format has no pairs of f64, so those are stored with a last axis of two."""
    return array[..., None].view(np.float64) if array.dtype == np.complex128 else array


def _bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _header(arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> bytes:
    entries: dict[str, Any] = {"__metadata__": dict(sorted(metadata.items()))}
    end = 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        entries[name] = {"dtype": _CODES[array.dtype.name], "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def checksum_holds(path: Path) -> bool:
    with explained(f"cannot read {path}"), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size - 4
        crc = crc_of(file.read(min(_BLOCK_BYTES, size - start)) for start in range(0, size, _BLOCK_BYTES))
        return size > 0 and file.read() == crc.to_bytes(4, "little")


class TensorFile:
    """The table of contents of a safetensors file, which reads tensors on demand."""

    def __init__(self, path: Path) -> None:
        from safetensors import SafetensorError, safe_open

        self.path = path
        with explained(f"cannot read {path}"), path.open("rb") as file:
            try:
                with safe_open(path, "numpy"):
                    pass
            except SafetensorError as error:
                refuse_lfs_pointer(path)
                notes = ["pickled files (.pt, .bin, .ckpt) are never read; convert them to safetensors"]
                raise TlflowError(f"not a whole safetensors file ({error})", Place(str(path)), notes) from None
            self._entries: dict[str, Any] = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            self._start = file.tell()
        self.metadata: dict[str, str] = self._entries.pop("__metadata__", None) or {}
        self.shapes = {name: tuple(entry["shape"]) for name, entry in self._entries.items()}

    def fits(self, name: str, shape: Sequence[int], dtype: str) -> bool:
        return self.shapes[name] == ((*shape, 2) if dtype == "complex128" else tuple(shape))

    def code(self, name: str) -> str:
        """The format's name for the type of a tensor's elements."""
        return str(self._entries[name]["dtype"])

    def storage(self, name: str) -> str:
        """NumPy's name for it."""
        if (code := self.code(name)) not in _DTYPES:
            raise TlflowError(f"`{name}` holds {code}, which is not supported", Place(str(self.path)))
        return _DTYPES[code]

    @contextmanager
    def opened(self, name: str) -> Iterator[BufferedReader]:
        """The file, at a tensor's first byte."""
        with explained(f"cannot read {self.path}"), self.path.open("rb") as file:
            file.seek(self._start + self._entries[name]["data_offsets"][0])
            yield file

    def mapped(self, name: str) -> Array:
        """A tensor where it lies in the file, read-only. It outlasts the file's name, and may not be aligned."""
        start = self._start + self._entries[name]["data_offsets"][0]
        return np.ndarray(self.shapes[name], self.storage(name), self._map, start)

    @cached_property
    def _map(self) -> mmap.mmap:
        with explained(f"cannot read {self.path}"), self.path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def read_into(self, name: str, target: Array) -> None:
        """Fill a C-contiguous array that the tensor `fits`, converting the elements if their types differ."""
        target = _storable(target).reshape(-1)
        with self.opened(name) as file:
            if target.dtype == self.storage(name):
                file.readinto(_bytes_of(target).data)
                return
            is_bfloat16, piece = target.dtype == DType.bf16.storage, np.empty(_CONVERTED_AT_ONCE, self.storage(name))
            if not np.can_cast(as_numbers(piece[:0]).dtype, np.float32 if is_bfloat16 else target.dtype, "same_kind"):
                message = f"`{name}` holds {self.code(name)}, but the model keeps it as {_CODES[target.dtype.name]}"
                raise TlflowError(message, Place(str(self.path)))
            for start in range(0, target.size, piece.size):
                stored = piece[: target.size - start]
                file.readinto(_bytes_of(stored).data)
                values = as_numbers(stored)
                target[start : start + piece.size] = DType.bf16.encode(values) if is_bfloat16 else values
                if (
                    target.dtype.kind in "iu"
                    and not is_bfloat16
                    and (lost := target[start : start + piece.size] != values).any()
                ):
                    message = (
                        f"`{name}` holds {values[lost][0]}, which does not fit the model's {_CODES[target.dtype.name]}"
                    )
                    raise TlflowError(message, Place(str(self.path)))


class StoredTensor(NamedTuple):
    """Where a tensor's values are. Its shape has been checked."""

    file: TensorFile
    key: str
    is_published: bool = False  # the file is `model.pretrained`'s, so a run need not save it while it is frozen

    def read_into(self, target: Array) -> None:
        self.file.read_into(self.key, target)


def as_numbers(stored: Array) -> Array:
    """bfloat16 as f32, and any other array as it is."""
    return DType.bf16.decode(stored) if stored.dtype == DType.bf16.storage else stored
